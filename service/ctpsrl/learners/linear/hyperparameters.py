"""Choosing the priors' spreads by marginal likelihood, under log-normal hyperpriors."""

import numpy as np
from scipy.linalg.lapack import dtrtri

from ctpsrl.jit import Floats
from ctpsrl.learners.linear.posterior import factorise
from ctpsrl.learners.linear.prior import Group, Layout

MAX_STEPS = 8
LONGEST_STEP = 1.5
TOLERANCE = 0.25


def tune_spreads(products: Floats, layout: Layout, start: Floats) -> Floats:
    """Find the most probable spreads, by Fisher scoring on l = log spread^2."""
    medians, logarithms = 2 * np.log(layout.medians), 2 * np.log(start)
    is_free = layout.deviations > 0
    variances = np.where(is_free, layout.deviations, 1) ** 2
    for _ in range(MAX_STEPS):
        slopes, curvatures = evidence_slopes(products, layout, np.exp(logarithms / 2))
        slopes -= (logarithms - medians) / variances
        steps = np.where(is_free, slopes / (curvatures + 1 / variances), 0)
        logarithms += steps.clip(-LONGEST_STEP, LONGEST_STEP)
        if np.abs(steps).max() < TOLERANCE:
            break
    return np.asarray(np.exp(logarithms / 2))


def evidence_slopes(products: Floats, layout: Layout, spreads: Floats) -> tuple[Floats, Floats]:
    """Return each group's slope and approximate curvature of the log marginal likelihood in l.

    Let weight j have a posterior mean m_j away from its prior mean, and variance sigma^2 v_j. The
    data determine a share g_j = 1 - v_j / spread^2 of it (MacKay, 1992). The two results are

        sum_j (m_j^2 / (sigma spread)^2 - g_j) / 2    and    sum_j g_j^2 / 2.
    """
    factor, d = factorise(products, layout, spreads), len(layout.own)
    shared_means, shared_root = factor.shared_means(), dtrtri(factor.shared[:-1, :-1])[0]
    means, variances = [shared_means - layout.means], [np.square(shared_root).sum(axis=1)]
    for rows in factor.own:
        root, edge = dtrtri(rows[:, :d])[0], rows[:, d:-1]
        means.append(root @ (rows[:, -1] - edge @ shared_means))
        through_shared = root @ (edge @ shared_root)
        variances.append(np.square(root).sum(axis=1) + np.square(through_shared).sum(axis=1))
    groups = np.concatenate([layout.shared, np.tile(layout.own, len(products))])
    noise = factor.noise(products[:, 0, 0].sum())
    determined = 1 - np.concatenate(variances) / spreads[groups] ** 2
    squares = np.square(np.concatenate(means) / (noise * spreads[groups]))
    return (
        np.bincount(groups, squares - determined, len(Group)) / 2,
        np.bincount(groups, determined**2, len(Group)) / 2,
    )
