"""Bounds on causal effects, and their intersection over datasets.

The source is "Leveraging diverse offline data in POMDPs with unobserved confounders": Theorem 4 for
one dataset, and Proposition 7 for several. `dataset_bounds` narrows the former when hidden bias is
limited.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.arrays import entries_at, entry_pairs, pair_sums, with_data
from ctpsrl.inference.audit.records import Design
from ctpsrl.inference.counts import (
    CELL,
    UNKNOWN,
    Counts,
    Sparse,
    Table,
    cells,
    has_propensities,
    known_outcomes,
    lacks_needed_propensities,
    lines_per_pair,
    matrix_cells,
    outcome_count,
    pair_of,
    tables_of,
    without_propensities,
)
from ctpsrl.inference.dataset_bounds import dataset_bounds
from ctpsrl.inference.inverse_propensity import effective_counts
from ctpsrl.inference.upper_bounds import UpperBounds, share_caps
from ctpsrl.jit import Floats

CONFLICT_TOLERANCE = 1e-9
_ROUNDING = 1e-12

# Packed and little-endian, because these bytes are stored. `place` indexes `TableBounds.uppers`.
UPPER_CELL = np.dtype([("place", "<u2"), ("cell", CELL)])


@dataclass(frozen=True, eq=False)
class Dataset:
    """The counts that one behaviour policy logged.

    Unrecorded causes multiplied or divided the odds of an action by at most `gamma`, or by any
    amount if that is None. If `sampling_rate` is below 1, only a random sample of the rows, drawn
    at that rate, can be read one by one.

    If an audit found that the log is no simple experiment, it has a `design`. `counts` are then its
    effective counts, and `logged` has the original ones. `warnings` and `notes` are the audit's.
    """

    name: str
    counts: Counts
    confounded: bool = True
    gamma: float | None = None
    sampling_rate: float = 1.0
    design: Design | None = None
    logged: Counts | None = None
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def logged_counts(self) -> Counts:
        return self.counts if self.logged is None else self.logged

    @cached_property
    def bias_limit(self) -> float:
        """The gamma that applies, from 1 for a randomised log to infinity.

        If propensities vary, the declared gamma is relative to them, so it is ignored if some rows
        lack one.
        """
        declared = (self.gamma or math.inf) if self.confounded else 1.0
        is_void = declared < math.inf and lacks_needed_propensities(self.counts)
        return math.inf if is_void else declared

    @cached_property
    def size(self) -> int:
        """The number of logged rows."""
        counts = self.logged_counts
        return round(float(counts["weight"][counts["table"] == Table.REWARDS].sum()))

    @property
    def sample_size(self) -> int:
        """The expected number of rows that a pass over the dataset's rows reads."""
        return math.ceil(self.size * self.sampling_rate)

    def rows(self, shape: Shape) -> Floats:
        """Count the logged rows, with shape (observations, actions)."""
        return lines_per_pair(shape, self.logged_counts, Table.REWARDS).reshape(-1, shape.actions)

    def at(self, observations: ArrayLike) -> "Dataset":
        """Return a dataset with the same bounds at these observations, and no counts elsewhere."""
        counts = self.counts if has_propensities(self.counts) else without_propensities(self.counts)
        counts = counts[np.isin(counts["observation"], observations)]
        return Dataset(self.name, counts, gamma=self.bias_limit)

    def as_plain(self, shape: Shape) -> "Dataset":
        """Convert to the form that learners take: unweighted counts, either confounded or not."""
        if self.bias_limit == math.inf:
            return Dataset(self.name, self.counts)
        counts = self.counts
        if has_propensities(counts):
            counts = effective_counts(shape, counts)
        return Dataset(self.name, counts, self.bias_limit > 1)


def at_gamma(datasets: Iterable[Dataset], gamma: float | None) -> tuple[Dataset, ...]:
    """Replace each confounded dataset's gamma. A `gamma` of None leaves them as declared."""
    return tuple(
        replace(each, gamma=gamma) if each.confounded and gamma is not None else each
        for each in datasets
    )


