"""Natural bounds on causal effects, and their intersection over datasets.

The source is "Leveraging diverse offline data in POMDPs with unobserved confounders":
Theorem 4 for one dataset and Proposition 7 for several.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ctpsrl.causal.confidence import lower_limits
from ctpsrl.causal.counts import (
    Counts,
    Sparse,
    Table,
    cells,
    known_outcomes,
    lines_per_pair,
    matrix_cells,
    outcome_count,
    tables_of,
)
from ctpsrl.problem import Reward, Shape

CONFLICT_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Dataset:
    """What one behaviour policy logged. What went unrecorded multiplied the odds of an action by
    at most `gamma`, either way. None is no limit."""

    name: str
    counts: Counts
    confounded: bool = True
    gamma: float | None = None

    @property
    def bias_limit(self) -> float:
        """From 1, for a randomised log, to infinity."""
        return (self.gamma or math.inf) if self.confounded else 1.0


def at_gamma(datasets: Iterable[Dataset], gamma: float | None) -> tuple[Dataset, ...]:
    """With `gamma` in place of each confounded dataset's own. None leaves them as declared."""
    return tuple(
        replace(each, gamma=gamma) if each.confounded and gamma is not None else each
        for each in datasets
    )


@dataclass(frozen=True, eq=False)
class TableBounds:
    """Outcome y of pair i has a probability in `[lower[i, y], lower[i, y] + slack[i]]`."""

    lower: Sparse
    conflict: NDArray[np.bool_]

    @cached_property
    def slack(self) -> NDArray[np.float64]:
        return np.maximum(1.0 - np.asarray(self.lower.sum(axis=1), np.float64), 0.0)


Bounds = Mapping[Table, TableBounds]
"""The bounds of each of `tables_of(shape)`."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that some datasets tell about a problem at one confidence."""

    shape: Shape
    datasets: tuple[Dataset, ...]
    confidence: float
    bounds: Bounds

    def bounds_from(self, dataset: Dataset) -> Bounds:
        """One dataset's own bounds, with the margin that they have in the intersection."""
        level = error_level(self.shape, len(self.datasets), self.confidence)
        return _intersect_tables(self.shape, [dataset], level)


def weigh_evidence(shape: Shape, datasets: Iterable[Dataset], confidence: float) -> Evidence:
    datasets = tuple(datasets)
    level = error_level(shape, len(datasets), confidence)
    return Evidence(shape, datasets, confidence, _intersect_tables(shape, datasets, level))


def bounds_as_cells(evidence: Evidence) -> tuple[Counts, Counts]:
    """The lower bounds and the conflicts, in a form that outlasts the appending of labels."""
    shape = evidence.shape
    lower = [matrix_cells(shape, each.lower, table) for table, each in evidence.bounds.items()]
    conflicts = [
        cells(table, *np.divmod(np.flatnonzero(each.conflict), shape.actions), 0, 1)
        for table, each in evidence.bounds.items()
    ]
    return np.concatenate(lower), np.concatenate(conflicts)


def bounds_of_cells(shape: Shape, lower: Counts, conflicts: Counts) -> Bounds:
    return {
        table: TableBounds(
            known_outcomes(shape, lower, table), lines_per_pair(shape, conflicts, table) > 0
        )
        for table in tables_of(shape)
    }


def same_bounds(first: Bounds, second: Bounds) -> bool:
    """But for rounding."""
    return all(
        abs(own.lower - second[table].lower).max() <= CONFLICT_TOLERANCE
        and np.array_equal(own.conflict, second[table].conflict)
        for table, own in first.items()
    )


def error_level(shape: Shape, datasets: int, confidence: float) -> float | None:
    """Each cell's share of `1 - confidence` (a union bound), or None for no margin."""
    if confidence == 0:
        return None
    outcomes = sum(outcome_count(shape, table) for table in tables_of(shape))
    return (1 - confidence) / (max(datasets, 1) * shape.pairs * outcomes)


def mean_reward_interval(
    reward: Reward, bounds: TableBounds
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """(pairs,) twice: the mean with the slack on the least, then the greatest, reward (Eq. 3)."""
    certain = bounds.lower @ np.asarray(reward.values, np.float64)
    return certain + bounds.slack * reward.low, certain + bounds.slack * reward.high


def lower_bounds(shape: Shape, dataset: Dataset, table: Table, level: float | None) -> Sparse:
    """(pairs, outcomes) `k / n` (Eq. 2), or its one-sided Clopper-Pearson limit at `level`."""
    lines = lines_per_pair(shape, dataset.counts, table)
    if dataset.confounded:
        lines = np.repeat(lines.reshape(-1, shape.actions).sum(axis=1), shape.actions)
    lower = known_outcomes(shape, dataset.counts, table)
    k, n = lower.data, np.repeat(lines, np.diff(lower.indptr))
    lower.data = k / n if level is None else lower_limits(k, n, level)
    lower.eliminate_zeros()
    return lower


def _intersect_tables(shape: Shape, datasets: Sequence[Dataset], level: float | None) -> Bounds:
    return {table: _intersect(shape, datasets, table, level) for table in tables_of(shape)}


def _intersect(
    shape: Shape, datasets: Sequence[Dataset], table: Table, level: float | None
) -> TableBounds:
    """The greatest lower bounds; for a pair where those sum to more than 1, the least."""
    greatest = csr_array((shape.pairs, outcome_count(shape, table)), dtype=np.float64)
    for dataset in datasets:
        greatest = greatest.maximum(lower_bounds(shape, dataset, table, level))
    conflict = np.asarray(greatest.sum(axis=1)) > 1 + CONFLICT_TOLERANCE
    if not conflict.any():
        return TableBounds(greatest, conflict)

    lower = greatest.tocoo()
    disputed = np.flatnonzero(conflict[lower.row])
    for dataset in datasets:
        has_lines = lines_per_pair(shape, dataset.counts, table) > 0
        if (informed := disputed[has_lines[lower.row[disputed]]]).size:
            own = lower_bounds(shape, dataset, table, level)
            at = (lower.row[informed], lower.col[informed])
            lower.data[informed] = np.minimum(lower.data[informed], own[at])
    lower.eliminate_zeros()
    return TableBounds(lower.tocsr(), conflict)
