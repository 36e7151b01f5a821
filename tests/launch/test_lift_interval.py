"""The lift's interval, by simulation."""

import math

import numpy as np
import pytest

from benchmarks.lift import SCENARIOS, SPAN, launch, width_ratio
from ctpsrl.agent.launch.totals import FinishedEpisode, Totals, measure
from ctpsrl.agent.records import Enrolment
from ctpsrl.domain.problem import Labels, ProblemSpec, Reward
from ctpsrl.inference.cohorts import up_to_cut_off

RUNS = 60
ALLOWED = 0.05 + 2 * math.sqrt(0.05 * 0.95 / RUNS)


def runs_of(words):
    scenario = next(each for each in SCENARIOS if words in each.name)
    generator = np.random.default_rng(3)
    return [launch(scenario, generator, days=20, daily=180) for _ in range(RUNS)]


@pytest.mark.parametrize(
    "words", ["No gain", "5 units make", "sells sooner", "only purchases", "zeros are missing"]
)
@pytest.mark.slow
def test_no_gain_is_found_where_plain_means_find_one(words):
    runs = runs_of(words)
    assert np.mean([run.verdict for run in runs]) <= ALLOWED
    assert np.mean([run.warned for run in runs]) <= ALLOWED
    if words != "only purchases":
        assert np.mean([run.plain_verdict for run in runs]) > 0.4


def test_looking_at_any_time_costs_less_than_three_quarters_more_width():
    assert 1.4 < width_ratio(10_000, 0.5, np.random.default_rng(0)) < 1.75


def episodes_of(size, traffic, units=None):
    generator = np.random.default_rng(0)
    keys = generator.integers(2**53, size=units or size).tolist()
    rows = ((n + 1, keys[n % len(keys)], generator.random()) for n in range(size))
    return [
        FinishedEpisode(n, key, key < traffic * 2**53, traffic, float(u < 0.3), key % 5 < 3)
        for n, key, u in rows
    ]


def totals_of(begun, finished):
    totals = Totals()
    totals.enrol(Enrolment(each.number, each.is_agent, each.traffic, 1) for each in begun)
    totals.add(finished, {})
    return totals


def test_waiting_for_the_latest_outcomes_costs_little_width():
    episodes = episodes_of(20_000, 0.5)
    waiting = measure(totals_of(episodes, episodes[:13_000]).split, SPAN)
    complete = measure(totals_of(episodes[:13_000], episodes[:13_000]).split, SPAN)
    assert waiting.upper - waiting.lower < 1.06 * (complete.upper - complete.lower)


@pytest.mark.parametrize("seed", range(5))
def test_the_interval_holds_what_any_returns_of_the_unfinished_episodes_would_give(seed):
    episodes, generator = episodes_of(3000, 0.3), np.random.default_rng(seed)
    reported = [each for each in episodes if generator.random() < 0.97]
    found = measure(totals_of(episodes, reported).split, SPAN)
    counted = episodes[: found.counted.finished + found.counted.unfinished]
    complete = measure(totals_of(counted, counted).split, SPAN)
    assert found.lower < complete.lower < complete.upper < found.upper


def test_pooling_the_units_midway_keeps_their_share_of_the_variance():
    episodes = episodes_of(24_000, 0.5, units=6000)
    exact, pooled, units = totals_of(episodes, episodes), totals_of(episodes, []), {}
    pooled.add(episodes[:12_000], units)
    pools = pooled.pool(units)
    pooled.add(episodes[12_000:], pools)
    assert max(pools) < 0
    ours, theirs = (up_to_cut_off(each.split, SPAN) for each in (pooled, exact))
    # Four standard errors of a variance from 4,096 pools.
    assert ours.design_effect == pytest.approx(theirs.design_effect, rel=0.09)
    assert ours.estimate == pytest.approx(theirs.estimate)


def shadow_bounds(begun, finished):
    return up_to_cut_off(totals_of(begun, finished).shadow, SPAN).interval(SPAN)


def test_the_shadow_bounds_are_the_worst_cases_where_the_agent_disagreed():
    episodes = [
        FinishedEpisode(n + 1, None, False, 0, float(n % 10 == 9), n % 10 < 6)
        for n in range(100_000)
    ]
    lower, upper = shadow_bounds(episodes, episodes)
    assert -0.11 < lower < -0.1
    assert 0.3 < upper < 0.31


def test_the_shadow_bounds_allow_for_unreported_zeros():
    episodes = episodes_of(5000, 0)
    _, upper = shadow_bounds(episodes, [each for each in episodes if each.earned])
    assert upper > 0.4 * 0.7


def test_the_shadow_bounds_hold_with_a_few_repeat_customers():
    generator, missed = np.random.default_rng(0), 0
    for _ in range(RUNS):
        # The agent disagrees for half of all customers, and would gain 1 for each of those.
        agrees = (generator.random(12) < 0.5).tolist()
        episodes = [
            FinishedEpisode(n + 1, n % 12, False, 0, 0, agrees[n % 12]) for n in range(1200)
        ]
        missed += shadow_bounds(episodes, episodes)[1] < 0.5
    assert missed / RUNS <= ALLOWED


@pytest.mark.slow
def test_the_interval_holds_the_mean_net_gain_while_costs_change():
    """The agent gives 30% a coupon, which adds 0.4 to their rate. Its cost changes twice."""
    problem = ProblemSpec(Labels(["all"]), Labels(["none", "coupon"]), 1, Reward((0.0, 1.0)))
    generator, costs, daily, misses = np.random.default_rng(0), [0, 3, 0.2], 100, 0
    for _ in range(RUNS):
        totals, gains, has_missed = Totals(), [], False
        for day, cost in enumerate(np.repeat(costs, 4).tolist()):
            arms = generator.random(daily) < 0.3
            coupons = arms & (generator.random(daily) < 0.3)
            earned = (generator.random(daily) < 0.2 + 0.4 * coupons) - cost * coupons
            rows = enumerate(zip(arms.tolist(), earned.tolist(), strict=True), day * daily + 1)
            episodes = [FinishedEpisode(n, None, arm, 0.3, net, False) for n, (arm, net) in rows]
            totals.note_costs(((1, cost),) if cost else ())
            totals.enrol(Enrolment(each.number, each.is_agent, 0.3, 1) for each in episodes)
            totals.add(episodes, {})
            gains.append(0.3 * (0.4 - cost))
            lift = measure(totals.split, totals.span(problem))
            has_missed |= not lift.lower <= np.mean(gains) <= lift.upper
        misses += has_missed
    assert lift.upper - lift.lower < 0.6
    assert misses / RUNS <= ALLOWED
