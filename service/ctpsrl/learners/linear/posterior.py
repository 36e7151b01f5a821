"""Bayesian linear regression with own and shared weights, stored as a Cholesky factor.

Order the unknowns as theta_1, ..., theta_A, w, and append the reward. The precision matrix, in
units of 1 / sigma^2, is then an arrowhead matrix, and its upper Cholesky factor is

    R_1       B_1  c_1
        R_A   B_A  c_A
              R    c
                   rho

The means solve R w = c and R_a theta_a = c_a - B_a w, and rho^2 is the residual sum of squares. A
new outcome changes one action's block and the shared block, at a constant cost.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from ctpsrl.jit import Floats, Integers, compiled, optimised_twice, subroutine
from ctpsrl.learners.linear.prior import Layout

# The diagonal is raised by this share, so that rounding leaves huge sums positive definite.
JITTER = 1e-12


class Factor(NamedTuple):
    """own[a] is [R_a, B_a, c_a], and `shared` is [[R, c], [0, rho]]."""

    own: Floats
    shared: Floats

    def noise(self, count: float) -> float:
        """Return sigma, given the number of outcomes."""
        return float(self.shared[-1, -1]) / math.sqrt(count + 1)

    def shared_means(self) -> Floats:
        return solve_triangular(self.shared[:-1, :-1], self.shared[:-1, -1])

    def own_means(self) -> Floats:
        """Return the posterior means of the own weights, as (actions, own)."""
        d = self.own.shape[1]
        targets = self.own[:, :, -1] - self.own[:, :, d:-1] @ self.shared_means()
        pairs = zip(self.own, targets, strict=True)
        return np.array([solve_triangular(rows[:, :d], target) for rows, target in pairs])


def factorise(products: Floats, layout: Layout, spreads: Floats) -> Factor:
    d, s = len(layout.own), len(layout.shared)
    prior_rows = np.column_stack([np.eye(s), layout.means]) / spreads[layout.shared, None]
    remainder = prior_rows.T @ prior_rows
    remainder[-1, -1] += layout.squares
    own, rest = np.empty((len(products), d, d + s + 1)), layout.columns[d:]
    precision = np.diag(spreads[layout.own] ** -2.0)
    for rows, sums in zip(own, products, strict=True):
        corner = sums[:d, :d] + precision
        corner.flat[:: d + 1] *= 1 + JITTER
        rows[:, :d] = root = cholesky(corner, check_finite=False)
        rows[:, d:] = edge = solve_triangular(root, sums[:d, rest], trans="T", check_finite=False)
        block = sums[rest][:, rest]
        remainder += block + np.diag(JITTER * block.diagonal()) - edge.T @ edge
    return Factor(own, np.ascontiguousarray(cholesky(remainder)))


@compiled
def solve(own: Floats, shared: Floats, common: int, noise: Floats) -> Floats:
    """Return each action's weights on its own regressors and its signals, as (actions, width).

    They are the posterior means if `noise` is 0, and a draw if it is normal with deviation sigma.
    It has an entry for each shared weight, and then for each own one.
    """
    (actions, d), s = own.shape[:2], len(shared) - 1
    weights, unknowns = np.empty((actions, d + s - common)), np.empty(d + s)
    _substitute(shared[:s], noise[:s], unknowns[d:])
    for action in range(actions):
        _substitute(own[action], noise[s + action * d :], unknowns)
        for j in range(d):
            weights[action, j] = unknowns[j] + (unknowns[d + j] if j < common else 0)
        for j in range(common, s):
            weights[action, d + j - common] = unknowns[d + j]
    return weights


@compiled
def _substitute(factor: Floats, noise: Floats, unknowns: Floats) -> None:
    """Solve backwards for the first len(factor) unknowns, given the others."""
    for j in range(len(factor) - 1, -1, -1):
        known = np.dot(factor[j, j + 1 : -1], unknowns[j + 1 :])
        unknowns[j] = (factor[j, -1] + noise[j] - known) / factor[j, j]


def mean_weights(factor: Factor, common: int) -> Floats:
    actions, own = factor.own.shape[:2]
    return solve(*factor, common, np.zeros(actions * own + len(factor.shared)))


@compiled
@optimised_twice
def absorb(own: Floats, shared: Floats, actions: Integers, rows: Floats, columns: Integers) -> None:
    """Update the factor with `rows`, whose `columns` are [own, shared, reward]."""
    for i in np.argsort(actions, kind="mergesort"):
        row = rows[i][columns]
        _rotate_into(own[actions[i]], row)
        _rotate_into(shared, row[own.shape[1] :])


@compiled
def _rotate_into(factor: Floats, row: Floats) -> None:
    """Apply the Givens rotations that zero the row's first len(factor) entries."""
    for j in range(len(factor)):
        upper, lower = factor[j, j:], row[j:]
        length = math.sqrt(upper[0] ** 2 + lower[0] ** 2)
        cosine, sine = upper[0] / length, lower[0] / length
        for k in range(len(upper)):
            above, below = upper[k], lower[k]
            upper[k], lower[k] = cosine * above + sine * below, cosine * below - sine * above


