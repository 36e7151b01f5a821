"""The audit of randomised logs, on simulated experiments. `benchmarks.audit` runs them longer."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.audit import (
    AFFECTED,
    EXPERIMENTS,
    SOUND,
    audited,
    measure_bounds,
    suspects,
    with_noise,
)
from ctpsrl.domain.problem import Reward
from ctpsrl.inference.audit import sampling
from ctpsrl.inference.audit.examine import audit_log
from ctpsrl.inference.audit.records import Audit
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.inference.counts import Table, lines_per_pair
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.inference.values import action_values


def logged(name, seed=0):
    generator = np.random.default_rng(seed)
    return EXPERIMENTS[name](generator).logged(generator)


def effective_rows(problem, dataset):
    return lines_per_pair(problem.shape, dataset.counts, Table.REWARDS)


@pytest.mark.parametrize(
    "name",
    [
        "the same, split 90 to 10",
        "the split differs at weekends",
        "the split changes for new customers",
        "shares differ by country, declared",
        "the same, not declared",
        "one arm lost half of its failures",
    ],
)
def test_a_flaw_rules_nothing_out_and_hides_no_effect(name):
    shares = measure_bounds(EXPERIMENTS[name], runs := 5, effect=0.3)
    assert shares["Corrected"] == shares["Effect found"] == 1
    assert shares["False"] <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / runs)


def test_a_sound_experiment_keeps_its_counts():
    problem, rows = logged("sound, with times")
    rows = replace(rows, episodes=pa.array(map(str, range(len(rows)))))
    assert audited(problem, rows)[0] == Audit()


def test_copies_of_a_customers_row_add_nothing():
    problem, rows = logged("sound, with times")
    once = replace(rows, units=pa.array(map(str, range(len(rows)))))[np.arange(2000)]
    _, _, copied = audited(problem, RowBatch.join([once] * 7))
    assert effective_rows(problem, copied) == pytest.approx(np.bincount(once.actions))


def test_periods_are_weighted_by_their_rows():
    # By period: 90 and 10 rows in a hundred, and then 50 and 50. Only the later period pays.
    actions, times = np.array([0, 1, 0, 1]), np.array([0.0, 0, 1, 1])
    rows = RowBatch(actions * 0, actions, times, np.array([900.0, 100, 500, 500]), times=times)
    problem = logged("sound, with times")[0]
    counts = count_steps(problem.reward, 0, actions, times, rows.weights)
    effective = audit_log(problem, Dataset("log", counts, confounded=False), [rows])[1]
    values = action_values(weigh_evidence(problem.shape, [Dataset("log", effective, False)], 0))
    assert np.ravel(values) == pytest.approx([0.5] * 4)
    # Kish's formula gives 2000^2 / (100 * 10^2 + 500 * 2^2) rows.
    assert effective_rows(problem, Dataset("log", effective))[1] == pytest.approx(333, rel=0.05)


def test_a_period_without_an_action_is_not_extrapolated():
    problem, rows = logged("sound, with times")
    rows = replace(rows, actions=np.where(rows.times > 21, 1, rows.actions))
    audit, _, dataset = audited(problem, rows)
    lower, upper = action_values(weigh_evidence(problem.shape, [dataset], 0))
    assert (upper - lower)[0] == pytest.approx([0.25, 0], abs=0.02)
    assert "'a0' was never taken" in audit.warnings[0]


def test_a_log_that_is_read_in_batches_gets_the_same_counts(monkeypatch):
    problem, rows = logged("the split changes for new customers")
    problem = replace(problem, reward=Reward((0.0, 2.0), is_range=True))
    _, before, whole = audited(problem, rows)
    monkeypatch.setattr(sampling, "_MAX_ROWS", 4000)
    order = np.random.default_rng(0).permutation(len(rows))
    counts = audit_log(problem, before, [rows[each] for each in np.array_split(order, 9)])[1]
    assert counts["weight"] == pytest.approx(whole.counts["weight"], rel=0.05)


@pytest.mark.parametrize(
    "name",
    [
        "randomised by customer",
        "the same, at 20 observations",
        "logged propensities depend on features",
        "a feature resembles a declared number",
    ],
)
def test_a_sound_feature_is_no_suspect(name):
    # At a rate of 1%, two false alarms in five runs have a probability of 0.001.
    assert sum(map(bool, suspects(partial(with_noise, SOUND[name]), 5))) <= 1


@pytest.mark.parametrize("name", list(AFFECTED)[2:])
def test_a_feature_that_the_action_shifts_is_found(name):
    assert all(1 in found for found in suspects(AFFECTED[name], 2))


def test_a_suspect_is_certain_only_if_it_cannot_be_a_stratum():
    def certain(problem, rows):
        return [each.is_certain for each in audited(problem, rows)[0].findings]

    assert certain(*logged("a feature follows the action, split 50 to 50")) == [True]
    assert certain(*logged("the same, not declared")) == [False, False]
    problem, rows = logged("the same, split 80 to 20")
    assert certain(problem, rows) == [False]
    assert certain(problem, replace(rows, propensities=np.where(rows.actions, 0.2, 0.8))) == [True]
