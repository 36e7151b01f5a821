"""Events that add up, metrics, and corrections of both."""

import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from ctpsrl_client import RefusedError, RejectedError

MONEY = {"min": 0, "max": 100}
METRICS = {
    "unsubscribed": {"min": 0, "max": 1, "goal": "min", "default": 0},
    "minutes": {"min": 0, "max": 60, "goal": "max"},
}


@pytest.fixture
def shop(declare):
    def agent_of(**fields):
        agent = declare(**{"observations": 1, "reward": MONEY, "metrics": METRICS} | fields).agent(
            "web"
        )
        agent.put(seed=1)
        return agent

    return agent_of


def told(agent, *items):
    """Return the status of each item, or its error's code."""
    try:
        results = agent.record(items)
    except RejectedError as error:
        results = error.results
    return [each["error"]["code"] if "error" in each else each["status"] for each in results]


def logged(agent, *fields):
    rows = [tuple(each[field] for field in fields) for each in agent.decisions()]
    return rows if len(fields) > 1 else [row[0] for row in rows]


def order(event, reward, **fields):
    return {"unit": "ann", "event": event, "reward": reward, **fields}


def test_orders_add_up_on_the_latest_decision_and_a_retry_stays_with_its_own(shop):
    agent = shop()
    agent.decide_batch([{"episode": e, "unit": "ann"} for e in ("old", "new")])
    orders = order("a", 10), order('b "é"', 20), order("c", 5)
    assert told(agent, *orders[:2]) == ["recorded"] * 2
    assert told(agent, {"episode": "new", "event": "c", "reward": 5}) == ["recorded"]
    agent.decide_batch([{"episode": f"later{n}", "unit": "ann"} for n in range(3)])
    assert agent.record(orders) == [{"episode": "new", "step": 0, "status": "duplicate"}] * 3
    assert told(agent, order("c", 6), order("d", 1)) == ["outcome_conflict", "recorded"]
    assert logged(agent, "learned_reward") == [None, 35, None, None, 1]
    assert agent.get()["counts"]["learned"] == 2
    assert told(agent, order("a", 1) | {"unit": "bob"}) == ["decision_not_found"]


def test_each_event_is_corrected_alone(shop):
    agent = shop()
    agent.decide(episode="e", unit="ann")
    by_episode = {"episode": "e", "reward": 30, "correction": 1}
    assert told(agent, order("a", 40), by_episode, order("b", 20)) == ["recorded"] * 3
    assert told(agent, by_episode, by_episode | {"correction": 2}) == [
        "duplicate",
        "outcome_conflict",
    ]
    agent.decide(episode="later", unit="ann")
    assert told(
        agent,
        order("b", 5, correction=2),
        order("b", 0, correction=1),
        order("b", 6, correction=2),
        order("b", 20),
        order("typo", 0, correction=1),
        {"episode": "e", "event": "typo", "reward": 0, "correction": 1},
    ) == [
        *("recorded", "duplicate", "outcome_conflict", "duplicate"),
        *("decision_not_found", "outcome_conflict"),
    ]
    assert logged(agent, "learned_reward") == [35, None]

    # What has no event id is one more part of the sum, and is corrected without an id.
    plain = {"episode": "e", "reward": 7}
    assert told(agent, plain, plain, by_episode) == ["recorded", "duplicate", "duplicate"]
    assert told(agent, plain | {"reward": 1, "correction": 2}) == ["recorded"]
    assert logged(agent, "reward", "learned_reward")[0] == (36, 36)


@pytest.mark.parametrize(
    ("reward", "amounts", "learned"),
    [
        ({"values": [0, 1]}, [1, 1], 1),
        ({"values": [0, 5, 20]}, [5, 5, 5], 20),
        (MONEY, [80, 80], 100),
        (MONEY, [80, 80, -80], 80),
        (MONEY, [-30, 80], 50),
        (MONEY, [10, -30], 0),
    ],
)
def test_only_the_sum_is_limited_to_the_range(shop, reward, amounts, learned):
    agent = shop(reward=reward)
    agent.decide(unit="ann")
    for event, amount in enumerate(amounts):
        assert told(agent, order(event, amount)) == ["recorded"]
    assert told(agent, order("in cents", 8000)) == ["reward_out_of_range"]
    assert logged(agent, "reward", "learned_reward") == [(learned, learned)]


