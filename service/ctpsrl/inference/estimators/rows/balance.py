"""Measure how alike the two policies' rows are, before and after weighting."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.estimators.rows.contrast import Contrast
from ctpsrl.inference.nuisance.fit import Fit
from ctpsrl.inference.rows import Categories, Column
from ctpsrl.jit import Floats

_HISTOGRAM_BINS, _HISTOGRAM_ENDS = 20, (0.02, 0.1, 0.2, 0.5)


class Imbalance(NamedTuple):
    column: str
    value: str | None
    before: float
    after: float


def propensity_histogram(fit: Fit, action: int) -> tuple[Floats, Floats, Floats]:
    """Bin the rows by the probability of an action in their own log.

    Return the edges, and the numbers of rows that did and did not take it.
    """
    chances, datasets = np.zeros(len(fit.spreads)), fit.sample.datasets
    took, weights = fit.sample.rows.actions == action, fit.expansions[datasets]
    for dataset in fit.memberships:
        if arm := fit.arms.get((dataset, action)):
            chances = np.where(datasets == dataset, arm.propensities, chances)
    top = next((each for each in _HISTOGRAM_ENDS if chances.max() < each), 1.0)
    bins = np.minimum((chances / top * _HISTOGRAM_BINS).astype(np.int64), _HISTOGRAM_BINS - 1)
    taken, others = (group_sums(bins, weights * each, _HISTOGRAM_BINS) for each in (took, ~took))
    return np.linspace(0, top, _HISTOGRAM_BINS + 1), taken, others


def imbalances(columns: Mapping[str, Column], contrast: Contrast, sign: int) -> Iterator[Imbalance]:
    """Yield each column's difference of means, in standard deviations of the unweighted rows."""
    weights = _row_weights(contrast, sign)
    if not weights.any(axis=1).all():
        return
    for name, column in columns.items():
        values: list[str | None] = [None]
        if isinstance(column, Categories):
            size, values = len(column.values) + 1, [*column.values, None]
            means = np.array([group_sums(column.codes % size, w, size) / w.sum() for w in weights])
            variances = means * (1 - means)
        else:
            known = ~np.isnan(column)
            numbers = np.where(known, column, 0) - (np.median(column[known]) if known.any() else 0)
            numbers /= np.abs(numbers).max() or 1
            sums = weights @ np.column_stack([known, known * numbers, known * numbers**2])
            means = ratio(sums[:, 1:2], sums[:, :1])
            variances = ratio(sums[:, 2:], sums[:, :1]) - means**2
        deviation = np.sqrt(np.maximum(variances[:2].mean(axis=0), 0))
        before, after = (ratio(means[k] - means[k + 1], deviation) for k in (0, 2))
        at = int(np.abs(before).argmax())
        if deviation.any():
            yield Imbalance(name, values[at], float(before[at]), float(after[at]))


def _row_weights(contrast: Contrast, sign: int) -> Floats:
    """Return the rows of the first and second policy as they were logged, and then as weighted."""
    found = np.zeros((4, len(contrast.weights)))
    for term in contrast.terms:
        weights, side = contrast.weights_of(term), int(sign * term.sign < 0)
        precisions = np.array([source.precision for source in term.sources])
        shares = ratio(precisions, precisions.sum(axis=0, keepdims=True))
        for source, share in zip(term.sources, shares, strict=True):
            taken, rows = source.taken, term.cases.rows[source.taken]
            found[side, rows] += term.cases.weights[taken]
            found[2 + side, rows] += (weights * share)[taken] * source.row_weights
    found[2:] *= contrast.has_overlap
    return found
