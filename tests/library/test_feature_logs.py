"""Features that are proposed from a log, appended later, and handed to the learner."""

import numpy as np
import pytest

import ctpsrl
from ctpsrl.agent.logged_cases import StoredRows
from ctpsrl.learners.linear.cases import TrainingRows
from tests.library.internals import state_of, stored_chunks

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LOG = "action,reward,age,plan\na,1,30,pro\nb,0,41,basic\n"
DECLARED = {"actions": ["a", "b"], "reward": {"values": [0, 1]}}


def proposed(cells, name="x", features=None):
    lines = [{"action": "a", "reward": i % 2, name: cell} for i, cell in enumerate(cells)]
    problem = ctpsrl.Problem.from_logs(lines, dataset="d", features=features or [name])
    return problem.get()["features"]


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", [1, 2.5, "NA"], "number"),
        ("x", ["$1,200.50", "$3"], "number"),
        ("x", ["\uff11\uff12", "3"], "number"),
        ("x", [True, False], "category"),
        ("x", ["Y", "N"], "category"),
        ("x", ["1", "2", "3+"], "category"),
        ("x", ["02134", "94110"], "category"),
        ("store_id", [4, 17], "category"),
    ],
)
def test_a_type_is_proposed(name, cells, kind):
    assert proposed(cells, name) == {name: kind}


@pytest.mark.parametrize("features", ["x:category", ["x:category"], {"x": "category"}])
def test_a_type_can_be_stated(features):
    assert proposed([1, 2], features=features) == {"x": "category"}


@pytest.mark.parametrize(
    ("cells", "features", "words"),
    [
        ([*range(30), "unknown"], ["x"], "Item 31.*x:category"),
        ([1.5, 2, 3, "inf"], ["x"], "Item 4.*not a finite number"),
        ([None, None], ["x"], "empty on every row"),
        ([1, 2], ["y"], "no column 'y'"),
        ([1, 2], ["x:text"], "A type is number or category"),
        ([1, 2], {"x": "text"}, "must be a 'number' or a 'category'"),
        ([1, 2], ["reward"], "cannot be called 'reward'"),
    ],
)
def test_what_cannot_be_a_feature_is_refused(cells, features, words):
    with pytest.raises(ctpsrl.RefusedError, match=words):
        proposed(cells, features=features)


def test_observations_that_split_a_log_too_finely_suggest_features():
    lines = [{"observation": i, "action": "a", "reward": i % 2} for i in range(40)]
    with pytest.warns(UserWarning, match="split the logs so finely.*`features="):
        ctpsrl.Problem.from_logs(lines, dataset="d")


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "log.csv").write_text(LOG)
    return path


def check_a_log_gains_appended_features(problem, file):
    first = problem.upload(file, dataset="d", idempotency_key="k")["upload"]
    problem.put(features={"height": "number"})
    assert problem.upload(file, dataset="d")["duplicate"]

    problem.put(features={"age": "number"})
    retry = problem.upload(file, dataset="d", idempotency_key="k")
    assert retry["duplicate"]

    again = problem.upload(file, dataset="d")
    assert again["replaced"] == [first]
    assert not any("twice" in warning for warning in again["warnings"])
    for key in (None, "k"):
        assert problem.upload(file, dataset="d", idempotency_key=key)["upload"] == again["upload"]
    assert [(each["rows"], each["features"]) for each in problem.uploads()] == [(2, ["age"])]
    assert [each["rows"] for each in problem.datasets()] == [2]
    lines = problem.export_logs(file.with_name("out.csv")).read_text().splitlines()
    assert [line.split(",")[-2:] for line in lines] == [
        ["height", "age"],
        ["", "30.0"],
        ["", "41.0"],
    ]


def test_a_log_gains_appended_features(file):
    check_a_log_gains_appended_features(ctpsrl.Problem(**DECLARED), file)


def test_a_log_gains_appended_features_in_the_service(remote, file):
    remote.put(**DECLARED)
    check_a_log_gains_appended_features(remote, file)


def test_stored_lines_reach_the_learner_with_higher_better():
    problem = ctpsrl.Problem(
        observations=["new", "old"],
        actions=["a", "b"],
        reward={"min": 0, "max": 10},
        goal="min",
        features={"plan": "category", "age": "number"},
    )
    case = {"observation": "old", "action": "b"}
    problem.upload([case | {"reward": 2, "age": 30}, case | {"reward": None}], dataset="d")
    problem.upload([case | {"reward_sum": 10, "count": 4, "plan": "pro"}], dataset="d")
    lines = TrainingRows.join(
        list(StoredRows([stored_chunks(problem, "d")], state_of(problem).problem))
    )
    np.testing.assert_equal(lines.rewards, [0.8, np.nan, 1, 0])
    np.testing.assert_equal(lines.weights, [1, 1, 3, 1])
    np.testing.assert_equal(lines.contexts.numbers[:, 0], [30, np.nan, np.nan, np.nan])
    assert lines.contexts.categories.tolist() == [["old", None]] * 2 + [["old", "pro"]] * 2


def check_a_partition_that_is_a_feature_tells_logs_apart(problem, tmp_path):
    def upload(folder, plan):
        part = tmp_path / folder / f"plan={plan}" / "part-0.csv"
        part.parent.mkdir(parents=True, exist_ok=True)
        part.write_text("action,reward\na,1\nb,0\n")
        return problem.upload(tmp_path / folder, dataset="d")

    first = upload("monday", "pro")["upload"]
    problem.put(features={"plan": "category"})
    assert upload("monday", "pro")["replaced"] == [first]
    assert not upload("tuesday", "basic")["duplicate"]
    assert upload("wednesday", "pro")["duplicate"]
    groups = [each["observation"] for each in problem.report(by="plan")["items"]]
    assert sorted(groups) == ["plan = basic", "plan = pro"]
    assert [each["rows"] for each in problem.datasets()] == [4]


def test_a_partition_that_is_a_feature_tells_logs_apart(tmp_path):
    check_a_partition_that_is_a_feature_tells_logs_apart(ctpsrl.Problem(**DECLARED), tmp_path)


def test_a_partition_that_is_a_feature_tells_logs_apart_in_the_service(remote, tmp_path):
    remote.put(**DECLARED)
    check_a_partition_that_is_a_feature_tells_logs_apart(remote, tmp_path)


@pytest.mark.parametrize("age", [np.inf, -np.inf])
def test_the_service_names_an_infinite_feature(remote, age):
    remote.put(**DECLARED, features={"age": "number"})
    (agent := remote.agent("web")).put()
    case = {"features": {"age": age}}
    for call in (agent.decide, agent.odds):
        with pytest.raises(ctpsrl.RefusedError, match="'age'"):
            call(**case)
    for call in (agent.decide_batch, remote.segments):
        with pytest.raises(ctpsrl.RefusedError, match="'age'"):
            call([case])
