"""An unread column whose groups share one action is the unit of randomisation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.estimates.flawed_logs import visits
from ctpsrl.domain.problem import Feature
from ctpsrl.ingest import Format, ReadOptions
from ctpsrl.ingest.formats import engine
from ctpsrl.ingest.parser import clusters
from ctpsrl.ingest.uploads.incoming import IncomingUpload
from tests.ingest.reading import Read, exported, problem_of, written
from tests.ingest.test_units import batch

PROBLEM = problem_of("a", "A B")
LOG = visits(0, 0, customers=150)
IS_B = (LOG["action"] == "B").to_numpy()


def read(log, problem=PROBLEM, **options):
    return Read(log.to_csv(index=False), problem, **options)


def used(log, **options):
    return read(log, **options).log.columns.get("cluster")


def draws(size, seed=1):
    return np.random.default_rng(seed).integers(size, size=len(LOG))


def by_row(**columns):
    """A test that was randomised row by row."""
    return LOG.drop(columns="who").assign(**columns)


def partition(values):
    return pd.factorize(np.array(values, object))[0].tolist()


@pytest.mark.parametrize("format", list(Format))
def test_the_clusters_are_stored_and_exported_without_the_ids(format):
    log = LOG.assign(who="secret-" + LOG["who"])
    first = Read(written(log.to_dict("records"), format), PROBLEM, format)
    assert partition(batch(first).clusters.to_pylist()) == partition(log["who"])
    assert b"secret" not in exported([first], PROBLEM, Format.CSV)
    again = Read(exported([first], PROBLEM, format), PROBLEM, format)
    assert batch(again).clusters == batch(first).clusters


def test_an_id_inside_an_object_is_found():
    rows = [{"by": {"key": row.pop("who")}, **row} for row in LOG.to_dict("records")]
    assert Read(written(rows, Format.NDJSON), PROBLEM, Format.NDJSON).log.columns["cluster"] == (
        "by.key"
    )


@pytest.mark.parametrize("order", ["who", "action", "reward"])
def test_the_order_of_rows_does_not_matter(order, monkeypatch):
    monkeypatch.setattr(engine, "BATCH_ROWS", 500)
    noise = {"device": draws(3), "country": draws(40, 2), "event": range(len(LOG))}
    log = LOG.assign(**noise).sort_values(order)
    assert partition(batch(read(log)).clusters.to_pylist()) == partition(log["who"])
    assert used(log.drop(columns="who")) is None


def test_customers_are_found_whose_rows_are_far_apart_in_a_log_larger_than_the_sample(monkeypatch):
    monkeypatch.setattr(engine, "BATCH_ROWS", 2000)
    monkeypatch.setattr(clusters, "_SAMPLE_GROUPS", 256)
    arms = np.random.default_rng(0).choice(["A", "B"], 10_000)
    log = pd.DataFrame({"k": np.tile(range(10_000), 2), "action": np.tile(arms, 2), "reward": 1})
    assert used(log) == "k"
    assert used(log.assign(action=np.append(arms, arms[::-1]))) is None


def test_a_few_customers_may_see_both_actions():
    strays = LOG["who"].str.endswith("7") & (draws(2) == 0)
    assert used(LOG.assign(action=np.where(IS_B ^ strays, "B", "A"))) == "who"


def test_a_placeholder_is_no_cluster():
    is_nobody = draws(4) == 0
    log = LOG.assign(who=LOG["who"].mask(is_nobody, "0"))
    assert np.asarray(batch(read(log)).clusters.is_null()).tolist() == is_nobody.tolist()


def test_the_coarsest_column_that_shares_an_action_is_used():
    log = visits(0, 0, customers=200, stores=40)
    log.insert(0, "session_id", log["who"] + "-" + (log.index % 3).astype(str))
    assert used(log) == "where"
    assert used(log, map=["unit:who"]) == "where"
    assert used(log.drop(columns="where")) == "who"
    assert used(log.drop(columns="where"), map=["unit:who"]) is None
    # Customers who were born on the same day were still randomised apart.
    born = np.random.default_rng(0).integers(300, size=150)[LOG["who"].str[1:].astype(int)]
    assert used(LOG.assign(born=born)[["born", *LOG]]) == "who"


@pytest.mark.parametrize(
    "columns",
    [
        {"variant_id": IS_B + 7},
        {"x": np.where(IS_B, draws(3) + 1, 0)},
        {"x": np.where(IS_B, draws(200) + 1, 0)},
        {"subject_line": 3 * IS_B + draws(3)},
        {"x": [f"Have you seen offer {each}" for each in 3 * IS_B + draws(3)]},
        {"x": LOG["action"] + LOG["reward"].astype(str)},
        {"x": LOG["reward"] * (2 * draws(40) + IS_B + 1)},
        {"x": draws(50) + 0.25 + 0.5 * IS_B},
        {"latency_ms": draws(50) + 100 * IS_B},
    ],
)
def test_what_follows_from_the_action_is_no_cluster(columns):
    found = read(by_row(**columns))
    assert batch(found).clusters is None
    assert not found.warnings


@pytest.mark.parametrize("share", [0, 0.002, 0.03])
def test_groups_that_agree_because_one_action_is_rare_are_no_clusters(share):
    assert used(LOG.assign(action=np.where(draws(1000) < 1000 * share, "B", "A"))) is None


def test_customers_in_a_small_holdout_are_clusters():
    assert used(LOG.assign(action=np.where(LOG["who"].str.endswith("11"), "B", "A"))) == "who"


def test_a_handful_of_groups_are_used_and_named():
    found = read(visits(0, 0, customers=100, stores=6))
    assert len(batch(found).clusters.unique()) == 6
    assert found.warns("6 values of 'where'")


def test_a_table_with_a_row_of_totals_for_each_store_is_clustered():
    table = pd.DataFrame({"store": range(40), "action": ["A", "B"] * 20, "count": 100})
    assert used(table.assign(reward_sum=np.arange(40) % 7)) == "store"


def test_a_customer_has_one_cluster_in_logs_that_each_have_them_once():
    day = LOG.drop_duplicates("who").rename(columns={"who": "userId"})
    whole = dict(zip(LOG["who"], batch(read(LOG)).clusters.to_pylist(), strict=True))
    assert batch(read(day)).clusters.to_pylist() == [whole[each] for each in day["userId"]]
    assert used(day.rename(columns={"userId": "request_id"})) is None


def test_the_user_can_name_another_column_or_none():
    log = LOG.assign(town=draws(30))
    assert used(log, map=["cluster:"]) is None
    assert partition(batch(read(log, map=["cluster:town"])).clusters.to_pylist()) == partition(
        log["town"]
    )


@pytest.mark.parametrize("others", [{}, {"visit": range(len(LOG))}])
def test_an_episode_that_repeats_at_horizon_one_is_a_cluster(others):
    found = read(LOG.assign(**others), map=["episode:who"])
    assert sum(found.rewards.values()) == len(LOG)
    assert sorted(batch(found).clusters.to_pylist()) == sorted(LOG["who"])


def test_a_feature_called_cluster_keeps_its_column():
    problem = replace(PROBLEM, features=(Feature("cluster", "number"),))
    first = read(LOG.assign(cluster=draws(5)), problem)
    again = batch(Read(exported([first], problem, Format.CSV), problem))
    assert again.features[0].tolist() == draws(5).tolist()
    assert again.clusters == batch(first).clusters


def test_a_feature_is_the_cluster_only_if_it_has_many_groups_that_are_not_the_actions_own():
    def cluster_of(name, values):
        problem = replace(PROBLEM, features=(Feature(name, "category"),))
        return read(by_row(**{name: values}), problem).log.columns.get("cluster")

    assert cluster_of("who", LOG["who"]) == "who"
    assert cluster_of("tier", 3 * IS_B + draws(3)) is None
    assert cluster_of("creative", 30 * IS_B + draws(30)) is None


def test_a_file_that_was_stored_before_clusters_were_sought_gains_them(tmp_path):
    LOG.to_csv(path := tmp_path / "log.csv", index=False)
    incoming = IncomingUpload(path, PROBLEM, ReadOptions(dataset="d"), tmp_path)
    record = incoming.record()
    assert not incoming.adds_to(record)
    del record.summary["inferred"]
    assert incoming.adds_to(record)