def test_an_event_goes_to_the_latest_decision_before_its_time(shop):
    agent = shop()
    agent.decide(episode="first", unit="ann")
    while len(set(times := logged(agent, "decided_at"))) < 3:
        agent.decide(unit="ann")
    first, second, _ = map(datetime.fromisoformat, sorted(set(times)))
    between = first + (second - first) / 2
    spellings = between, between.timestamp(), between.timestamp() * 1000, pd.Timestamp(between)
    assert (
        told(agent, *(order(n, 1, time=time) for n, time in enumerate(spellings)))
        == ["recorded"] * 4
    )
    assert logged(agent, "reward")[times.count(times[0]) - 1] == 4

    assert told(
        agent,
        order("slow clock", 1, time=first - timedelta(seconds=2)),
        order("fast clock", 1, time=datetime.now(UTC) + timedelta(seconds=60)),
        order("before", 1, time=first - timedelta(minutes=1)),
        order("wrong zone", 1, time=datetime.now(UTC) + timedelta(hours=1)),
    ) == ["recorded", "recorded", "decision_not_found", "time_in_future"]
    with pytest.raises(RefusedError, match="zone"):
        agent.record([order("no zone", 1, time=between.replace(tzinfo=None))])


def test_an_event_may_come_before_or_after_the_outcome_of_its_step(shop):
    agent = shop(observations=["x", "y"], horizon=3)
    episode = agent.episode()
    episode.act("x", unit="ann")
    assert told(agent, order("a", 10)) == ["recorded"]
    assert agent.get()["counts"]["learned"] == 0
    episode.record(1, "y")
    assert told(agent, order("b", 20)) == ["recorded"]
    episode.act("y")
    assert told(agent, order("c", 3), order("a", 10)) == ["recorded", "duplicate"]
    episode.record(terminated=True)
    assert told(agent, order("d", 4)) == ["recorded"]
    assert logged(agent, "learned_reward", "learned_next_observation") == [(31, "y"), (7, None)]


def test_a_value_without_an_id_that_equals_an_event_is_the_same_outcome(shop):
    agent = shop()
    for unit, sequence in (("ann", 1), ("bob", -1)):
        agent.decide(episode=unit, unit=unit)
        both = [{"episode": unit, "reward": 40}, order("a", 40, unit=unit)][::sequence]
        assert told(agent, *both, order("b", 40, unit=unit), *both) == [
            *("recorded", "duplicate", "recorded"),
            *("duplicate", "duplicate"),
        ]
    assert logged(agent, "learned_reward") == [80, 80]


def test_metrics_come_before_with_or_after_the_reward_and_are_corrected_alone(shop):
    agent = shop()
    episode = agent.episode("e")
    episode.act(unit="ann")
    assert logged(agent, "metrics") == [{"unsubscribed": 0, "minutes": None}]
    assert episode.record(metrics={"minutes": np.float32(0.1)}) == "recorded"
    assert logged(agent, "learned_at") == [None]
    assert episode.record(5, metrics={"minutes": 0.1, "unsubscribed": pd.NA}) == "recorded"
    assert episode.record(metrics=pd.Series({"unsubscribed": np.True_})) == "recorded"
    assert logged(agent, "metrics") == [{"unsubscribed": 1, "minutes": 0.1}]

    def minutes(value, **fields):
        return {"unit": "ann", "metrics": {"minutes": value}, **fields}

    assert told(agent, minutes(0.1), minutes(2), minutes(2, correction=1), minutes(0.1)) == [
        *("duplicate", "outcome_conflict", "recorded", "duplicate")
    ]
    # Each value has its own numbers for corrections.
    assert told(agent, {"episode": "e", "reward": 6, "correction": 1}) == ["recorded"]
    assert logged(agent, "learned_reward", "metrics") == [(6, {"unsubscribed": 1, "minutes": 2})]


def test_a_wrong_metric_is_rejected_by_name_and_changes_nothing(shop):
    agent = shop()
    agent.decide(episode="e", unit="ann")
    agent.record([{"episode": "e", "metrics": {"minutes": 1}}])
    before = agent.decisions()
    for code, name, value in (
        ("unknown_metric", "unsubscribd", 1),
        ("metric_out_of_range", "minutes", 61),
        ("metric_out_of_range", "minutes", -1),
        ("outcome_conflict", "minutes", 2),
    ):
        metrics = {"unsubscribed": 1, name: value}
        with pytest.raises(RejectedError, match=name) as rejected:
            agent.record([{"episode": "e", "reward": 9, "action": "none", "metrics": metrics}])
        assert rejected.value.results[0]["error"]["code"] == code
    assert told(agent, {"episode": "e", "metrics": {"minutes": None}}) == ["incomplete_transition"]
    assert agent.decisions() == before


