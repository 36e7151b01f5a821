"""Fit the models of some logs, and keep what any comparison needs: predictions for a sample.

If a log is larger than its sample, all its rows are also scored, and only their sums are kept.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.arrays import ratio
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import has_propensities
from ctpsrl.inference.nuisance.arms import Classifier, RewardModel, Training
from ctpsrl.inference.nuisance.columns import Covariates
from ctpsrl.inference.nuisance.design import Design
from ctpsrl.inference.nuisance.missing_rows import missing_shares
from ctpsrl.inference.nuisance.model import Splits
from ctpsrl.inference.nuisance.overlap import find_support
from ctpsrl.inference.nuisance.sample import Sample, draw, held_out, splits_of
from ctpsrl.inference.nuisance.totals import Totals
from ctpsrl.inference.rows import RowBatch, RowsByDataset
from ctpsrl.inference.segments.sample import cluster_hashes, without_totals
from ctpsrl.jit import Floats, Integers

# The limits on the sample: on its rows, and on its rows times its features or its modelled arms.
MAX_ROWS, _MIN_ROWS, _MAX_VALUES = 200_000, 10_000, 4_000_000
_MIN_ROWS_MODELLED, _MAX_MODELLED = 20, 100
_MAX_CELLS_BY_LABEL = 256
_MIN_PROBABILITY = 1e-9
_SCORED_AT_ONCE = 50_000


@dataclass(frozen=True, eq=False)
class Arm:
    """One action in one log, with out-of-fold predictions for every case in the sample.

    Attributes:
        rows: The indices of the sampled rows that belong to the arm.
        chances: The probability of the action, divided by `part`.
        part: Arms with few rows share the models of their log. This is the arm's share of them.
        is_adjusted: Whether the log's choice of this action could be modelled or is known.
        missing: The share of the cases for which the arm's rows are missing from the log.
        shared: If some columns are private to each log, the arm with predictions that ignore them.
    """

    rows: Integers
    chances: NDArray[np.float32]
    means: Floats
    part: float
    is_adjusted: bool
    missing: float = 0.0
    shared: "Arm | None" = None

    @property
    def propensities(self) -> Floats:
        return np.maximum(self.chances.astype(np.float64) * self.part, _MIN_PROBABILITY)


@dataclass(frozen=True)
class Unsampled:
    """The weighted residuals of the logs that are larger than their samples.

    `totals` sums them over all rows, by cell. `cells` and `residuals` are the sampled rows'.
    """

    totals: Totals
    cells: Integers
    residuals: Floats


@dataclass(frozen=True, eq=False)
class Fit:
    """A sample of the logs, with predictions.

    Attributes:
        arms: The arms that have sampled rows, by dataset and action.
        memberships: For each log that has rows, the probability that a sampled case came from it.
        spreads: The predicted size of each case's residual, relative to the mean size.
        features: The indices of the features that the models use.
        is_weighted: Whether each log has its own propensities.
        is_randomised: Whether each log is declared unconfounded.
    """

    sample: Sample
    arms: dict[tuple[int, int], Arm]
    memberships: dict[int, Floats]
    spreads: Floats
    features: Sequence[int]
    has_times: bool
    is_weighted: Sequence[bool]
    is_randomised: Sequence[bool]
    unsampled: Unsampled | None = None

    @cached_property
    def expansions(self) -> Floats:
        """The number of logged rows that one sampled row of each dataset stands for."""
        sizes = np.asarray(self.sample.sizes)
        return ratio(sizes, np.bincount(self.sample.datasets, None, len(sizes)).astype(float))

    @cached_property
    def mean_expansions(self) -> Floats:
        """The expected expansion of each case, over the logs that it could have come from."""
        return np.asarray(sum(self.expansions[k] * each for k, each in self.memberships.items()))

    @cached_property
    def clusters(self) -> Integers:
        """Each row's cluster, numbered from 0. In a large log it is the bucket of `Totals`."""
        hashes = self.sample.clusters
        if self.unsampled:
            numbers = self.unsampled.totals.bucket_of(hashes)
            first = len(self.unsampled.totals.by_bucket)
        else:
            numbers = np.where(hashes > 0, np.unique(hashes, return_inverse=True)[1], -1)
            first = int(numbers.max()) + 1
        return np.where(numbers < 0, first + np.cumsum(numbers < 0) - 1, numbers)

    @cached_property
    def cluster_size(self) -> float:
        """The mean size of a sampled row's cluster."""
        hashes = self.sample.clusters
        sizes = np.unique(hashes[hashes > 0], return_counts=True)[1]
        return float(1 + sizes @ (sizes - 1) / len(hashes))


