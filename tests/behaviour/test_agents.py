"""Decisions, outcomes and launches."""

from collections import Counter

import pytest

import ctpsrl
from ctpsrl import RefusedError, RejectedError


def serve(agent, prefix, count, reward, **request):
    """Makes and rewards some decisions, and returns them."""
    requests = [{"episode": f"{prefix}{n}", "observation": "new", **request} for n in range(count)]
    decisions = agent.decide_batch(requests)
    agent.record([{"episode": each["episode"], "reward": reward(each)} for each in decisions])
    return decisions


def coupon_pays(decision):
    return int(decision["action"] == "coupon")


def test_a_decision_is_replayed_and_cannot_be_asked_differently(agent):
    first, again = (agent.decide("new", episode="e") for _ in range(2))
    assert again == first | {"replayed": True}
    with pytest.raises(RefusedError) as caught:
        agent.decide("regular", episode="e")
    assert caught.value.code == "decision_conflict"
    assert len(agent.decisions()) == 1


def test_an_outcome_counts_once_and_cannot_be_contradicted(agent):
    agent.decide("new", episode="e")
    statuses = [agent.episode("e").record(1) for _ in range(2)]
    assert statuses == ["recorded", "duplicate"]
    with pytest.raises(RejectedError):
        agent.episode("e").record(0)
    assert [each["reward"] for each in agent.decisions()] == [1]


def test_a_correction_replaces_the_reward(agent):
    agent.decide("new", episode="e")
    agent.record([{"episode": "e", "reward": 1}])
    agent.record([{"episode": "e", "reward": 0, "correction": 1}])
    assert [each["reward"] for each in agent.decisions()] == [0]


def test_a_bad_item_does_not_stop_the_others_of_its_batch(agent):
    with pytest.raises(RejectedError) as caught:
        agent.decide_batch([{"observation": each} for each in ("new", "typo", "regular")])
    assert [each["status"] == "rejected" for each in caught.value.results] == [False, True, False]
    assert [each["observation"] for each in agent.decisions()] == ["new", "regular"]


def test_an_agent_learns_the_better_action_and_keeps_it_when_the_problem_grows(problem, agent):
    for batch in range(5):
        serve(agent, f"early{batch}-", 20, coupon_pays)
    problem.put(observations=["new", "regular", "lapsed"])
    assert sum(map(coupon_pays, serve(agent, "late", 50, coupon_pays))) >= 45


def test_only_allowed_and_available_actions_are_served(problem, agent):
    assert {each["action"] for each in serve(agent, "a", 20, coupon_pays, allowed=["none"])} == {
        "none"
    }
    problem.put(available={"regular": ["coupon"]})
    assert {agent.decide("regular")["action"] for _ in range(10)} == {"coupon"}


def test_an_episode_ends_when_it_is_terminated(declare):
    agent = declare(horizon=3).agent("web")
    agent.put()
    episode = agent.episode("e")
    episode.act("new")
    episode.record(0, "regular")
    episode.act("regular")
    episode.record(1, terminated=True)
    assert [(each["step"], each["reward"]) for each in agent.decisions()] == [(0, 0), (1, 1)]
    with pytest.raises(RefusedError) as caught:
        episode.act("new")
    assert caught.value.code == "episode_ended"


def test_a_launch_keeps_a_customer_in_one_arm_and_finds_a_gain(agent):
    agent.put(traffic=0.5)
    assert len({agent.decide("new", unit="ann", baseline="none")["arm"] for _ in range(12)}) == 1
    arms = Counter()
    for batch in range(6):
        served = serve(agent, f"b{batch}-", 100, coupon_pays, baseline="none")
        arms.update(each["arm"] for each in served)
    # Four standard errors of a binomial count of 600.
    assert arms["agent"] == pytest.approx(300, abs=49)
    assert len(agent.decisions(arm="baseline")) >= arms["baseline"]


def test_an_erasure_removes_one_customer_only(problem, agent):
    for unit in ("ann", "bob"):
        agent.decide("new", episode=f"visit-{unit}", unit=unit)
    assert problem.erase(units="ann")["decisions"] == 1
    log = agent.decisions()
    assert "ann" not in str(log)
    assert [each["unit"] for each in log] == [None, "bob"]


def test_a_saved_agent_makes_the_same_decisions(agent, tmp_path):
    serve(agent, "a", 10, lambda _: 1)
    loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent.ctpsrl"))
    ours, theirs = (serve(each, "b", 30, coupon_pays) for each in (agent, loaded))
    assert [each["action"] for each in ours] == [each["action"] for each in theirs]
