"""Effective counts: those of a simple experiment with the same means and precision as a log.

A row gets the weight v = 1 / its action's share of its stratum and period. A pair's weighted
counts are then scaled to its effective number of rows, n = s^2 / V. Here s^2 is the weighted
variance of the rewards r, and V is the jackknife variance of their mean m over the clusters c:

    V = sum over c of (sum over c's rows of v (r - m) / (sum(v) - c's sum of v))^2

n is reduced if there are few clusters, as Korn and Graubard do for proportions in surveys. It lies
between Kish's effective numbers of clusters and of rows, sum(v)^2 / sum(v^2). The rows of strata in
which an action was never taken count as unknown outcomes of that action.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import diags_array
from scipy.special import ndtri, stdtrit

from ctpsrl.domain.problem import ProblemSpec, Shape
from ctpsrl.inference.arrays import group_sums, pair_sums, ratio
from ctpsrl.inference.audit.clusters import Clusters, independent_weights
from ctpsrl.inference.audit.dependence import DependenceTests
from ctpsrl.inference.audit.missing_rows import lost_shares, with_unknown
from ctpsrl.inference.audit.records import Design
from ctpsrl.inference.audit.sampling import SampledLog, Tally, cluster_keys
from ctpsrl.inference.audit.strata import (
    LAX_LEVEL,
    LEVEL_OF_PERIODS,
    Strata,
    feature_column,
    time_column,
)
from ctpsrl.inference.counts import (
    UNKNOWN,
    Counts,
    Table,
    cells,
    known_outcomes,
    lines_per_pair,
    matrix_cells,
    pair_of,
    total,
)
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.step_counter import StepCounter
from ctpsrl.jit import Floats, Integers

_LEVEL_OF_TREND = 0.005
# The one-sided level at which few clusters are allowed for. It is typical of a bound's.
_LEVEL_OF_BOUNDS = 0.005


@dataclass(frozen=True)
class _Assigned:
    batches: Iterable[RowBatch]
    clusters: Clusters

    def __iter__(self) -> Iterator[RowBatch]:
        return map(self.clusters.as_assigned, self.batches)


class Experiment:
    """A log as its actions were assigned: to single rows, or to whole clusters."""

    def __init__(self, problem: ProblemSpec, log: SampledLog, is_clustered: bool) -> None:
        self.problem, self.log = problem, log
        self.clusters = Clusters.of(log.batches) if is_clustered else None
        self.assigned: Iterable[RowBatch] = log.batches
        # The sample, weighted so that a test may take its rows to be independent.
        self.tested = log.sample
        if self.clusters:
            self.assigned = _Assigned(log.batches, self.clusters)
            if isinstance(log.batches, list):
                self.assigned = list(self.assigned)
            weights = independent_weights(log.sample)
            self.tested = replace(self.clusters.as_assigned(log.sample), weights=weights)

    def as_assigned(self, batch: RowBatch) -> RowBatch:
        return self.clusters.as_assigned(batch) if self.clusters else batch

    @cached_property
    def lost(self) -> Floats:
        """The share of each pair's decisions that the log lacks."""
        sample, counter = self.log.sample, StepCounter(self.problem.reward)
        for batch in self.assigned if sample.propensities is not None else ():
            pairs = batch.observations, batch.actions
            counter.add(*pairs, np.nan, batch.weights, propensity=batch.propensities)
        inflation = 1.0
        if self.clusters and not self.clusters.is_sticky:
            weights = sample.weights
            inflation = float(np.average(weights / self.tested.weights, weights=weights))
        return lost_shares(self.problem.shape, counter.counts(), inflation)

    def stratified(self, features: Iterable[int]) -> tuple[Strata, bool]:
        """Divide by these features and then by time. Return whether time divided anything."""
        strata, sample = Strata.of_labels(len(self.problem.observations)), self.tested
        for feature in features:
            strata = strata.divided(feature_column(feature), sample, self.assigned)
        if sample.times is None:
            return strata, False
        # A change that all labels share may be clear only from all of them together.
        tests = DependenceTests(self.problem, replace(sample, times=None), strata.of_rows(sample))
        is_clear = tests.of_column("time", sample.times).log_p < np.log(_LEVEL_OF_TREND)
        level = LAX_LEVEL if is_clear else LEVEL_OF_PERIODS
        periods = strata.divided(time_column, sample, self.assigned, level)
        [*_, last] = periods.divisions
        has_periods = len(periods.labels) > len(np.unique(last.keys // last.bins.count))
        return periods if has_periods else strata, has_periods


class Correction:
    """The weights and the effective counts of an experiment, for one choice of its strata.

    Attributes:
        has_periods: Whether the actions' shares changed over time.
        untried: For each pair, the share of the label's rows in strata that never took the action.
    """

    def __init__(self, experiment: Experiment, design: Design, features: Iterable[int]) -> None:
        self._experiment, self._shape = experiment, experiment.problem.shape
        self._is_weighted = design.is_weighted and design.is_balanced
        labels, actions = self._shape.observations, self._shape.actions
        self._strata, self.has_periods = Strata.of_labels(labels), False
        if design.is_balanced and not design.is_weighted:
            self._strata, self.has_periods = experiment.stratified(features)
        taken: Floats = np.zeros(len(self._strata.labels) * actions)
        for batch in experiment.assigned if design.is_balanced else experiment.log.batches:
            keys = self._strata.of_rows(batch) * actions + batch.actions
            taken += group_sums(keys, batch.weights, len(taken))
        taken = taken.reshape(-1, actions)
        sizes = taken.sum(axis=1, keepdims=True)
        self._inverse_shares = ratio(sizes, taken)
        # If no strata explain the actions, a row says nothing about the rows with other actions.
        untried = np.zeros((labels, actions))
        np.add.at(
            untried,
            self._strata.labels,
            sizes * (taken == 0) if design.is_balanced else sizes - taken,
        )
        self.untried = ratio(
            untried, group_sums(self._strata.labels, sizes[:, 0], labels)[:, None]
        ).ravel()

    def _pairs(self, batch: RowBatch) -> Integers:
        return batch.observations * self._shape.actions + batch.actions

    def _weights(self, batch: RowBatch) -> Floats:
        """Return v, or 1 where logged propensities are used instead."""
        if not self._strata.divisions:
            return np.ones(len(batch))
        strata = self._strata.of_rows(self._experiment.as_assigned(batch))
        return np.asarray(self._inverse_shares[strata, batch.actions])

    @cached_property
    def _counted(self) -> tuple[Counts, Floats, Floats]:
        """The counts weighted by v, and each pair's factor to effective rows, and its rows."""
        shape, is_clustered = self._shape, self._experiment.clusters is not None
        counter, precision = StepCounter(shape.reward), _Precision(shape)
        rows = np.zeros(shape.pairs)
        for batch in self._experiment.log.batches:
            v, pairs = self._weights(batch), self._pairs(batch)
            rows += group_sums(pairs, batch.weights, shape.pairs)
            clusters = cluster_keys(batch) if is_clustered else np.zeros(len(batch), np.int64)
            p = batch.propensities if self._is_weighted else None
            inverse = v if p is None else 1 / np.maximum(p, 1e-100)
            for part in batch.split_totals(shape.reward):
                counter.add_batch(replace(part, weights=part.weights * v, propensities=p))
                positions = np.nan_to_num(shape.reward.position(part.rewards))
                precision.add(pairs, clusters, part.weights, inverse, positions)
        counts, (effective, at_most) = counter.counts(), precision.effective_rows()
        if not self._is_weighted:
            return counts, ratio(effective, lines_per_pair(shape, counts, Table.REWARDS)), rows
        # Weighting by propensities relies on the actions' sizes, so they must shrink alike.
        least = ratio(effective, at_most, 1.0).reshape(-1, shape.actions).min(axis=1)
        return counts, np.repeat(least, shape.actions), rows

    @property
    def rows(self) -> Floats:
        """The number of each pair's rows that were read."""
        return self._counted[2]

    @cached_property
    def known_counts(self) -> Counts:
        """The effective counts of the rows that the log has."""
        counts, factors, _ = self._counted
        counts = counts.copy()
        counts["weight"] *= factors[pair_of(self._shape, counts)]
        return counts

    def counts(self) -> Counts:
        """Return the effective counts, with unknown outcomes for what the log cannot show."""
        untried = self.untried * (not self._is_weighted)
        unknown = 1 - (1 - untried) * (1 - self._experiment.lost)
        return with_unknown(self._shape, self.known_counts, unknown)

    def weigh(self, batch: RowBatch) -> RowBatch:
        """Reweight logged rows, so that they add up to the effective counts."""
        factors = self._weights(batch) * self._counted[1][self._pairs(batch)]
        sums = None if batch.reward_sums is None else batch.reward_sums * factors
        return replace(batch, weights=batch.weights * factors, reward_sums=sums)


class _Precision:
    """The sums from which each pair's effective number of rows follows."""

    def __init__(self, shape: Shape) -> None:
        self._pairs, self._by_cluster = shape.pairs, Tally(2)
        # The sums of v, v r, v r^2 and v^2; and, for rows with no cluster, of v^2 times 1, r, r^2.
        self._sums = np.zeros((7, shape.pairs))
        # A key has the pair in its low bits, and as much of the cluster's hash as fits above them.
        self._bits = shape.pairs.bit_length()

    def add(self, pairs: Integers, clusters: Integers, rows: Floats, v: Floats, r: Floats) -> None:
        alone, weights = v * (clusters == 0), rows * v
        factors = np.ones(len(r)), r, r**2, v, alone, alone * r, alone * r**2
        for sums, times in zip(self._sums, factors, strict=True):
            sums += group_sums(pairs, weights * times, self._pairs)
        at = np.flatnonzero(clusters)
        self._by_cluster.add(
            (clusters[at] << self._bits) + pairs[at], weights[at], (weights * r)[at]
        )

    def effective_rows(self) -> tuple[Floats, Floats]:
        """Return n, and what it would be at most for independent rows."""
        weight, reward, squares, v_squared, *alone = self._sums
        mean, (keys, own) = ratio(reward, weight), self._by_cluster.result()
        pair, (size, earned) = keys & (1 << self._bits) - 1, own.T
        shifts = ratio(earned - mean[pair] * size, weight[pair] - size)
        variance = group_sums(pair, shifts**2, self._pairs)
        variance += ratio(alone[2] - 2 * mean * alone[1] + mean**2 * alone[0], weight**2)
        rows = ratio(weight**2, v_squared)
        clusters = ratio(weight**2, alone[0] + group_sums(pair, size**2, self._pairs))
        spread = ratio(squares, weight) - mean**2
        few = ndtri(_LEVEL_OF_BOUNDS) / stdtrit(np.maximum(clusters - 1, 1), _LEVEL_OF_BOUNDS)
        # Rewards that do not vary cannot show how alike a cluster's rows are.
        n = ratio(spread * (spread > 1e-12 * mean), variance) * few**2
        return np.minimum(np.maximum(n, clusters), rows), rows


def effective_counts(experiment: Experiment, design: Design) -> tuple[Counts, Correction]:
    """Return counts whose bounds hold whether or not the doubtful features are strata.

    Also return the correction for the known strata alone.
    """
    known = Correction(experiment, design, design.strata)
    if not (design.doubtful_strata and design.is_balanced):
        return known.counts(), known
    doubtful = Correction(experiment, design, design.strata + design.doubtful_strata)
    return _common_part(experiment.problem.shape, known.counts(), doubtful.counts()), known


def _common_part(shape: Shape, *both: Counts) -> Counts:
    """Give each outcome the lesser of its two shares, and make the rest unknown."""
    rows = [lines_per_pair(shape, each, Table.REWARDS) for each in both]
    n, pairs = np.minimum(*rows), np.divmod(np.arange(shape.pairs), shape.actions)

    def least(table: Table) -> Counts:
        first, second = (
            (diags_array(ratio(n, own)) @ known_outcomes(shape, each, table)).tocsr()
            for each, own in zip(both, rows, strict=True)
        )
        return matrix_cells(shape, first.minimum(second), table)

    rewards = least(Table.REWARDS)
    matrix = known_outcomes(shape, rewards, Table.REWARDS)
    known = pair_sums(matrix)
    parts = [rewards, cells(Table.REWARDS, *pairs, UNKNOWN, np.maximum(n - known, 0))]
    if shape.reward.is_range:
        # The squares must not imply a negative variance.
        floor = ratio((matrix @ np.array([0.0, 1.0])) ** 2, known)
        squares = lines_per_pair(shape, least(Table.SQUARES), Table.SQUARES)
        parts.append(cells(Table.SQUARES, *pairs, 0, np.maximum(squares, floor)))
    return total(parts)


class ReweightedRows:
    """A log's rows with the weights of its effective counts. They can be read many times."""

    def __init__(self, problem: ProblemSpec, batches: Iterable[RowBatch], design: Design) -> None:
        experiment = Experiment(problem, SampledLog.of(problem, batches), design.is_clustered)
        self._batches, self.weigh = batches, Correction(experiment, design, design.strata).weigh

    def __iter__(self) -> Iterator[RowBatch]:
        return map(self.weigh, self._batches)


def recount(problem: ProblemSpec, batches: Iterable[RowBatch], design: Design) -> Counts:
    """Return the effective counts of rows whose design is known, under other observations."""
    log = SampledLog.of(problem, batches)
    return effective_counts(Experiment(problem, log, design.is_clustered), design)[0]
