import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.inference.counts import END, Table, cells, total
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.inference.values import action_values
from ctpsrl.jit import records
from ctpsrl.learners.tabular import LearnerOptions, PriorOptions, TabularLearner
from ctpsrl.learners.tabular.posterior.draw import draw_model
from ctpsrl.learners.tabular.posterior.from_logs import posterior_from_logs
from ctpsrl.learners.tabular.posterior.model import Adjustment, empty_model
from tests.inference.worlds import worlds
from tests.learners.making import (
    COIN,
    PRIORS,
    TRUSTING,
    TWO_ARMS,
    assert_mean,
    drawn_values,
    flips,
    learner_of,
)

MONEY = Shape(1, 2, 1, Reward((0.0, 1000.0), is_range=True))


def test_the_uniform_prior_gives_a_truncated_beta():
    logs, live = [total([flips(0, 40, 20), flips(1, 10, 30)])], [flips(0, 3, 9)]
    learner = learner_of(method=PRIORS[0], logs=logs, live=live, confidence=0)
    drawn = drawn_values(learner)[:, 0, 0]
    for power in (1, 2):
        wanted = beta(4, 10).expect(lambda p, k=power: p**k, lb=0.4, ub=0.8, conditional=True)
        assert_mean(drawn**power, wanted)


def test_an_unconfounded_log_counts_as_live_outcomes():
    evidence = weigh_evidence(TWO_ARMS, [Dataset("trial", flips(0, 30, 70), False)], 1 - 1e-9)
    drawn = drawn_values(TabularLearner(evidence, PRIORS[0]))[:, 0, 0]
    assert_mean(drawn, beta(31, 71).mean())
    assert_mean((drawn - drawn.mean()) ** 2, beta(31, 71).var())


@given(worlds(), st.sampled_from(PRIORS), st.sampled_from([0, 0.95]))
def test_no_draw_leaves_the_bounds_whatever_comes_live(world, method, confidence):
    evidence = weigh_evidence(world.shape, world.datasets(), confidence)
    learner, (lower, upper) = TabularLearner(evidence, method), action_values(evidence)
    learner.set_live(count_steps(world.shape.reward, 0, 0, world.shape.reward.high, 1e6))
    learner.set_live(cells(Table.TRANSITIONS, 0, 1, END, 1e6))
    drawn = drawn_values(learner, 20, as_served=True)
    assert (lower - 1e-6 <= drawn).all()
    assert (drawn <= upper + 1e-6).all()


