"""Declaring costs with an import, and with the command `ctpsrl costs`."""

import pytest

import ctpsrl as library

LOG = "action,reward,count\nnone,1,200\nnone,0,800\na=b,1,400\na=b,0,600\n"


def test_costs_are_imported_listed_and_removed(
    imported, reported, ctpsrl, problem, service_url, name
):
    said = imported({"test.csv": LOG}, "--unconfounded", "--cost", "a=b=0.30").text
    assert "'a=b' costs 0.3" in said
    said = reported().text
    assert "'none' raises the mean reward net of costs by 0.100 over 'a=b'" in said
    assert "Mean reward net of costs" in said

    where = name, "--url", service_url
    imported({"test.csv": LOG})
    for spec, reason in (("none", "ACTION=COST"), ("none=-1", "from 0"), ("x=1", "not declared")):
        assert reason in ctpsrl("costs", *where, "--cost", spec, fails=True).text
    assert "twice" in ctpsrl("costs", *where, *["--cost", "none=1"] * 2, fails=True).text
    assert ctpsrl("costs", *where).text == "a=b: 0.3"
    imported({"test.csv": LOG}, "--cost", "none=2")
    assert problem.get()["costs"] == {"none": 2}
    assert ctpsrl("costs", *where, "--cost", "none=0").text == "No action has a cost."


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_library_takes_costs_with_a_log():
    rows = [{"action": action, "reward": 1} for action in (0, 1)]
    problem = library.Problem.from_logs(rows, dataset="a", reward={"values": [0, 1]}, costs={1: 3})
    assert problem.get()["costs"] == {"1": 3}