@dataclass(frozen=True, eq=False)
class TableBounds:
    """Bounds on the outcome probabilities of one table, which is rewards or transitions.

    A pair's `slack` is the probability that its lower bounds leave unassigned. Outcome y of pair i
    has the probability `lower[i, y]` plus a part of `slack[i]`, and each of `uppers` limits those
    parts.
    """

    lower: Sparse
    conflict: NDArray[np.bool_]
    uppers: tuple[UpperBounds, ...] = ()

    @cached_property
    def slack(self) -> Floats:
        return np.maximum(1.0 - pair_sums(self.lower), 0.0)

    @cached_property
    def unlisted(self) -> Floats:
        """For each pair, the largest total probability of the outcomes without a lower bound."""
        return np.asarray(np.min([self.slack, *(each.free for each in self.uppers)], axis=0))

    @cached_property
    def upper_of_listed(self) -> Floats:
        """The upper bound for each entry that `lower` stores."""
        pairs = entry_pairs(self.lower)
        part = self.slack[pairs]
        for each in self.uppers:
            part = np.minimum(part, entries_at(each.cap, self.lower) + each.free[pairs])
        return np.asarray(np.minimum(self.lower.data + part, 1.0))

    def upper(self, pairs: NDArray[np.intp]) -> Floats:
        """Return the upper bounds of some pairs, with shape (pairs, outcomes)."""
        listed = with_data(self.lower, self.upper_of_listed)[pairs].toarray()
        return np.where(listed > 0, listed, self.unlisted[pairs, None])

    def slack_value(self, values: Floats, sign: int) -> Floats:
        """Return the most that each pair's slack can add to the mean of the outcomes' `values`.

        With a `sign` of -1, return the least.
        """
        unbounded = self.slack * (values.max() if sign > 0 else values.min())
        if not self.uppers:
            return np.asarray(unbounded)
        losses = (each.loss(self.slack, sign * values) for each in self.uppers)
        return np.asarray(unbounded - sign * reduce(np.maximum, losses))


Bounds = Mapping[Table, TableBounds]
"""The bounds of each of `tables_of(shape)`."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """A set of datasets with the intersection of their bounds, at one confidence level."""

    shape: Shape
    datasets: tuple[Dataset, ...]
    confidence: float
    bounds: Bounds

    def bounds_from(self, dataset: Dataset) -> Bounds:
        """Compute one dataset's own bounds, at the same level as in the intersection."""
        level = error_level(self.shape, len(self.datasets), self.confidence)
        return _intersect_tables(self.shape, [dataset], level)

    def as_plain(self) -> Self:
        return replace(self, datasets=tuple(each.as_plain(self.shape) for each in self.datasets))


def weigh_evidence(shape: Shape, datasets: Iterable[Dataset], confidence: float) -> Evidence:
    """Intersect the datasets' bounds, which all hold together with probability `confidence`."""
    datasets = tuple(datasets)
    level = error_level(shape, len(datasets), confidence)
    return Evidence(shape, datasets, confidence, _intersect_tables(shape, datasets, level))


def bounds_as_cells(evidence: Evidence) -> tuple[Counts, Counts, NDArray[np.void]]:
    """Convert bounds to cells, which stay valid when labels are appended.

    Return the lower bounds, the conflicts and the upper bounds. The upper bounds are `UPPER_CELL`s,
    with each pair's `UpperBounds.free` stored as the outcome `UNKNOWN`.
    """
    shape = evidence.shape
    lower = [matrix_cells(shape, each.lower, table) for table, each in evidence.bounds.items()]
    conflicts = [
        cells(table, *np.divmod(np.flatnonzero(each.conflict), shape.actions), 0, 1)
        for table, each in evidence.bounds.items()
    ]
    uppers = [np.empty(0, UPPER_CELL)]
    for table, each in evidence.bounds.items():
        for place, upper in enumerate(each.uppers):
            pairs = np.flatnonzero(upper.free < 1)
            free = cells(table, *np.divmod(pairs, shape.actions), UNKNOWN, upper.free[pairs])
            own = np.concatenate([matrix_cells(shape, upper.cap, table), free])
            uppers.append(np.empty(len(own), UPPER_CELL))
            uppers[-1]["place"], uppers[-1]["cell"] = place, own
    return np.concatenate(lower), np.concatenate(conflicts), np.concatenate(uppers)


