"""Measure the lift's rate of false verdicts and its width: `python -m benchmarks.lift`.

A launch lasts 365 days, and its lift is checked every day. The agent's traffic rises from 5% to
20%, 50% and 90%, while a seasonal trend doubles the rewards.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from benchmarks.measuring import print_header, print_row
from ctpsrl.inference.lift import LiftTotals, Span, UnitTotals

RAMP = (0.05, 0.2, 0.5, 0.9)
Z_95 = 1.959964


@dataclass(frozen=True)
class Scenario:
    """A simulated launch.

    `heavy` units account for `heavy_share` of the episodes, and earn a reward three times as often.
    """

    name: str
    rate: float = 0.1
    gain: float = 0.0
    units: int | None = None
    heavy: int = 0
    heavy_share: float = 0.0
    # The share of the agent's outcomes that are never reported.
    missing: float = 0.0


SCENARIOS = (
    Scenario("No gain"),
    Scenario("No gain, 1 in 500 pays", rate=0.002),
    Scenario("No gain, 300 units", units=300),
    Scenario("No gain, 5 units make 80% of the episodes", units=5000, heavy=5, heavy_share=0.8),
    Scenario("No gain, 30 units make 80% of the episodes", units=5000, heavy=30, heavy_share=0.8),
    Scenario("A gain of 0.04", gain=0.04),
    Scenario("No gain, a fifth of the agent's outcomes missing", missing=0.2),
)


@dataclass
class Run:
    """Whether any daily check gave a verdict, missed the true gain, or warned of an imbalance.

    `plain_verdict` is whether a fixed-sample interval for the unweighted difference in means ever
    gave a verdict.
    """

    verdict: bool = False
    missed: bool = False
    warned: bool = False
    plain_verdict: bool = False


def launch(scenario: Scenario, generator: np.random.Generator, days: int, daily: int) -> Run:
    """Simulate one launch with `daily` episodes a day."""
    size, totals, run = (days, daily), LiftTotals(), Run()
    traffic = np.array(RAMP)[np.arange(days) * len(RAMP) // days]
    unit = np.arange(days * daily).reshape(size)
    if scenario.units:
        is_heavy = generator.random(size) < scenario.heavy_share
        unit = generator.integers(np.where(is_heavy, max(scenario.heavy, 1), scenario.units))
    unit_hash, rate_factor = generator.random((2, unit.max() + 1))
    rate_factor = np.where(np.arange(len(unit_hash)) < scenario.heavy, 3, 0.5 + rate_factor)
    is_agent = unit_hash[unit] < traffic[:, None]
    rate = scenario.rate * rate_factor[unit] * np.linspace(1, 2, days)[:, None]
    rewards = generator.random(size) < rate + scenario.gain * is_agent
    is_reported = ~is_agent | (generator.random(size) >= scenario.missing)
    units = defaultdict(UnitTotals)
    for day, share in enumerate(traffic.tolist()):
        columns = (each[day][is_reported[day]].tolist() for each in (unit, is_agent, rewards))
        for unit_id, arm, reward in zip(*columns, strict=True):
            totals.add(units[unit_id], arm, share, reward)
        _, lower, upper = totals.interval(Span(0, 1))
        run.verdict |= lower > 0 or upper < 0
        run.missed |= not lower <= scenario.gain <= upper
        run.warned |= bool(totals.imbalance())
    episodes, successes = (
        np.cumsum([(a * b).sum(axis=1) for a in (is_agent, ~is_agent)], 1) for b in (1, rewards)
    )
    means = successes / np.maximum(episodes, 1)
    error = np.sqrt((means * (1 - means) / np.maximum(episodes, 1)).sum(axis=0))
    run.plain_verdict = bool((np.abs(means[0] - means[1]) > Z_95 * error)[days // 10 :].any())
    return run


def width_ratio(episodes: int, traffic: float, generator: np.random.Generator) -> float:
    """Return the interval's width relative to a fixed-sample normal one, at rates 0.12 and 0.1."""
    totals, is_agent = LiftTotals(), generator.random(episodes) < traffic
    rewards = generator.random(episodes) < 0.1 + 0.02 * is_agent
    for arm, reward in zip(is_agent.tolist(), rewards.tolist(), strict=True):
        totals.add(UnitTotals(), arm, traffic, reward)
    _, lower, upper = totals.interval(Span(0, 1))
    variance = sum(rewards[arm].var() / arm.sum() for arm in (is_agent, ~is_agent))
    return (upper - lower) / (2 * Z_95 * variance**0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    generator = np.random.default_rng(options.seed)
    print_header("Launch", "Ever a verdict", "Ever missed", "Ever warned", "Plain means' verdict")
    for scenario in SCENARIOS:
        runs = [vars(launch(scenario, generator, 365, 50)).values() for _ in range(options.runs)]
        print_row(scenario.name, *(f"{np.mean(each):.1%}" for each in zip(*runs, strict=True)))
    sizes = (1000, 3000, 10_000, 100_000, 1_000_000)
    print_header("Traffic", *(f"{size:,}" for size in sizes))
    for traffic in (0.5, 0.1):
        print_row(traffic, *(f"{width_ratio(size, traffic, generator):.2f}" for size in sizes))


if __name__ == "__main__":
    main()
