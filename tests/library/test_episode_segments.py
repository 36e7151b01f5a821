"""Segments above horizon 1, where they stand in for the observations in the bounds."""

import numpy as np
import pytest

import ctpsrl
from benchmarks.segments_of_episodes import WORLDS, measure
from ctpsrl.inference.segments.steps import draws_of
from ctpsrl.ingest.stored import chunks
from tests.library.internals import partition_in, stored_chunks
from tests.library.visits import DECLARATION, holding, log, rules
from tests.support.results import all_advice

LOG = log()


@pytest.fixture
def problem():
    return holding(ctpsrl.Problem(**DECLARATION), LOG)


@pytest.fixture(scope="module")
def expected():
    return holding(ctpsrl.Problem(**DECLARATION), LOG).bounds()["items"]


def test_bounds_by_segment_are_those_of_the_same_lines_labelled(problem):
    labelled = LOG.assign(observation=rules(problem.segments(LOG)))
    kept = labelled[draws_of(each.encode() for each in LOG["episode"]) >= 1 / 3]
    labels = {**DECLARATION, "features": {}, "observations": rules(problem.report())}
    twin = holding(ctpsrl.Problem(**labels), kept)
    assert len(labels["observations"]) == 2
    assert problem.bounds()["items"] == twin.bounds()["items"]
    assert problem.report(step=1)["items"] == twin.report(step=1)["items"]
    policy = dict(zip(labels["observations"], ["tip", "sell"], strict=True))
    assert problem.evaluate(policy)["items"] == twin.evaluate(policy)["items"]
    assert len(problem.evaluate({"all": "tip"})["items"]) == 2
    assert "takes a segment for the whole state" in all_advice(problem.report())
    starts = kept[kept["step"] == 0]["observation"].value_counts()[labels["observations"]]
    for each in (problem, twin):
        assert partition_in(each).starts["trial"].tolist() == starts.tolist()


def test_groups_of_ones_own_are_states_too(problem):
    labelled = LOG.assign(observation=rules(problem.segments(LOG, by="device")))
    report = problem.report(by="device")
    twin = ctpsrl.Problem(**{**DECLARATION, "features": {}, "observations": rules(report)})
    # The device is not the state, so values come from whole episodes and use the other features.
    assert "because earlier steps matter" in report["advice"][0]
    for ours, theirs in zip(
        report["items"], holding(twin, labelled).report()["items"], strict=True
    ):
        assert ours["logged"] == theirs["logged"]
        assert [each["rows"] for each in ours["actions"]] == [a["rows"] for a in theirs["actions"]]


def test_order_chunks_and_exports_change_nothing(expected, monkeypatch, tmp_path):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 5_000)
    problem = holding(ctpsrl.Problem(**DECLARATION), LOG[1500:].sample(frac=1, random_state=0))
    holding(problem, LOG[:1500])
    assert len(stored_chunks(problem, "trial")) > 4
    assert problem.bounds()["items"] == expected
    exported = problem.export_logs(tmp_path / "logs.csv")
    assert holding(ctpsrl.Problem(**DECLARATION), exported).bounds()["items"] == expected


def test_episodes_that_end_at_a_flag_are_known_by_their_number():
    flagged = LOG.assign(terminated=LOG["step"] == 2).drop(columns=["episode", "step"])
    numbered = LOG.assign(episode=1 + LOG.index // 3)
    found = [holding(ctpsrl.Problem(**DECLARATION), each).bounds() for each in (flagged, numbered)]
    assert found[0]["items"] == found[1]["items"]


def test_the_segments_follow_the_logs_while_an_agent_serves(problem):
    before, agent = problem.bounds(), problem.agent()
    agent.decide(step=0, features={"minutes": 2, "device": "phone"})
    problem.withdraw(1)
    holding(problem, LOG.assign(reward=(LOG["device"] == "phone") * 1))
    assert all("device" in rule for rule in rules(problem.report()))
    assert "device" in agent.decisions()[0]["segment"]
    assert rules(problem.bounds(version=before["version"])) == rules(before)


def test_one_case_falls_where_a_column_of_them_does():
    generator = np.random.default_rng(0)
    lines = LOG.assign(minutes=LOG["minutes"].where(generator.random(len(LOG)) < 0.8))
    lines.loc[lines["device"] == "phone", "reward"] = 0
    problem = holding(ctpsrl.Problem(**DECLARATION), lines)
    cases = [
        {"step": 0, "features": {"minutes": minutes, "device": device}}
        for minutes in (None, *range(0, 40, 5))
        for device in (None, "phone", "laptop", "watch")
    ]
    agent = problem.agent()
    agent.decide_batch(cases)
    expected = rules(problem.segments([{"features": case["features"]} for case in cases]))
    assert [each["segment"] for each in agent.decisions()] == expected
    assert len(set(expected)) > 2


def test_bounds_hold_where_the_search_has_only_luck_to_fit():
    runs = 20
    shares = measure(WORLDS[0], runs, greedy_every=1)
    assert min(shares["Coverage"], shares["Greedy"]) >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / runs)
