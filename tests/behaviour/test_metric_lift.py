"""Metrics in the lift, and the guardrails that halt an agent."""

import numpy as np
import pytest

from tests.launch.serving import agent_of, code_of, fitted

RATE = {"min": 0, "max": 1, "goal": "min", "default": 0}
FIGURES = ("estimate", "lower", "upper", "counted", "unfinished", "narrowed_by")


def figures(lift):
    means = [arm["mean"] for arm in lift["arms"].values()]
    return [*means, *map(lift.get, FIGURES)]


def launched(problem, **settings):
    return agent_of(problem, **{"traffic": 0.5, "retired": ["none"]} | settings)


def visits(agent, count):
    return agent.decide_batch([{"observation": "new", "baseline": "none"}] * count)


def harm(agent, served, name="left", **outcome):
    """Everyone in the agent's arm has the value 1."""
    own = [each["episode"] for each in served if each["arm"] == "agent"]
    agent.record([{"episode": each, "metrics": {name: 1}, **outcome} for each in own])


@pytest.mark.parametrize("horizon", [1, 2])
def test_a_metric_that_copies_the_reward_has_the_rewards_lift(declare, horizon):
    """There are repeat units, a ramp, fallbacks and corrections, and reports come in any order."""
    copy = {"min": 0, "max": 1, "goal": "max"}
    metrics = {"unknown": copy, "zero": copy | {"default": 0}, "half": copy | {"default": 0.5}}
    agent = launched(declare(horizon=horizon, reward={"min": 0, "max": 1}, metrics=metrics))
    generator, reports, corrections = np.random.default_rng(horizon), [], []
    for batch, traffic in enumerate((0, 0.2, 0.7)):
        agent.put(traffic=traffic)
        asked = [
            {"episode": f"{batch}-{k}", "step": step, "observation": "new", "baseline": "none"}
            | ({"unit": k % 13} if k % 3 else {})
            for k in range(40)
            for step in range(horizon)
        ]
        for some in np.array_split(generator.permutation(asked), 3):
            agent.decide_batch(list(some))
        early = {"episode": asked[0]["episode"], "step": 0, "event": "e", "metrics": {"zero": 1}}
        agent.record([early] if traffic else [])
        agent.decide_batch([each | {"fallback": True} for each in asked[: 2 * horizon]])
        for each in asked[horizon:]:
            key = {"episode": each["episode"], "step": each["step"]}
            first, second = generator.random(2).tolist()
            reports.append(key | {"reward": first, "next_observation": "new"})
            reports.append(key | {"metrics": dict.fromkeys(metrics, first)})
            if second < 0.3:
                values = {"reward": second, "metrics": dict.fromkeys(metrics, second)}
                corrections.append(key | values | {"correction": 1})
    for some in np.array_split(generator.permutation(reports), 6):
        agent.record(list(some))
    agent.record(corrections + corrections[:5])
    lift = agent.lift()
    assert (lift["counted"], lift["unfinished"]) == (76, 0)
    for name in metrics:
        assert figures(lift["metrics"][name]) == pytest.approx(figures(lift))


def test_a_guardrail_halts_before_any_reward_is_known_and_a_higher_one_resumes(declare):
    problem = declare(metrics={"other": RATE, "left": RATE})
    agent = launched(problem, halt_on_harm=True, guardrails={"left": 0.01, "other": 0})
    served = visits(agent, 400)
    assert "has its default" in agent.lift()["metrics"]["left"]["statement"]
    harm(agent, served)
    status, lift = agent.get(), agent.lift()
    assert (status["halted"], status["halted_by"], lift["unfinished"]) == (True, "left", 400)
    assert "'left'" in status["warnings"][-1]
    assert "halted by the guardrail on 'left'" in lift["statement"]
    assert [each["exceeds_guardrail"] for each in lift["metrics"].values()] == [False, True]
    assert {each["arm"] for each in visits(agent, 20)} == {"baseline"}

    assert agent.put(traffic=0.6, guardrails={"left": 0.01})["halted"]
    assert agent.put(guardrails={"left": 0.02})["halted"]
    assert agent.put(guardrails={"left": 0.9})["halted_by"] is None
    history = [(each["traffic"], each["halted_by"]) for each in agent.lift()["traffic_history"]]
    assert history == [(0.5, None), (0, "left"), (0, "left"), (0.6, None)]
    assert agent.put(guardrails={"left": 0.01})["halted_by"] == "left"
    assert not agent.put(guardrails={})["halted"]


