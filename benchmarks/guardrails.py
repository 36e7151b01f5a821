"""How often guardrails halt falsely, and how soon they halt: `python -m benchmarks.guardrails`.

A launch has a reward that the agent does not change, and five metrics with guardrails. Its totals
are drawn in bulk, and the service's own rule looks at them whenever they have grown by 5%.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

import ctpsrl
from benchmarks.measuring import print_header, print_row
from ctpsrl.agent.launch.guardrails import cause_to_halt, shows_harm
from ctpsrl.agent.launch.metric_totals import MetricTotals
from ctpsrl.agent.launch.totals import Totals
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import Goal, Labels, Metric, ProblemSpec, Reward
from ctpsrl.inference.cohorts import Span
from ctpsrl.inference.lift import LiftTotals

METRICS = 5
RAMP = (0.05, 0.2, 0.5, 0.95)
FIRST_LOOK, GROWTH = 20, 1.05


@dataclass(frozen=True)
class Scenario:
    """`harms` are those of the five metrics, as multiples of what is `tolerated`.

    A `traffic` of None is a ramp, which rises each time that the episodes grow tenfold from 1,000.
    `units` differ in how often they return, and in their rates.
    """

    name: str
    rate: float = 0.005
    tolerated: float = 0.002
    traffic: float | None = 0.5
    goal: Goal = "min"
    units: int | None = None
    harms: tuple[float, ...] = (0,) * METRICS


SCENARIOS = (
    Scenario("Rates of 10%, half of the traffic", rate=0.1, tolerated=0.01),
    Scenario("Rates of 0.5%, half of the traffic"),
    Scenario("Rates of 0.5%, 5% of the traffic", traffic=0.05),
    Scenario("Rates of 0.5%, 95% of the traffic", traffic=0.95),
    Scenario("Rates of 0.5%, higher is better, 5% of the traffic", 0.005, 0.001, 0.05, "max"),
    Scenario("Rates of 0.5%, traffic from 5% to 95%", traffic=None),
    Scenario("Rates of 0.5%, 2,000 repeat customers, 20% of the traffic", traffic=0.2, units=2000),
)


def add_independent(totals: LiftTotals, is_agent: bool, traffic: float, size: int, ones: int):
    """Add `size` episodes without a unit, of which `ones` have the value 1 and the others 0."""
    assigned, spread = is_agent - traffic, (traffic * (1 - traffic)) ** 0.5
    totals.finished += size
    for value, count in ((1, ones), (0, size - ones)):
        (totals.agent if is_agent else totals.baseline).add(abs(assigned), value, count)
        totals.observed.add(assigned, assigned * value, count)
        totals.by_design.add(spread, spread * value, count)


def totals_of_units(is_agent, traffic: float, sizes, ones) -> LiftTotals:
    """Return the totals of units with these numbers of episodes, and of values of 1."""
    totals = LiftTotals()
    for arm in (True, False):
        own = is_agent == arm
        add_independent(totals, arm, traffic, int(sizes @ own), int(ones @ own))
    weights = (is_agent - traffic) ** 2, traffic * (1 - traffic)
    for squares, weight in zip((totals.observed, totals.by_design), weights, strict=True):
        squares.plain, squares.mixed = float(weight * sizes @ sizes), float(weight * sizes @ ones)
        squares.returns = float(weight * ones @ ones)
    return totals


def looks(scenario: Scenario, generator, most: int) -> Iterator[tuple[int, list[LiftTotals]]]:
    """Yield the number of episodes so far, with the totals of the reward and of each metric."""
    rates = np.array([0.1, *[scenario.rate] * METRICS])[:, None]
    worse = scenario.tolerated * (1 if scenario.goal == "min" else -1)
    effects = worse * np.array([0, *scenario.harms])[:, None]
    is_agent, keenness, series = np.array([True, False]), 1, [LiftTotals() for _ in rates]
    if scenario.units:
        is_agent = generator.random(scenario.units) < scenario.traffic
        activity = generator.dirichlet(np.ones(scenario.units))
        keenness = generator.uniform(0, 2, (len(rates), scenario.units))
    rates, episodes, sizes, ones = rates * keenness + effects * is_agent, 0, 0, 0
    while episodes < most:
        traffic = scenario.traffic or RAMP[min(max(len(str(episodes)) - 3, 0), len(RAMP) - 1)]
        size = max(int(episodes * (GROWTH - 1)), FIRST_LOOK)
        new = generator.multinomial(size, activity if scenario.units else [traffic, 1 - traffic])
        episodes, events = episodes + size, generator.binomial(new, rates.clip(0))
        if scenario.units:
            sizes, ones = sizes + new, ones + events
            series = [totals_of_units(is_agent, traffic, sizes, each) for each in ones]
        else:
            for totals, counts in zip(series, events.tolist(), strict=True):
                for arm, size, count in zip((True, False), new.tolist(), counts, strict=True):
                    add_independent(totals, arm, traffic, size, count)
        yield episodes, series


def watcher(scenario: Scenario):
    """Return a function that tells whether these totals halt an agent with five guardrails."""
    metrics = tuple(Metric(f"m{k}", 0, 1, scenario.goal, 0) for k in range(METRICS))
    problem = ProblemSpec(Labels(["all"]), Labels(["a", "b"]), 1, Reward((0, 1)), metrics=metrics)
    settings = AgentSettings(guardrails={each.name: scenario.tolerated for each in metrics})

    def halts(series: list[LiftTotals]) -> bool:
        totals = Totals(series[:1], metrics=[MetricTotals(0, 0, [each]) for each in series[1:]])
        return bool(cause_to_halt(problem, settings, totals))

    return halts


def false_halts(scenario: Scenario, generator, runs: int, most: int = 1_000_000) -> float:
    halts = watcher(scenario)
    launches = (looks(scenario, generator, most) for _ in range(runs))
    return np.mean([any(halts(series) for _, series in each) for each in launches])


def episodes_to_halt(scenario: Scenario, generator, runs: int) -> np.ndarray:
    """Return the mean episodes until a harm of three times the tolerance is found.

    The first figure is for the agent's halt. The others are for the harmed metric's own interval,
    at 95% and at 90%. The second of those is a one-sided sequential test at the full 5%.
    """
    scenario = replace(scenario, harms=(3, *[0] * (METRICS - 1)))
    halts, found = watcher(scenario), np.full((runs, 3), np.inf)
    for own in found:
        for episodes, series in looks(scenario, generator, 10**8):
            alone = (
                shows_harm(series[1:2], Span(0, 1), scenario.goal, scenario.tolerated, error)
                for error in (0.05, 0.1)
            )
            np.minimum(own, np.where([halts(series), *alone], episodes, np.inf), out=own)
            if own.max() < np.inf:
                break
    return found.mean(axis=0)


def unsubscribing(seed: int, rates=(0.0046, 0.0189), metrics: int = 1, most: int = 60_000):
    """Launch a real agent whose coupon sells more, and changes the rate of unsubscribes.

    Return the agent once it has halted or made the `most` decisions. Unsubscribes are reported
    one batch after the reward, and only when they happen.
    """
    names = ["unsubscribed", *(f"other {k}" for k in range(1, metrics))]
    declared = {name: {"min": 0, "max": 1, "goal": "min", "default": 0} for name in names}
    problem = ctpsrl.Problem(
        "emails", actions=["none", "coupon"], reward={"values": [0, 1]}, metrics=declared
    )
    agent, generator, late = problem.agent("live"), np.random.default_rng(seed), []
    guardrails = dict.fromkeys(names, 0.002)
    agent.put(seed=seed, traffic=0.1, halt_on_harm=True, guardrails=guardrails)
    for first in range(0, most, 250):
        served = agent.decide_batch([{"baseline": "none", "unit": first + k} for k in range(250)])
        coupon = np.array([each["action"] == "coupon" for each in served])
        sales = (generator.random(250) < 0.1 + 0.15 * coupon).tolist()
        rewards = (
            {"episode": e["episode"], "reward": r} for e, r in zip(served, sales, strict=True)
        )
        agent.record([*rewards, *late])
        happened = generator.random((250, metrics)) < np.take(rates, coupon)[:, None]
        late = [
            {"unit": first + k, "metrics": {names[m]: 1}} for k, m in np.argwhere(happened).tolist()
        ]
        if agent.get()["halted"]:
            break
    return agent


def print_real_launches(seed: int, runs: int) -> None:
    agents = [unsubscribing(seed + k) for k in range(runs)]
    states = [each.get() for each in agents]
    halted = sum(each["halted_by"] == "unsubscribed" for each in states)
    decisions = np.quantile([each["counts"]["decisions"] for each in states], [0, 0.5, 1])
    print(f"\nUnsubscribes halted {halted} of {len(agents)} real agents.")
    print("Their fewest, median and most decisions:", *(f"{each:,.0f}" for each in decisions))
    print(agents[0].lift()["statement"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    generator, runs = np.random.default_rng(options.seed), options.runs
    print_header("Launch", "No harm, none tolerated", "Every harm at its tolerance")
    for scenario in SCENARIOS:
        edges = replace(scenario, tolerated=0), replace(scenario, harms=(1,) * METRICS)
        print_row(scenario.name, *(f"{false_halts(e, generator, runs):.1%}" for e in edges))
    print_header("Launch", "Episodes to halt", "Over its 95% interval", "Over a one-sided test")
    for scenario in SCENARIOS:
        ours, *alone = episodes_to_halt(scenario, generator, runs)
        print_row(scenario.name, f"{ours:,.0f}", *(f"{ours / each:.2f}" for each in alone))
    print_real_launches(options.seed, runs // 20)


if __name__ == "__main__":
    main()
