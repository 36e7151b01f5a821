"""Measure the coverage of segments above horizon 1: `python -m benchmarks.segments_of_episodes`.

A customer is either engaged or not, which the feature x0 shows. The other features are noise, drawn
either at each step or once for each episode. A run counts as covered only if, in every segment, the
bounds on each action's reward, its probability of leading to engagement and its value are all
correct.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from benchmarks.measuring import print_header, print_row
from benchmarks.segments import CONFIDENCE, GREEDY, ROUNDING
from ctpsrl.domain.problem import Feature, Labels, ProblemSpec, Reward
from ctpsrl.inference.bounds import Dataset, mean_reward_interval, weigh_evidence
from ctpsrl.inference.counts import NO_TRANSITION, Table
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.segments.episodes import EpisodeSegments, search_episodes
from ctpsrl.inference.segments.partition import with_observations
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.inference.values import action_values

HORIZON, NOISE = 4, 6
FEATURES = tuple(Feature(f"x{index}", "number") for index in range(1 + NOISE))
PROBLEM = ProblemSpec(Labels(["all"]), Labels("ab"), HORIZON, Reward((0, 1)), features=FEATURES)


@dataclass(frozen=True)
class World:
    """An environment with two states and two actions.

    Both arrays have shape (states, actions), and give the probability of a reward and of being
    engaged at the next step. A hidden mood raises or lowers the first. A `confounded` logging
    policy sees it.
    """

    name: str
    reward_rates: np.ndarray
    engagement_rates: np.ndarray
    episodes: int
    lasting_noise: bool = False
    confounded: bool = False

    def values(self) -> np.ndarray:
        values = np.zeros((2, 2))
        for _ in range(HORIZON):
            idle, engaged = values.max(axis=1)
            values = self.reward_rates + idle + self.engagement_rates * (engaged - idle)
        return values

    def logged(self, generator: np.random.Generator) -> RowBatch:
        size = self.episodes, HORIZON
        mood = generator.choice([-1, 1], size)
        actions = (generator.random(size) < 0.5 + 0.4 * mood * self.confounded).astype(np.int64)
        states = generator.integers(2, size=size)
        for step in range(1, HORIZON):
            probability = self.engagement_rates[states[:, step - 1], actions[:, step - 1]]
            states[:, step] = generator.random(self.episodes) < probability
        rewards = generator.random(size) < self.reward_rates[states, actions] + 0.1 * mood
        noise = generator.normal(size=(NOISE, self.episodes, 1 if self.lasting_noise else HORIZON))
        columns = [states.ravel() * 1.0, *(np.broadcast_to(x, size).ravel() for x in noise)]
        ones = np.ones(actions.size)
        rows = RowBatch(0 * actions.ravel(), actions.ravel(), ones * rewards.ravel(), ones, columns)
        positions = np.tile(np.arange(HORIZON, dtype=np.float64), self.episodes)
        ids = pa.array(np.arange(self.episodes).repeat(HORIZON)).cast(pa.string())
        following = np.where(positions < HORIZON - 1, 0, NO_TRANSITION)
        return replace(rows, episodes=ids, steps=positions, following=following)


FLAT, STEERED = np.full((2, 2), 0.5), np.array([[0.2, 0.8], [0.2, 0.8]])
RISING = np.array([[0.3, 0.2], [0.8, 0.7]])
WORLDS = [
    World("noise", FLAT, FLAT, 300),
    World("noise", FLAT, FLAT, 2_000),
    World("noise that lasts an episode", FLAT, FLAT, 2_000, lasting_noise=True),
    World("a state that actions steer", RISING, STEERED, 2_000),
    World("the same, confounded", RISING, STEERED, 2_000, confounded=True),
]


def covers(world: World, steps: RowBatch, segments: EpisodeSegments) -> bool:
    """Check all bounds. A segment that mixes the two states must cover the true values of both."""
    trees = segments.trees
    problem = with_observations(PROBLEM, trees.rules(PROBLEM), trees.observations)
    dataset = Dataset("log", segments.count(PROBLEM, [steps]).counts, world.confounded)
    evidence = weigh_evidence(problem.shape, [dataset], CONFIDENCE)
    rewards = mean_reward_interval(PROBLEM.reward, evidence.bounds[Table.REWARDS])
    visited = [trees.segment_of(steps.observations, steps.features), steps.features[0]]
    at, state = np.unique(np.array(visited, np.int64), axis=1)
    transitions = evidence.bounds[Table.TRANSITIONS]
    lower_by_state = [
        transitions.lower[:, np.setdiff1d(at, at[state == s])].sum(axis=1) for s in (0, 1)
    ]
    checks = [
        (rewards, world.reward_rates),
        ((lower_by_state[0], 1 - lower_by_state[1]), world.engagement_rates),
        (action_values(evidence), world.values()),
    ]
    return all(
        np.all(np.reshape(lower, (-1, 2))[at] - ROUNDING <= truth[state])
        and np.all(truth[state] <= np.reshape(upper, (-1, 2))[at] + ROUNDING)
        for (lower, upper), truth in checks
    )


def run(world: World, generator: np.random.Generator, with_greedy: bool) -> dict[str, bool]:
    steps = world.logged(generator)
    counts = count_steps(PROBLEM.reward, steps.observations, steps.actions, steps.rewards)
    datasets, logged = [Dataset("log", counts, world.confounded)], {"log": [steps]}
    segments = search_episodes(PROBLEM, datasets, logged)
    results = {
        "Coverage": covers(world, steps, segments),
        "Divided": bool(segments.trees.divided.any()),
    }
    if with_greedy:
        greedy = search_episodes(PROBLEM, datasets, logged, GREEDY)
        results["Greedy"] = covers(world, steps, greedy)
        results["Greedy, same episodes"] = covers(world, steps, replace(greedy, share=0.0))
    return results


def measure(world: World, runs: int, seed: int = 0, greedy_every: int = 4) -> dict[str, float]:
    generator = np.random.default_rng([seed, *world.name.encode(), world.episodes])
    results = [run(world, generator, index % greedy_every == 0) for index in range(runs)]
    return {name: np.mean([each[name] for each in results if name in each]) for name in results[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for world in WORLDS:
        shares = measure(world, options.runs, options.seed)
        if world is WORLDS[0]:
            print_header("Environment", "Episodes", *shares)
        print_row(world.name, f"{world.episodes:,}", *(f"{v:.1%}" for v in shares.values()))


if __name__ == "__main__":
    main()