def bounds_of_cells(
    shape: Shape, lower: Counts, conflicts: Counts, uppers: NDArray[np.void]
) -> Bounds:
    """Invert `bounds_as_cells`."""

    def uppers_of(table: Table) -> Iterator[UpperBounds]:
        chosen = uppers[uppers["cell"]["table"] == table]
        for place in np.unique(chosen["place"]):
            own, free = chosen["cell"][chosen["place"] == place], np.ones(shape.pairs)
            stated = own[own["outcome"] == UNKNOWN]
            free[pair_of(shape, stated)] = stated["weight"]
            yield UpperBounds(known_outcomes(shape, own, table), free)

    return {
        table: TableBounds(
            known_outcomes(shape, lower, table),
            lines_per_pair(shape, conflicts, table) > 0,
            tuple(uppers_of(table)),
        )
        for table in tables_of(shape)
    }


def error_level(shape: Shape, datasets: int, confidence: float) -> float | None:
    """Divide `1 - confidence` among the cells by a union bound. Confidence 0 gives None."""
    if confidence == 0:
        return None
    outcomes = sum(outcome_count(shape, table) for table in tables_of(shape))
    return (1 - confidence) / (max(datasets, 1) * shape.pairs * outcomes)


def mean_reward_interval(reward: Reward, bounds: TableBounds) -> tuple[Floats, Floats]:
    """Return each pair's lowest and highest possible mean reward (the paper's Eq. 3)."""
    values = np.asarray(reward.values, np.float64)
    certain = bounds.lower @ values
    return certain + bounds.slack_value(values, -1), certain + bounds.slack_value(values, 1)


def _intersect_tables(shape: Shape, datasets: Sequence[Dataset], level: float | None) -> Bounds:
    return {table: _intersect(shape, datasets, table, level) for table in tables_of(shape)}


def _intersect(
    shape: Shape, datasets: Sequence[Dataset], table: Table, level: float | None
) -> TableBounds:
    """Intersect the datasets' bounds. A pair at which they conflict gets the lowest of them."""
    greatest = csr_array((shape.pairs, outcome_count(shape, table)), dtype=np.float64)
    uppers = []
    for dataset in datasets:
        own, upper = dataset_bounds(shape, dataset.counts, dataset.bias_limit, table, level)
        greatest = greatest.maximum(own)
        uppers += [upper] if upper else []
    together = _reconcile(greatest, uppers)
    if not together.conflict.any():
        return together

    lower = together.lower.tocoo()
    disputed = np.flatnonzero(together.conflict[lower.row])
    for dataset in datasets:
        has_rows = lines_per_pair(shape, dataset.counts, table) > 0
        if (informed := disputed[has_rows[lower.row[disputed]]]).size:
            own, upper = dataset_bounds(shape, dataset.counts, dataset.bias_limit, table, level)
            own = _reconcile(own, [upper] if upper else []).lower
            at = (lower.row[informed], lower.col[informed])
            lower.data[informed] = np.minimum(lower.data[informed], own[at])
    lower.eliminate_zeros()
    return replace(together, lower=lower.tocsr())


def _reconcile(lower: Sparse, uppers: Sequence[UpperBounds]) -> TableBounds:
    """Raise the lower bounds by what the upper bounds imply, and detect conflicts.

    Agents draw within the lower bounds alone. Upper bounds are kept only where they add
    information, and never in a conflict.
    """
    if uppers:
        slack = 1 - pair_sums(lower)
        uppers = share_caps([each.above(lower) for each in uppers], lower)
        implied = reduce(csr_array.maximum, (each.least(slack) for each in uppers))
        lower, uppers = lower + implied, [each.above(implied) for each in uppers]
    total = pair_sums(lower)
    conflict = total > 1 + CONFLICT_TOLERANCE
    for each in uppers:
        conflict |= each.violation(1 - total) > CONFLICT_TOLERANCE
    # With two outcomes, an upper bound on one is a lower bound on the other.
    is_needed = ~conflict & (lower.shape[1] > 2)
    binding = [is_needed & (each.free < 1 - total - _ROUNDING) for each in uppers]
    kept = (each.only(pairs) for each, pairs in zip(uppers, binding, strict=True) if pairs.any())
    return TableBounds(lower, conflict, tuple(kept))
