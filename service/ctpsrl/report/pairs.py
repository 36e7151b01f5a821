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
    problem: Definition, evidence: Evidence, rows: Sequence[int]
) -> list[RowBounds]:
    shape = problem.shape
    by_dataset: list[dict[str, DatasetBounds]] = [{} for _ in rows]
    observations = np.asarray(rows, np.intp) // shape.actions
    for dataset in evidence.datasets:
        # Bounds at one observation need no other's counts, so a page costs only what it shows.
        shown = dataset.counts[np.isin(dataset.counts["observation"], observations)]
        own = _described(problem, evidence.bounds_from(replace(dataset, counts=shown)), rows)
        lines = lines_per_pair(shape, shown, Table.REWARDS)
        for found, row, described in zip(by_dataset, rows, own, strict=True):
            found[dataset.name] = DatasetBounds(round(lines[row]), *described)
    intersected = _described(problem, evidence.bounds, rows)
    return [
        RowBounds(
            problem.observations[row // shape.actions],
            problem.actions[row % shape.actions],
            *described,
            found,
        )
        for row, described, found in zip(rows, intersected, by_dataset, strict=True)
    ]


def _described(
    problem: Definition, bounds: Bounds, rows: Sequence[int]
) -> list[tuple[RewardBounds, TransitionBounds | None]]:
    rewards, moves = bounds[Table.REWARDS], bounds.get(Table.TRANSITIONS)
    lower, upper = mean_reward_interval(problem.reward, rewards)
    labels = (*problem.observations, None)
    return [
        (
            RewardBounds(float(lower[row]), float(upper[row]), bool(rewards.conflict[row])),
            None if moves is None else _transitions(labels, moves, row),
        )
        for row in rows
    ]


def _transitions(labels: Sequence[str | None], bounds: TableBounds, row: int) -> TransitionBounds:
    slack, matrix = float(bounds.slack[row]), bounds.lower
    stored = slice(*matrix.indptr[row : row + 2])
    pairs = sorted(zip(matrix.indices[stored].tolist(), matrix.data[stored].tolist(), strict=True))
    outcomes = [OutcomeBounds(labels[y], lower, min(lower + slack, 1.0)) for y, lower in pairs]
    return TransitionBounds(slack, bool(bounds.conflict[row]), outcomes)
