"""Fit the models of all the arms on a sample, and predict with them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import has_propensities
from ctpsrl.inference.nuisance.arms import Classifier, RewardModel, Training
from ctpsrl.inference.nuisance.columns import Covariates
from ctpsrl.inference.nuisance.design import Design
from ctpsrl.inference.nuisance.fit import MIN_PROBABILITY, Arm, Fit
from ctpsrl.inference.nuisance.model import Splits
from ctpsrl.inference.nuisance.sample import Sample, held_out, splits_of
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.segments.sample import Keys
from ctpsrl.jit import Floats

_MIN_ROWS_MODELLED, MAX_MODELLED = 20, 100


class LogModels:
    """The models of the choices and the rewards of some logs."""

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
        largest = np.argsort(-self._rows, kind="stable")[:MAX_MODELLED]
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

    def predict(self, features: Sequence[int]) -> Fit:
        """Predict every arm for every case of the sample."""
        sample, covariates = self._sample, self._covariates
        arms, design = self.own_arms(), covariates.shared(sample)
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
        return Fit(
            sample,
            arms,
            self._memberships(design or self._training.design),
            spreads,
            features,
            *flags,
        )

    def own_arms(self) -> dict[tuple[int, int], Arm]:
        """Predict every arm, for use only on the cases of its own log."""
        return self._arms(self._training.design)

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
            k: self._splits.out_of_fold(logs(design, k)) + MIN_PROBABILITY for k in self._choices
        }
        return {k: chances / sum(each.values()) for k, chances in each.items()}

    def weighted_residuals(
        self, batch: RowBatch, dataset: int, clusters: Keys, least: Floats
    ) -> Floats:
        """Return (reward - mean) / propensity for rows that need not be in the sample.

        A row with a cluster uses the fits that left that cluster out. Any other uses them all.
        `least` has the lowest fitted propensity that is used for each action.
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
