"""How much features narrow the lift of real agents: `python -m benchmarks.lift_features`.

The agent starts with no logs, and its action adds 0.02 to each reward. Every launch is measured
twice from the same outcomes: by the agent, and by totals that never see the features.
"""

import argparse
from dataclasses import dataclass

import numpy as np

import ctpsrl
from benchmarks.measuring import print_header, print_row
from ctpsrl.agent.launch.totals import FinishedEpisode, Totals, measure
from ctpsrl.agent.records import Enrolment
from ctpsrl.inference.cohorts import Span

GAIN, DEVIATION = 0.02, 0.1
RAMP = (0.1, 0.2, 0.5, 0.9)


@dataclass(frozen=True)
class Scenario:
    """The feature `explains` this share of the variance of a reward. None is a ramp of `traffic`.

    With `units`, a customer's feature moves to reflect the gain once the agent has served them, so
    adjusting for its later values would remove that gain. `corrected` rewards are first reported
    as 0.5, and put right one batch later.
    """

    name: str
    explains: float = 0.5
    traffic: float | None = 0.5
    units: int | None = None
    corrected: float = 0.0
    horizon: int = 1


SCENARIOS = (
    Scenario("The feature explains half of the variance"),
    Scenario("The same at 10% of the traffic", traffic=0.1),
    Scenario("The same with a ramp, and a tenth of the rewards corrected", 0.5, None, None, 0.1),
    Scenario("The same with 2,000 repeat customers whose feature the agent changes", units=2000),
    Scenario("The same in episodes of two steps", horizon=2),
    Scenario("The feature explains nothing", explains=0.0),
)


def launch(scenario: Scenario, seed: int, batches: int = 40, size: int = 250):
    """Return the error and the half-width after each batch, with the features and without."""
    generator, horizon = np.random.default_rng(seed), scenario.horizon
    problem = ctpsrl.Problem(
        "shop",
        actions=["none", "coupon"],
        reward={"min": 0, "max": 1},
        features={"score": "number"},
        horizon=horizon,
    )
    agent, plain, units, late, found = problem.agent("live"), Totals(), {}, [], []
    scores = generator.normal(size=scenario.units or batches * size)
    slope, noise = DEVIATION * np.sqrt([scenario.explains, (1 - scenario.explains) * horizon])
    was_served = np.zeros(len(scores), bool)
    for batch in range(batches):
        traffic = scenario.traffic or RAMP[batch * len(RAMP) // batches]
        agent.put(seed=seed, traffic=traffic, default_action="none")
        numbers = np.arange(batch * size, (batch + 1) * size)
        unit = generator.integers(scenario.units, size=size) if scenario.units else numbers
        shown = scores[unit] + was_served[unit] * GAIN / (slope or 1)
        cases = list(zip(numbers.tolist(), unit.tolist(), shown.tolist(), strict=True))
        agent.record(late) if late else None
        earned, late = 0, []
        for step in range(horizon):
            served = agent.decide_batch(
                [
                    {"episode": n, "step": step, "unit": u, "features": {"score": x}}
                    for n, u, x in cases
                ]
            )
            is_agent = np.array([each["arm"] == "agent" for each in served])
            mean = 0.5 + slope * scores[unit] + GAIN * is_agent
            rewards = generator.normal(mean, noise).clip(0, 1)
            outcomes = [
                {"episode": n, "step": step, "reward": reward}
                for n, reward in zip(numbers.tolist(), rewards.tolist(), strict=True)
            ]
            for k in np.flatnonzero(
                generator.random(size) < scenario.corrected * (batch < batches - 1)
            ):
                late.append(outcomes[k] | {"correction": 1})
                outcomes[k]["reward"] = 0.5
            agent.record(outcomes)
            earned += rewards
        was_served[unit] |= is_agent
        rows = list(zip(*(x.tolist() for x in (numbers + 1, unit, is_agent, earned)), strict=True))
        plain.enrol(Enrolment(n, arm, traffic, 1) for n, _, arm, _ in rows)
        plain.add((FinishedEpisode(n, u, arm, traffic, y, False) for n, u, arm, y in rows), units)
        ours, theirs = agent.lift(), measure(plain.split, Span(0, horizon))
        ends = np.array([(ours["lower"], ours["upper"]), (theirs.lower, theirs.upper)])
        found.append([ends.mean(axis=1) - GAIN * horizon, np.ptp(ends, axis=1) / 2])
    return np.array(found).transpose(1, 0, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=25)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print_header("Launch", "Narrower by", "Ever missed", "Without", "Error over margin", "Without")
    for scenario in SCENARIOS:
        runs = [launch(scenario, options.seed + k) for k in range(options.runs)]
        errors, margins = np.array(runs).swapaxes(0, 1)
        narrowing = 1 - (margins[:, -1, 0] / margins[:, -1, 1]).mean()
        missed = (abs(errors) > margins).any(axis=1).mean(axis=0)
        spread = np.sqrt(((errors / margins)[:, -1] ** 2).mean(axis=0))
        shares = (f"{each:.0%}" for each in (narrowing, *missed))
        print_row(scenario.name, *shares, *(f"{each:.2f}" for each in spread))


if __name__ == "__main__":
    main()
