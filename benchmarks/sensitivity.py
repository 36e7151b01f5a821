"""Measure how a declared gamma affects an agent's regret: `python -m benchmarks.sensitivity`.

Each seed draws a set of offers that are rarely clicked, and a log whose policy knew which customers
were keen. Agents that differ only in the gamma declared for that log then serve the same customers.
`--speed` instead times the bounds and values of a large problem, with and without a gamma.
"""

import argparse
import time
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.biased_worlds import least_gamma
from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.records import Counters
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.inference.values import action_values
from ctpsrl.learners.base import Case
from ctpsrl.learners.tabular import LearnerOptions, TabularLearner

CLICKS = Reward((0.0, 1.0))
OFFERS = 20
SHAPE = Shape(1, OFFERS, 1, CLICKS)
# The shares of keen and of other customers, and each group's factor on an offer's click rate.
CAUSES, KEENNESS = np.array([0.3, 0.7]), np.array([2.5, 0.25 / 0.7])
LOGGED_ROWS = 200_000
BATCH = 100


@dataclass(frozen=True)
class World:
    rates: np.ndarray
    log: Dataset
    gamma: float


def draw_world(seed: int, leaning: float) -> World:
    """Draw click rates that are log-normal around 1%, and a confounded log.

    The logging policy's weight on each offer is up to `leaning` times higher or lower than uniform
    for keen customers, and the inverse of that for the others.
    """
    generator = np.random.default_rng([seed, 0])
    rates = np.minimum(0.01 * generator.lognormal(0, 0.7, OFFERS), 0.2)
    policy = leaning ** np.outer([1, -1], generator.uniform(-1, 1, OFFERS))
    policy /= policy.sum(axis=1, keepdims=True)
    rows = generator.multinomial(LOGGED_ROWS, (CAUSES[:, None] * policy).ravel()).reshape(2, -1)
    clicks = generator.binomial(rows, np.outer(KEENNESS, rates)).sum(axis=0)
    weights = np.concatenate([clicks, rows.sum(axis=0) - clicks])
    offers, rewards = np.tile(np.arange(OFFERS), 2), np.repeat([1.0, 0.0], OFFERS)
    log = Dataset("log", count_steps(CLICKS, 0, offers, rewards, weights))
    return World(rates, log, least_gamma(CAUSES, policy))


def declarations(world: World) -> dict[str, list[Dataset]]:
    gammas = {
        "no gamma": None,
        "the true gamma": world.gamma,
        "twice the true gamma": 2 * world.gamma,
        "its square root, too low": world.gamma**0.5,
        "1, too low": 1.0,
    }
    return {name: [replace(world.log, gamma=g)] for name, g in gammas.items()} | {"no log": []}


def regret(world: World, datasets: list[Dataset], seed: int, decisions: int) -> float:
    """Return the expected number of clicks lost, compared with always making the best offer."""
    evidence = weigh_evidence(SHAPE, datasets, 0.95)
    learner = TabularLearner(evidence, LearnerOptions())
    agent = DecisionMaker(learner, evidence, AgentSettings(seed=seed))
    generator, counters, lost = np.random.default_rng([seed, 1]), Counters(), 0.0
    for uniforms in generator.random((decisions // BATCH, BATCH)):
        plans = agent.plans_for([Case(0)] * BATCH, counters)
        offers = np.array([plan.at(0, 0).actions[0] for plan in plans])
        learner.add_live(count_steps(CLICKS, 0, offers, 1.0 * (uniforms < world.rates[offers])))
        lost += (world.rates.max() - world.rates[offers]).sum()
    return lost


def show_regret(seeds: range, decisions: int, leaning: float) -> None:
    worlds, regrets = [draw_world(seed, leaning) for seed in seeds], {}
    for seed, world in zip(seeds, worlds, strict=True):
        for name, datasets in declarations(world).items():
            regrets.setdefault(name, []).append(regret(world, datasets, seed, decisions))

    def mean(values: np.ndarray, number_format: str) -> str:
        return (
            f"{np.mean(values):{number_format}} ± {np.std(values, ddof=1) / len(values) ** 0.5:.1f}"
        )

    print("| Declared | Clicks lost | Against no gamma | Worst world |\n|---|--:|--:|--:|")
    for name, lost in regrets.items():
        against = mean(np.subtract(lost, regrets["no gamma"]), "+.1f") if name != "no gamma" else ""
        print(f"| {name} | {mean(lost, '.1f')} | {against} | {max(lost):.0f} |")
    least, median, most = np.quantile([world.gamma for world in worlds], [0, 0.5, 1])
    print(f"\nThe true gamma is from {least:.1f} to {most:.1f}, with a median of {median:.1f}.")


def show_speed() -> None:
    shape, generator, rows = Shape(716, 25, 20, CLICKS), np.random.default_rng(0), 10_000_000
    observation, action = generator.integers(716, size=rows), generator.integers(25, size=rows)
    following = (observation + action * generator.geometric(0.5, rows)) % 716
    rewards = 1.0 * (generator.random(rows) < 0.01)
    counts = count_steps(CLICKS, observation, action, rewards, following=following)
    for confidence in (0.95, 0):
        seconds = {None: [], 2: []}
        for gamma in [None, 2] * 3:
            start = time.process_time()
            action_values(weigh_evidence(shape, [Dataset("log", counts, gamma=gamma)], confidence))
            seconds[gamma].append(time.process_time() - start)
        without, limited = map(min, seconds.values())
        print(
            f"Confidence {confidence}: {limited:.2f} s at gamma 2, {without:.2f} s with no limit."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=60)
    parser.add_argument("--decisions", type=int, default=20_000)
    parser.add_argument("--leaning", type=float, default=1.4)
    parser.add_argument("--speed", action="store_true")
    arguments = parser.parse_args()
    if arguments.speed:
        show_speed()
    else:
        show_regret(range(arguments.seeds), arguments.decisions, arguments.leaning)


if __name__ == "__main__":
    main()
