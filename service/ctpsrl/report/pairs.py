"""The bounds of each (observation, action), intersected and by dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctpsrl.causal.bounds import Bounds, Evidence, TableBounds, mean_reward_interval
from ctpsrl.causal.counts import Table, lines_per_pair
from ctpsrl.problem import Definition


@dataclass(frozen=True)
class RewardBounds:
    """The mean reward lies between these."""

    lower: float
    upper: float
    conflict: bool


@dataclass(frozen=True)
class OutcomeBounds:
    """`next_observation` is null for the episode's end."""

    next_observation: str | None
    lower: float
    upper: float


@dataclass(frozen=True)
class TransitionBounds:
    """An outcome that is not listed has a probability between 0 and `slack`."""

    slack: float
    conflict: bool
    outcomes: list[OutcomeBounds]


@dataclass(frozen=True)
class DatasetBounds:
    """`rows` is how often this dataset took the action at the observation."""

    rows: int
    reward: RewardBounds
    transitions: TransitionBounds | None


@dataclass(frozen=True)
class RowBounds:
    observation: str
    action: str
    reward: RewardBounds
    transitions: TransitionBounds | None
    by_dataset: dict[str, DatasetBounds]


def describe_bounds(
    problem: Definition, evidence: Evidence, pairs: Sequence[int]
) -> list[RowBounds]:
    shape = problem.shape
    by_dataset: list[dict[str, DatasetBounds]] = [{} for _ in pairs]
    observations = np.asarray(pairs, np.intp) // shape.actions
    for dataset in evidence.datasets:
        # Bounds at one observation need no other's counts, so a page costs only what it shows.
        shown = dataset.counts[np.isin(dataset.counts["observation"], observations)]
        own = _described(problem, evidence.bounds_from(replace(dataset, counts=shown)), pairs)
        lines = lines_per_pair(shape, shown, Table.REWARDS)
        for found, pair, described in zip(by_dataset, pairs, own, strict=True):
            found[dataset.name] = DatasetBounds(round(lines[pair]), *described)
    intersected = _described(problem, evidence.bounds, pairs)
    return [
        RowBounds(
            problem.observations[pair // shape.actions],
            problem.actions[pair % shape.actions],
            *described,
            found,
        )
        for pair, described, found in zip(pairs, intersected, by_dataset, strict=True)
    ]


def _described(
    problem: Definition, bounds: Bounds, pairs: Sequence[int]
) -> list[tuple[RewardBounds, TransitionBounds | None]]:
    rewards, moves = bounds[Table.REWARDS], bounds.get(Table.TRANSITIONS)
    lower, upper = mean_reward_interval(problem.reward, rewards)
    labels = (*problem.observations, None)
    return [
        (
            RewardBounds(float(lower[pair]), float(upper[pair]), bool(rewards.conflict[pair])),
            None if moves is None else _transitions(labels, moves, pair),
        )
        for pair in pairs
    ]


def _transitions(labels: Sequence[str | None], bounds: TableBounds, pair: int) -> TransitionBounds:
    slack, matrix = float(bounds.slack[pair]), bounds.lower
    stored = slice(*matrix.indptr[pair : pair + 2])
    found = sorted(zip(matrix.indices[stored].tolist(), matrix.data[stored].tolist(), strict=True))
    outcomes = [OutcomeBounds(labels[y], lower, min(lower + slack, 1.0)) for y, lower in found]
    return TransitionBounds(slack, bool(bounds.conflict[pair]), outcomes)
