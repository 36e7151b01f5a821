"""A log with a sample of whole rows counts in full, and only its sample is read row by row."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ctpsrl
from ctpsrl.agent.logged_steps import StoredSteps
from ctpsrl.inference.rows import RowBatch
from ctpsrl.ingest import Format
from ctpsrl.ingest.stored.sampled_chunks import SampledChunks, draws_of
from ctpsrl_client import RefusedError
from tests.ingest.reading import Read, problem_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PLANS = {"observations": ["all"], "features": {"plan": "category"}}


def visits(size, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "unit": [f"c{each}" for each in random.integers(400, size=size)],
            "plan": random.choice(["free", "paid"], size),
            "action": random.choice(["none", "coupon"], size),
            "reward": random.integers(2, size=size),
            "count": 1,
        }
    )


def is_drawn(log, rate):
    return draws_of(pa.array(log["unit"].tolist())) < rate


def reduced(log, rate):
    """The table that the Spark client sends."""
    inside = is_drawn(log, rate)
    others = log[~inside].groupby(["action", "reward"], as_index=False)["count"].sum()
    return pd.concat(
        [log[inside].assign(row_sampling_rate=rate), others.assign(row_sampling_rate=0.0)],
        ignore_index=True,
    )


def rows_by_plan(problem):
    items = problem.report(by="plan")["items"]
    return {each["observation"]: sum(a["rows"] for a in each["actions"]) for each in items}


def drawn_by_plan(logs, rate):
    log = pd.concat(logs)
    return {f"plan = {k}": n for k, n in log[is_drawn(log, rate)].value_counts("plan").items()}


def ends(problem):
    return [
        (each["reward"]["lower"], each["reward"]["upper"]) for each in problem.bounds()["items"]
    ]


def test_uploads_are_thinned_to_the_lowest_rate_and_all_their_rows_count(declare, tmp_path):
    problem, logs = declare(**PLANS), [visits(900, seed) for seed in range(3)]
    problem.upload(pd.concat(logs), dataset="d")
    exact = ends(problem)
    receipt = problem.upload(reduced(logs[0], 0.5), dataset="d", if_exists="replace")
    assert f"sample of {is_drawn(logs[0], 0.5).sum()} has" in " ".join(receipt["warnings"])
    assert "missing" not in " ".join(receipt["summary"]["facts"])
    problem.upload(logs[1], dataset="d", if_exists="append")
    assert rows_by_plan(problem) == drawn_by_plan(logs[:2], 0.5)
    lowest = problem.upload(reduced(logs[2], 0.25), dataset="d", if_exists="append")
    assert (rows_by_plan(problem), ends(problem)) == (drawn_by_plan(logs, 0.25), exact)
    export = problem.export_logs(tmp_path / "logs.csv")

    problem.withdraw(lowest["upload"])
    assert rows_by_plan(problem) == drawn_by_plan(logs[:2], 0.5)
    problem.upload(export, if_exists="replace")
    assert (rows_by_plan(problem), ends(problem)) == (drawn_by_plan(logs, 0.25), exact)

    customers = pd.concat(logs)[lambda log: is_drawn(log, 0.25)].value_counts("unit")
    assert problem.erase(units=[customers.index[0]])["lines"] == customers.iloc[0]
    assert ends(problem) == exact


def test_a_comparison_adjusts_on_the_sample_and_says_so():
    random, log = np.random.default_rng(1), visits(6000)
    chance = np.where(log["plan"] == "paid", 0.8, 0.2)
    log["action"] = np.where(random.random(len(log)) < chance, "coupon", "none")
    log["reward"] = (random.random(len(log)) < chance).astype(int)
    problem = ctpsrl.Problem(actions=["none", "coupon"], reward={"values": [0, 1]}, **PLANS)
    problem.upload(reduced(log, 0.25), dataset="d")
    result = problem.compare("coupon", "none")
    [cause] = result["causes"]
    assert cause["code"] == "sampled"
    assert f"sample of {is_drawn(log, 0.25).sum():,} of the 6,000 rows" in cause["text"]
    # The action has no effect. Rows that were taken to lack the feature would show one of 0.36.
    adjusted = result["without_bias"]
    assert abs(adjusted["estimate"]) < 3 * adjusted["standard_error"] < 0.12


def test_episodes_that_no_segment_divides_are_bounded_on_all_their_rows():
    log = visits(200).assign(episode_position=[0, 1] * 100, next_observation="all")
    inside = is_drawn(log, 0.5)
    summarised = log.assign(row_sampling_rate=0.5 * inside)
    summarised.loc[~inside, ["unit", "plan"]] = None
    answers = []
    for each in (log, summarised):
        problem = ctpsrl.Problem(
            actions=["none", "coupon"], reward={"values": [0, 1]}, horizon=2, **PLANS
        )
        problem.upload(each, dataset="d")
        answers.append(ends(problem))
    assert answers[0] == answers[1]
    assert rows_by_plan(problem) == drawn_by_plan([log], 0.5)
    # Only the sample has whole episodes, which a comparison needs.
    [cause] = problem.compare("coupon", "none")["causes"]
    assert f"with {inside.sum()} of the 200 rows" in cause["text"]


def test_a_log_is_not_compared_with_a_sample(declare):
    problem, log = declare(**PLANS), visits(300)
    problem.upload(reduced(log, 0.5), dataset="d")
    assert problem.upload(reduced(log, 0.5), dataset="d")["duplicate"]
    for again, if_exists in ((log, None), (reduced(log, 0.25), None), (log, "merge")):
        with pytest.raises(RefusedError, match="keeps only a sample"):
            problem.upload(again, dataset="d", if_exists=if_exists)
    assert problem.upload(visits(30, 1).to_dict("records"), dataset="d")["already_held"] == 0
    for half in ("row_sampling_rate > 0", "row_sampling_rate == 0"):
        with pytest.raises(RefusedError, match="was sampled, but the log lacks"):
            problem.upload(reduced(log, 0.5).query(half), dataset="other")


@pytest.mark.parametrize("has_ids", [False, True], ids=["no ids", "one large unit"])
def test_rows_that_no_small_unit_binds_are_thinned_one_by_one(has_ids):
    log = pd.DataFrame({"action": "x", "reward": [0, 1] * 1000, "count": [1, 50] * 1000})
    log = log.assign(unit="robot" if has_ids else None)
    read = Read(log.to_parquet(), problem_of("a"), Format.PARQUET, map=["unit:unit", "reward_sum:"])
    stored = SampledChunks([data for _, data in read.chunks], 0.2, 1, seed=0)
    rows = RowBatch.join(list(StoredSteps([stored], read.problem)))
    for reward, n in enumerate((1000, 50_000)):
        assert abs(rows.weights[rows.rewards == reward].sum() - 0.2 * n) < 4 * np.sqrt(0.16 * n)


def test_a_sample_that_was_drawn_by_another_hash_is_thinned_by_the_ratio_of_the_rates():
    log = pd.DataFrame(
        {"action": "x", "reward": 1, "unit": np.arange(4001), "row_sampling_rate": 0.4}
    )
    log.loc[0, "row_sampling_rate"] = 0
    read = Read(log.to_parquet(), problem_of("a"), Format.PARQUET)
    stored = SampledChunks([data for _, data in read.chunks], 0.1, 1, seed=0)
    drawn = sum(map(len, StoredSteps([stored], read.problem)))
    assert abs(drawn - 1000) < 4 * np.sqrt(4000 * 0.25 * 0.75)
