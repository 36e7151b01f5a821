"""How often the lift gives a false verdict, and how wide it is: `python -m benchmarks.lift`.

A launch lasts 365 days and is looked at after each. Its traffic goes from 5% to 20% to 50% to 90%,
while the season doubles the rewards.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from benchmarks.measuring import print_header, print_row
from ctpsrl.inference.lift import LiftTotals, Span, UnitTotals

RAMP = (0.05, 0.2, 0.5, 0.9)
NORMAL = 1.959964


@dataclass(frozen=True)
class Scenario:
    """`heavy` units make `heavy_share` of the episodes, and pay three times as often."""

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
    """Whether any look gave a verdict, missed the truth or warned, and whether the plain difference
    of the arms' means ever gave a verdict, by its one-look interval."""

    verdict: bool = False
    missed: bool = False
    warned: bool = False
    plain_verdict: bool = False


def launch(scenario: Scenario, generator: np.random.Generator, days: int, daily: int) -> Run:
    size, totals, run = (days, daily), LiftTotals(), Run()
    traffic = np.array(RAMP)[np.arange(days) * len(RAMP) // days]
    unit = np.arange(days * daily).reshape(size)
    if scenario.units:
        is_heavy = generator.random(size) < scenario.heavy_share
        unit = generator.integers(np.where(is_heavy, max(scenario.heavy, 1), scenario.units))
    place, keenness = generator.random((2, unit.max() + 1))
    keenness = np.where(np.arange(len(place)) < scenario.heavy, 3, 0.5 + keenness)
    is_agent = place[unit] < traffic[:, None]
    rate = scenario.rate * keenness[unit] * np.linspace(1, 2, days)[:, None]
    earned = generator.random(size) < rate + scenario.gain * is_agent
    is_reported = ~is_agent | (generator.random(size) >= scenario.missing)
    units = defaultdict(UnitTotals)
    for day, share in enumerate(traffic.tolist()):
        columns = (each[day][is_reported[day]].tolist() for each in (unit, is_agent, earned))
        for who, arm, paid in zip(*columns, strict=True):
            totals.add(units[who], arm, share, paid)
        _, lower, upper = totals.interval(Span(0, 1))
        run.verdict |= lower > 0 or upper < 0
        run.missed |= not lower <= scenario.gain <= upper
        run.warned |= bool(totals.imbalance())
    lines, hits = (
        np.cumsum([(a * b).sum(axis=1) for a in (is_agent, ~is_agent)], 1) for b in (1, earned)
    )
    means = hits / np.maximum(lines, 1)
    error = np.sqrt((means * (1 - means) / np.maximum(lines, 1)).sum(axis=0))
    run.plain_verdict = bool((np.abs(means[0] - means[1]) > NORMAL * error)[days // 10 :].any())
    return run


def width_ratio(episodes: int, traffic: float, generator: np.random.Generator) -> float:
    """Of the interval to the one-look normal one, at rates of 0.12 and 0.1."""
    totals, is_agent = LiftTotals(), generator.random(episodes) < traffic
    earned = generator.random(episodes) < 0.1 + 0.02 * is_agent
    for arm, paid in zip(is_agent.tolist(), earned.tolist(), strict=True):
        totals.add(UnitTotals(), arm, traffic, paid)
    _, lower, upper = totals.interval(Span(0, 1))
    variance = sum(earned[arm].var() / arm.sum() for arm in (is_agent, ~is_agent))
    return (upper - lower) / (2 * NORMAL * variance**0.5)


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
