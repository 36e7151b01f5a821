"""Describe the bounds of each observation and action, both intersected and by dataset."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Bounds, Evidence, TableBounds, mean_reward_interval
from ctpsrl.inference.counts import Table


@dataclass(frozen=True)
class RewardBounds:
    """Bounds on the mean reward."""

    lower: float
    upper: float
    conflict: bool


@dataclass(frozen=True)
class OutcomeBounds:
    """Bounds on the probability of a `next_observation`, which is null for the episode's end."""

    next_observation: str | None
    lower: float
    upper: float


@dataclass(frozen=True)
class TransitionBounds:
    """Bounds on what follows an action. `slack` is 1 minus the sum of the lower bounds.

    The outcomes that are not listed have a total probability of at most `unlisted`. That equals
    `slack`, unless hidden bias is limited.
    """

    slack: float
    unlisted: float
    conflict: bool
    outcomes: list[OutcomeBounds]


@dataclass(frozen=True)
class DatasetBounds:
    """One dataset's own bounds. It took the action at the observation in `rows` rows."""

    rows: int
    reward: RewardBounds
    transitions: TransitionBounds | None


@dataclass(frozen=True)
class RowBounds:
    """The bounds of one pair. Only `net_reward` allows for costs, and it is null without any."""

    observation: str
    action: str
    reward: RewardBounds
    transitions: TransitionBounds | None
    by_dataset: dict[str, DatasetBounds]
    net_reward: RewardBounds | None


def describe_bounds(
    problem: ProblemSpec, evidence: Evidence, pairs: Sequence[int]
) -> list[RowBounds]:
    shape = problem.shape
    by_dataset: list[dict[str, DatasetBounds]] = [{} for _ in pairs]
    observations = np.asarray(pairs, np.intp) // shape.actions
    for dataset in evidence.datasets:
        # Each observation's bounds need only its own counts, so select those on this page.
        shown = dataset.at(observations)
        own = _describe(problem, evidence.bounds_from(shown), pairs)
        rows = shown.rows(shape).ravel()
        for found, pair, described in zip(by_dataset, pairs, own, strict=True):
            found[dataset.name] = DatasetBounds(round(rows[pair]), *described)
    intersected, shifts = _describe(problem, evidence.bounds, pairs), shape.net_shifts.tolist()
    return [
        RowBounds(
            problem.observations[pair // shape.actions],
            problem.actions[pair % shape.actions],
            *described,
            found,
            _shifted(described[0], shifts[pair % shape.actions]) if shape.costs else None,
        )
        for pair, described, found in zip(pairs, intersected, by_dataset, strict=True)
    ]


def _shifted(reward: RewardBounds, shift: float) -> RewardBounds:
    return RewardBounds(reward.lower + shift, reward.upper + shift, reward.conflict)


def _describe(
    problem: ProblemSpec, bounds: Bounds, pairs: Sequence[int]
) -> list[tuple[RewardBounds, TransitionBounds | None]]:
    rewards, transitions = bounds[Table.REWARDS], bounds.get(Table.TRANSITIONS)
    lower, upper = mean_reward_interval(problem.reward, rewards)
    labels = (*problem.observations, None)
    return [
        (
            RewardBounds(float(lower[pair]), float(upper[pair]), bool(rewards.conflict[pair])),
            None if transitions is None else _transitions(labels, transitions, pair),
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
