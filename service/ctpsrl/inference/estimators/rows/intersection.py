"""Weight the logs case by case. This is the paper's Proposition 7, given the features.

Any weights w(x) that add up to 1 give a valid bound, provided that they come from other folds. With
b and v the predicted bound and variance of each log, the best ones maximise the confidence limit

    mean(sum w b) - z sqrt(mean(sum w^2 v) / n)

So a log whose bound is clearly the tightest gets all the weight, and equal logs are averaged.
"""

import math
from collections.abc import Sequence

import numpy as np

from ctpsrl.inference.arrays import ratio
from ctpsrl.inference.estimators.rows.sources import Evidence
from ctpsrl.jit import Flags, Floats

# Biased logs must gain this share of the sampling error, which pays for trying two weightings.
_MIN_GAIN = 0.25
# A predicted bound is taken to be as noisy as a model with this many parameters.
_PARAMETERS = 25


def weigh_logs(
    evidence: Sequence[Evidence], pool: Floats, rivals: Flags, cases: Floats, critical: float
) -> tuple[Floats, Floats | None]:
    """Return weights (logs, cases) that use the `pool` of unbiased logs wherever there is one.

    Also return the weights with the highest limit, if they are much better. `pool` holds
    precisions, `rivals` marks where the other logs may be used, and `cases` holds their weights.
    """
    is_pooled = pool.any(axis=0)
    pool = ratio(pool, pool.sum(axis=0, keepdims=True))
    if is_pooled.all() and not rivals.any():
        return pool, None
    bounds = np.array([each.predicted for each in evidence])
    variances = np.array([each.variance for each in evidence])
    pooled = (pool * bounds).sum(axis=0)
    # A bound above the unbiased estimate is noise, or a conflict.
    bounds = np.vstack([pooled, np.where(is_pooled, np.minimum(bounds, pooled), bounds)])
    variances = np.vstack([(pool**2 * variances).sum(axis=0), variances])
    variances += 1e-6 * variances.mean() + 1e-100
    allowed = np.vstack([is_pooled, rivals | ~(is_pooled | rivals.any(axis=0))])
    size, z = float(cases.sum()), max(critical, 1)

    def error(weights: Floats) -> float:
        return math.sqrt(cases @ (weights**2 * variances).sum(axis=0)) / size

    best, clear = allowed / allowed.sum(axis=0), _without_noise(bounds, variances, allowed, cases)
    for _ in range(2):
        best = _water_fill(clear, size * error(best) / z / variances, allowed)
    safe = np.where(is_pooled, np.arange(len(best))[:, None] == 0, best)
    gain = cases @ ((best - safe) * bounds).sum(axis=0) / size + z * (error(safe) - error(best))
    is_better = gain > _MIN_GAIN * z * error(safe)
    return safe[0] * pool + safe[1:], best[0] * pool + best[1:] if is_better else None


def _without_noise(bounds: Floats, variances: Floats, allowed: Flags, cases: Floats) -> Floats:
    """Shrink the logs' bounds towards their mean, as James and Stein do.

    Weights that followed noise would add a variance that the scores do not show.
    """
    precisions, weights = allowed / variances, allowed * cases
    deviations = bounds - (precisions * bounds).sum(axis=0) / precisions.sum(axis=0)
    noise = ratio((weights * variances).sum(axis=1), weights.sum(axis=1)) * _PARAMETERS
    kept = np.maximum(1 - ratio(noise, (weights * deviations**2).sum(axis=1), 1.0), 0)
    return np.asarray(bounds - (1 - kept[:, None]) * deviations)


def _water_fill(bounds: Floats, slopes: Floats, allowed: Flags) -> Floats:
    """Return w = slopes * max(bounds - level, 0), with the level that makes each case's sum 1."""
    bounds = bounds - np.where(allowed, bounds, -np.inf).max(axis=0)
    while True:
        used = slopes * allowed
        weights = used * (bounds - ((used * bounds).sum(axis=0) - 1) / used.sum(axis=0))
        if not (is_negative := weights < 0).any():
            return np.asarray(weights / weights.sum(axis=0))
        allowed = allowed & ~is_negative
