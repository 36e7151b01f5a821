"""Turn the scores of the sampled rows into independent parts, whose errors can be added up.

Where a log is larger than its sample, the scores u are regressed on the weighted residuals z, whose
sum over all rows is known. This is the regression estimator of survey sampling:

    total = sum_sample expansion * (u - beta z) + sum_all beta z
"""

import numpy as np

from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.comparison.sampling_error import Scores, student_factor
from ctpsrl.inference.nuisance.fit import Fit, Unsampled
from ctpsrl.jit import Floats

_GROUPS = 256
# The models have seen only the n sampled rows of a cell, and their error is not in the variance. So
# all rows together count as at most n^(4/3) of them, or n^2 in an experiment.
_FITTED_POWER, _KNOWN_POWER = -1 / 6, -1 / 2


def cluster_sums(fit: Fit, scores: Floats) -> Floats:
    return group_sums(fit.clusters, scores, 0) if fit.cluster_size > 1 else scores


def with_all_rows(fit: Fit, rest: Unsampled, scores: Floats) -> tuple[float, Floats, Scores]:
    """Take the sampled rows' centred `scores`, which include their expansions.

    Return the change in their sum, the new scores of the clusters, and those of the other rows.
    """
    totals, size, datasets = rest.totals, len(rest.totals.sums), fit.sample.datasets
    expanded = rest.residuals * fit.expansions[datasets]
    products, squares = (group_sums(rest.cells, expanded * x, size) for x in (scores, expanded))
    is_known = np.logical_or(fit.is_randomised, fit.is_weighted)
    powers = np.zeros(size)
    powers[rest.cells] = np.where(is_known, _KNOWN_POWER, _FITTED_POWER)[datasets]
    trust = 1 - np.maximum(np.bincount(rest.cells, minlength=size), 1.0) ** powers
    slopes = trust * ratio(products, squares)
    explained = slopes[rest.cells] * expanded
    sums = group_sums(fit.clusters, scores - explained, len(totals.by_bucket))
    sums[: len(totals.by_bucket)] += totals.by_bucket @ slopes
    means = ratio(totals.sums, totals.rows)
    variances = np.maximum(ratio(totals.squares, totals.rows) - means**2, 0)
    others = _two_values(totals.rows, slopes * means, slopes**2 * variances)
    return float(slopes @ totals.total - explained.sum()), sums, others


def few_clusters_factor(fit: Fit, weights: Floats, critical: float) -> float:
    """Return the factor that widens an interval if the rows' weights fall on few clusters."""
    return 1.0 if fit.cluster_size == 1 else student_factor(cluster_sums(fit, weights), critical)


def grouped(scores: Floats) -> Scores:
    """Merge similar scores, which keeps their moments and makes the quantile quick to find."""
    if len(scores) <= 2 * _GROUPS or not (span := np.ptp(scores)):
        none = np.zeros(len(scores))
        return Scores(none + 1, scores, none, none)
    groups = ((scores - scores.min()) / span * _GROUPS).astype(np.int64)
    rows = np.bincount(groups).astype(np.float64)
    means, squares = (ratio(group_sums(groups, each, 0), rows) for each in (scores, scores**2))
    return _two_values(rows, means, np.maximum(squares - means**2, 0))


def _two_values(rows: Floats, means: Floats, variances: Floats) -> Scores:
    values = np.append(means - np.sqrt(variances), means + np.sqrt(variances))
    return Scores(np.tile(rows / 2, 2), values, 0 * values, 0 * values)
