"""`uses_baseline`"""

import numpy as np
import pytest

import ctpsrl
from ctpsrl_client import Client
from ctpsrl_sim import desk
from tests.launch.serving import COIN, agent_of, code_of, values


def regret(seed, name, seen=0.7, episodes=3000):
    world, problem = desk.Desk.from_seed(seed, seen), ctpsrl.Problem(**desk.DECLARATION)
    problem.upload(world.log(seed), dataset="staff")
    return world.run(name, problem.agent(seed=seed, **desk.AGENTS[name]), episodes, seed).regret


def test_it_beats_the_staff_and_every_rule_that_ignores_them():
    for seed in range(2):
        world = desk.Desk.from_seed(seed)
        earned = world.optimum - regret(seed, "pick", episodes=10_000).mean()
        assert earned > max(world.staff_value, world.optimum_without_baseline)


def test_a_service_serves_what_the_library_does(server):
    with Client(server.url) as client:
        [run] = desk.play(client, {"pick": desk.AGENTS["pick"]}, 400, 0)
    np.testing.assert_array_equal(run.regret, regret(0, "pick", episodes=400))


def test_shadow_mode_teaches_what_following_each_pick_earns(declare, tmp_path):
    agent = agent_of(declare(actions=["a", "b"], reward=COIN), uses_baseline=True, traffic=0)

    def serve(pick, reward):
        served = agent.decide_batch([{"baseline": pick}] * 100)
        agent.record([{"episode": each["episode"], "reward": reward} for each in served])

    serve("a", 1)
    # Without the pick, that is confounded.
    assert values(agent) == pytest.approx([0.5, 0.5], abs=0.05)
    serve("b", 0)
    agent.put(traffic=1)
    for pick in "ab":
        served = agent.decide_batch([{"baseline": pick}] * 200)
        agent.record(
            [{"episode": e["episode"], "reward": int(e["action"] == "a" == pick)} for e in served]
        )
    for each in (agent, ctpsrl.Agent.load(agent.save(tmp_path / "agent"))):
        assert values(each, baseline="a")[0] > 0.9 > 0.2 > values(each, baseline="b")[0]
    assert "pick" in {each["source"] for each in agent.decisions(arm="agent")}


def test_what_it_cannot_go_with_is_refused(declare):
    problem = declare(actions=["a", "b"], reward=COIN)
    problem.upload([{"action": "a", "reward": 1}], dataset="staff")
    agent = agent_of(problem)
    assert code_of(agent.put, baseline_dataset="staff") == "invalid_settings"
    assert code_of(agent.put, uses_baseline=True, baseline_dataset="typo") == "unknown_dataset"
    assert code_of(agent.policy, baseline="a") == "invalid_request"
    agent.put(uses_baseline=True, baseline_dataset="staff", default_action="a")
    assert code_of(agent.put, datasets=[]) == "invalid_settings"
    assert code_of(agent.decide) == "baseline_required"
    assert code_of(problem.delete_dataset, "staff") == "dataset_in_use"
    assert code_of(problem.put, features={"age": "number"}) == "invalid_settings"
