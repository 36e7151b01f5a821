"""Read all the rows of the logs that are larger than their samples, or have propensities."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.nuisance.fit import Fit, Unsampled
from ctpsrl.inference.nuisance.log_models import LogModels
from ctpsrl.inference.nuisance.missing_rows import missing_shares
from ctpsrl.inference.nuisance.overlap import find_support
from ctpsrl.inference.nuisance.totals import Totals
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.segments.sample import cluster_hashes, without_totals
from ctpsrl.jit import Floats, Integers

_MAX_CELLS_BY_LABEL = 256
_SCORED_AT_ONCE = 50_000


def add_totals(
    problem: ProblemSpec, fit: Fit, models: LogModels, logs: Sequence[Iterable[RowBatch]]
) -> Fit:
    """Add the sums of the weighted residuals, and each arm's share of missing rows."""
    sample, arms, actions = fit.sample, dict(fit.arms), len(problem.actions)
    is_clustered, labels = bool(sample.clusters.any()), len(problem.observations)
    # A cell is an arm or, if there are few of those, an arm at one observation.
    width = labels if labels * actions * len(logs) <= _MAX_CELLS_BY_LABEL else 1

    def cells_of(rows: RowBatch, datasets: Integers | int) -> Integers:
        return (datasets * actions + rows.actions) * width + rows.observations % width

    totals, residuals = (
        Totals(len(logs) * actions * width, is_clustered),
        np.zeros(len(sample.rows)),
    )
    for dataset in fit.memberships:
        is_large = fit.expansions[dataset] > 1 + 1e-9
        if not (is_large or fit.is_weighted[dataset]):
            continue
        least, possible = _supports(fit, dataset, actions)
        weights, rows = Totals(actions, is_clustered), Totals(actions, is_clustered)
        for batch in _in_pieces(without_totals(problem, logs[dataset]), len(sample.rows)):
            clusters = cluster_hashes(batch)
            if fit.is_weighted[dataset]:
                assert batch.propensities is not None
                weights.add(batch.actions, clusters, 1 / batch.propensities, batch.weights)
                rows.add(batch.actions, clusters, np.ones(len(batch)), batch.weights)
            if is_large:
                values = models.weighted_residuals(batch, dataset, clusters, least)
                totals.add(cells_of(batch, dataset), clusters, values, batch.weights)
        missing = missing_shares(weights, rows, possible) if rows.total.any() else 0 * possible
        for action in (action for k, action in fit.arms if k == dataset):
            arm = arms[dataset, action] = replace(
                arms[dataset, action], missing=float(missing[action])
            )
            chances = np.maximum(arm.propensities[arm.rows], least[action])
            if fit.is_weighted[dataset] and sample.rows.propensities is not None:
                chances = sample.rows.propensities[arm.rows]
            own = sample.rows.rewards[arm.rows] - arm.means[arm.rows]
            residuals[arm.rows] = is_large * np.nan_to_num(own) / chances
    unsampled = Unsampled(totals, cells_of(sample.rows, sample.datasets), residuals)
    return replace(fit, arms=arms, unsampled=unsampled if residuals.any() else None)


def _supports(fit: Fit, dataset: int, actions: int) -> tuple[Floats, Floats]:
    """Return each action's lowest usable propensity, and its share of the cases with overlap."""
    least, possible, own = np.ones(actions), np.zeros(actions), fit.sample.datasets == dataset
    for action in (action for k, action in fit.arms if k == dataset):
        taken, rates = (
            fit.sample.rows.actions[own] == action,
            fit.arms[dataset, action].propensities,
        )
        lacking, least[action] = find_support(rates[own], taken, np.ones(len(taken)))
        possible[action] = 1 - lacking.mean()
    return least, possible


def _in_pieces(batches: Iterable[RowBatch], size: int) -> Iterator[RowBatch]:
    """Join small batches, because each call of a model has a fixed cost."""
    held: list[RowBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= min(size, _SCORED_AT_ONCE):
            yield RowBatch.join(held)
            held = []
    if held:
        yield RowBatch.join(held)
