"""The truncated sampler against references that share no code with it."""

import numba
import numpy as np
import pytest
from scipy.integrate import simpson
from scipy.special import xlogy

from ctpsrl.jit.compiler import register_callees
from ctpsrl.learners.tabular.posterior.sampler import truncated_dirichlet

DRAWS = 20_000
STANDARD_ERRORS = 4.5


register_callees()


@numba.njit
def fill(generator, weight, lower, rows):
    """Returns the mean number of tries."""
    tries = 0
    for k in range(len(rows)):
        tries += truncated_dirichlet(generator, weight, lower, rows[k])
    return tries / len(rows)


def exact(generator, weight, lower, draws=DRAWS):
    rows = np.empty((draws, len(weight)))
    fill(generator, np.array(weight, float), np.array(lower, float), rows)
    return rows


def clipping(generator, weight, lower, draws=DRAWS):
    """The tempting shortcut: lift a plain draw to the bounds, and scale the rest to fit."""
    excess = np.maximum(generator.dirichlet(weight, draws) - lower, 1e-300)
    return lower + excess / excess.sum(axis=1, keepdims=True) * (1 - sum(lower))


def rejection(generator, weight, lower):
    kept = []
    while sum(map(len, kept)) < DRAWS:
        rows = generator.dirichlet(weight, 200_000)
        kept.append(rows[(rows >= lower).all(axis=1)])
    return np.concatenate(kept)[:DRAWS]


def distance_from_rejection(sampler, weight, lower):
    """The greatest gap, in standard errors, over the means, all products and the quartiles."""
    generator = np.random.default_rng(1)
    reference, drawn = rejection(generator, weight, lower), sampler(generator, weight, lower)
    quartiles = np.quantile(rejection(generator, weight, lower), [0.25, 0.5, 0.75], axis=0)
    centre, pairs = reference.mean(axis=0), np.triu_indices(len(weight))

    def features(rows):
        products = (rows - centre)[:, pairs[0]] * (rows - centre)[:, pairs[1]]
        return np.hstack([rows, products, *(rows > quartile for quartile in quartiles)])

    ours, theirs = features(drawn), features(reference)
    error = np.sqrt((ours.var(axis=0) + theirs.var(axis=0)) / DRAWS)
    return np.max(abs(ours.mean(axis=0) - theirs.mean(axis=0)) / error)


def distance_from_quadrature(sampler, weight, lower):
    """Three outcomes. The first two moments of each one's excess over its bound."""
    slack = 1 - sum(lower)
    # Both coordinates crowd towards their ends, where a contradicted bound piles the mass up.
    z = np.linspace(-22, 22, 1101)
    share, rest = 1 / (1 + np.exp(-z)), 1 / (1 + np.exp(z))
    excess = slack * np.array(
        [np.outer(share, z * 0 + 1), *(np.outer(rest, v) for v in (share, rest))]
    )
    log_density = sum(xlogy(c - 1, t + e) for c, t, e in zip(weight, lower, excess, strict=True))
    density = np.exp(log_density - log_density.max()) * np.outer(share * rest**2, share * rest)
    drawn = sampler(np.random.default_rng(2), weight, lower) - lower
    gaps = []
    for power in (1, 2):
        wanted = simpson(simpson(excess**power * density)) / simpson(simpson(density))
        got = drawn**power
        error = np.maximum(got.std(axis=0), 1e-6 * wanted) / np.sqrt(DRAWS)
        gaps.append(abs(got.mean(axis=0) - wanted) / error)
    return np.max(gaps)


WITHIN_REACH = [
    ((1, 1), (0.6, 0.1)),
    ((1, 1, 1, 1), (0.5, 0, 0, 0)),
    ((3, 8, 1.5), (0.3, 0.2, 0.15)),
    ((2, 0.3, 0.2, 5), (0.3, 0, 0, 0.3)),
    ((40, 25, 10, 1, 0.5), (0.45, 0.33, 0.05, 0.001, 0)),
]
FAR_TAILS = [
    ((1, 24, 1), (0.6, 0, 0)),
    ((1, 1, 1), (0.5, 0.3, 0.199999)),
    ((2, 5000, 3), (0.9, 0.01, 0.02)),
    ((1e6, 1, 40), (0.1, 0.5, 0.3999)),
    ((300, 200, 700), (0.6, 0.05, 0)),
]


@pytest.mark.parametrize(("weight", "lower"), [*WITHIN_REACH, ((0.2, 0.5, 3), (0, 0, 0))])
def test_it_agrees_with_rejection(weight, lower):
    assert distance_from_rejection(exact, weight, lower) < STANDARD_ERRORS


@pytest.mark.parametrize(("weight", "lower"), FAR_TAILS)
def test_it_agrees_with_quadrature_where_rejection_would_never_end(weight, lower):
    assert distance_from_quadrature(exact, weight, lower) < STANDARD_ERRORS


@pytest.mark.parametrize(("weight", "lower"), WITHIN_REACH)
def test_clipping_fails_against_rejection(weight, lower):
    assert distance_from_rejection(clipping, weight, lower) > 3 * STANDARD_ERRORS


@pytest.mark.parametrize(("weight", "lower"), FAR_TAILS)
def test_clipping_fails_against_quadrature(weight, lower):
    assert distance_from_quadrature(clipping, weight, lower) > 3 * STANDARD_ERRORS


def test_extreme_rows_stay_within_their_bounds_and_need_few_tries():
    generator = np.random.default_rng(3)
    for _ in range(1500):
        size = int(generator.integers(2, 60))
        is_bounded = generator.random(size) < generator.random()
        lower = generator.dirichlet(np.full(size, 0.3)) * is_bounded
        if lower.any():
            lower *= (1 - 10 ** generator.uniform(-10, 0)) / lower.sum()
        counts = 10 ** generator.uniform(-2, 8) * generator.dirichlet(np.full(size, 0.2))
        weight, rows = np.where(is_bounded, 1, 0.01) + counts, np.empty((20, size))
        assert fill(generator, weight, lower, rows) < 10 * np.sqrt(size)
        assert (abs(rows.sum(axis=1) - 1) <= 1e-9).all()
        assert (rows >= lower - 1e-12).all()


def test_a_row_with_no_slack_is_its_bounds():
    assert exact(np.random.default_rng(4), (9, 1, 4), (0.25, 0.75, 0), 1).tolist() == [
        [0.25, 0.75, 0]
    ]
