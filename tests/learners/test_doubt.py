"""Tests of the actions that logs rule out, or that an agent has neglected."""

from collections import Counter

import numpy as np
import pytest

from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.records import Counters
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import Shape
from ctpsrl.inference.bounds import weigh_evidence
from ctpsrl.inference.counts import END, NO_TRANSITION, total
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.learners.base import Case
from ctpsrl.learners.doubt import Doubt
from ctpsrl.learners.tabular import LearnerOptions
from ctpsrl_client import Client
from tests.learners.making import COIN, assert_mean, flips, learner_of

FIXED = {"doubt": 0.1, "adaptive_doubt": False}


def logs_of(rates):
    return [flips(action, 1e5 * rate, 1e5 * (1 - rate)) for action, rate in enumerate(rates)]


def maker_of(shape, logs, **settings):
    learner = learner_of(shape, LearnerOptions(guard=settings.get("guard", True)), logs)
    return DecisionMaker(learner, weigh_evidence(shape, [], 0), AgentSettings(seed=0, **settings))


def bandit(rates=(0.6, 0.3), **settings):
    return maker_of(Shape(1, len(rates), 1, COIN), logs_of(rates), **settings)


def teach(maker, counters, action, rewards):
    for reward in rewards:
        counters.learned += 1
        maker.learner.add_steps([(0, action, reward, NO_TRANSITION)])
        maker.detectors.see(key := maker.detectors.key(0, action), reward, None, counters.learned)
        maker.detectors.merge({key: maker.detectors.by_key[key]})


def firsts(maker, counters=None, count=2000, offered=None):
    plans = maker.plans_for([Case(0, offered=offered)] * count, counters or Counters())
    return np.array([next(a for a in p.actions if not offered or a in offered) for p in plans])


@pytest.mark.parametrize(
    ("settings", "share"), [(FIXED, 0.1), ({"doubt": 0}, 0), (FIXED | {"guard": False}, 0)]
)
def test_doubt_is_the_share_of_episodes_that_serve_what_is_ruled_out(settings, share):
    plans = bandit(**settings).plans_for([Case(0)] * 4000, Counters())
    assert_mean([plan.actions[0] for plan in plans], share)
    assert all(plan.source == ("posterior", "doubt")[plan.actions[0]] for plan in plans)


def test_cheap_tests_come_first_and_only_allowed_actions_are_tested():
    maker, counters = bandit((0.6, 0.45, 0.1), **FIXED), Counters()
    teach(maker, counters, 0, [1, 1, 0, 1, 0] * 4)
    served = np.bincount(firsts(maker, counters, 4000))
    assert served[1] > 4 * served[2] > 0
    assert_mean(firsts(maker, counters, offered=frozenset({0, 2})) == 2, 0.1)
    assert_mean(firsts(maker, counters, offered=frozenset({1, 2})) == 2, 0.1)
    maker.retired = frozenset({1})
    assert_mean(firsts(maker, counters) == 2, 0.1)


def test_pairs_take_turns():
    maker, counters = bandit((0.6, 0.3, 0.3), doubt=0.1), Counters()
    teach(maker, counters, 1, [0])
    teach(maker, counters, 0, [1, 1, 0, 1, 0] * 20)
    teach(maker, counters, 2, [0])
    served = np.bincount(firsts(maker, counters), minlength=3)
    assert served[1] > 150
    assert served[2] == 0


@pytest.mark.parametrize(("adapts", "share"), [(True, 0.98), (False, 0.02)])
def test_a_surprise_is_followed_up_until_it_fades(adapts, share):
    maker, counters = bandit(adaptive_doubt=adapts), Counters()
    teach(maker, counters, 0, [1, 1, 0, 1, 0] * 4)
    teach(maker, counters, 1, [1] * 4)
    assert_mean(firsts(maker, counters), share)
    assert not maker.learner.released
    teach(maker, counters, 1, [0, 0, 0, 1] * 12)
    teach(maker, counters, 0, [1, 1, 0, 1, 0] * 20)
    assert firsts(maker, counters).mean() < 0.004


