"""Audit one log: find its design and its suspect features, and correct its counts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.audit import sentences
from ctpsrl.inference.audit.clusters import has_repeats, independent_weights
from ctpsrl.inference.audit.correction import Experiment, effective_counts
from ctpsrl.inference.audit.dependence import DependenceTests
from ctpsrl.inference.audit.missing_rows import lost_shares, propensities_vary, with_unknown
from ctpsrl.inference.audit.records import Audit, Design, Finding
from ctpsrl.inference.audit.sampling import SampledLog
from ctpsrl.inference.audit.strata import Strata, feature_column, steady_periods
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import (
    Counts,
    Table,
    has_propensities,
    lines_per_pair,
    without_propensities,
)
from ctpsrl.inference.rows import RowBatch
from ctpsrl.jit import Integers

FALSE_ALARM_RATE = 0.01
"""The probability that a sound log has any suspect."""

# A feature becomes a stratum more readily, because stratifying is valid even if it is needless.
_LEVEL_OF_STRATA = 0.02
_MAX_DIVISIONS = 6
# Clusters that cost less than this share of every pair's rows are ignored.
_NEGLIGIBLE_LOSS = 0.05


def audit_log(
    problem: ProblemSpec, dataset: Dataset, batches: Iterable[RowBatch] | None
) -> tuple[Audit, Counts | None]:
    """Return the audit, and the effective counts if they differ from the logged ones.

    `batches` is None for a log that has no ids, times or features, whose counts say everything.
    """
    if dataset.bias_limit > 1 or not dataset.size:
        return Audit(), None
    shape, name = problem.shape, dataset.name
    is_weighted = propensities_vary(shape, dataset.counts)
    if batches is None:
        return _audit_counts(problem, dataset, Audit())

    log = SampledLog.of(problem, batches)
    experiment = Experiment(problem, log, is_clustered := has_repeats(log.sample))
    design = Design(is_clustered, is_weighted)
    findings, design = _FeatureSearch(experiment, design, has_propensities(dataset.counts)).run()
    if problem.horizon > 1:
        warnings = tuple(sentences.about_strata_in_episodes(problem, name, design))
        return Audit(findings=findings, warnings=warnings), None

    counts, correction = effective_counts(experiment, design)
    rows, effective = correction.rows, lines_per_pair(shape, correction.known_counts, Table.REWARDS)
    is_unsound = design.doubtful_strata or not design.is_balanced or experiment.lost.any()
    is_reweighted = design.strata or correction.has_periods
    if not (is_unsound or is_reweighted or (effective < (1 - _NEGLIGIBLE_LOSS) * rows).any()):
        audit = Audit(findings=findings)
        # If the rows are only a sample, the counts may show a loss that they do not.
        return (audit, None) if is_clustered else _audit_counts(problem, dataset, audit)
    warnings = (
        *sentences.about_lost_rows(problem, dataset, experiment.lost),
        *sentences.about_untried(problem, dataset, design, correction.untried),
    )
    notes = sentences.about_weights(problem, dataset, design, correction.has_periods, effective)
    audit = Audit(findings=findings, design=design, is_trusted=not is_unsound)
    return replace(audit, warnings=warnings, notes=tuple(notes)), counts


def _audit_counts(
    problem: ProblemSpec, dataset: Dataset, audit: Audit
) -> tuple[Audit, Counts | None]:
    """Add what the counts of independent rows show: whether some rows were lost."""
    shape, counts = problem.shape, dataset.counts
    if not (lost := lost_shares(shape, counts)).any():
        return audit, None
    design = Design(is_weighted=propensities_vary(shape, counts))
    warnings = tuple(sentences.about_lost_rows(problem, dataset, lost))
    counts = with_unknown(
        shape, counts if design.is_weighted else without_propensities(counts), lost
    )
    return replace(audit, design=design, is_trusted=False, warnings=warnings), counts


class _FeatureSearch:
    """Stratify by the features that were known beforehand, and test the others within strata."""

    def __init__(self, experiment: Experiment, design: Design, has_propensities: bool) -> None:
        self._problem, self._rows = experiment.problem, experiment.tested
        self._design, self._has_propensities = design, has_propensities
        self._strata, steps = Strata.of_labels(len(self._problem.observations)), self._rows.steps
        is_sticky = experiment.clusters is not None and experiment.clusters.is_sticky
        if self._problem.horizon > 1 and is_sticky and steps is not None:
            # An episode's action affects its later features, which then rightly predict it.
            self._rows = replace(self._rows, weights=experiment.log.sample.weights)[~(steps > 0)]
            self._rows = replace(self._rows, weights=independent_weights(self._rows))

    def run(self) -> tuple[tuple[Finding, ...], Design]:
        problem = self._problem
        known = [
            k
            for k in problem.features_in_use
            if problem.features[k].name in problem.known_beforehand
        ]
        others = [k for k in problem.features_in_use if k not in known]
        if not (problem.features_in_use and len(self._rows)):
            return (), self._design
        strata, residual = self._stratify(known)
        # What is left of the known features' effect also shows in the features that resemble them.
        tests, limit = self._tests(), residual + math.log(FALSE_ALARM_RATE / max(len(others), 1))
        findings = tuple(
            Finding(
                k,
                self._has_propensities or (found.excludes_action and self._is_even()),
                found.evidence,
            )
            for k in others
            if (found := tests.of_feature(k)).log_p < limit
        )
        doubtful = [each.feature for each in findings if not each.is_certain]
        further, left = self._stratify(doubtful)
        is_balanced = residual == left == 0
        return findings, replace(
            self._design, strata=strata, doubtful_strata=further, is_balanced=is_balanced
        )

    @cached_property
    def _periods(self) -> Integers:
        return steady_periods(self._rows)

    def _tests(self) -> DependenceTests:
        # Otherwise every stratum would have a block that spans a change in the shares.
        strata = self._strata.of_rows(self._rows) * (self._periods.max() + 1) + self._periods
        return DependenceTests(self._problem, self._rows, strata, self._design.is_weighted)

    def _stratify(self, features: Sequence[int]) -> tuple[tuple[int, ...], float]:
        """Divide by the strongest predictor of the action, until none is significant.

        Return those that were used, and the log p-value of what could not be removed, or 0.
        """
        used: list[int] = []
        while features:
            tests = self._tests()
            log_p, feature = min((tests.of_feature(k).log_p, k) for k in features)
            if log_p > math.log(_LEVEL_OF_STRATA / len(features)):
                break
            if self._design.is_weighted or len(used) == _MAX_DIVISIONS:
                return (*used, feature), log_p
            used.append(feature)
            self._strata = self._strata.divided(feature_column(feature), self._rows, [self._rows])
        return tuple(used), 0.0

    def _is_even(self) -> bool:
        """Return whether the actions that occur have equal shares, but for sampling error."""
        taken = np.bincount(self._rows.actions, self._rows.weights)
        even = taken.sum() / np.count_nonzero(taken)
        error = np.sqrt(even * (1 - even / taken.sum()))
        return bool((np.abs(taken[taken > 0] - even) <= 3.5 * error + 0.01 * even).all())
