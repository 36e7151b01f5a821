"""Agents as feature flags, over OpenFeature's remote evaluation protocol."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ctpsrl.agent.flags import REPEAT_SECONDS
from tests.support.calls import FLAGS, execute, ok

UNITS = [f"customer-{number}" for number in range(12)]


def failed(response, status, error_code):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    assert response.json()["errorCode"] == error_code, response.text
    assert response.json()["key"] == response.url.path.removeprefix(FLAGS).removeprefix("/")
    return response.json()["errorDetails"]


def episode_of(agent, unit="ann", **context):
    return agent.flag(unit, **context)["metadata"]["episode"]


def age(server, agent, seconds):
    """Move the agent's decisions into the past."""
    change = f"decided_at = decided_at - {seconds}, deadline = deadline - {seconds}"
    own = f"agent_id = {agent.stored_id(server.database_url)}"
    execute(server.database_url, f"UPDATE decisions SET {change} WHERE {own}")


def test_an_evaluation_is_a_decision_with_the_declared_features(declare, name):
    agent = declare(features={"age": "number", "plan": "category"}).agent(traffic=0)
    found = agent.flag("ann", baseline="gift", age=31, plan="pro", email="a@b.c", cart={"n": [1]})
    [stored] = agent.trail()
    metadata = {"episode": stored["episode"], "step": 0, "arm": "baseline"}
    assert found == {
        "key": f"{name}:a",
        "value": "gift",
        "variant": "gift",
        "reason": "SPLIT",
        "metadata": metadata,
    }
    assert (stored["unit"], stored["features"]) == ("ann", {"age": 31, "plan": "pro"})
    assert agent.flag("ann", baseline="gift", age=32) == found
    assert "'age'" in failed(agent.evaluate("bob", age="old"), 400, "INVALID_CONTEXT")


def test_a_decision_is_repeated_until_its_outcome_is_final(declare):
    agent = declare().agent()
    first = agent.flag("1001")
    assert first["reason"] == "TARGETING_MATCH"
    assert agent.flag(1001, observation="returning", baseline="gift") == first
    assert agent.flag("1001.0") == first
    assert agent.tell(first["metadata"]["episode"], reward=1) == "recorded"
    assert episode_of(agent, "1001") != first["metadata"]["episode"]
    assert agent.counts()["decisions"] == 2


def test_the_orders_of_one_visit_add_up_on_one_decision(declare):
    agent = declare().agent()
    first = episode_of(agent)
    for order in ("a", "b"):
        assert agent.tell(first, event=order, reward=1) == "recorded"
        assert episode_of(agent) == first
    assert agent.tell(first, reward=0) == "recorded"
    assert episode_of(agent) != first


@pytest.mark.parametrize("window", [None, 4 * REPEAT_SECONDS])
def test_a_decision_is_repeated_for_its_window_or_half_an_hour(server, declare, window):
    agent = declare().agent(reward_window=window, default_reward=0 if window else None)
    first = episode_of(agent)
    if window:
        assert agent.tell(first, reward=1) == "recorded"
    age(server, agent, (window or 1800) - 300)
    assert episode_of(agent) == first
    age(server, agent, 301)
    assert first != episode_of(agent) == episode_of(agent)


@pytest.mark.parametrize("limit", [None, {"actions": ["coupon", "gift"], "share": 0.2}])
def test_concurrent_evaluations_share_one_decision(declare, limit):
    agent = declare().agent(limit=limit)

    def evaluate(unit):
        # Ordinary decisions share the batches.
        agent.act(None)
        return unit, agent.flag(unit)["value"], episode_of(agent, unit)

    with ThreadPoolExecutor(12) as pool:
        seen = set(pool.map(evaluate, sorted(UNITS * 4)))
    stored = [(d["unit"], d["action"], d["episode"]) for d in agent.trail() if d["unit"]]
    assert sorted(stored) == sorted(seen)
    assert len(stored) == len(UNITS)


def test_stopping_and_starting_take_effect_at_once_and_alike_in_both_arms(declare):
    agent = declare().agent(traffic=0, seed=1)
    for round_, traffic in enumerate([0, 0.5, 0], 1):
        ok(agent.put(traffic=traffic))
        found = [agent.flag(unit, baseline="gift") for unit in UNITS * 2]
        arms = {each["metadata"]["arm"] for each in found}
        assert arms == ({"agent", "baseline"} if traffic else {"baseline"})
        assert traffic or {each["value"] for each in found} == {"gift"}
        assert agent.counts()["decisions"] == round_ * len(UNITS)


def test_a_halt_ends_the_repeats(server, declare):
    agent = declare().agent(halt_on_harm=True, default_action="gift", seed=1)
    assert "agent" in {agent.flag(unit)["metadata"]["arm"] for unit in UNITS}
    own = agent.stored_id(server.database_url)
    execute(server.database_url, f"UPDATE agents SET halted = 1 WHERE id = {own}")
    assert {agent.flag(unit)["value"] for unit in UNITS} == {"gift"}


def test_a_retired_or_unavailable_action_is_not_repeated(declare):
    agent = declare(available={"returning": ["none"]}).agent(retired=["none", "gift"])
    assert agent.flag("ann")["value"] == "coupon"
    ok(agent.put(retired=["none", "coupon"]))
    assert agent.flag("ann")["value"] == "gift"
    ok(agent.put(retired=[]))
    assert agent.flag("ann")["value"] == "gift"
    assert agent.flag("ann", observation="returning")["value"] == "none"
    assert agent.counts()["decisions"] == 3


