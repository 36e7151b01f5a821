"""Measure how often the bounds of segments contain the truth: `python -m benchmarks.segments`.

Each environment is a finite population of contexts, so the mean of any segment is known exactly.
Each run simulates new logs, and counts as covered only if the bounds of all segments and actions
are correct at once.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import binomtest

from ctpsrl.domain.problem import Feature, Labels, ProblemSpec, Reward
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.inference.rows import Categories, Column, RowBatch
from ctpsrl.inference.segments.partition import Partition, group_by, learn_segments
from ctpsrl.inference.segments.tree_search import grow
from ctpsrl.inference.segments.trees import Segmentation
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.inference.values import action_values

CONFIDENCE = 0.95
# Used as the probability of a false split, this makes a tree accept every split that it finds.
GREEDY = 1e30
POPULATION = 20_000
ROUNDING = 1e-9


@dataclass(frozen=True)
class World:
    """A population of equally likely contexts.

    `means` and each policy have shape (contexts, actions). A policy is confounded if it varies with
    something that the features do not show.
    """

    name: str
    columns: list[Column]
    means: np.ndarray
    policies: dict[str, np.ndarray]
    rows: int
    confounded: bool = False
    is_range: bool = False

    @property
    def problem(self) -> ProblemSpec:
        kinds = ("category" if isinstance(c, Categories) else "number" for c in self.columns)
        features = tuple(Feature(f"x{index}", kind) for index, kind in enumerate(kinds))
        actions, reward = Labels("abc"[: self.means.shape[1]]), Reward((0, 1), self.is_range)
        return ProblemSpec(Labels(["all"]), actions, 1, reward, features=features)

    def logged(self, policy: np.ndarray, generator: np.random.Generator) -> RowBatch:
        contexts, ones = generator.integers(len(self.means), size=self.rows), np.ones(self.rows)
        cumulative = policy[contexts].cumsum(axis=1)[:, :-1]
        actions = (generator.random((self.rows, 1)) > cumulative).sum(axis=1)
        mean = self.means[contexts, actions]
        rewards = ones * (generator.random(self.rows) < mean)
        if self.is_range:
            rewards = generator.beta(mean / 2, (1 - mean) / 2)
        columns = [column[contexts] for column in self.columns]
        return RowBatch(np.zeros(self.rows, np.int64), actions, rewards, ones, columns)


def worlds(seed: int = 0) -> Iterator[World]:
    generator, n = np.random.default_rng(seed), POPULATION
    numbers = [generator.normal(size=n) for _ in range(6)]
    numbers[1][generator.random(n) < 0.2] = np.nan
    countries = [Categories.of(map(str, generator.integers(12, size=n))) for _ in range(2)]
    columns, flat = [*numbers, *countries], np.full((n, 2), 0.5)
    even = {"test": flat}
    yield World("noise", columns, flat, even, 400)
    yield World("noise", columns, flat, even, 5_000)
    yield World("noise, rare reward", columns, flat / 50, even, 5_000)
    yield World("noise, reward in a range", columns, flat * 0.6, even, 2_000, is_range=True)
    flags = [generator.integers(2, size=n).astype(float) for _ in range(3)]
    yield World("noise, 32 distinct lines", flags, flat, even, 2_000)

    def crossing(where: np.ndarray, effect: float) -> np.ndarray:
        return flat + np.outer(where - 0.5, (-effect, effect))

    yield World("faint effect", columns, crossing(numbers[0] > 0.3, 0.1), even, 5_000)
    yield World("clear effect", columns, crossing(numbers[0] > 0.3, 0.3), even, 5_000)
    yield World("effect, 32 distinct lines", flags, crossing(flags[0], 0.15), even, 2_000)
    rare = crossing(countries[0].codes < 3, 0.8) / 25
    yield World("effect, rare reward", columns, rare, even, 10_000)
    keen, young = generator.random(n) < 0.5, numbers[0] < 0
    means = crossing(young, 0.4) + 0.4 * (keen[:, None] - 0.5)
    second = {"people": 0.02 + 0.86 * young + 0.1 * keen, "rule": 0.98 - 0.9 * young}
    policies = {name: np.column_stack([1 - share, share]) for name, share in second.items()}
    yield World("two confounded logs", columns, means, policies, 2_000, confounded=True)


def covers(world: World, partition: Partition) -> bool:
    """Check all bounds against the true means of the contexts that match each segment's rule."""
    rules, labels = partition.problem.observations, np.zeros(len(world.means), np.int64)
    numbers = partition.segments.segment_of(labels, world.columns)
    _, first, members = np.unique(numbers, return_index=True, return_inverse=True)
    named = partition.rules_of(world.problem, labels[first], [c[first] for c in world.columns])
    truths = np.transpose([np.bincount(members, m) / np.bincount(members) for m in world.means.T])
    lower, upper = action_values(partition.evidence(CONFIDENCE))
    return all(
        np.all((lower[at] - ROUNDING <= truth) & (truth <= upper[at] + ROUNDING))
        for truth, at in zip(truths, map(rules.find, named), strict=True)
        if at is not None
    )


