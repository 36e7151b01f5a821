"""The bounds under a limit on hidden bias."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from ctpsrl.domain.problem import Labels, ProblemSpec, Reward, Shape
from ctpsrl.inference.bounds import (
    Dataset,
    at_gamma,
    bounds_as_cells,
    bounds_of_cells,
    mean_reward_interval,
    weigh_evidence,
)
from ctpsrl.inference.counts import Table, known_outcomes, lines_per_pair
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.inference.values import action_values, policy_values
from ctpsrl.reports.facts import Facts
from ctpsrl.reports.summary import summarise
from tests.inference.test_bounds import assert_within, confidences, hidden_shares
from tests.inference.worlds import worlds

THREE = Reward((0.0, 1.0, 10.0))


def softened(world, share):
    """With policies that act at random so often, which keeps their gamma moderate."""
    even = share / world.shape.actions
    return replace(world, policies=[even + (1 - share) * each for each in world.policies])


def true_gamma(world, policy):
    taken = world.taken(policy).reshape(policy.shape[1:])
    ratios = policy / (1 - policy) * (1 - taken) / taken
    return float(np.maximum(ratios, 1 / ratios).max())


def limited(world, hides=0.0):
    """Each dataset declared with the least gamma that is true of it."""
    logs = zip(world.datasets(hides), world.policies, strict=True)
    return [replace(log, gamma=true_gamma(world, policy)) for log, policy in logs]


def biased_worlds(**sizes):
    return st.builds(softened, worlds(**sizes), st.sampled_from([0.02, 0.5, 0.9]))


def all_ends(evidence):
    """The lower and the upper ends of every interval, as two vectors."""
    pairs, shape = np.arange(evidence.shape.pairs), evidence.shape
    found = [(each.lower.toarray(), each.upper(pairs)) for each in evidence.bounds.values()]
    found += [mean_reward_interval(shape.reward, evidence.bounds[Table.REWARDS])]
    found += [action_values(evidence)]
    return [np.concatenate([ends[side].ravel() for ends in found]) for side in (0, 1)]


def assert_holds(world, evidence):
    shape, pairs = world.shape, np.arange(world.shape.pairs)
    for table, bounds in evidence.bounds.items():
        truth, lower = world.truth(table), bounds.lower.toarray()
        assert_within(truth, lower, bounds.upper(pairs))
        assert_within((truth * (lower == 0)).sum(axis=1), 0, bounds.unlisted)
        assert not bounds.conflict.any()
    for step, truth in enumerate(world.values()):
        assert_within(truth, *action_values(evidence, step))
    policy = np.arange(shape.observations) % shape.actions
    truth = world.values(policy)[0, np.arange(len(policy)), policy]
    assert_within(truth, *policy_values(evidence, policy))


@settings(max_examples=40)
@given(biased_worlds(), confidences, hidden_shares)
def test_bounds_and_values_hold_the_truth_of_any_world_within_gamma(world, confidence, hides):
    assert_holds(world, weigh_evidence(world.shape, limited(world, hides), confidence))


def programme(shape, datasets, table, pair, worth):
    """The least mean of `worth`. The unknowns are p and, for each dataset, the shares q where it
    took the action and r where it did not."""
    size, equal, totals, less, ends = len(worth), [], [], [], [(0, 1)] * len(worth)
    one, blocks = np.eye(size), np.eye(1 + 2 * len(datasets))
    for j, dataset in enumerate(datasets):
        p, q, r = (np.kron(blocks[k], one) for k in (0, 1 + 2 * j, 2 + 2 * j))
        lines = lines_per_pair(shape, dataset.counts, table)
        e = lines[pair] / lines.reshape(-1, shape.actions)[pair // shape.actions].sum()
        known = known_outcomes(shape, dataset.counts, table).toarray()[pair] / lines[pair]
        equal += [*(e * q + (1 - e) * r - p), q.sum(axis=0), r.sum(axis=0)]
        totals += [0] * size + [1, 1]
        less += [*(r - dataset.gamma * q), *(q - dataset.gamma * r)]
        ends += [(each, 1) for each in known] + [(0, 1)] * size
    cost = np.kron(blocks[0], worth)
    solved = linprog(
        cost, less, np.zeros(len(less)), equal, totals, ends, options={"presolve": False}
    )
    assert solved.success
    return solved.fun


@settings(max_examples=20)
@given(biased_worlds(), hidden_shares, st.floats(1.01, 3), st.integers(0, 2**32))
def test_without_a_margin_they_equal_a_linear_programme(world, hides, excess, seed):
    shape, generator = world.shape, np.random.default_rng(seed)
    # An intersection is the tightest possible only where no outcome is unknown.
    chosen = limited(world, hides)[: 1 if hides else None]
    datasets = [replace(each, gamma=each.gamma * excess) for each in chosen]
    for table, bounds in weigh_evidence(shape, datasets, 0).bounds.items():
        pair, size = generator.integers(shape.pairs), bounds.lower.shape[1]
        y, worth = generator.integers(size), generator.normal(size=size)
        certain = (bounds.lower @ worth)[pair]
        for weights, ours in [
            (np.eye(size)[y], bounds.lower[pair, y]),
            (-np.eye(size)[y], -bounds.upper(np.array([pair]))[0, y]),
            (worth, certain + bounds.slack_value(worth, -1)[pair]),
            (-worth, -certain - bounds.slack_value(worth, 1)[pair]),
        ]:
            assert ours == pytest.approx(programme(shape, datasets, table, pair, weights), abs=1e-5)


@settings(max_examples=20)
@given(biased_worlds(datasets=st.just(1)), confidences, hidden_shares)
def test_they_widen_from_a_trials_to_the_natural_ones(world, confidence, hides):
    (log,) = world.datasets(hides)
    declared = [replace(log, gamma=gamma) for gamma in (1, 1.2, 3, 1e6, 1e308, None)]
    ends = [all_ends(weigh_evidence(world.shape, [each], confidence)) for each in declared]
    trial = weigh_evidence(world.shape, [replace(log, confounded=False)], confidence)
    np.testing.assert_array_equal(ends[0], all_ends(trial))
    for narrow, wide in pairwise(ends):
        assert_within(np.array(narrow), *wide)


@settings(max_examples=20)
@given(biased_worlds(datasets=st.integers(2, 3)), confidences, hidden_shares)
def test_an_intersection_lies_within_each_dataset_and_can_be_stored(world, confidence, hides):
    first, *others = limited(world, hides)
    evidence = weigh_evidence(world.shape, [*others, first, replace(first, gamma=None)], confidence)
    ends = np.array(all_ends(evidence))
    for dataset in evidence.datasets:
        assert_within(ends, *all_ends(replace(evidence, bounds=evidence.bounds_from(dataset))))
    stored = bounds_of_cells(world.shape, *bounds_as_cells(evidence))
    np.testing.assert_allclose(all_ends(replace(evidence, bounds=stored)), ends, atol=1e-12)


def log_of(name, rewards, others=9000):
    """`rewards` counts the first action's three outcomes."""
    counts = count_steps(THREE, 0, [0, 0, 0, 1], [*THREE.values, 0], [*rewards, others])
    return Dataset(name, counts)