def fit_logs(
    problem: ProblemSpec,
    datasets: Sequence[Dataset],
    rows: RowsByDataset,
    feature_sets: Sequence[Sequence[int]],
    is_required: bool = False,
) -> list[Fit]:
    """Fit once for each set of features.

    Unless a fit `is_required`, return none if the counts hold all that the rows could tell.
    """
    logs = [(each.name, rows.get(each.name, ())) for each in datasets]
    if not logs or not (sample := draw(problem, logs, sample_limit(problem, datasets))):
        return []
    fits = []
    # The sample is small enough that more threads would mostly wait for each other.
    with threadpool_limits(1):
        for features in feature_sets:
            covariates = Covariates(problem, sample, features)
            is_varied = any(feature_sets) or covariates.has_times or sample.clusters.any()
            if is_required or is_varied or needs_rows(datasets):
                fits.append(_Fitter(problem, datasets, sample, covariates).fit(features, logs))
    return fits


def sample_limit(problem: ProblemSpec, datasets: Sequence[Dataset]) -> int:
    arms = sum(np.count_nonzero(each.rows(problem.shape).sum(axis=0)) for each in datasets)
    width = max(len(problem.features), min(arms, _MAX_MODELLED), 1)
    return int(np.clip(_MAX_VALUES // width, _MIN_ROWS, MAX_ROWS))


def needs_rows(datasets: Sequence[Dataset]) -> bool:
    """Return whether counts are too little even for logs with no features, units or times.

    Rows can be missing from a log with propensities, and experiments can differ in their base rate.
    """
    experiments = sum(not each.confounded for each in datasets if each.size)
    return experiments > 1 or any(has_propensities(each.logged_counts) for each in datasets)


class _Fitter:
    def __init__(
        self,
        problem: ProblemSpec,
        datasets: Sequence[Dataset],
        sample: Sample,
        covariates: Covariates,
    ) -> None:
        self._problem, self._sample, self._covariates = problem, sample, covariates
        self._is_weighted = [has_propensities(each.logged_counts) for each in datasets]
        self._is_randomised = [not each.confounded for each in datasets]
        self._actions = len(problem.actions)
        self._own_arm = sample.datasets * self._actions + sample.rows.actions
        # Each arm's class is its own number if it is modelled, and otherwise one for its whole log.
        self._rows = np.bincount(self._own_arm, minlength=len(datasets) * self._actions)
        self._class_of = -1 - np.arange(len(self._rows)) // self._actions
        largest = np.argsort(-self._rows, kind="stable")[:_MAX_MODELLED]
        modelled = largest[self._rows[largest] >= _MIN_ROWS_MODELLED]
        self._class_of[modelled] = modelled
        self._splits = splits_of(sample.keys)
        clusters = np.unique(sample.keys, return_inverse=True)[1]
        design, sizes = (
            covariates.of_rows(sample.rows, sample.datasets),
            covariates.encoder.group_sizes,
        )
        self._training = Training(design, self._splits, clusters, sizes)

        classes = self._class_of[self._own_arm]
        self._rewards = RewardModel(self._training, classes, sample.rows.rewards, problem.reward)
        self._choices: dict[int, Classifier] = {}
        for dataset in np.unique(sample.datasets).tolist():
            own, is_randomised = np.flatnonzero(sample.datasets == dataset), self._is_randomised
            self._choices[dataset] = Classifier(
                self._training[own], classes[own], is_randomised[dataset], self._rewards.terms
            )
        self._rewards.fit([term for each in self._choices.values() for term in each.terms])

    def fit(self, features: Sequence[int], logs: Sequence[tuple[str, Iterable[RowBatch]]]) -> Fit:
        sample, covariates = self._sample, self._covariates
        arms, design = self._arms(self._training.design), covariates.shared(sample)
        for (dataset, action), shared in self._arms(design).items() if design else ():
            own, arm = sample.datasets == dataset, arms[dataset, action]
            chances, means = (
                np.where(own, arm.chances, shared.chances),
                np.where(own, arm.means, shared.means),
            )
            arms[dataset, action] = replace(arm, chances=chances, means=means, shared=shared)
        residuals = sample.rows.rewards.copy()
        for arm in arms.values():
            residuals[arm.rows] -= arm.means[arm.rows]
        spreads = np.ones(len(residuals))
        if not all(self._is_randomised):
            spreads = self._rewards.spreads(self._training.design, self._splits, residuals)
        flags = covariates.has_times, self._is_weighted, self._is_randomised
        fit = Fit(
            sample,
            arms,
            self._memberships(design or self._training.design),
            spreads,
            features,
            *flags,
        )
        return self._with_totals(fit, logs, residuals)

    def _arms(self, design: Design) -> dict[tuple[int, int], Arm]:
        shared = self._rewards.shared(design)
        each = (self._arms_of(dataset, design, shared) for dataset in self._choices)
        return {key: arm for arms in each for key, arm in arms.items()}

    def _arms_of(self, dataset: int, design: Design, shared: Floats) -> dict[tuple[int, int], Arm]:
        arms, choices = {}, self._choices[dataset]
        is_known = self._is_randomised[dataset] or self._is_weighted[dataset]
        for each in choices.classes.tolist():
            chances = self._splits.out_of_fold(choices(design, each)).astype(np.float32)
            means = self._splits.out_of_fold(self._rewards(design, each, shared))
            members = np.flatnonzero((self._class_of == each) & (self._rows > 0)).tolist()
            is_adjusted = is_known or each >= 0 or not design.linear.size
            for arm in members:
                rows, part = np.flatnonzero(self._own_arm == arm), self._part(arm)
                arms[dataset, arm % self._actions] = Arm(rows, chances, means, part, is_adjusted)
        return arms

    def _part(self, arm: int) -> float:
        return float(self._rows[arm] / self._rows[self._class_of == self._class_of[arm]].sum())

    def _memberships(self, design: Design) -> dict[int, Floats]:
        logs = Classifier(replace(self._training, design=design), self._sample.datasets, True)
        each = {
            k: self._splits.out_of_fold(logs(design, k)) + _MIN_PROBABILITY for k in self._choices
        }
        return {k: chances / sum(each.values()) for k, chances in each.items()}

    def _cells(self, arms: Integers, observations: Integers) -> tuple[Integers, int]:
        """Return each row's cell of `Totals`, and their number. Few labels get their own."""
        labels = len(self._problem.observations)
        if labels * len(self._rows) > _MAX_CELLS_BY_LABEL:
            return arms, len(self._rows)
        return arms * labels + observations, labels * len(self._rows)

    def _with_totals(
        self, fit: Fit, logs: Sequence[tuple[str, Iterable[RowBatch]]], residuals: Floats
    ) -> Fit:
        """Read all rows of the logs that are larger than their samples, or have propensities."""
        sample, arms, is_clustered = fit.sample, dict(fit.arms), bool(fit.sample.clusters.any())
        cells, count = self._cells(self._own_arm, sample.rows.observations)
        totals, weighted = Totals(count, is_clustered), np.zeros(len(residuals))
        for dataset in self._choices:
            is_large, own = fit.expansions[dataset] > 1 + 1e-9, sample.datasets == dataset
            if not (is_large or self._is_weighted[dataset]):
                continue
            least, possible = np.ones(self._actions), np.zeros(self._actions)
            for (_, action), arm in (each for each in arms.items() if each[0][0] == dataset):
                taken = sample.rows.actions[own] == action
                support = find_support(arm.propensities[own], taken, np.ones(len(taken)))
                least[action], possible[action] = support.least_rate, 1 - support.lacking.mean()
                chances = self._chances(sample.rows[arm.rows], dataset, arm.propensities[arm.rows])
                floor = 0.0 if self._is_weighted[dataset] else support.least_rate
                weighted[arm.rows] = is_large * residuals[arm.rows] / np.maximum(chances, floor)
            weights, rows = Totals(self._actions, is_clustered), Totals(self._actions, is_clustered)
            for batch in self._in_pieces(logs[dataset][1]):
                clusters = cluster_hashes(batch)
                if self._is_weighted[dataset]:
                    assert batch.propensities is not None
                    weights.add(batch.actions, clusters, 1 / batch.propensities, batch.weights)
                    rows.add(batch.actions, clusters, np.ones(len(batch)), batch.weights)
                if is_large:
                    values = self._weighted_residuals(batch, dataset, clusters, least)
                    at = self._cells(dataset * self._actions + batch.actions, batch.observations)[0]
                    totals.add(at, clusters, values, batch.weights)
            if self._is_weighted[dataset]:
                for action, share in enumerate(missing_shares(weights, rows, possible).tolist()):
                    if share and (dataset, action) in arms:
                        arms[dataset, action] = replace(arms[dataset, action], missing=share)
        unsampled = Unsampled(totals, cells, np.nan_to_num(weighted))
        return replace(fit, arms=arms, unsampled=unsampled if weighted.any() else None)

    def _in_pieces(self, batches: Iterable[RowBatch]) -> Iterable[RowBatch]:
        """Join small batches, because each call of a model has a fixed cost."""
        held: list[RowBatch] = []
        size = min(_SCORED_AT_ONCE, len(self._sample.keys))
        for batch in without_totals(self._problem, batches):
            held.append(batch)
            if sum(map(len, held)) >= size:
                yield RowBatch.join(held)
                held = []
        if held:
            yield RowBatch.join(held)

    def _chances(self, rows: RowBatch, dataset: int, fitted: Floats) -> Floats:
        logged = rows.propensities if self._is_weighted[dataset] else None
        return fitted if logged is None else logged

    def _weighted_residuals(
        self, batch: RowBatch, dataset: int, clusters: NDArray[np.uint64], least: Floats
    ) -> Floats:
        """Return (reward - mean) / propensity for rows that need not be in the sample.

        A row with a cluster uses the fits that left that cluster out. Any other uses them all.
        """
        folds, count = self._splits.folds, len(self._splits.held_out)
        has_cluster = (clusters > 0) & bool(np.any(self._sample.keys == self._sample.clusters))
        shares = np.where(has_cluster, held_out(clusters, folds, count // folds), 1 / folds)
        splits, values = Splits(shares, folds), np.zeros(len(batch))
        design = self._covariates.of_rows(batch, np.full(len(batch), dataset))
        arms = dataset * self._actions + batch.actions
        shared = self._rewards.shared(design)
        for arm in (each for each in np.unique(arms).tolist() if self._rows[each]):
            own, each = np.flatnonzero(arms == arm), int(self._class_of[arm])
            means = self._rewards(design[own], each, shared[:, own])
            if self._is_weighted[dataset]:
                assert batch.propensities is not None
                chances = batch.propensities[own]
            else:
                fitted = splits[own].out_of_fold(self._choices[dataset](design[own], each))
                chances = np.maximum(fitted * self._part(arm), least[arm % self._actions])
            values[own] = (batch.rewards[own] - splits[own].out_of_fold(means)) / chances
        return np.nan_to_num(values)
