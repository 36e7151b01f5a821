"""Test whether a policy's picks know something about the actions that a randomised log took.

If actions are random given the features, they are independent of any pick that was made beforehand,
whatever else it was based on. For each action a, within strata of its fitted propensity e, the test
correlates 1{pick = a} with a residual: 1{A = a} - e, or 1{A = a} / p with logged propensities p.
This is the generalised covariance measure of Shah and Peters, with errors clustered by unit.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.nuisance.fit import Fit
from ctpsrl.jit import Floats, Integers

FALSE_ALARM_RATE = 1e-3
_MAX_STRATA, _ROWS_PER_STRATUM = 20, 200


class Leak(NamedTuple):
    """The share of a dataset's rows that took `action`, among those with that pick and the rest."""

    dataset: int
    action: int
    if_picked: float
    otherwise: float


def find_leak(fit: Fit, picks: Integers, datasets: list[int]) -> Leak | None:
    """Return the strongest dependence in these datasets, unless chance explains it."""
    rows, picked = fit.sample.rows, set(np.unique(picks).tolist())
    arms = [(k, action) for k, action in fit.arms if k in datasets and action in picked]
    strongest, found = 1.0, None
    for dataset, action in arms:
        own = np.flatnonzero(fit.sample.datasets == dataset)
        took, is_picked = rows.actions[own] == action, picks[own] == action
        chances = fit.arms[dataset, action].propensities[own]
        residuals = took - chances
        if fit.is_weighted[dataset] and rows.propensities is not None:
            residuals = took / rows.propensities[own]
        count = int(np.clip(len(own) // _ROWS_PER_STRATUM, 1, _MAX_STRATA))
        strata = np.searchsorted(np.quantile(chances, np.arange(1, count) / count), chances)
        centred, noise = _centred(is_picked * 1.0, strata), _centred(residuals, strata)
        clusters = np.unique(fit.clusters[own], return_inverse=True)[1]
        sums = group_sums(clusters, centred * noise, 0)
        # Either estimate alone is too small if a rare pick or a rare action has hardly occurred.
        typical = ratio(group_sums(strata, noise**2, 0), group_sums(strata, 1 + 0 * noise, 0))
        variance = max(float(sums @ sums), float(centred**2 @ typical[strata]))
        critical = stdtrit(max(len(sums) - 1, 1), 1 - FALSE_ALARM_RATE / (2 * len(arms)))
        if variance and (size := abs(sums.sum()) / (critical * variance**0.5)) > strongest:
            shares = float(took[is_picked].mean()), float(took[~is_picked].mean())
            strongest, found = size, Leak(dataset, action, *shares)
    return found


def _centred(values: Floats, strata: Integers) -> Floats:
    means = ratio(group_sums(strata, values, 0), np.bincount(strata).astype(np.float64))
    return np.asarray(values - means[strata])
