"""Decisions whose rewards may still be arriving are left out."""

import math

import numpy as np
import pandas as pd
import pytest

from benchmarks.estimates.flawed_logs import START, conversions
from ctpsrl.inference.delays import _Arrivals, settled_age
from ctpsrl.ingest import Format
from tests.ingest.reading import Read, errors, exported, problem_of, refusal
from tests.ingest.test_units import batch

PROBLEM = problem_of("a", "A B")
LOG = conversions(0, 0, rows=3000)


def read(log, **options):
    return Read(log.to_csv(index=False), PROBLEM, **options)


def counted(found):
    return round(sum(found.rewards.values()))


KEPT = counted(read(LOG))


def test_the_distribution_of_delays_is_recovered_from_a_truncated_log():
    generator = np.random.default_rng(0)
    ages = np.sort(generator.uniform(0, 10, 40_000))[::-1]
    delays = generator.uniform(0, 6, len(ages))
    seen = delays <= ages
    arrivals = _Arrivals(delays[seen], ages[seen], np.ones(seen.sum()))
    assert np.mean(delays[seen] <= 3) > 0.58
    assert arrivals.by(np.array([1.5, 3, 4.5, 6])) == pytest.approx([0.25, 0.5, 0.75, 1], abs=0.015)


@pytest.mark.parametrize("delay", [3.0, 7.0, 28.0])
def test_unequal_delays_rarely_give_a_false_difference(delay):
    runs, false = 300, 0
    for seed in range(runs):
        generator = np.random.default_rng(seed)
        ages, paid = generator.uniform(0, 28, (2, 2000)), generator.random((2, 2000)) < 0.2
        delays = generator.exponential([[0.2], [delay]], (2, 2000))
        paid &= delays <= ages
        arms = list(zip(delays, ages, paid, strict=True))
        age = max(settled_age(d[p], a[p], np.ones(p.sum())) for d, a, p in arms)
        if age < 26:
            first, second = (p[a >= age] for _, a, p in arms)
            error = math.sqrt(first.var() / len(first) + second.var() / len(second))
            false += abs(first.mean() - second.mean()) > 1.96 * error
    assert false <= 0.05 * runs + 2 * math.sqrt(0.05 * 0.95 * runs)


def test_the_youngest_decisions_are_left_out_of_counts_and_rows():
    found = read(LOG)
    assert found.rows == len(LOG)
    assert 0.4 * len(LOG) < KEPT < 0.85 * len(LOG)
    assert batch(found).times.tolist() == [each.timestamp() for each in LOG["time"][:KEPT]]
    assert found.warns(f"{len(LOG) - KEPT:,} decisions", "'converted_at'", "days")


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.sort_values("reward"),
        lambda log: log.rename(columns={"converted_at": "x", "time": "shown_at"}),
        lambda log: log.rename(columns={"converted_at": "reward_time"}),
        lambda log: log.assign(
            converted_at=(log["converted_at"] - START).dt.total_seconds() + 1e9
        ).assign(time=(log["time"] - START).dt.total_seconds() + 1e9),
    ],
)
def test_the_order_the_names_and_the_form_of_times_do_not_matter(change):
    assert counted(read(change(LOG))) == KEPT


def test_a_date_far_in_the_future_does_not_make_every_decision_old():
    log = LOG.copy()
    log.loc[log["reward"].idxmax(), "converted_at"] = pd.Timestamp("2099-01-01")
    assert counted(read(log)) == pytest.approx(KEPT, rel=0.05)


@pytest.mark.parametrize("name", ["time", "paid_on"])
def test_the_times_of_a_second_log_are_those_of_its_rewards(name):
    log = LOG.rename_axis("episode").reset_index()
    orders = log.loc[log["reward"] == 1, ["episode", "reward", "converted_at"]]
    orders = orders.rename(columns={"converted_at": name}).to_csv(index=False)
    decisions, options = (
        log[["episode", "time", "action"]],
        {"missing_reward": 0, "rewards": orders},
    )
    assert counted(read(decisions, **options)) == KEPT
    assert counted(read(decisions, map=[f"reward_time:{name}"], **options)) == KEPT
    assert counted(read(decisions, map=["reward_time:"], **options)) == len(LOG)
    wrong = refusal(decisions.to_csv(), PROBLEM, map=["reward_time:nowhere"], **options)
    assert wrong.code == "missing_columns"


def test_nothing_counts_if_delays_are_as_long_as_the_log():
    found = read(conversions(0, 0, delay=28))
    assert not found.rewards
    assert found.warns("8,000 decisions", "as long as the log")


def test_a_log_whose_rewards_have_all_arrived_keeps_nearly_all_its_rows():
    assert counted(read(conversions(0, 0, rows=3000, delay=1, day=60))) > 0.95 * 3000


@pytest.mark.parametrize(
    "column",
    [
        LOG["time"] + pd.Timedelta(days=20),
        LOG["converted_at"] - pd.Timedelta(days=100),
        LOG["converted_at"].where(LOG.index < 1000, LOG["time"]),
    ],
)
def test_another_column_of_times_is_not_taken_for_that_of_the_rewards(column):
    found = read(LOG.assign(converted_at=column))
    assert "reward_time" not in found.log.columns
    assert counted(found) == len(LOG)


def test_delays_cannot_be_judged_without_the_times_of_decisions():
    assert read(LOG.drop(columns="time")).warns("'converted_at'", "no times of decisions")


def test_a_mapped_time_of_rewards_must_be_readable():
    content = "action,reward,at\nA,1,2024-03-01\nA,0,\nB,1,2024-03-02\nB,1,soon\n"
    assert errors(content, PROBLEM, map=["reward_time:at"]) == [(5, "at", "soon", "not_a_time")]


@pytest.mark.parametrize("format", list(Format))
def test_an_export_keeps_every_row_and_leaves_out_the_same_ones(format):
    first = read(LOG)
    again = Read(exported([first], PROBLEM, format), PROBLEM, format)
    assert (again.rows, again.rewards) == (len(LOG), first.rewards)
    assert exported([again], PROBLEM, Format.CSV) == exported([first], PROBLEM, Format.CSV)
    assert b"reward_time" in exported([again], PROBLEM, Format.CSV)
