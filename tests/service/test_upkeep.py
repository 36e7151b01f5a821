from ctpsrl.storage.sql import tables
from tests.support import eventually
from tests.support.calls import ok, refused, rows_of

EPISODES = [f"e{index}" for index in range(1200)]


def test_abandoned_episodes_lose_their_policies_and_may_still_go_on(declare, server):
    problem, url = declare(horizon=3), server.database_url
    hasty, patient = problem.agent("hasty", episode_timeout=0.5), problem.agent("patient")
    patient.act("e0")
    first = hasty.act_many(EPISODES)
    eventually(lambda: not rows_of(url, tables.policies, hasty.stored_id(url)))
    assert rows_of(url, tables.episodes, hasty.stored_id(url)) == []
    assert len(rows_of(url, tables.policies, patient.stored_id(url))) == 1

    assert hasty.act_many(EPISODES) == first
    hasty.act("e0", 1)
    assert hasty.tell("e0", reward=1, next_observation="new") == "recorded"
    assert hasty.counts()["episodes"] == len(EPISODES)


def test_a_shared_policy_stays_until_its_last_episode_ends(declare, server):
    agent, url = declare(horizon=2).agent(max_staleness=3600), server.database_url
    agent_id = agent.stored_id(url)
    agent.act_many(["one", "two"])
    for episode, left in [("one", 1), ("two", 0)]:
        agent.tell(episode, reward=0, terminated=True)
        assert len(rows_of(url, tables.policies, agent_id)) == left
    agent.act("three")
    assert len(rows_of(url, tables.policies, agent_id)) == 1


def test_retention_removes_decisions_and_keeps_what_was_learned(declare):
    agent = declare().agent()
    actions = agent.act_many(EPISODES)
    agent.tell_many(EPISODES[5:], [int(action == "gift") for action in actions[5:]])
    ok(agent.put(retention=0.1))
    eventually(lambda: not agent.trail(limit=10_000))
    assert agent.counts() == {
        "episodes": 1200,
        "decisions": 1200,
        "learned": 1195,
        "pending": 0,
        "late": 0,
        "observed": 0,
        "corrected": 0,
    }
    assert agent.odds()["gift"] == 1
    assert agent.tell("e0", reward=1) == "decision_not_found"


def test_retention_spares_a_decision_that_waits_for_its_deadline(declare):
    agent = declare().agent()
    agent.act("old")
    refused(agent.put(reward_window=60, default_reward=0, retention=59), 422, "invalid_settings")
    ok(agent.put(reward_window=3600, default_reward=0))
    agent.act("waiting")
    ok(agent.put(reward_window=None, default_reward=None, retention=0.001))
    agent.act("later")
    eventually(lambda: [entry["episode"] for entry in agent.trail()] == ["waiting"])
    assert agent.tell("waiting", reward=1) == "recorded"