def test_a_halt_outlasts_the_harm_and_an_unrelated_change(declare):
    agent = launched(declare(metrics={"left": RATE}), halt_on_harm=True, guardrails={"left": 0})
    harm(agent, served := visits(agent, 400))
    agent.record(
        [{"episode": e["episode"], "metrics": {"left": 0}, "correction": 1} for e in served]
    )
    assert agent.lift()["metrics"]["left"]["verdict"] == "open"
    assert agent.put(traffic=0.4)["halted_by"] == "left"


@pytest.mark.parametrize("guardrails", [{}, {"left": 0.01}])
def test_a_gain_is_never_stated_without_a_metric_that_is_worse(declare, guardrails):
    agent = launched(declare(metrics={"left": RATE}), guardrails=guardrails)
    harm(agent, served := visits(agent, 400), reward=1)
    agent.record([{"episode": e["episode"], "reward": 0} for e in served if e["arm"] != "agent"])
    lift, status = agent.lift(), agent.get()
    assert (lift["verdict"], lift["metrics"]["left"]["verdict"]) == ("better", "worse")
    assert "but it makes 'left' worse" in lift["statement"].split(". ")[0]
    assert lift["metrics"]["left"]["exceeds_guardrail"] == bool(guardrails)
    assert (status["halted"], len(status["warnings"])) == (False, len(guardrails))


def test_a_metric_without_a_default_that_is_reported_selectively_gives_no_verdict(declare):
    problem = declare(metrics={"left": RATE | {"default": None}})
    agent = launched(problem, halt_on_harm=True, guardrails={"left": 0})
    served = visits(agent, 400)
    agent.record([{"episode": each["episode"], "reward": 0} for each in served])
    harm(agent, served[::2])
    few = [each for each in served if each["arm"] == "baseline"][:20]
    agent.record([{"episode": each["episode"], "metrics": {"left": 0}} for each in few])
    lift = agent.lift()
    assert (lift["metrics"]["left"]["estimate"], agent.get()["halted"]) == (None, False)
    assert "can detect little" in lift["warnings"][0]


def test_a_metric_covers_only_the_episodes_after_its_declaration(declare):
    agent = launched(problem := declare())
    before = visits(agent, 300)
    problem.put(metrics={"left": RATE})
    assert agent.lift()["metrics"]["left"]["counted"] == 0
    harm(agent, before[:100])
    harm(agent, visits(agent, 300))
    harm(agent, before[100:])
    found = agent.lift()["metrics"]["left"]
    assert (found["counted"], found["estimate"]) == (300, pytest.approx(1))

    problem.put(metrics={"left": RATE | {"max": 3}})
    widened = agent.lift()["metrics"]["left"]
    assert widened["estimate"] == found["estimate"]
    assert 0 < widened["lower"] < found["lower"]


def test_guardrails_that_could_not_work_are_refused(declare):
    agent = launched(declare(metrics={"left": RATE}), guardrails={"left": 0.1})
    assert code_of(agent.put, guardrails={"right": 0.1}) == "unknown_metric"
    assert code_of(agent.put, guardrails={"left": 2}) == "invalid_settings"
    assert code_of(agent.put, guardrails={"left": -0.1}) == "invalid_request"
    assert agent.get()["guardrails"] == {"left": 0.1}


def test_features_narrow_the_reward_and_a_metric_alike_and_erasure_keeps_both(declare):
    copy = {"min": 0, "max": 1, "goal": "max", "default": 0.5}
    problem = declare(
        reward={"min": 0, "max": 1}, features={"x": "number"}, metrics={"copy": copy, "none": copy}
    )
    agent, generator = launched(problem), np.random.default_rng(0)
    for batch in range(6):
        # Every second episode is of a unit that has two of them, and the others have no unit.
        scores = generator.random(100).repeat(2).tolist()
        served = fitted(agent).decide_batch(
            [
                {"observation": "new", "baseline": "none", "features": {"x": x}}
                | ({"unit": f"{batch}-{k // 2}"} if k % 4 < 2 else {})
                for k, x in enumerate(scores)
            ]
        )
        for values, more in (([0.1] * 200, {}), (scores, {"correction": 1})):
            agent.record(
                [
                    {"episode": each["episode"], "reward": x, "metrics": {"copy": x}, **more}
                    for each, x in zip(served, values, strict=True)
                ]
            )
    lift = agent.lift()
    assert lift["narrowed_by"] > 0.1
    assert lift["lower"] < 0 < lift["upper"]
    assert figures(lift["metrics"]["copy"]) == pytest.approx(figures(lift))
    assert lift["metrics"]["none"]["narrowed_by"] == 0
    problem.erase(units=["5-0"])
    assert agent.lift() == lift