def test_the_baseline_arm_follows_the_application_within_one_episode(declare):
    agent = declare().agent(traffic=0)
    found = [agent.flag("ann", baseline=each) for each in ("gift", "coupon", None)]
    assert [each["value"] for each in found] == ["gift", "coupon", "gift"]
    assert agent.counts()["decisions"] == 1


def test_a_named_episode_is_repeated_for_good_but_obeys_the_kill_switch(declare):
    agent = declare().agent(retired=["none", "gift"])
    first = agent.flag(None, episode="visit-1", baseline="none")
    agent.tell("visit-1", reward=1)
    assert agent.flag(None, episode="visit-1", baseline="gift") == first
    other = agent.evaluate(None, episode="visit-1", observation="returning")
    assert "another observation" in failed(other, 400, "INVALID_CONTEXT")
    ok(agent.put(retired=["coupon"]))
    assert agent.flag(None, episode="visit-1")["value"] == "none"
    ok(agent.put(retired=[], traffic=0))
    assert agent.flag(None, episode="visit-1", baseline="gift")["value"] == "gift"
    assert [each["action"] for each in agent.trail()] == [first["value"]] == ["coupon"]


def test_longer_episodes_continue_by_their_id(declare):
    agent = declare(horizon=2).agent()
    episode = episode_of(agent, step=0)
    assert episode_of(agent, step=0) == episode
    assert "`step`" in failed(agent.evaluate("ann"), 400, "INVALID_CONTEXT")
    assert "`episode`" in failed(agent.evaluate("ann", step=1), 400, "INVALID_CONTEXT")
    assert agent.flag("ann", episode=episode, step=1) == agent.flag(None, episode=episode, step=1)
    assert [(d["episode"], d["step"]) for d in agent.trail()] == [(episode, 0), (episode, 1)]


@pytest.mark.parametrize(
    ("actions", "baseline", "value"),
    [
        ([0, 10], 0, 10),
        ([0, 10], 0.0, 10.0),
        ([0, 10], "0", "10"),
        ([0, 10], None, "10"),
        (["0.10", "0.25"], 0.1, 0.25),
        (["False", "True"], False, True),
    ],
)
def test_the_value_has_the_type_of_the_baseline(declare, actions, baseline, value):
    agent = declare(actions=actions, observations=["true"]).agent(retired=actions[:1])
    found = agent.flag("ann", baseline=baseline, observation=True)
    assert (found["value"], type(found["value"])) == (value, type(value))
    assert found["variant"] == str(actions[1])


def test_an_erased_customer_gets_the_baseline_and_leaves_no_record(declare):
    problem = declare()
    agent = problem.agent(retired=["none", "gift"])
    assert agent.flag("ann", baseline="gift")["value"] == "coupon"
    assert ok(problem.post("/erasures", {"units": ["ann"]}))["decisions"] == 1
    assert {agent.flag("ann", baseline="gift")["value"] for _ in range(3)} == {"gift"}
    assert [each["unit"] for each in agent.trail()] == [None]


def test_an_unknown_observation_can_be_added(declare):
    agent = declare().agent(unknown_observations="add")
    assert episode_of(agent, observation="vip") == episode_of(agent, observation="vip")


def test_errors_have_the_protocols_form_and_decide_nothing(http, declare, name):
    agent = declare(actions=["0", "free"]).agent(traffic=0.5)
    body = {"context": {"targetingKey": "ann", "observation": "new", "baseline": "0"}}
    for key in (f"{name}:missing", "missing:a", name, "no spaces:a", "a:b:c"):
        failed(http.post(f"{FLAGS}/{key}", json=body), 404, "FLAG_NOT_FOUND")
    for unit in (None, "", "anonymous"):
        failed(agent.evaluate(unit), 400, "TARGETING_KEY_MISSING")
    for context, named in [
        ({}, "`baseline`"),
        ({"baseline": 0}, "'free'"),
        ({"baseline": ["0"]}, "context.baseline: It must be a number, text"),
        ({"baseline": ""}, "baseline"),
        ({"baseline": "0", "observation": "old"}, "'old'"),
        ({"baseline": "0", "step": "one"}, "step"),
    ]:
        assert named in failed(agent.evaluate("ann", **context), 400, "INVALID_CONTEXT")
    url, as_json = f"{FLAGS}/{name}:a", {"Content-Type": "application/json"}
    failed(http.post(url, json={}), 400, "TARGETING_KEY_MISSING")
    failed(http.post(url, content="{", headers=as_json), 400, "PARSE_ERROR")
    failed(http.get(url), 405, "GENERAL")
    assert agent.counts()["decisions"] == 0
    assert ok(http.post(f"{FLAGS}/{name}%3Aa", json=body))["key"] == f"{name}:a"


def test_bulk_evaluation_lists_only_what_was_decided(http, declare, name):
    problem = declare()
    decided, other = problem.agent(), problem.agent("b")

    def bulk(**headers):
        return http.post(FLAGS, json={"context": {"targetingKey": name}}, headers=headers)

    def with_values(response):
        return [each for each in ok(response)["flags"] if "value" in each]

    before = bulk()
    assert with_values(before) == []
    assert {f"{name}:a", f"{name}:b"} <= {each["key"] for each in before.json()["flags"]}
    found = decided.flag(name)
    after = bulk(**{"If-None-Match": before.headers["etag"]})
    assert with_values(after) == [found]
    assert bulk(**{"If-None-Match": f"W/{after.headers['etag']}"}).status_code == 304
    ok(decided.put(traffic=0))
    assert with_values(bulk()) == []
    assert (decided.counts()["decisions"], other.counts()["decisions"]) == (1, 0)
    failed(http.post(FLAGS, json={}), 400, "TARGETING_KEY_MISSING")