def test_the_metrics_of_a_table_of_events_add_up(shop):
    agent = shop()
    agent.decide(unit="ann")
    metrics = [{"unsubscribed": True, "minutes": 20}, {"unsubscribed": True, "minutes": 5}]
    table = pd.DataFrame(
        {"unit": "ann", "event": [1, 2], "reward": [9, np.nan], "metrics": metrics}
    )
    table["time"] = pd.Timestamp.now("Asia/Tokyo") + pd.Timedelta(seconds=1)
    assert [each["status"] for each in agent.record(table)] == ["recorded"] * 2
    agent.record([{"unit": "ann", "event": 1, "metrics": {"minutes": 10}, "correction": 1}])
    [entry] = agent.decisions()
    assert (entry["reward"], entry["metrics"]) == (9, {"unsubscribed": 1, "minutes": 15})
    assert entry["events"] == [
        {"event": "1", "reward": 9, "metrics": {"unsubscribed": 1, "minutes": 10}, "late": False},
        {"event": "2", "reward": None, "metrics": {"unsubscribed": 1, "minutes": 5}, "late": False},
    ]


def test_a_table_has_a_column_for_each_metric(shop):
    agent = shop()
    agent.decide_batch([{"unit": "ann"}, {"unit": "bob"}])
    columns = {"reward": [9, np.nan], "unsubscribed": [False, True], "metrics.minutes": [5, np.nan]}
    table = pd.DataFrame({"unit": ["ann", "bob"], **columns})
    with pytest.raises(RejectedError, match="'rewrd'"):
        agent.record(table.rename(columns={"reward": "rewrd"}))
    agent.record(table)
    assert logged(agent, "reward", "metrics") == [
        (9, {"unsubscribed": 0, "minutes": 5}),
        (None, {"unsubscribed": 1, "minutes": None}),
    ]


@pytest.mark.parametrize("event", [None, "order"])
def test_a_reported_default_gives_way_to_another_value(shop, event):
    agent = shop()
    for unit, sequence in (("ann", 1), ("bob", -1)):
        agent.decide(unit=unit)
        visit = order(event, 5, unit=unit, metrics={"unsubscribed": False})
        both = [visit, order(event, None, unit=unit, metrics={"unsubscribed": True})][::sequence]
        assert told(agent, *both, *both) == ["recorded"] * 2 + ["duplicate"] * 2
    assert logged(agent, "reward", "metrics") == [(5, {"unsubscribed": 1, "minutes": None})] * 2


def test_a_metric_is_taken_back_by_unit_after_newer_decisions(shop):
    agent = shop()
    for value in (1, 0, None):
        agent.decide(unit="ann")
        agent.record([{"unit": "ann", "reward": 0, "metrics": {"unsubscribed": value}}])
    back = {"unit": "ann", "metrics": {"unsubscribed": 0}, "correction": 1}
    assert told(agent, back) + told(agent, back) == ["recorded", "duplicate"]
    assert [each["unsubscribed"] for each in logged(agent, "metrics")] == [0, 0, 0]


def test_a_metric_neither_ends_a_step_nor_says_what_followed_it(shop):
    agent = shop(horizon=3)
    episode = agent.episode()
    for step in range(2):
        episode.act()
        episode.record(metrics={"minutes": step + 1})
        episode.record(7, terminated=step)
    episode.record(metrics={"unsubscribed": 1})
    assert logged(agent, "learned_terminated", "metrics") == [
        (False, {"unsubscribed": 0, "minutes": 1}),
        (True, {"unsubscribed": 1, "minutes": 2}),
    ]


def test_a_decision_that_is_older_than_a_metric_does_not_get_its_default(declare):
    problem = declare()
    agent = problem.agent("web")
    agent.put()
    agent.decide("new")
    problem.put(metrics={"complained": {"min": 0, "max": 1, "goal": "min", "default": 0}})
    time.sleep(0.002)  # SQLite's clock counts whole milliseconds.
    agent.decide("new")
    assert [each["metrics"]["complained"] for each in agent.decisions()] == [None, 0]
