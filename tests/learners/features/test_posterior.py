"""The factor, the draws and the evidence, against one dense regression."""

import numpy as np
import pytest
from scipy import stats

from ctpsrl.learners.linear.hyperparameters import evidence_slopes
from ctpsrl.learners.linear.learner import LinearLearner
from ctpsrl.learners.linear.prior import PRIOR_SQUARES, Group, lay_out
from ctpsrl.learners.linear.sums import Sums
from tests.learners.features.making import ACTIONS, expert_model, learner_after, make_rows

ROWS, ASKED = make_rows(150, 1), make_rows(5, 2).contexts


def dense_rows(contexts, actions):
    design = expert_model().design
    own, signals = design.regressors(contexts, ACTIONS)
    blocks = [own * (actions == action)[:, None] for action in range(ACTIONS)]
    return np.hstack([*blocks, own[:, : design.common], signals[np.arange(len(own)), actions]])


def dense_prior(spreads):
    layout = lay_out(expert_model().design)
    own = np.tile(layout.own, ACTIONS)
    return np.r_[np.zeros(len(own)), layout.means], spreads[np.r_[own, layout.shared]] ** 2


def log_evidence(spreads):
    """With sigma^2 at its most probable value."""
    rows, (mean, variances) = dense_rows(ROWS.contexts, ROWS.actions), dense_prior(spreads)
    covariance = np.eye(len(rows)) + rows * variances @ rows.T
    residuals = ROWS.rewards - rows @ mean
    squares = residuals @ np.linalg.solve(covariance, residuals) + PRIOR_SQUARES
    return -(np.linalg.slogdet(covariance)[1] + (len(rows) + 1) * np.log(squares)) / 2


def test_the_posterior_is_that_of_a_dense_regression():
    mean, variances = dense_prior(expert_model().spreads.values)
    rows = dense_rows(ROWS.contexts, ROWS.actions)
    covariance = np.linalg.inv(rows.T @ rows + np.diag(1 / variances))
    weights = covariance @ (rows.T @ ROWS.rewards + mean / variances)
    squares = ((ROWS.rewards - rows @ weights) ** 2).sum() + (
        (weights - mean) ** 2 / variances
    ).sum()
    noise = (squares + PRIOR_SQUARES) / (len(ROWS) + 1)
    estimate = learner_after(expert_model(), ROWS).estimate(ASKED)
    for action in range(ACTIONS):
        asked = dense_rows(ASKED, np.full(len(ASKED), action))
        assert estimate.means[:, action] == pytest.approx(asked @ weights)
        assert estimate.deviations[:, action] ** 2 == pytest.approx(
            noise * np.diag(asked @ covariance @ asked.T)
        )


@pytest.mark.parametrize("group", list(Group))
def test_the_slopes_are_the_derivatives_of_the_evidence(group):
    model = expert_model()
    spreads, step = model.spreads.values, np.exp(1e-3 / 2 * (np.arange(len(Group)) == group))
    products = learner_after(model, ROWS).sums.products
    slope = evidence_slopes(products, lay_out(model.design), spreads)[0][group]
    difference = log_evidence(spreads * step) - log_evidence(spreads / step)
    assert slope == pytest.approx(difference / 2e-3, abs=1e-4)


def test_order_replicas_and_saving_change_nothing():
    model, one_by_one = expert_model(), LinearLearner(expert_model(), ACTIONS)
    for row in ROWS[::-1].batches(1):
        one_by_one.add(row.contexts, row.actions, row.rewards)
    saved = [learner_after(model, half).sums.to_bytes() for half in ROWS.batches(75)]
    merged = LinearLearner(model, ACTIONS, Sums.from_bytes(saved[0]) + Sums.from_bytes(saved[1]))
    expected = learner_after(model, ROWS).draw_values(ROWS.contexts, 1, 0)[0]
    for learner in (one_by_one, merged):
        assert learner.draw_values(ROWS.contexts, 1, 0)[0] == pytest.approx(expected, abs=1e-7)


def test_a_weight_counts_as_so_many_lines_and_an_unknown_reward_as_none():
    twice, weighted = learner_after(expert_model(), ROWS), LinearLearner(expert_model(), ACTIONS)
    twice.add(ROWS.contexts, ROWS.actions, ROWS.rewards)
    twice.add(ROWS.contexts, ROWS.actions, np.full(len(ROWS), np.nan))
    weighted.add(ROWS.contexts, ROWS.actions, ROWS.rewards, 2 * ROWS.weights)
    assert np.allclose(twice.estimate(ASKED), weighted.estimate(ASKED))


def test_an_items_draw_depends_on_the_seed_and_its_number_alone():
    learner, contexts = learner_after(expert_model(), ROWS), ROWS.contexts
    whole = learner.draw_values(contexts, 7, 100)[0]
    assert learner.draw_values(contexts[40:], 7, 140)[0] == pytest.approx(whole[40:])
    assert (learner.draw_values(contexts, 8, 100)[0] != whole).all()
    ranking = learner.rank(contexts, 7, 100).actions
    assert (np.diff(np.take_along_axis(whole, ranking, axis=1)) < 0).all()


def test_wide_draws_are_normal_about_the_mean_and_no_narrower_than_the_posterior():
    learner, same = learner_after(expert_model(), ROWS), ASKED[np.zeros(12_000, int)]
    values, is_wide = learner.draw_values(same, 3, 0)
    means, deviations = learner.estimate(ASKED[:1])
    scores, n = ((values[is_wide] - means) / deviations)[:, 0], is_wide.sum()
    assert abs(scores.mean()) < 4 * scores.std() / np.sqrt(n)
    assert 1 - 4 / np.sqrt(2 * n) < scores.std() < 1.4
    assert stats.normaltest(scores).pvalue > 1e-4