def count_dataset(world: World, name: str, rows: RowBatch, segments: np.ndarray) -> Dataset:
    reward = Reward((0, 1), world.is_range)
    return Dataset(
        name, count_steps(reward, segments, rows.actions, rows.rewards), world.confounded
    )


def partition_without_holdout(
    world: World, logged: dict[str, RowBatch], honest: Partition
) -> Partition:
    """Grow a greedy tree and compute its bounds on the same rows, which should undercover."""
    problem, owners = world.problem, np.repeat(np.arange(len(logged)), world.rows)
    tree = grow(
        problem.reward,
        RowBatch.join(logged.values()),
        owners,
        [world.confounded] * len(logged),
        GREEDY,
    )
    segments = Segmentation((tree,))
    return replace(
        honest,
        problem=replace(honest.problem, observations=Labels(segments.rules(problem))),
        datasets=[
            count_dataset(world, name, rows, segments.segment_of(rows.observations, rows.features))
            for name, rows in logged.items()
        ],
        segments=segments,
        set_aside=honest.searched if tree else 0,
    )


def run(world: World, generator: np.random.Generator, with_greedy: bool) -> dict[str, float]:
    problem = world.problem
    logged = {name: world.logged(policy, generator) for name, policy in world.policies.items()}
    datasets = [
        count_dataset(world, name, rows, rows.observations) for name, rows in logged.items()
    ]
    logs = {name: [rows] for name, rows in logged.items()}
    learned = learn_segments(problem, datasets, logs)
    both = learned.evidence(CONFIDENCE), weigh_evidence(problem.shape, datasets, CONFIDENCE)
    widths = [np.median(np.subtract(*action_values(evidence))) for evidence in both]
    results = {
        "Coverage": covers(world, learned),
        "Divided": bool(learned.set_aside),
        "Width": widths[0] / widths[1],
        "By x0": covers(world, group_by(problem, datasets, logs, [0])),
    }
    if with_greedy:
        greedy = learn_segments(problem, datasets, logs, GREEDY)
        results["Greedy"] = covers(world, greedy)
        results["Greedy, same rows"] = covers(
            world, partition_without_holdout(world, logged, greedy)
        )
    return results


def measure(world: World, runs: int, seed: int = 0, greedy_every: int = 4) -> dict[str, float]:
    """Return each figure's mean over the runs. Only some runs grow the slow, greedy trees."""
    generator = np.random.default_rng([seed, *world.name.encode(), world.rows])
    results = [run(world, generator, index % greedy_every == 0) for index in range(runs)]
    return {name: np.mean([each[name] for each in results if name in each]) for name in results[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--world", help="run only the environments with this name")
    arguments = parser.parse_args()
    chosen = [each for each in worlds(arguments.seed) if arguments.world in (None, each.name)]
    worst = 1.0
    for world in chosen:
        shares = measure(world, arguments.runs, arguments.seed)
        if world is chosen[0]:
            print(
                f"| Environment | Rows | {' | '.join(shares)} |\n|---|{'--:|' * (len(shares) + 1)}"
            )
        cells = [f"{v:.2f}" if name == "Width" else f"{v:.1%}" for name, v in shares.items()]
        print(f"| {world.name} | {world.rows:,} | {' | '.join(cells)} |", flush=True)
        worst = min(worst, shares["Coverage"])
    interval = binomtest(round(worst * arguments.runs), arguments.runs).proportion_ci()
    print(
        f"\nLowest coverage: {worst:.1%} (95% interval: {interval.low:.1%} to {interval.high:.1%})"
    )


if __name__ == "__main__":
    main()
