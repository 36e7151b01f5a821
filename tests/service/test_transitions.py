from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from ctpsrl.inference.counts import Table
from ctpsrl.storage.sql import tables
from tests.support import Server, eventually
from tests.support.calls import ProblemCalls, assert_counts_equal_a_recount, ok, refused, rows_of


def learned(agent):
    return {
        (entry["episode"], entry["step"]): (
            entry["learned_reward"],
            "END" if entry["learned_terminated"] else entry["learned_next_observation"],
        )
        for entry in agent.trail()
        if entry["learned_at"]
    }


def test_an_outcome_is_learned_once_and_is_final(declare, server):
    agent = declare(horizon=3).agent()
    agent.act("e")
    outcome = {"reward": 1, "next_observation": "returning"}
    with ThreadPoolExecutor(8) as pool:
        statuses = sorted(pool.map(lambda _: agent.tell("e", **outcome), range(8)))
    assert statuses == ["duplicate"] * 7 + ["recorded"]
    assert agent.tell("e", **outcome | {"reward": 0}) == "outcome_conflict"
    assert agent.tell("e", reward=1, terminated=True) == "outcome_conflict"
    assert learned(agent) == {("e", 0): (1, "returning")}
    url = server.database_url
    assert assert_counts_equal_a_recount(url, agent.stored_id(url)) == 1


@pytest.mark.parametrize(
    ("step", "outcome", "expected"),
    [
        (0, {"terminated": True, "next_observation": "not declared"}, "END"),
        (0, {"truncated": True}, None),
        (0, {"truncated": True, "next_observation": "new"}, "new"),
        (2, {}, None),
        (2, {"terminated": True}, None),
        (2, {"next_observation": "not declared"}, None),
    ],
)
def test_what_counts_as_having_followed(declare, server, step, outcome, expected):
    agent = declare(horizon=3).agent()
    agent.act("e", step)
    agent_id = agent.stored_id(server.database_url)
    assert len(rows_of(server.database_url, tables.policies, agent_id)) == 1
    assert agent.tell("e", step, reward=0, **outcome) == "recorded"
    assert agent.tell("e", step, reward=0, **outcome) == "duplicate"
    assert learned(agent) == {("e", step): (0, expected)}
    assert rows_of(server.database_url, tables.policies, agent_id) == []


def test_rejected_items_change_nothing_and_spare_their_neighbours(declare):
    agent = declare(horizon=3).agent()
    agent.act_many(["e", "f"])
    good = {"episode": "e", "step": 0, "reward": 1, "next_observation": "new"}
    changes = [
        {"episode": "nobody"},
        {"step": 1},
        {"reward": 0.5},
        {"reward": None},
        {"next_observation": None},
        {"next_observation": "nowhere"},
        {"episode": "f"},
    ]
    results = ok(agent.post("/transitions", [good | each for each in changes]), 207)["results"]
    assert [r["error"]["code"] if "error" in r else r["status"] for r in results] == [
        "decision_not_found",
        "decision_not_found",
        "reward_out_of_range",
        "incomplete_transition",
        "incomplete_transition",
        "unknown_observation",
        "recorded",
    ]
    refused(agent.post("/transitions", [good, good | {"reward": "1"}]), 422, "invalid_request")
    assert learned(agent) == {("f", 0): (1, "new")}


def test_a_reward_in_a_range_comes_back_exactly(declare):
    agent = declare(reward={"min": 0, "max": 1e15}).agent()
    rewards = [0.1 + 0.2, 5e-324, 123456789012345.67, 1 / 3]
    agent.act_many("abcd")
    assert agent.tell_many("abcd", rewards) == ["recorded"] * 4
    assert agent.tell_many("abcd", rewards) == ["duplicate"] * 4
    assert [entry["learned_reward"] for entry in agent.trail()] == rewards


def test_the_agent_warns_when_outcomes_stay_away(declare):
    agent = declare().agent()
    episodes = [f"e{index}" for index in range(150)]
    agent.act_many(episodes)
    assert "report zeros too" in ok(agent.get())["warnings"][0]
    agent.tell_many(episodes, [0] * 150)
    assert ok(agent.get())["warnings"] == []


def test_nothing_is_learned_before_the_deadline(declare):
    agent = declare(horizon=2).agent(reward_window=3600, default_reward=0)
    agent.act("e")
    assert agent.tell("e", reward=1) == "recorded"
    assert agent.tell("e", next_observation="new") == "recorded"
    assert agent.tell("e", reward=1, next_observation="new") == "duplicate"
    assert agent.tell("e", reward=0) == "outcome_conflict"
    assert agent.tell("e") == "incomplete_transition"
    assert learned(agent) == {}
    assert agent.counts()["pending"] == 1