def test_the_shortcut_for_most_episodes_changes_no_plan(monkeypatch):
    def played():
        maker, counters, generator = bandit((0.6, 0.5, 0.3)), Counters(), np.random.default_rng(0)
        actions = []
        for _ in range(1500):
            actions += firsts(maker, counters, 1).tolist()
            teach(maker, counters, actions[-1], [generator.random() < (0.6, 0.5, 0.8)[actions[-1]]])
        return actions

    usual = played()
    monkeypatch.setattr(Doubt, "most_likely", lambda *_: 1.0)
    assert played() == usual
    assert usual[-1] == 2


@pytest.mark.parametrize("goal", ["max", "min"])
def test_an_episode_tests_one_pair_on_its_path(goal):
    """The path is 0, 1, 2. The logs also cover observation 3, which it never reaches."""
    good, bad = (0.6, 0.3) if goal == "max" else (0.3, 0.6)
    logs = [
        total(
            count_steps(COIN, o, action, [1, 0], [1e5 * rate, 1e5 * (1 - rate)], following)
            for o, following in enumerate((1, 2, END, END))
        )
        for action, rate in enumerate((good, bad))
    ]
    maker = maker_of(Shape(4, 2, 3, COIN, goal=goal), logs, doubt=0.3, adaptive_doubt=False)
    plans = maker.plans_for([Case(0)] * 600, Counters())
    on_path = np.array([plan.ranking[range(3), range(3), 0] for plan in plans])
    assert on_path.sum(axis=1).tolist() == [plan.source == "doubt" for plan in plans]
    assert on_path.mean(axis=0) == pytest.approx([0.1] * 3, abs=0.05)
    assert not any(plan.ranking[:, 3, 0].any() for plan in plans)


def with_stale_logs(problem, horizon):
    """The logs rule out `b` at every step."""
    labels = [str(step) for step in range(horizon)]
    problem.put(observations=labels, actions=["a", "b"], reward={"values": [0, 1]}, horizon=horizon)
    for action, paid in (("a", 6), ("b", 3)):
        rows = [
            {"episode": f"{action}{k}", "step": step, "observation": label, "action": action}
            | {"reward": int((k + step) % 10 < paid)}
            for k in range(1000)
            for step, label in enumerate(labels)
        ]
        problem.upload(rows, dataset=action)


@pytest.fixture
def client(service_url):
    with Client(service_url) as client:
        yield client


@pytest.mark.slow
@pytest.mark.parametrize(
    ("horizon", "settings"),
    [
        (1, {"max_staleness": 0.02}),
        (1, {"uses_baseline": True}),
        (1, {"min_probability": 0.001}),
        (2, {}),
        (2, {"max_staleness": 0.02}),
    ],
)
def test_an_action_that_stale_logs_rule_out_is_found(client, name, horizon, settings):
    with_stale_logs(problem := client.problem(name), horizon)
    (agent := problem.agent("a")).put(**{"seed": 1} | settings)
    served = Counter()
    for batch in range(200):
        if served[horizon - 1, "b"] > 45:
            break
        served.clear()
        for step in range(horizon):
            names, is_last = [f"{batch} {k}" for k in range(50)], step == horizon - 1
            decisions = agent.decide_batch(
                {
                    "episode": episode,
                    "step": step,
                    "observation": str(step),
                    "baseline": "ab"[k % 2],
                }
                for k, episode in enumerate(names)
            )
            served.update((step, each["action"]) for each in decisions)
            rewards = [
                k % 5 < 3 if d["action"] == "a" else is_last or k % 10 < 3
                for k, d in enumerate(decisions)
            ]
            agent.record(
                {"episode": episode, "step": step, "reward": int(reward)}
                | ({} if is_last else {"next_observation": str(step + 1)})
                for episode, reward in zip(names, rewards, strict=True)
            )
    assert served[horizon - 1, "b"] > 45
