"""The rules of serving hold for an agent with features above horizon 1."""

import pytest

import ctpsrl
from ctpsrl_client import RefusedError, RejectedError
from tests.library.shoppers import DECLARATION, RIGHT, choices, fitted, serve, trained, values
from tests.library.visits import ENGAGED, IDLE


@pytest.fixture
def problem(declare):
    return declare(**DECLARATION)


def test_the_next_features_come_from_the_transition_or_the_next_decision(agent):
    for name in ("told", "waits", "after", "stopped"):
        agent.decide(episode=name, step=0, features=IDLE)
    agent.decide(episode="after", step=1, features=ENGAGED)
    told = {"episode": "told", "step": 0, "reward": 1, "next_features": ENGAGED}
    others = [{"episode": name, "step": 0, "reward": 1} for name in ("waits", "after")]
    batch = [told, *others, {"episode": "stopped", "step": 0, "reward": 1, "truncated": True}]
    assert {each["status"] for each in agent.record(batch)} == {"recorded"}
    assert agent.get()["counts"]["learned"] == 3
    for _ in range(2):
        agent.decide(episode="waits", step=1, features=ENGAGED)
        assert {each["status"] for each in agent.record(batch)} == {"duplicate"}
        assert agent.get()["counts"]["learned"] == 4
    log = agent.decisions()[:4]
    assert [each["next_features"] for each in log] == [ENGAGED] * 3 + [None]
    assert [each["learned_next_observation"] for each in log] == ["all"] * 3 + [None]
    with pytest.raises(RefusedError, match="other features"):
        agent.decide(episode="told", step=0, features=ENGAGED)
    for wrong, message in ((IDLE, "different value"), ({"minutes": "many"}, "'minutes'")):
        with pytest.raises(RejectedError, match=message):
            agent.record([{**told, "next_features": wrong}])


def test_both_steps_of_one_batch_share_a_draw(agent):
    """An agent that knows nothing ranks the actions alike at every step of a draw."""
    batch = [{"episode": n, "step": step, "features": IDLE} for n in range(30) for step in (0, 1)]
    actions = [each["action"] for each in fitted(agent).decide_batch(batch)]
    assert actions[::2] == actions[1::2]
    assert set(actions) == {"sell", "tip"}
    assert [each["action"] for each in agent.decide_batch(batch)] == actions
    assert agent.get()["counts"]["episodes"] == 30


def test_corrections_replace_what_was_learned(problem):
    agent = trained(problem)
    assert choices(agent) == RIGHT
    places = [{key: d[key] for key in ("episode", "step", "action")} for d in agent.decisions()]
    refunds = [p | {"reward": p.pop("action") == "tip", "correction": 1} for p in places]
    for status in ("recorded", "duplicate"):
        assert {each["status"] for each in agent.record(refunds)} == {status}
    assert values(agent, ENGAGED) == pytest.approx({"sell": 1, "tip": 2}, abs=0.3)


def test_an_open_episode_outlasts_every_change_of_the_problem(problem):
    agent, seen = trained(problem), {"observation": "all"}
    changes = [
        ({"actions": ["sell", "tip", "call"]}, {"allowed": ["call"]}, "call"),
        ({"features": {"plan": "category"}}, {"features": ENGAGED | {"plan": "free"}}, "sell"),
        ({"reward": {"min": -5, "max": 5}}, {}, "sell"),
        ({"removed_features": ["device"]}, {}, "sell"),
        ({"observations": ["all", "app"]}, {"observation": "app"}, "sell"),
    ]
    for number, (change, request, expected) in enumerate(changes):
        episode = agent.episode(f"open-{number}")
        episode.act(**seen, features=IDLE, unit="ann")
        episode.record(0, "all")
        problem.put(**change)
        usual = seen | {"features": ENGAGED, "allowed": ["sell", "tip"]}
        assert episode.act(**usual | request) == expected
        episode.record(1)
        assert choices(agent, **seen, allowed=["sell", "tip"]) == RIGHT
    assert {each["unit"] for each in agent.decisions()[300:]} == {"ann"}
    counts = agent.get()["counts"]
    assert (counts["episodes"], counts["learned"], counts["pending"]) == (155, 310, 0)


def test_a_new_model_changes_no_arm_and_learns_only_from_the_agents_own_actions(problem):
    agent = problem.agent("a")
    agent.put(seed=1, traffic=0.5, default_action="sell", min_probability=0.1)
    first = agent.decide_batch([{"episode": f"open-{n}", "step": 0} for n in range(20)])
    serve(agent, range(60))
    second = agent.decide_batch([{"episode": each["episode"], "step": 1} for each in first])
    assert [each["arm"] for each in second] == [each["arm"] for each in first]
    own = [each for each in second if each["arm"] == "agent"]
    assert {round(each["probability"], 9) for each in own} <= {0.1, 0.9}
    counts = agent.get()["counts"]
    assert counts["learned"] == 2 * agent.lift()["arms"]["agent"]["episodes"] > 0
    assert counts["observed"] == 120 - counts["learned"]


def test_a_fallback_in_the_middle_of_an_episode_is_not_learned(agent):
    agent.decide(episode="e", step=0, features=IDLE)
    agent.record([{"episode": "e", "step": 0, "reward": 0}])
    later = {"episode": "e", "step": 1, "features": ENGAGED, "baseline": "tip", "fallback": True}
    assert agent.decide_batch([later])[0]["action"] == "tip"
    agent.record([{"episode": "e", "step": 1, "reward": 1}])
    counts = agent.get()["counts"]
    assert (counts["learned"], counts["observed"], counts["pending"]) == (1, 1, 0)


def test_a_saved_agent_keeps_its_model_and_the_draws_of_its_episodes(problem, tmp_path):
    agent = trained(problem, world=lambda case, _, generator: (generator.random(), case))
    places = [{"episode": f"open-{number}", "features": IDLE} for number in range(40)]
    agent.decide_batch([place | {"step": 0} for place in places])
    agent.record([{"episode": "open-0", "step": 0, "reward": 0}])
    loaded = ctpsrl.Agent.load(agent.save(tmp_path / "agent"))
    loaded.put(seed=2)
    here, there = (
        [*each.decide_batch([p | {"step": 1} for p in places])] for each in (loaded, agent)
    )
    assert here == there
    assert loaded.odds(features=IDLE) == agent.odds(features=IDLE)
    assert loaded.get()["counts"] == agent.get()["counts"]
