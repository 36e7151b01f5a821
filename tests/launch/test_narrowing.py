"""Features narrow the lift's interval, and do not bias it."""

import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.lift_features import SCENARIOS, launch
from ctpsrl.agent.launch.metric_totals import Start
from ctpsrl.agent.launch.totals import FinishedEpisode, Totals, measure
from ctpsrl.agent.records import Enrolment
from ctpsrl.domain.problem import Feature, Labels, ProblemSpec, Reward
from ctpsrl.inference.cohorts import Span
from ctpsrl.inference.comparison.sampling_error import critical_value
from ctpsrl.inference.lift import ERROR

PLAIN = ProblemSpec(Labels(["all"]), Labels(["a", "b"]), 1, Reward((0, 1)))
PROBLEM = replace(PLAIN, features=(Feature("x", "number"),))
SPAN = Span(-4, 4)


def lift_of(unit, is_agent, traffic, predictions, earned, span=SPAN):
    totals, units = Totals(), {}
    totals.follow(PROBLEM, 1)
    columns = (each.tolist() for each in (unit, is_agent, traffic, predictions, earned))
    for number, (key, arm, share, prediction, y) in enumerate(zip(*columns, strict=True), 1):
        totals.enrol([Enrolment(number, arm, share, 1)])
        totals.begin(Start(number, key, arm, share), prediction, units)
        totals.add([FinishedEpisode(number, key, arm, share, y, False)], units)
    return measure(totals.split, span)


@pytest.mark.slow
def test_the_narrowed_standard_error_is_the_spread_of_the_estimate():
    """The traffic is ramped, and the agent changes both the gain and the later predictions."""
    generator, runs, scores, narrowings = np.random.default_rng(0), 300, [], []
    for _ in range(runs):
        unit, traffic = generator.integers(400, size=600), np.repeat([0.2, 0.6], 300)
        place, trait = generator.random(400), generator.normal(size=400)
        is_agent = place[unit] < traffic
        is_back = np.ones(600, bool)
        is_back[np.unique(unit, return_index=True)[1]] = False
        earned = 0.8 * trait[unit] + 0.5 * generator.normal(size=600) + 0.3 * is_agent
        lift = lift_of(unit, is_agent, traffic, trait[unit] + is_back * is_agent, earned)
        critical = critical_value(ERROR, lift.counted.agent.weight + lift.counted.baseline.weight)
        scores.append((lift.estimate - 0.3) / (lift.upper - lift.estimate) * critical)
        narrowings.append(lift.counted.narrowing(SPAN))
    assert np.mean(narrowings) > 0.15
    assert abs(np.mean(scores)) < 3 / math.sqrt(runs)
    assert 0.7 < np.std(scores) < 1 + 2 / math.sqrt(2 * runs)


def test_a_gain_from_who_returns_is_not_adjusted_away():
    """Only the agent brings its better customers back, which raises its mean per episode by 0.6."""
    generator = np.random.default_rng(0)
    trait, in_arm = generator.choice([-1.0, 1.0], 3000), generator.random(3000) < 0.5
    unit = np.concatenate([np.arange(3000), np.flatnonzero(in_arm & (trait > 0)).repeat(3)])
    lift = lift_of(
        unit, in_arm[unit], np.full(len(unit), 0.5), trait[unit], trait[unit], Span(-1, 1)
    )
    assert lift.counted.narrowing(Span(-1, 1)) > 0.1
    assert 0.4 < lift.lower < 0.6 < lift.upper


def test_useless_predictions_change_nothing():
    generator, unit = np.random.default_rng(0), np.arange(2000)
    arms, traffic = generator.random(2000) < 0.3, np.full(2000, 0.3)
    noise, earned = generator.normal(size=(2, 2000))
    useless = lift_of(unit, arms, traffic, noise, earned)
    assert useless[:3] == lift_of(unit, arms, traffic, np.full(2000, None), earned)[:3]


@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_unit_that_may_have_been_seen_before_gets_no_covariate(is_pooled):
    totals = Totals()
    totals.follow(PROBLEM if is_pooled else PLAIN, 1)
    totals.enrol([Enrolment(1, True, 0.5, 1)])
    if is_pooled:
        totals.pool({})
    totals.follow(PROBLEM, 2)
    assert totals.begin(Start(2, 17, True, 0.5), 0.3, {}) is None
    assert totals.begin(Start(3, None, True, 0.5), 0.3, {}) is not None


@pytest.mark.slow
@pytest.mark.parametrize("words", ["explains half", "repeat customers"])
def test_a_real_agents_feature_narrows_its_lift_by_a_fifth(words):
    scenario = next(each for each in SCENARIOS if words in each.name)
    errors, margins = launch(scenario, seed=77, batches=30)
    assert margins[-1, 0] < 0.8 * margins[-1, 1]
    assert abs(errors[-1, 0]) < margins[-1, 0]
