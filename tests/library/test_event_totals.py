"""What an agent makes of events and metrics, whatever their order, and in its files."""

import random
from dataclasses import astuple, replace

import pandas as pd
import pytest

import ctpsrl
from ctpsrl.agent.records import Decision
from ctpsrl.domain import limits
from tests.behaviour.test_events import METRICS, MONEY, logged, order, told
from tests.library.test_saving import changed, in_json, refusal_of


def agent_of(metrics=METRICS, **declaration):
    problem = ctpsrl.Problem(actions=2, **{"reward": MONEY} | declaration, metrics=metrics)
    return problem.agent("web", seed=1, guard=False, traffic=0.5, default_action=0)


@pytest.mark.parametrize("seed", range(3))
def test_events_in_any_order_teach_what_their_sums_would_have(seed):
    chance, items, sums = random.Random(seed), [], []
    for unit in range(40):
        reward = minutes = 0
        for event in range(chance.randint(1, 4)):
            for correction in range(chance.randint(1, 3)):
                values = {
                    "reward": chance.randint(-30, 70),
                    "metrics": {"minutes": chance.randint(0, 30)},
                }
                items.append(
                    {"unit": unit, "event": event, "correction": correction or None, **values}
                )
            reward, minutes = reward + values["reward"], minutes + values["metrics"]["minutes"]
        reward, minutes = min(max(reward, 0), 100), min(minutes, 60)
        sums.append({"unit": unit, "reward": reward, "metrics": {"minutes": minutes}})
    # Everything is sent twice, and a correction that overtakes its event is sent until it is taken.
    summed, scattered, queue = agent_of(), agent_of(), items * 2
    for agent in (summed, scattered):
        agent.decide_batch({"episode": unit, "unit": unit} for unit in range(40))
    summed.record(sums)
    while queue:
        chance.shuffle(queue)
        batch, queue = queue[:30], queue[30:]
        statuses = zip(batch, told(scattered, *batch), strict=True)
        queue += [item for item, status in statuses if status == "decision_not_found"]

    def learned(agent):
        values = [each["value"] for each in agent.policy()["items"][0]["actions"]]
        lifts = agent.lift(), agent.lift()["metrics"]["minutes"]
        return values + [each[field] for each in lifts for field in ("estimate", "lower", "upper")]

    fields = "arm", "reward", "learned_reward", "metrics"
    assert logged(scattered, *fields) == logged(summed, *fields)
    assert learned(scattered) == pytest.approx(learned(summed))


def test_a_decision_takes_a_limited_number_of_events(monkeypatch):
    monkeypatch.setattr(limits, "EVENTS", 3)
    agent = agent_of()
    agent.decide(unit="ann")
    assert told(
        agent, *(order(n, 1) for n in range(4)), order(0, 1), order(0, 5, correction=1)
    ) == [
        *["recorded"] * 3,
        *("limit_exceeded", "duplicate", "recorded"),
    ]
    assert logged(agent, "learned_reward") == [7]


def test_a_clipped_event_is_shown_as_it_was_sent():
    agent = agent_of()
    agent.put(clip_rewards=True)
    agent.decide(unit="ann")
    agent.record([order("a", 150)])
    assert logged(agent, "reward", "learned_reward") == [(150, 100)]
    agent.record([order("refund", -120)])
    assert logged(agent, "reward", "learned_reward") == [(30, 30)]


def test_a_saved_agent_remembers_its_events_and_metrics(tmp_path):
    agent = agent_of()
    agent.decide(unit="ann")
    orders = order("a", 10, metrics={"minutes": 2}), order("b", 20, metrics={"minutes": 3})
    agent.record(orders)
    loaded = ctpsrl.Agent.load(file := agent.save(tmp_path / "agent"))
    assert loaded.decisions() == agent.decisions()
    assert told(loaded, *orders, order("c", 5)) == ["duplicate", "duplicate", "recorded"]
    assert logged(loaded, "learned_reward") == [35]

    for old, new in ((b"[null,5.0]", b"[null,61.0]"), (b",1,2.0,", b",2,2.0,")):
        damaged = changed(
            file, tmp_path / "other", "decisions.json", lambda d, o=old, n=new: d.replace(o, n)
        )
        assert refusal_of(damaged) == "damaged_snapshot"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["csv", "ndjson", "parquet"])
