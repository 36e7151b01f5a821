"""Run as many simulated launches as a fixed amount of work allows."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from ctpsrl.agent.forecast import features, tabular
from ctpsrl.agent.forecast.launches import Launches, Result, Schedule
from ctpsrl.agent.forecast.serving import DRAWS, PRICE_STEPS
from ctpsrl.agent.forecast.situation import Situation
from ctpsrl.agent.forecast.summary import Forecast, summarise
from ctpsrl.agent.forecast.worlds import Simulator
from ctpsrl.domain import limits
from ctpsrl.inference.lift import LiftTotals
from ctpsrl.jit import Floats

_MIN_LAUNCHES, _MAX_LAUNCHES = 30, 200
# The most times that a simulated agent learns. A larger problem gets one of the lower numbers.
_UPDATES = 18, 13, 9
# Work is counted from sizes and not by a clock, so that a forecast is repeatable.
_USUAL_SECONDS = 2.5
# The estimates of the work are rough, so they are multiplied by this before a forecast is accepted.
_SAFETY_FACTOR = 1.5
# A simulated agent learns in a few large steps and tests at a mean rate, so its cost differs from a
# real one's. This is the deviation of the logarithm, as chosen with `benchmarks/forecast --tuning`.
_COST_ERROR = 0.3


def forecast(situation: Situation, learned: int) -> Forecast:
    """Forecast the launch of an agent that has `learned` this many live outcomes."""
    has_features = bool(situation.problem.features)
    effort = features.effort(situation) if has_features else tabular.effort(situation)
    pricing = PRICE_STEPS * (effort.stretch / 8 + DRAWS * 2e-8) * bool(situation.agent.budget)

    def seconds(updates: int, stretches: int) -> float:
        return effort.world + (updates + 1) * (effort.update + pricing) + stretches * effort.stretch

    for updates in _UPDATES:
        schedule = Schedule(situation, learned, updates)
        each = seconds(len(schedule.updates), len(schedule.times))
        if (
            longest := _SAFETY_FACTOR * (effort.setup + _MIN_LAUNCHES * each)
        ) <= limits.WORK_SECONDS:
            break
    remedy = "Forecast a problem with fewer actions or observations."
    limits.require_affordable("The forecast", longest, remedy)

    simulator: Simulator = (
        features.FeatureSimulator(situation)
        if has_features
        else tabular.TabularSimulator(situation)
    )
    launches, generator = Launches(situation, simulator, schedule), np.random.default_rng(0)
    results, spent = list[Result](), 0.0
    for world in islice(_worlds(situation, simulator, launches, generator), _MAX_LAUNCHES):
        result = launches.play(world, generator)
        results.append(result._replace(cost=result.cost * generator.lognormal(0, _COST_ERROR)))
        spent += seconds(result.updates, result.stretches)
        if spent > _USUAL_SECONDS and len(results) >= _MIN_LAUNCHES:
            break
    return summarise(situation, results, launches.repeats.excess)


def _worlds(
    situation: Situation, simulator: Simulator, launches: Launches, generator: np.random.Generator
) -> Iterator[Floats]:
    """Yield worlds that also fit the baseline arm's older outcomes, of which only a mean is kept.

    Each world's baseline moves towards a noisy copy of that mean, by the share of the variance that
    the mean explains. For normal distributions, that is an exact draw (Matheron's rule).
    """
    worlds, arm = simulator.worlds(generator), sum(situation.totals.split, LiftTotals()).baseline
    older = arm.episodes - sum(bool(each.traffic) for each in situation.baseline_outcomes)
    if not situation.baseline.is_served or arm.mean is None or older <= 0:
        yield from worlds
        return
    first, reward = list(islice(worlds, _MIN_LAUNCHES)), situation.problem.reward
    spread = float(np.var([launches.baseline_mean(world) for world in first]))
    error = simulator.noise.variance * (reward.high - reward.low) ** 2 / older
    share = spread / (spread + error) if spread else 0.0
    for world in chain(first, worlds):
        observed = generator.normal(arm.mean, error**0.5)
        yield launches.shifted(world, share * (observed - launches.baseline_mean(world)))
