"""Repeat customers and late rewards, from the upload to the answers, the export and an erasure."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.estimates.flawed_logs import conversions, visits
from ctpsrl_client.messages import render
from tests.ingest.test_decision_times import DAYS, RAMP, STAMPS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def problem(declare):
    problem = declare(observations=["all"], actions=["A", "B"])
    problem.put_dataset("test", confounded=False)
    return problem


def exported(problem, folder):
    return pd.read_parquet(problem.export_logs(folder / "logs.parquet"))


def test_an_erased_customers_cluster_no_longer_follows_from_their_id(problem, tmp_path):
    log = visits(0, 0, customers=60)
    receipt = problem.upload(log, dataset="test")
    assert any("same 'who'" in fact for fact in receipt["summary"]["facts"])
    before, is_erased = exported(problem, tmp_path)["cluster"], log["who"] == log["who"][0]
    problem.erase(units=[log["who"][0]])
    after = exported(problem, tmp_path)["cluster"]
    assert (before != after).tolist() == is_erased.tolist()
    assert after.nunique() == 60
    assert problem.upload(log.assign(note="again"), dataset="test")["duplicate"]
    problem.upload(log.assign(note="other"), dataset="copy")
    assert exported(problem, tmp_path)["cluster"].tolist() == after.tolist() * 2


def test_rows_that_were_stored_without_clusters_gain_them_and_count_once(problem, tmp_path):
    log = visits(0, 0, customers=60)
    problem.upload(log.drop(columns="who"), dataset="test")
    receipt = problem.upload(log, dataset="test")
    assert receipt["already_held"] == receipt["updated"] == len(log)
    assert problem.upload(log.drop(columns="who").assign(x=1), dataset="test")["duplicate"]
    assert exported(problem, tmp_path)["cluster"].notna().sum() == len(log)


def test_a_grown_table_brings_in_the_decisions_that_were_too_recent(problem, tmp_path):
    def upload(day):
        return problem.upload(conversions(0, 0.1, delay=5, day=day), dataset="test")

    def counted():
        return (~exported(problem, tmp_path).get("too_recent", pd.Series([False] * 8000))).sum()

    first = upload(day=4)
    assert counted() == 0
    found = problem.compare("B", "A")
    assert (found["verdict"], found["causes"][0]["code"]) == ("open", "rewards_arriving")
    assert "all left out" in problem.report()["answer"]
    agent = problem.agent("web")
    agent.put(seed=1)
    assert agent.decide("all")
    assert upload(day=28)["already_held"] == first["rows"]
    assert 0 < (then := counted()) < 6000
    assert f"leaves out {8000 - then:,} as too recent" in problem.compare("B", "A")["statement"]
    last = upload(day=100)
    assert last["already_held"] == 8000
    assert counted() > 7000
    assert problem.compare("B", "A")["verdict"] == "better"
    problem.withdraw(last["upload"])
    assert counted() == then


def test_a_handful_of_stores_gives_no_verdict_and_is_named(problem):
    log = visits(0, 0.05, stores=6)
    problem.upload(log, dataset="test")
    problem.put_dataset("rows", confounded=False)
    problem.upload(log, dataset="rows", columns={"cluster": []})
    by_store, by_row = (problem.compare("B", "A", datasets=[name]) for name in ("test", "rows"))
    assert (by_store["verdict"], by_store["causes"][0]["code"]) == ("open", "few_clusters")
    assert "'where'" in by_store["statement"]
    assert by_row["verdict"] != "open"
    assert not by_row["causes"]


def test_a_grown_log_gives_stored_rows_their_times_and_corrects_the_verdict(problem):
    log = RAMP.assign(sent_at=STAMPS)
    problem.upload(log[:2500], dataset="test", columns={"time": []})
    assert problem.compare("B", "A")["verdict"] == "better"
    receipt = problem.upload(log, dataset="test")
    assert (receipt["already_held"], receipt["updated"]) == (2500, 2500)
    assert any("'sent_at' is taken" in fact for fact in receipt["summary"]["facts"])
    assert problem.compare("B", "A")["verdict"] == "open"
    rounded = log.assign(sent_at=STAMPS.floor("h"))
    assert problem.upload(rounded, dataset="test")["already_held"] == len(log)


def test_an_unread_time_is_a_cause_whose_remedy_is_spelled_for_python(problem):
    problem.upload(RAMP.assign(time=DAYS), dataset="test")
    found = problem.compare("B", "A")
    [cause] = found["causes"]
    assert (cause["code"], found["verdict"]) == ("unread_time", "open")
    assert found["statement"].startswith(cause["text"])
    for text in (cause["text"], found["statement"], problem.report()["answer"]):
        assert 'columns={"time": "time"}' in text
        assert "--map time:time" in render(text, "command")


def test_a_customer_id_that_is_a_feature_is_the_cluster_and_no_suspect(declare):
    features = {"who": "category"}
    problem = declare(observations=["all"], actions=["A", "B"], features=features)
    problem.put_dataset("test", confounded=False)
    log = visits(0, 0, customers=150)
    problem.upload(log, dataset="test")
    found = problem.compare("B", "A")
    by_row = np.sqrt((log.groupby("action")["reward"].sem() ** 2).sum())
    assert not found["causes"]
    assert found["upper"] - found["lower"] > 1.3 * (2 * 1.96 * by_row)