def test_an_export_has_a_column_for_each_metric_and_is_a_log(suffix, tmp_path):
    # The decision log has a column `late` of its own.
    metrics = {"Unsubscribed, 30 days": METRICS["unsubscribed"], "late": METRICS["minutes"]}
    agent = agent_of(metrics, reward={"values": [0, 1]})
    agent.decide_batch({"unit": unit} for unit in ("ann", "bob"))
    agent.record([order("a", 1), order("b", 1, metrics={"late": 9, "Unsubscribed, 30 days": 1})])
    agent.record([{"unit": "bob", "reward": 0}])
    file = agent.export_decisions(tmp_path / f"decisions.{suffix}")
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet}.get(suffix)
    table = read(file) if read else pd.read_json(file, lines=True)
    assert list(table["reward"]) == list(table["Unsubscribed, 30 days"]) == [1, 0]
    assert list(table["metrics.late"].fillna(-1)) == [9, -1]
    assert not table["late"].any()
    agent.problem.upload(file, dataset="own")
    stored = pd.read_csv(agent.problem.export_logs(tmp_path / "log.csv"))
    assert list(stored["reward"]) == list(stored["Unsubscribed, 30 days"]) == [1, 0]
    assert list(stored["late"].fillna(-1)) == [9, -1]


def test_an_event_and_its_corrections_as_0_2_0_stored_them_are_one_part_of_a_sum(tmp_path):
    agent = agent_of()
    agent.decide(episode="e", unit="ann")
    agent.record([{"episode": "e", "reward": 25}])

    def as_released(rows):
        stored = {"reward": 40.0, "event": "a", "corrections": "[[2,25.0,1700000000.5,1,40.0]]"}
        rows[0] = list(astuple(replace(Decision(*rows[0]), **stored)))

    file = agent.save(tmp_path / "agent")
    agent = ctpsrl.Agent.load(
        changed(file, tmp_path / "old", "decisions.json", in_json(as_released))
    )
    retries = [order("a", 40), order("a", 25, correction=2), order("a", 30, correction=1)]
    retries += {"episode": "e", "reward": 40}, {"episode": "e", "reward": 25, "correction": 2}
    assert told(agent, *retries, order("b", 5)) == [*["duplicate"] * 5, "recorded"]
    agent.decide(unit="ann")
    assert told(agent, *retries, order("a", 1, correction=3)) == [*["duplicate"] * 5, "recorded"]
    assert logged(agent, "first_reward", "learned_reward") == [(40, 6), (None, None)]


@pytest.mark.parametrize(("at_once", "is_changed"), [((0, 0), False), ((0.3, 0.02), True)])
def test_orders_that_are_added_later_do_not_look_like_a_change(at_once, is_changed):
    problem = ctpsrl.Problem(actions=2, reward={"min": 0, "max": 3}, features={"x": "number"})
    agent, chance, orders = problem.agent(seed=1), random.Random(1), []
    for batch in range(30):
        served = agent.decide_batch({"features": {"x": chance.random()}} for _ in range(100))
        rate = at_once[batch >= 20]
        agent.record({"episode": e["episode"], "reward": chance.random() < rate} for e in served)
        if orders:
            agent.record(orders)
        buyers = (e for e in served if chance.random() < (0.1, 0.4)[e["action_index"]])
        orders = [{"episode": e["episode"], "event": "order", "reward": 2} for e in buyers]
    assert bool(agent.get()["changes"]) == is_changed