@compiled
@optimised_twice
def project(
    own: Floats, shared: Floats, regressors: Floats, signals: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the posterior of the mean reward for each context and action, which is

        means + sigma (own_deviations e_a + loadings . e),

    with a standard normal e_a for each action and e for each shared weight. The shapes are (n,
    actions), (n, actions) and (n, actions, shared). All three come from solving the transposed
    factor against [regressors, 0]: the solution's squares sum to the variance, and the remainder in
    the reward's place is minus the mean.
    """
    n, actions = signals.shape[:2]
    d, s = own.shape[1], len(shared) - 1
    common = s - signals.shape[2]
    means, own_deviations = np.empty((n, actions)), np.empty((n, actions))
    loadings, row = np.empty((n, actions, s)), np.empty(d + s + 1)
    for action in range(actions):
        for i in range(n):
            for j in range(d):
                row[j] = regressors[i, j]
            for j in range(s):
                row[d + j] = row[j] if j < common else signals[i, action, j - common]
            row[-1] = 0
            own_deviations[i, action] = math.sqrt(_eliminate(own[action], row))
            _eliminate(shared[:s], row[d:])
            for j in range(s):
                loadings[i, action, j] = row[d + j]
            means[i, action] = -row[-1]
    return means, own_deviations, loadings


@subroutine
def _eliminate(factor: Floats, row: Floats) -> float:
    """Substitute forwards in place, four unknowns at a time, and return their sum of squares."""
    whole = len(factor) - len(factor) % 4
    for j in range(0, whole, 4):
        a = row[j] / factor[j, j]
        b = (row[j + 1] - a * factor[j, j + 1]) / factor[j + 1, j + 1]
        c = (row[j + 2] - a * factor[j, j + 2] - b * factor[j + 1, j + 2]) / factor[j + 2, j + 2]
        d = row[j + 3] - a * factor[j, j + 3] - b * factor[j + 1, j + 3] - c * factor[j + 2, j + 3]
        d /= factor[j + 3, j + 3]
        row[j], row[j + 1], row[j + 2], row[j + 3] = a, b, c, d
        # Unsigned indices need no check for negative values, so the loop is vectorised.
        for k in range(np.uint64(j + 4), np.uint64(len(row))):
            row[k] -= (a * factor[j, k] + b * factor[j + 1, k]) + (
                c * factor[j + 2, k] + d * factor[j + 3, k]
            )
    for j in range(whole, len(factor)):
        row[j] = a = row[j] / factor[j, j]
        for k in range(np.uint64(j + 1), np.uint64(len(row))):
            row[k] -= a * factor[j, k]
    squares = 0.0
    for j in range(len(factor)):
        squares += row[j] ** 2
    return squares
