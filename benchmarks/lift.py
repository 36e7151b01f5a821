"""How often the lift gives a false verdict, and how wide it is: `python -m benchmarks.lift`.

A launch is looked at after each day. Its traffic goes from 5% to 20% to 50% to 90%, while the
season doubles the rewards.
"""

import argparse
from dataclasses import dataclass

import numpy as np

from benchmarks.measuring import print_header, print_row
from ctpsrl.agent.launch.totals import FinishedEpisode, Totals, measure
from ctpsrl.agent.records import Enrolment
from ctpsrl.inference.cohorts import Span

RAMP = (0.05, 0.2, 0.5, 0.9)
NORMAL = 1.959964
SPAN = Span(0, 1)


@dataclass(frozen=True)
class Scenario:
    """`heavy` units make `heavy_share` of the episodes, and pay three times as often.

    `delays` are the mean days until a purchase is reported in the agent's arm and in the
    baseline's, and until the absence of one is. `missing` is the share of the agent's zeros that
    are never reported.
    """

    name: str
    rate: float = 0.1
    gain: float = 0.0
    units: int | None = None
    heavy: int = 0
    heavy_share: float = 0.0
    delays: tuple[float, float, float] = (0, 0, 0)
    missing: float = 0.0
    is_pooled: bool = False


SCENARIOS = (
    Scenario("No gain"),
    Scenario("No gain, 1 in 500 pays", rate=0.002),
    Scenario("No gain, 300 units", units=300),
    Scenario("No gain, 300 units, pooled by `retention`", units=300, is_pooled=True),
    Scenario("No gain, 5 units make 80% of the episodes", units=5000, heavy=5, heavy_share=0.8),
    Scenario("No gain, 30 units make 80% of the episodes", units=5000, heavy=30, heavy_share=0.8),
    Scenario("No gain, all outcomes are late", delays=(10, 10, 10)),
    Scenario("No gain, the agent sells sooner", rate=0.2, delays=(0.5, 15, 20)),
    Scenario("No gain, only purchases are reported", delays=(0.5, 5, np.inf)),
    Scenario("No gain, half of the agent's zeros are missing", rate=0.2, missing=0.5),
    Scenario("The same with 300 units", rate=0.2, missing=0.5, units=300),
    Scenario("A gain of 0.04", gain=0.04),
    Scenario("A gain of 0.04, and the agent sells sooner", gain=0.04, delays=(0.2, 1, 2)),
)


@dataclass
class Run:
    """Whether any look gave a verdict, missed the truth or warned.

    `plain_verdict` is for the plain difference of the finished episodes' means, with a one-look
    interval.
    """

    verdict: bool = False
    missed: bool = False
    warned: bool = False
    plain_verdict: bool = False


def launch(scenario: Scenario, generator: np.random.Generator, days: int, daily: int) -> Run:
    size, totals, run = days * daily, Totals(is_pooled=scenario.is_pooled), Run()
    begins = np.arange(size) // daily
    traffic = np.array(RAMP)[begins * len(RAMP) // days]
    unit = np.arange(size)
    if scenario.units:
        is_heavy = generator.random(size) < scenario.heavy_share
        unit = generator.integers(np.where(is_heavy, max(scenario.heavy, 1), scenario.units))
    place, keenness = generator.random((2, unit.max() + 1))
    keenness = np.where(np.arange(len(place)) < scenario.heavy, 3, 0.5 + keenness)
    is_agent = place[unit] < traffic
    rate = scenario.rate * keenness[unit] * (1 + begins / (days - 1))
    earned = generator.random(size) < rate + scenario.gain * is_agent
    delay = np.array(scenario.delays)[np.where(earned, ~is_agent, 2)]
    ends = np.floor(begins + delay * generator.exponential(size=size))
    ends[is_agent & ~earned & (generator.random(size) < scenario.missing)] = np.inf
    keys = (place[unit] * 2**53).astype(int)
    columns = (np.arange(size) + 1, keys, is_agent, traffic, earned)
    rows = list(zip(*(column.tolist() for column in columns), strict=True))
    units = {}
    for day in range(days):
        today = rows[day * daily : (day + 1) * daily]
        totals.enrol(Enrolment(number, arm, share, 1) for number, _, arm, share, _ in today)
        totals.add((FinishedEpisode(*rows[k], False) for k in np.flatnonzero(ends == day)), units)
        lift = measure(totals.split, SPAN)
        run.verdict |= lift.lower > 0 or lift.upper < 0
        run.missed |= not lift.lower <= scenario.gain <= lift.upper
        run.warned |= bool(lift.counted.imbalance())
        arms = [earned[(ends <= day) & arm] for arm in (is_agent, ~is_agent)]
        if day >= days // 10 and all(map(len, arms)):
            error = sum(arm.var() / len(arm) for arm in arms) ** 0.5
            run.plain_verdict |= bool(abs(arms[0].mean() - arms[1].mean()) > NORMAL * error)
    return run


def width_ratio(episodes: int, traffic: float, generator: np.random.Generator) -> float:
    """Return the interval's width over that of a one-look interval, at rates of 0.12 and 0.1."""
    totals, is_agent = Totals(), generator.random(episodes) < traffic
    earned = generator.random(episodes) < 0.1 + 0.02 * is_agent
    rows = list(enumerate(zip(is_agent.tolist(), earned.tolist(), strict=True), 1))
    totals.enrol(Enrolment(number, arm, traffic, 1) for number, (arm, _) in rows)
    totals.add((FinishedEpisode(n, None, arm, traffic, paid, False) for n, (arm, paid) in rows), {})
    lift = measure(totals.split, SPAN)
    variance = sum(earned[arm].var() / arm.sum() for arm in (is_agent, ~is_agent))
    return (lift.upper - lift.lower) / (2 * NORMAL * variance**0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    generator = np.random.default_rng(options.seed)
    print_header("Launch", "Ever a verdict", "Ever missed", "Ever warned", "Plain means' verdict")
    for scenario in SCENARIOS:
        runs = [vars(launch(scenario, generator, 60, 100)).values() for _ in range(options.runs)]
        print_row(scenario.name, *(f"{np.mean(each):.1%}" for each in zip(*runs, strict=True)))
    sizes = (1000, 3000, 10_000, 100_000, 1_000_000)
    print_header("Traffic", *(f"{size:,}" for size in sizes))
    for traffic in (0.5, 0.1):
        print_row(traffic, *(f"{width_ratio(size, traffic, generator):.2f}" for size in sizes))


if __name__ == "__main__":
    main()
