"""How often bounds by segment hold above horizon 1: `python -m benchmarks.segments_of_episodes`.

A case is engaged or not, which the feature x0 shows. The other features are noise, drawn at each
step or once for an episode. A run counts as held only if, in every segment, the bounds of each
action's reward, of its chance to lead to an engaged case, and of its value hold at once.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from benchmarks.measuring import print_header, print_row
from benchmarks.segments import CONFIDENCE, EAGER, ROUNDING
from ctpsrl.domain.problem import Feature, Labels, ProblemSpec, Reward
from ctpsrl.inference.bounds import Dataset, mean_reward_interval, weigh_evidence
from ctpsrl.inference.counts import NO_TRANSITION, Table
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.segments.episodes import EpisodeSegments, search_episodes
from ctpsrl.inference.segments.partition import examine, with_observations
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.inference.values import action_values

HORIZON, NOISE = 4, 6
FEATURES = tuple(Feature(f"x{index}", "number") for index in range(1 + NOISE))
PROBLEM = ProblemSpec(Labels(["all"]), Labels("ab"), HORIZON, Reward((0, 1)), features=FEATURES)


@dataclass(frozen=True)
class World:
    """By state and action, `pays` is the chance of a reward and `engages` that of an engaged case
    next. A hidden mood adds to the first or takes from it, and a `confounded` logger sees it."""

    name: str
    pays: np.ndarray
    engages: np.ndarray
    episodes: int
    lasting_noise: bool = False
    confounded: bool = False

    def values(self) -> np.ndarray:
        values = np.zeros((2, 2))
        for _ in range(HORIZON):
            idle, engaged = values.max(axis=1)
            values = self.pays + idle + self.engages * (engaged - idle)
        return values

    def logged(self, generator: np.random.Generator) -> RowBatch:
        size = self.episodes, HORIZON
        mood = generator.choice([-1, 1], size)
        actions = (generator.random(size) < 0.5 + 0.4 * mood * self.confounded).astype(np.int64)
        states = generator.integers(2, size=size)
        for step in range(1, HORIZON):
            chance = self.engages[states[:, step - 1], actions[:, step - 1]]
            states[:, step] = generator.random(self.episodes) < chance
        rewards = generator.random(size) < self.pays[states, actions] + 0.1 * mood
        noise = generator.normal(size=(NOISE, self.episodes, 1 if self.lasting_noise else HORIZON))
        columns = [states.ravel() * 1.0, *(np.broadcast_to(x, size).ravel() for x in noise)]
        ones = np.ones(actions.size)
        lines = RowBatch(
            0 * actions.ravel(), actions.ravel(), ones * rewards.ravel(), ones, columns
        )
        positions = np.tile(np.arange(HORIZON, dtype=np.float64), self.episodes)
        ids = pa.array(np.arange(self.episodes).repeat(HORIZON)).cast(pa.string())
        following = np.where(positions < HORIZON - 1, 0, NO_TRANSITION)
        return replace(lines, episodes=ids, steps=positions, following=following)


FLAT, STEERED = np.full((2, 2), 0.5), np.array([[0.2, 0.8], [0.2, 0.8]])
RISING = np.array([[0.3, 0.2], [0.8, 0.7]])
WORLDS = [
    World("noise", FLAT, FLAT, 300),
    World("noise", FLAT, FLAT, 2_000),
    World("noise that lasts an episode", FLAT, FLAT, 2_000, lasting_noise=True),
    World("a state that actions steer", RISING, STEERED, 2_000),
    World("the same, confounded", RISING, STEERED, 2_000, confounded=True),
]


def holds(world: World, steps: RowBatch, segments: EpisodeSegments) -> bool:
    """A segment that mixes the two states must hold the truth of both."""
    trees = segments.trees
    problem = with_observations(PROBLEM, trees.rules(PROBLEM), trees.observations)
    dataset = Dataset("log", segments.count(PROBLEM, [steps]).counts, world.confounded)
    evidence = weigh_evidence(problem.shape, [dataset], CONFIDENCE)
    rewards = mean_reward_interval(PROBLEM.reward, evidence.bounds[Table.REWARDS])
    met = [trees.segment_of(steps.observations, steps.features), steps.features[0]]
    at, state = np.unique(np.array(met, np.int64), axis=1)
    moves = evidence.bounds[Table.TRANSITIONS]
    surely = [moves.lower[:, np.setdiff1d(at, at[state == s])].sum(axis=1) for s in (0, 1)]
    checks = [
        (rewards, world.pays),
        ((surely[0], 1 - surely[1]), world.engages),
        (action_values(evidence), world.values()),
    ]
    return all(
        np.all(np.reshape(lower, (-1, 2))[at] - ROUNDING <= truth[state])
        and np.all(truth[state] <= np.reshape(upper, (-1, 2))[at] + ROUNDING)
        for (lower, upper), truth in checks
    )


def run(world: World, generator: np.random.Generator, with_eager: bool) -> dict[str, bool]:
    steps = world.logged(generator)
    counts = count_steps(PROBLEM.reward, steps.observations, steps.actions, steps.rewards)
    datasets, logged = [Dataset("log", counts, world.confounded)], {"log": [steps]}
    segments = search_episodes(PROBLEM, datasets, logged)
    found = {
        "Held": holds(world, steps, segments),
        "Divided": bool(segments.trees.divided.any()),
        "Warned": bool(examine(PROBLEM, datasets, logged)[0]),
    }
    if with_eager:
        eager = search_episodes(PROBLEM, datasets, logged, EAGER)
        found["Eager"] = holds(world, steps, eager)
        found["Eager, searched kept"] = holds(world, steps, replace(eager, share=0.0))
    return found


def measure(world: World, runs: int, seed: int = 0, eager_every: int = 4) -> dict[str, float]:
    generator = np.random.default_rng([seed, *world.name.encode(), world.episodes])
    results = [run(world, generator, index % eager_every == 0) for index in range(runs)]
    return {name: np.mean([each[name] for each in results if name in each]) for name in results[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for world in WORLDS:
        shares = measure(world, options.runs, options.seed)
        if world is WORLDS[0]:
            print_header("World", "Episodes", *shares)
        print_row(world.name, f"{world.episodes:,}", *(f"{v:.1%}" for v in shares.values()))


if __name__ == "__main__":
    main()
