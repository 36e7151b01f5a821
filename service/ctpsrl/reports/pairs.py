"""The bounds of each (observation, action), intersected and by dataset."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Bounds, Evidence, TableBounds, mean_reward_interval
from ctpsrl.inference.counts import Table, lines_per_pair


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
    """`slack` is what the lower ends leave of 1. The outcomes that are not listed have at most
    `unlisted` of it together, which is all of it unless hidden bias has a limit."""

    slack: float
    unlisted: float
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
    problem: ProblemSpec, evidence: Evidence, pairs: Sequence[int]
) -> list[RowBounds]:
    shape = problem.shape
    by_dataset: list[dict[str, DatasetBounds]] = [{} for _ in pairs]
    observations = np.asarray(pairs, np.intp) // shape.actions
    for dataset in evidence.datasets:
        # Bounds at one observation need no other's counts, so a page costs only what it shows.
        shown = dataset.at(observations)
        own = _described(problem, evidence.bounds_from(shown), pairs)
        lines = lines_per_pair(shape, shown.counts, Table.REWARDS)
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
    problem: ProblemSpec, bounds: Bounds, pairs: Sequence[int]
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
    stored = slice(*bounds.lower.indptr[pair : pair + 2])
    columns = (bounds.lower.indices, bounds.lower.data, bounds.upper_of_listed)
    found = sorted(zip(*(column[stored].tolist() for column in columns), strict=True))
    outcomes = [OutcomeBounds(labels[y], lower, upper) for y, lower, upper in found]
    slack, unlisted = float(bounds.slack[pair]), float(bounds.unlisted[pair])
    return TransitionBounds(slack, unlisted, bool(bounds.conflict[pair]), outcomes)