def pairs_drawn(evidence, draws):
    """(draws, pairs, outcomes) of the transition table, made dense."""
    shape, generator = evidence.shape, np.random.default_rng(1)
    posterior = posterior_from_logs(evidence, Table.TRANSITIONS, TRUSTING)
    model = empty_model(posterior, shape.observations)
    # Outside compiled code, only `records` gives fields by name.
    model = model._replace(adjustments=records(Adjustment, shape.pairs))
    dense = np.zeros((draws, shape.pairs, shape.observations + 1))
    for table in dense:
        draw_model(generator, posterior, 0, shape.observations, True, model)
        pair, used = np.repeat(np.arange(shape.pairs), np.diff(model.starts)), model.starts[-1]
        np.add.at(table, (pair, model.outcomes[:used]), model.masses[:used])
        for index, weight in enumerate(model.pooled_weights):
            pooled = slice(*posterior.pooled.starts[index // shape.actions :][:2])
            table[index, posterior.pooled.outcomes[pooled]] += (
                weight * posterior.pooled.counts[pooled]
            )
    return dense


def test_a_sparse_draw_is_the_dense_dirichlet():
    outcomes = 12
    pairs = pairs_drawn(weigh_evidence(Shape(outcomes - 1, 1, 2, COIN), [], 0), 1500)
    pairs, marginal = pairs.reshape(-1, outcomes), beta(1 / outcomes, 1 - 1 / outcomes)
    assert_mean(pairs, marginal.mean())
    assert_mean(pairs**2, marginal.moment(2))
    assert_mean(pairs > 1e-3, marginal.sf(1e-3))


@given(worlds().filter(lambda world: world.shape.horizon > 1))
def test_pairs_that_borrow_from_other_actions_are_distributions_within_their_bounds(world):
    counts = world.datasets()[0].counts
    evidence = weigh_evidence(world.shape, [Dataset("", counts[counts["weight"] > 30])], 0)
    pairs = pairs_drawn(evidence, 10)
    np.testing.assert_allclose(pairs.sum(axis=2), 1)
    assert (pairs >= evidence.bounds[Table.TRANSITIONS].lower.toarray() - 1e-9).all()


@pytest.mark.parametrize("method", PRIORS)
def test_draws_depend_on_totals_and_not_on_their_order(method):
    shape, generator = Shape(6, 3, 4, COIN), np.random.default_rng(2)

    def lines(count):
        o, a, following, reward = generator.integers((6, 3, 6, 2), size=(count, 4)).T
        return count_steps(COIN, o, a, reward, following=following)

    logs, live = [lines(60)], [lines(1) for _ in range(200)]
    at_once, one_by_one = learner_of(shape, method, logs, live), learner_of(shape, method, logs)
    for counts in live:
        one_by_one.add_live(counts)
    np.testing.assert_array_equal(
        *(drawn_values(each, 20, as_served=True) for each in (at_once, one_by_one))
    )


def test_nine_in_ten_served_draws_count_the_evidence_twice():
    method = LearnerOptions(guard=False, recipe=PriorOptions(is_optimistic=False))
    learner = learner_of(method=method, live=[flips(0, 30, 70)])
    plain, sharp = beta(30.5, 70.5), beta(61, 141)
    served = drawn_values(learner, 8000, as_served=True)[:, 0]
    assert_mean((served[:, 0] - plain.mean()) ** 2, 0.1 * plain.var() + 0.9 * sharp.var())
    assert_mean((served[:, 1] - 0.5) ** 2, beta(0.5, 0.5).var())
    assert_mean((drawn_values(learner)[:, 0, 0] - plain.mean()) ** 2, plain.var())


MANY_PLACES = Shape(30, 2, 1, COIN)
EVEN_LOG = total(flips(a, 3500, 1500, o) for o in range(30) for a in range(2))


def belief_where_nothing_was_tried(live_successes):
    live = [flips(0, live_successes, 200 - live_successes, o) for o in range(1, 30)]
    return drawn_values(learner_of(MANY_PLACES, logs=[EVEN_LOG], live=live), 400)[:, 0, 0]


def test_logs_that_hold_elsewhere_are_trusted_where_nothing_was_tried():
    assert np.median(abs(belief_where_nothing_was_tried(140) - 0.7)) < 0.02


def test_logs_that_mislead_elsewhere_are_not():
    assert np.median(abs(belief_where_nothing_was_tried(80) - 0.7)) > 0.04


def test_live_outcomes_win_against_any_amount_of_biased_log():
    log = total([flips(0, 4e8, 1e8), flips(1, 1e8, 4e8)])
    drawn = drawn_values(learner_of(logs=[log], live=[flips(0, 500, 500)]))[:, 0, 0]
    assert abs(drawn.mean() - 0.5) < 0.005


@pytest.mark.parametrize("converts", [1, 0.05])
def test_a_range_is_learned_at_the_pace_of_its_real_spread(converts):
    generator = np.random.default_rng(3)
    paid = generator.lognormal(4, 0.5, 4000) * (generator.random(4000) < converts)
    live, error = [count_steps(MONEY.reward, 0, 0, paid)], paid.std() / np.sqrt(len(paid))
    ours, two_ends = (drawn_values(learner_of(MONEY, m, live=live))[:, 0, 0] for m in PRIORS[::-1])
    # Half a line stands at each end of the range, for rewards not yet seen.
    unseen = MONEY.reward.high / 2 / len(paid)
    assert abs(ours.mean() - paid.mean() - unseen) < error / 4
    assert 0.8 * error < ours.std() < 1.25 * error
    assert two_ends.std() > 3 * error


def test_a_few_zeros_do_not_pass_for_certainty():
    live = [count_steps(MONEY.reward, 0, 0, np.zeros(10))]
    assert np.quantile(drawn_values(learner_of(MONEY, live=live))[:, 0, 0], 0.9) > 50


@pytest.mark.parametrize(("couples", "is_fooled"), [(True, False), (False, True)])
def test_a_sale_that_ends_the_episode_is_not_expected_twice(couples, is_fooled):
    following, paid = np.repeat([END, 0], [5, 95]), np.repeat([1.0, 0.0], [5, 95])
    method = LearnerOptions(guard=False, recipe=PriorOptions(couples_rewards=couples))
    live = [count_steps(COIN, 0, 0, paid, following=following)]
    drawn = drawn_values(learner_of(Shape(1, 1, 200, COIN), method, live=live))
    assert ((drawn > 1.5).mean() > 0.1) == is_fooled
