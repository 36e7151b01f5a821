"""The lift is net of what the actions that were really taken cost at the time."""

import pytest


def launched(problem, **settings):
    agent = problem.agent("web")
    agent.put(seed=1, traffic=0.5, **settings)
    return agent


def visits(agent, count, step=0, episodes=None):
    """The agent may only give a coupon, and the baseline gives none."""
    agent.put(retired=["none"])
    asked = {"observation": "new", "baseline": "none", "step": step}
    named = [{"episode": each} for each in episodes] if episodes else [{}] * count
    return agent.decide_batch([asked | each for each in named])


def report(agent, given, **outcome):
    agent.record([{"episode": each["episode"], "step": each["step"], **outcome} for each in given])


def means(agent):
    return [agent.lift()["arms"][arm]["mean"] for arm in ("agent", "baseline")]


@pytest.mark.parametrize(("goal", "mean"), [("max", 0.7), ("min", 1.3)])
def test_costs_alone_can_halt_an_agent(declare, goal, mean):
    agent = launched(declare(goal=goal, costs={"coupon": 0.3}), halt_on_harm=True)
    report(agent, visits(agent, 200), reward=1)
    lift = agent.lift()
    assert means(agent) == pytest.approx([mean, 1])
    assert (lift["verdict"], lift["is_net"], agent.get()["halted"]) == ("worse", True, True)
    assert "net of costs" in lift["statement"]
    assert not lift["warnings"]


def test_an_override_is_charged_once_whenever_it_is_reported(declare):
    agent = launched(declare(costs={"coupon": 0.3}))
    given = visits(agent, 60)
    own, others = ([each for each in given if each["arm"] == arm] for arm in ("agent", "baseline"))
    report(agent, own, reward=1, action="none")
    report(agent, others, reward=1)
    assert means(agent) == pytest.approx([1, 1])
    for _ in range(2):
        late = [{"episode": each["episode"], "action": "coupon"} for each in others]
        corrected = [{"episode": each["episode"], "reward": 0, "correction": 1} for each in others]
        agent.record(late[:5] + corrected[:5])
        agent.record(late[5:])
        assert means(agent) == pytest.approx([1, 0.7 - 5 / len(others)])


def test_each_step_keeps_the_cost_of_its_time(declare):
    problem = declare(horizon=2, costs={"coupon": 0.25})
    agent = launched(problem)
    firsts = visits(agent, 40)
    problem.put(costs={"coupon": 5})
    seconds = visits(agent, 40, 1, [each["episode"] for each in firsts])
    problem.put(costs={})
    waiting = agent.lift()
    report(agent, firsts, reward=0, next_observation="new")
    report(agent, seconds, reward=1)
    lift = agent.lift()
    assert means(agent) == pytest.approx([-4.25, 1])
    assert waiting["lower"] <= lift["lower"] <= -5.25 <= lift["upper"]
    assert lift["is_net"]
    assert any("costs have changed" in each for each in lift["warnings"])
