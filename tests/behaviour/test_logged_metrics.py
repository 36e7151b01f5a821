"""Metrics are declared, stored with the rows of logs and exported, on every storage."""

import json

import pytest

from ctpsrl_client import RefusedError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LEFT = {"min": 0, "max": 1, "goal": "min", "default": 0}
CALLS = {"min": 0, "max": 5, "goal": "min", "default": None}


def visits(ids=range(60), **metrics):
    """Each metric is a function of the visit's number."""
    return [
        {
            "episode": f"visit-{k}",
            "unit": f"customer-{k}",
            "observation": "new",
            "action": "coupon" if k % 2 else "none",
            "reward": int(k * k % 7 < 2),
        }
        | {name: value(k) for name, value in metrics.items()}
        for k in ids
    ]


def exported(problem, folder, name):
    lines = problem.export_logs(folder / "rows.ndjson").read_text().splitlines()
    return {row["episode"]: row.get(name) for row in map(json.loads, lines)}


def by_visit(value, ids=range(60)):
    return {f"visit-{k}": value(k) for k in ids}


def code_of(call, *arguments, **options):
    with pytest.raises(RefusedError) as refused:
        call(*arguments, **options)
    return refused.value.code


def test_metrics_can_be_added_and_widened_and_nothing_else(declare):
    problem = declare(features={"age": "number"}, metrics={"left": LEFT})
    problem.put(metrics={"calls": CALLS, "left": LEFT | {"max": 2}})
    problem.put(metrics={"left": LEFT})
    declared = [("left", LEFT | {"max": 2}), ("calls", CALLS)]
    refusals = [
        ({"left": LEFT | {"goal": "max"}}, "problem_conflict"),
        ({"left": LEFT | {"default": None}}, "problem_conflict"),
        *(
            ({name: LEFT}, "invalid_metric")
            for name in ("Age", "LEFT", "reward", "unit", "metrics")
        ),
        ({"new": LEFT | {"max": 0}}, "invalid_request"),
        ({"new": LEFT | {"default": 2}}, "invalid_request"),
        ({"new": {"min": 0, "max": 1}}, "invalid_request"),
        ({f"m{k}": LEFT for k in range(19)}, "limit_exceeded"),
    ]
    for metrics, code in refusals:
        assert code_of(problem.put, metrics=metrics) == code, metrics
    assert code_of(problem.put, features={"left": "number"}) == "invalid_feature"
    assert list(problem.get()["metrics"].items()) == declared
    assert code_of(problem.compare, "coupon", "none", metric="lift") == "unknown_metric"


def test_the_same_file_brings_a_metric_that_was_declared_later(problem, tmp_path):
    rows, file = visits(left=lambda k: "yes" if k % 2 else ""), tmp_path / "visits.csv"
    file.write_text(
        "\n".join(",".join(map(str, row)) for row in [rows[0], *map(dict.values, rows)])
    )
    problem.put_dataset("test", confounded=False)
    problem.upload(file, dataset="test")
    problem.put(metrics={"left": LEFT})
    assert code_of(problem.compare, "coupon", "none", metric="left") == "metric_not_measured"

    assert not problem.upload(file, dataset="test")["duplicate"]
    assert problem.upload(file, dataset="test")["duplicate"]
    assert problem.datasets()[0]["rows"] == 60
    found = problem.compare("coupon", "none", metric="left")
    assert (found["estimate"], found["verdict"]) == (1, "worse")


def test_values_survive_repeats_erasure_and_a_round_trip(declare, tmp_path):
    problem = declare(metrics={"left": LEFT, "calls": CALLS})
    problem.upload(visits(), dataset="test")
    receipt = problem.upload(visits(left=lambda k: k % 2 or None), dataset="test")
    assert (receipt["already_held"], receipt["updated"]) == (60, 60)
    for calls in (lambda k: 1), (lambda k: None if k < 30 else 2):
        problem.upload(visits(range(80), calls=calls), dataset="test")
    assert problem.upload(visits(), dataset="test")["duplicate"]
    left = by_visit(lambda k: k % 2 if k < 60 else None, range(80))
    assert exported(problem, tmp_path, "left") == left
    assert exported(problem, tmp_path, "calls") == by_visit(lambda k: 1 + (k >= 30), range(80))

    file = problem.export_logs(tmp_path / "rows.csv")
    problem.upload(file, if_exists="replace")
    assert exported(problem, tmp_path, "left") == left

    bad = visits(range(80, 83), left=lambda k: k - 80)
    with pytest.raises(RefusedError, match="3, column 'left': '2' is not between 0 and 1"):
        problem.upload(bad, dataset="test")
    problem.erase(units=["customer-1"])
    assert [*exported(problem, tmp_path, "left").values()] == [*left.values()]
