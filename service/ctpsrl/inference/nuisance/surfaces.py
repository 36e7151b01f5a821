"""Select smooth surfaces over pairs of columns.

In a large log, even a faint interaction leaves a bias that is large beside the sampling error. If
it has no marginal effect, trees do not find it, and no single product captures it.
"""

from itertools import combinations

import numpy as np
from scipy.special import chdtri

from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.nuisance.design import Design
from ctpsrl.inference.nuisance.linear import Target, regress
from ctpsrl.inference.nuisance.terms import WEAK_PENALTY, Factor, Term, term_columns
from ctpsrl.jit import Floats, Integers

_MIN_ROWS, _MAX_COLUMNS, _MAX_SURFACES = 20_000, 30, 3
_KNOTS, _LEVEL = 5, 0.01


def select_surfaces(design: Design, target: Target, given: Floats, terms: list[Term]) -> list[Term]:
    """Return the terms of a bilinear spline for each pair of columns that explains the residuals.

    A pair is tested by the chi-square of the residuals' sums over a grid of its values.
    """
    if len(design) < _MIN_ROWS or not terms:
        return []
    inputs = np.hstack([given, term_columns(terms, design)])
    penalties = np.full(inputs.shape[1], WEAK_PENALTY)
    link = inputs @ regress(inputs, target, penalties, np.zeros(len(inputs)))
    residuals, tops = target.gradient(link)[0], design.binned.max(axis=0).astype(np.int64)
    coarse = {k: design.binned[:, k] * np.int64(_KNOTS) // (tops[k] + 1) for k in range(len(tops))}

    def chi_square(cells: Integers, values: Floats) -> float:
        sums, squares = (group_sums(cells, each, 0) for each in (values, values**2))
        return float(ratio(sums**2, squares + np.mean(values**2)).sum())

    centred = target.values - target.values.mean()
    varied = (k for k in coarse if tops[k] > _KNOTS)
    columns = sorted(varied, key=lambda k: -chi_square(coarse[k], centred))[:_MAX_COLUMNS]
    found = {
        (j, k): chi_square(coarse[j] * _KNOTS + coarse[k], residuals)
        for j, k in combinations(sorted(columns), 2)
    }
    needed = chdtri(_KNOTS**2, _LEVEL / max(len(found), 1)) * target.design_effect(residuals)
    pairs = sorted((pair for pair in found if found[pair] > needed), key=lambda p: -found[p])

    def hats(column: int) -> list[Factor]:
        width = float(tops[column]) / (_KNOTS - 1)
        return [Factor("hat", column, k * width, width) for k in range(_KNOTS)]

    return [(a, b) for j, k in pairs[:_MAX_SURFACES] for a in hats(j) for b in hats(k)]
