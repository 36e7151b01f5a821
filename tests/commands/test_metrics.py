"""Declaring metrics with an import and with `ctpsrl metrics`, and comparing by one."""

import pytest

import ctpsrl as library

LOG = "action,reward,count,left\nnone,1,200,\nnone,0,800,\ncoupon,1,900,\ncoupon,0,100,yes\n"


def test_metrics_are_imported_listed_and_compared(imported, ctpsrl, service_url, name):
    where, left = (name, "--url", service_url), "left=0..1,min,default=0"
    said = imported({"test.csv": LOG}, "--unconfounded", "--metric", left, "--metric", "x=0..2,max")
    assert "The metric 'left' is between 0 and 1, lower is better, 0 where" in said.text
    assert "There is no column 'x' to read as a metric" in said.text
    said = ctpsrl("compare", name, "coupon", "none", *where[1:], "--metric", "left")
    assert "'none' lowers the left rate by 10.0 points" in said.text
    assert "x: between 0 and 9," in ctpsrl("metrics", *where, "--metric", "x=0..9,max").text
    said = imported({"test.csv": LOG}, "--features", "left", fails=True)
    assert "is a metric, and so an outcome" in said.text


def test_the_library_takes_metrics_with_a_log():
    rows = [{"action": action, "reward": 1, "left": action, "count": 50} for action in (0, 1)]
    metrics = {name: {"min": 0, "max": 1, "goal": "min"} for name in ("left", "lfet")}
    with pytest.warns(UserWarning) as warned:  # noqa: PT030
        problem = library.Problem.from_logs(rows, dataset="a", metrics=metrics)
    assert any("no column 'lfet'" in str(each.message) for each in warned)
    assert problem.compare(1, 0, metric="left", gamma=1)["verdict"] == "worse"