def first_mean(datasets, confidence=0.0):
    bounds = weigh_evidence(Shape(1, 2, 1, THREE), datasets, confidence).bounds[Table.REWARDS]
    return [end[0] for end in mean_reward_interval(THREE, bounds)]


def test_a_rare_reward_stays_rare():
    # With e = 0.1 and G = 2, each share lies between 0.55 and 1.9 times the logged one.
    log = log_of("staff", [985, 10, 5])
    assert first_mean(at_gamma([log], 2)) == pytest.approx([0.55 * 0.06, 1.9 * 0.06])
    assert first_mean([log]) == pytest.approx([0.006, 9.006])
    assert first_mean(at_gamma([log_of("never", [0, 0, 0])], 2)) == [0, 10]


def test_outcomes_never_seen_share_a_little_however_many_they_are():
    reward = Reward((0.0, 1.0))
    counts = count_steps(reward, 0, [0, 0, 1], 0.0, [9000, 1000, 90_000], [0, 1, 0])
    evidence = weigh_evidence(Shape(700, 2, 2, reward), [Dataset("d", counts, gamma=3)], 0.95)
    moves, is_unseen = evidence.bounds[Table.TRANSITIONS], np.arange(701) > 1
    assert moves.slack[0] > 0.24
    assert 0 < moves.slack_value(1.0 * is_unseen, 1)[0] == pytest.approx(moves.unlisted[0])
    assert moves.unlisted[0] < 0.11
    assert moves.lower.nnz == 3


def test_a_gamma_that_is_too_low_shows_as_a_conflict():
    logs = [
        log_of("a", [500, 495, 5]),
        log_of("bystander", [0, 0, 0]),
        log_of("b", [500, 400, 100]),
    ]
    problem = ProblemSpec(Labels(["all"]), Labels(["x", "y"]), 1, THREE)

    def conflicts(gamma):
        evidence = weigh_evidence(problem.shape, at_gamma(logs, gamma), 0)
        return [each.datasets for each in summarise(Facts(problem, evidence, 0)).conflicts]

    assert (conflicts(2), conflicts(6), conflicts(None)) == ([["a", "b"]], [], [])
    for believed in (logs[0], logs[2]):
        own = np.array(first_mean(at_gamma([believed], 2)))
        assert_within(own, *first_mean(at_gamma(logs, 2)))


def test_a_tried_gamma_spares_trials():
    log = log_of("staff", [1, 1, 1])
    datasets = [log, replace(log, gamma=5), replace(log, confounded=False)]
    assert [each.bias_limit for each in at_gamma(datasets, 2)] == [2, 2, 1]
    assert [each.bias_limit for each in at_gamma(datasets, None)] == [math.inf, 5, 1]