def test_at_the_deadline_the_gaps_are_filled_and_later_news_is_only_kept(declare, server):
    agent = declare(horizon=3).agent(reward_window=3, default_reward=0)
    agent.act_many(["silent", "goes on", "cut", "told"])
    agent.act("goes on", 1, "returning")
    agent.act("goes on", 2)
    assert agent.tell("cut", truncated=True) == "recorded"
    assert agent.tell("told", reward=1, next_observation="returning") == "recorded"
    eventually(lambda: agent.counts()["pending"] == 0)

    assert [agent.tell("silent", reward=1) for _ in range(2)] == ["late", "late"]
    assert agent.tell("silent", next_observation="new") == "late"
    assert agent.tell("told", reward=1) == "duplicate"
    assert learned(agent) == {
        ("silent", 0): (0, "END"),
        ("goes on", 0): (0, "returning"),
        ("goes on", 1): (0, "new"),
        ("goes on", 2): (0, None),
        ("cut", 0): (0, None),
        ("told", 0): (1, "returning"),
    }
    [silent] = agent.trail(episode="silent")
    assert (silent["reward"], silent["late"]) == (1, True)
    assert agent.counts()["late"] == 1
    url = server.database_url
    assert assert_counts_equal_a_recount(url, agent.stored_id(url)) == 6


def test_deadlines_that_pass_while_the_service_is_down_are_met_after(database_url):
    with Server(database_url) as server, server.client() as http:
        agent = ProblemCalls.declare(http, "p").agent(reward_window=2, default_reward=0)
        episodes = [f"e{index}" for index in range(2500)]
        agent.act_many(episodes)
        assert agent.tell("e7", reward=1) == "recorded"
        server.restart()
        eventually(lambda: agent.counts()["learned"] == 2500)
        assert sum(reward for reward, _ in learned(agent).values()) == 1
        assert assert_counts_equal_a_recount(database_url, agent.stored_id(database_url)) == 2500


@pytest.mark.parametrize("horizon", [1, 2])
def test_under_a_window_the_last_step_may_be_told_before_its_reward(declare, horizon):
    agent, last = declare(horizon=horizon).agent(reward_window=3600, default_reward=0), horizon - 1
    agent.act("e", last)
    for outcome in ({"terminated": True}, {"truncated": True}, {"next_observation": "new"}):
        assert agent.tell("e", last, **outcome) == "recorded"
    assert agent.tell("e", last) == "incomplete_transition"
    assert agent.tell("e", last, reward=1) == "recorded"


def test_the_window_goes_by_an_events_own_time_and_does_not_close_on_metrics(declare, server):
    metrics = {"left": {"min": 0, "max": 1, "goal": "min", "default": 0}}
    problem = declare(reward={"min": 0, "max": 100}, metrics=metrics)
    agent = problem.agent(reward_window=0.01, default_reward=1)
    agent.act("e", unit="ann")
    eventually(lambda: agent.counts()["pending"] == 0)
    inside = datetime.fromisoformat(agent.trail()[0]["decided_at"]).timestamp() + 0.005

    assert [agent.tell("e", event="a", reward=30) for _ in range(2)] == ["late", "late"]
    assert agent.tell("e", event="a", reward=20, correction=1) == "late"
    assert learned(agent) == {("e", 0): (1, None)}
    assert agent.tell("e", event="b", reward=7, time=inside) == "recorded"
    assert agent.tell("e", event="c", reward=5, time=inside) == "recorded"
    assert agent.tell("e", event="c", reward=2, time=inside + 1, correction=1) == "recorded"
    assert (
        agent.tell("e", event="d", reward=9, time=inside + 0.01, metrics={"left": True}) == "late"
    )
    [entry] = agent.trail()
    assert (entry["reward"], entry["learned_reward"], entry["late"]) == (9, 9, False)
    assert entry["metrics"] == {"left": 1}
    assert [each["late"] for each in entry["events"]] == [True, False, False, True]
    assert agent.counts()["late"] == 2
    url = server.database_url
    cells = rows_of(url, tables.live_counts, agent.stored_id(url))
    rewards = [cell for cell in cells if cell.kind == Table.REWARDS]
    assert sum(cell.weight for cell in rewards) == pytest.approx(1)
    assert sum(cell.weight * cell.outcome for cell in rewards) == pytest.approx(0.09)
