"""Each part of the prior, with the others off, against a closed form or quadrature."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import beta, betabinom, chi2, dirichlet_multinomial

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.counts import END, total
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.learners.tabular import LearnerOptions
from ctpsrl.learners.tabular.prior import dispersion, hyperprior
from tests.learners.making import (
    COIN,
    TWO_ARMS,
    assert_mean,
    drawn_values,
    flips,
    learner_of,
    statistics_of,
)

SPARSE_ALONE = replace(LearnerOptions("uniform").parts, is_sparse=True)
UNIT_RANGE = Reward((0.0, 1.0), is_range=True)
DRAWS = 20_000


def only(**parts):
    return LearnerOptions(guard=False, recipe=replace(SPARSE_ALONE, **parts))


def means_drawn(learner):
    """(draws, actions) at observation 0 of a problem of horizon 1."""
    return learner.draw_values(0, np.zeros(DRAWS, np.int64), np.random.default_rng(0))


def assert_beta(sample, successes, failures, lower=0.0, upper=1.0):
    law = beta(successes, failures)
    mass = law.cdf(upper) - law.cdf(lower)
    for power in (1, 2):
        assert_mean(sample**power, law.expect(lambda p, k=power: p**k, lb=lower, ub=upper) / mass)


@pytest.mark.parametrize(("is_sparse", "weight"), [(True, 1 / 20), (False, 1)])
def test_sparseness_shares_one_line_among_the_outcomes(is_sparse, weight):
    reward = Reward(tuple(np.arange(20.0)))
    live = [count_steps(reward, 0, 0, 19.0, 3)]
    drawn = means_drawn(learner_of(Shape(1, 1, 1, reward), only(is_sparse=is_sparse), live=live))
    weights = weight + 3 * np.eye(20)[19]
    mean, square = (weights @ np.arange(20) ** power / weights.sum() for power in (1, 2))
    assert_mean(drawn, mean)
    assert_mean((drawn - mean) ** 2, (square - mean**2) / (weights.sum() + 1))


# Action 0 has a tenth of the lines, so its chance of success is bounded by 0.07 and 0.97.
LOG = total([flips(0, 70, 30), flips(1, 180, 720)])


def weights_at(strength, chance=0.7):
    base = 0.25 / (1 + strength)
    return np.maximum([strength * chance + base, strength * (1 - chance) + base], 1)


@pytest.mark.parametrize(("levels", "strength"), [((), 0), ((0,), 0), ((8,), 8), ((4096,), 100)])
def test_logs_count_as_their_strength_and_never_as_more_than_they_are(levels, strength):
    learner = learner_of(TWO_ARMS, only(strengths=levels), [LOG], [flips(0, 2, 5)], confidence=0)
    assert_beta(means_drawn(learner)[:, 0], *(weights_at(strength) + np.array([2, 5])), 0.07, 0.97)


@pytest.mark.parametrize("outlier_shares", [(0, 0.1, 0.5), (1,)])
def test_strengths_are_drawn_as_bayes_rule_says(outlier_shares):
    """The reference enumerates the levels of three pairs, of which the last has no outcome."""
    levels, live = (0, 8, 64), [(14, 6), (9, 11), (0, 0)]
    learner = learner_of(
        Shape(3, 1, 1, COIN),
        only(strengths=levels, outlier_shares=outlier_shares),
        [total(flips(0, 70, 30, o) for o in range(3))],
        [flips(0, *counts, o) for o, counts in enumerate(live)],
    )
    fits = [[betabinom.pmf(k, k + m, *weights_at(level)) for level in levels] for k, m in live]
    joint = np.zeros((3, 3, 3))
    for share, common, chosen in product(outlier_shares, range(3), np.ndindex(3, 3, 3)):
        terms = [
            ((1 - share) * (j == common) + share / 3) * fits[i][j] for i, j in enumerate(chosen)
        ]
        joint[chosen] += np.prod(terms)

    state, generator = statistics_of(learner).hyperprior, np.random.default_rng(0)
    components = [hyperprior.draw_component(generator, state.log_posterior) for _ in range(5000)]
    drawn = [[hyperprior.draw_level(generator, state, c, i) for i in range(3)] for c in components]
    is_level = np.equal.outer(drawn, range(3))
    assert_mean(is_level[:, 0], joint.sum(axis=(1, 2)) / joint.sum())
    assert_mean(is_level[:, 1, :, None] & is_level[:, 2, None], joint.sum(axis=0) / joint.sum())


def never_logged(borrows, live=()):
    method = only(strengths=(4096,), borrows_from_other_actions=borrows)
    log = total(flips(action, 70, 30) for action in (0, 1))
    return means_drawn(learner_of(Shape(1, 3, 1, COIN), method, [log], live))[:, 2]


@pytest.mark.parametrize("borrows", [True, False])
def test_an_action_never_logged_borrows_from_the_others(borrows):
    weights = weights_at(200 * 1024 / (200 + 1024)) if borrows else np.array([0.5, 0.5])
    assert_beta(never_logged(borrows, [flips(2, 1, 1)]), *(weights + 1))


def test_outcomes_that_only_other_actions_have_shown_keep_their_proportions():
    assert np.median(never_logged(borrows=True)) == pytest.approx(0.7)


@pytest.mark.parametrize("truth", [2, 30, 1e6])
def test_the_concentration_is_the_likeliest(truth):
    generator, grid = np.random.default_rng(0), 4.0 ** np.arange(-1, 6)
    successes = generator.binomial(100, generator.beta(0.3 * truth, 0.7 * truth, (20, 4)))
    counts = np.stack([successes, 100 - successes], axis=-1)
    others = counts.sum(axis=1, keepdims=True) - counts
    fits = [dirichlet_multinomial.logpmf(counts, others * k / (k + 300) + 0.005, 100) for k in grid]
    log = total(flips(a, *counts[o, a], o) for o, a in np.ndindex(20, 4))
    learner = learner_of(Shape(20, 4, 1, COIN), only(borrows_from_other_actions=True), [log])
    assert statistics_of(learner).settings.concentration == grid[np.sum(fits, axis=(1, 2)).argmax()]


@pytest.mark.parametrize("couples", [True, False])
def test_coupling_moves_the_reward_towards_what_the_transitions_pay(couples):
    """A sale ends the episode. With r the drawn reward and p the drawn chance of an end,
    Q = x (2 - p) at horizon 2, where x = r + R^2 (p - r) and R^2 = p (1 - p) / (that + residual).
    """
    live = [count_steps(COIN, 0, 0, [1, 0], [2, 3], following=[END, 0])]
    learner = learner_of(Shape(1, 1, 2, COIN), only(couples_rewards=couples), live=live)
    law, residual = beta(2.5, 3.5), 0.25 / (5 - 2 + 1)

    def moments(p):
        r_squared = couples * p * (1 - p) / (p * (1 - p) + residual)
        mean = law.mean() + r_squared * (p - law.mean())
        return np.array([mean, mean**2 + (1 - r_squared) ** 2 * law.var()]) * (2 - p) ** np.r_[1, 2]

    drawn = drawn_values(learner, 3000).ravel()
    for k in (0, 1):
        assert_mean(drawn ** (k + 1), law.expect(lambda p, k=k: moments(p)[k]))


@pytest.mark.parametrize("learns", [True, False])
def test_dispersion_is_a_scaled_inverse_chi_squared_that_divides_the_counts(learns):
    """Ten rewards of 0.2 and ten of 0.6: 0.8 of squared deviations, of a greatest 19 x 0.24."""
    seen, greatest = 0.8, 19 * 0.24
    centre = (seen / greatest) ** (19 / (19 + 2))
    degrees = 19 + 4
    scale = (seen / 0.24 + 4 * centre) / degrees

    def square_at(chi_squared):
        phi = min(degrees * scale / chi_squared, 1) if learns else 1
        law = beta(0.5 + 8 / phi, 0.5 + 12 / phi)
        return (law.var() + (law.mean() - 0.4) ** 2) * chi2.pdf(chi_squared, degrees)

    live = [count_steps(UNIT_RANGE, 0, 0, [0.2, 0.6], 10)]
    learner = learner_of(Shape(1, 1, 1, UNIT_RANGE), only(learns_dispersion=learns), live=live)
    assert_mean((means_drawn(learner) - 0.4) ** 2, quad(square_at, 1, 100, epsabs=1e-7)[0])


def test_long_logs_give_their_own_dispersion():
    """A Beta(a, b) reward has the dispersion 1 / (a + b + 1)."""
    generator, shape, estimates = np.random.default_rng(0), Shape(1, 1, 1, UNIT_RANGE), []
    for _ in range(20):
        log = count_steps(UNIT_RANGE, 0, 0, generator.beta(2, 7, 2000))
        [pair] = statistics_of(learner_of(shape, only(learns_dispersion=True), [log])).pairs
        estimates.append(dispersion.point_estimate(pair, []))
    assert_mean(estimates, 0.1 ** (400 / 402))


@pytest.mark.parametrize("sharpness", [1, 2, 5])
def test_sharpening_multiplies_the_weights_in_nine_draws_of_ten(sharpness):
    drawn = means_drawn(learner_of(method=only(sharpness=sharpness), live=[flips(0, 3, 7)]))
    plain, sharp = beta(3.5, 7.5), beta(3.5 * sharpness, 7.5 * sharpness)
    assert_mean((drawn[:, 0] - plain.mean()) ** 2, 0.1 * plain.var() + 0.9 * sharp.var())
    assert_beta(drawn[:, 1], 0.5, 0.5)
