"""Experiments as they are really logged, through the public calls."""

import numpy as np
import pytest

from ctpsrl_client import RefusedError
from tests.library.experiments import (
    FEATURES,
    ONE_LABEL,
    by_country,
    changed_split,
    mailing,
    ruled_out,
    served,
)
from tests.support.results import all_advice
from tests.support.server import eventually

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_a_changed_split_is_corrected_for_as_long_as_it_is_stored(declare):
    problem, log = declare(**ONE_LABEL), changed_split()
    problem.upload(log.drop(columns="time"), dataset="test")
    problem.put_dataset("test", confounded=False)
    agent = problem.agent("web")
    agent.put(mode="safe")
    wrong = problem.bounds()
    assert (ruled_out(problem), agent.decide()["action"]) == (["none"], "coupon")

    problem.upload(log, dataset="test", columns={"time": "time"}, if_exists="replace")
    assert agent.decide()["action"] == "none"
    report = problem.report()
    assert ruled_out(problem) == ["coupon"]
    assert [each["rows"] for each in report["items"][0]["actions"]] == [
        (log.action == each).sum() for each in ("none", "coupon")
    ]
    assert "compared within periods" in all_advice(report)
    assert report["version"] == agent.get()["bounds_version"] > wrong["version"]

    problem.put_dataset("test", confounded=True)
    natural = problem.bounds(confidence=0)["items"][1]["reward"]
    assert natural["lower"] == pytest.approx(log.reward[log.action == "coupon"].sum() / len(log))


def test_a_feature_recorded_after_the_action_is_named_and_can_be_removed(declare):
    problem, log = declare(**ONE_LABEL, features=FEATURES), mailing()
    problem.put_dataset("test", confounded=False)
    [warning] = problem.upload(log, dataset="test")["warnings"]
    assert "'opened' predicts the action" in warning
    assert 'removed_features=["opened"]' in warning
    agent = problem.agent("web")
    assert agent.put(seed=1)["warnings"] == problem.report()["warnings"] == [warning]
    eventually(lambda: not agent.get()["fitting"])
    assert served(agent) > 0.9
    with pytest.raises(RefusedError, match="cannot be grouped by 'opened'"):
        problem.report(by="opened")

    assert problem.put(removed_features=["opened"])["removed_features"] == ["opened"]
    assert problem.datasets()[0]["warnings"] == problem.report()["warnings"] == []
    for later in (mailing(100, 1), mailing(100, 2).drop(columns="opened")):
        assert problem.upload(later, dataset="test", if_exists="append")["warnings"] == []
    assert served(agent) > 0.9
    with pytest.raises(RefusedError, match="'clicked' is not declared"):
        problem.put(removed_features=["clicked"])
    assert problem.put(removed_features=None)["removed_features"] == []
    assert problem.datasets()[0]["warnings"] != []


def test_bounds_hold_whether_or_not_a_stratum_is_declared(declare):
    problem = declare(**ONE_LABEL, features={"country": "category"})
    problem.upload(by_country(), dataset="test")
    [warning] = problem.put_dataset("test", confounded=False)["warnings"]
    assert 'known_beforehand=["country"]' in warning

    def ends():
        return np.array(
            [[i["reward"][e] for e in ("lower", "upper")] for i in problem.bounds()["items"]]
        )

    either = ends()
    assert problem.put(known_beforehand=["country"])["known_beforehand"] == ["country"]
    known = ends()
    for lower, upper in (*either, *known):
        assert lower < 0.3 < upper
    assert np.ptp(known) < np.ptp(either) / 2
    assert (ruled_out(problem), problem.report()["warnings"]) == ([], [])
