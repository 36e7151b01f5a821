"""Storing, applying and erasing from policies."""

import json

import pytest

from ctpsrl.app.targeting import policies
from ctpsrl_client import RefusedError
from tests.targeting import shop

CASES = shop.customers(40, seed=3)
STORAGES = ["memory", pytest.param("sqlite", marks=pytest.mark.slow), "postgresql"]


def code_of(call, *arguments, **options):
    with pytest.raises(RefusedError) as raised:
        call(*arguments, **options)
    return raised.value.code


@pytest.mark.parametrize("declare", STORAGES, indirect=True)
def test_a_policys_whole_life(declare, tmp_path):
    problem = declare(**shop.DECLARATION)
    policy = problem.policy("crm")
    assert code_of(policy.put) == "too_few_rows"
    for call, *arguments in ([policy.get], [policy.sql], [policy.delete], [policy.assign, CASES]):
        assert code_of(call, *arguments) == "policy_not_found"
    assert problem.policies() == []

    shop.with_log(problem)
    first = policy.put(form="model", limit=shop.LIMIT)
    assert (first["out_of_date"], first["observation_columns"]) == (False, ["Segment"])
    assert [first] == [policy.get()] == [policy.put()] == problem.policies()
    reference, sql = shop.fitted().policy("model"), policy.sql()
    assigned = reference.assign(CASES)
    assert sql == reference.sql()
    assert policy.assign(CASES) == policy.assign(CASES.to_dict("records")) == assigned
    assert policy.assign([]) == []
    CASES.to_csv(file := tmp_path / "cases.csv", index=False)
    assert policy.assign(file, to=tmp_path / "own.csv") == assigned.summary
    reference.assign(file, to=tmp_path / "reference.csv")
    assert (tmp_path / "own.csv").read_bytes() == (tmp_path / "reference.csv").read_bytes()
    assert code_of(policy.assign, CASES.assign(Segment="vip"), to=file) == "invalid_cases"
    assert policy.assign(file) == assigned

    # Staff can get nothing but `none`, so the first limit fails only once the fit has begun.
    refused = {
        "limit_unreachable": {"limit": {"actions": ["none"], "share": 0.01}},
        "unknown_action": {"limit": {"actions": ["gift"], "share": 0.5}},
        "invalid_request": {"depth": -1},
    }
    for code, settings in refused.items():
        assert code_of(policy.put, **settings) == code
    assert (policy.get(), policy.sql()) == (first, sql)

    more = shop.log(300, seed=1).drop(columns="id")
    problem.upload(more, dataset="test", columns={"observation": "Segment"})
    assert policy.get() == first | {"out_of_date": True}
    again = policy.assign(CASES)
    assert (again, again.summary["out_of_date"]) == (assigned, True)
    second = policy.put()
    assert (second["out_of_date"], second["limit"]) == (False, shop.LIMIT)
    assert second["training_rows"] + second["held_out_rows"] == 1800
    assert policy.assign(CASES) != assigned

    policy.delete()
    assert code_of(policy.assign, CASES) == "policy_not_found"
    assert problem.policies() == []


def with_a_private_channel(problem):
    """The channel that does not respond belongs to the customers `ann` and `bob` alone."""
    log = shop.log(600)
    is_private = log["channel"] == "café"
    units = log["id"].mask(is_private, ["ann", "bob"] * 300)
    log = log.assign(unit=units, channel=log["channel"].mask(is_private, "ann@example.com"))
    log = log.assign(reward=(log["action"] == "none") == is_private).drop(columns="id")
    problem.upload(log, dataset="test", columns={"observation": "Segment", "cluster": []})
    problem.put_dataset("test", confounded=False)
    return problem


def everything_about(policy):
    return json.dumps(policy.get()) + policy.sql()


@pytest.mark.slow
def test_a_category_goes_with_its_last_customer_and_a_policy_with_its_problem(declare):
    problem = with_a_private_channel(declare(**shop.DECLARATION))
    policy = problem.policy("crm")
    assert "ann@" in policy.put(depth=1)["rules"][0]["statement"]
    before = policy.assign(CASES)

    problem.erase(units=["ann", "000001"])
    assert "ann@" in policy.sql()
    problem.erase(units="bob")
    assert "ann@" not in everything_about(policy)
    assert policy.assign(CASES) == before

    problem.delete()
    assert code_of(policy.get) == "problem_not_found"
    problem.put(**shop.DECLARATION)
    assert (problem.policies(), code_of(policy.sql)) == ([], "policy_not_found")


@pytest.mark.slow
@pytest.mark.parametrize("declare", ["memory"], indirect=True)
def test_a_category_that_is_erased_during_a_fit_is_not_stored(declare, monkeypatch):
    problem, learn = with_a_private_channel(declare(**shop.DECLARATION)), policies.learn

    def erase_meanwhile(task):
        learned = learn(task)
        assert b"ann@" in learned.policy.to_bytes()
        problem.erase(units=["ann", "bob"])
        return learned

    monkeypatch.setattr(policies, "learn", erase_meanwhile)
    assert "ann@" not in json.dumps(problem.policy("crm").put(form="model"))
    assert "ann@" not in everything_about(problem.policy("crm"))
