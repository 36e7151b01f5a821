"""The account of an agent's limit counts each decision once, on every storage."""

import pytest

from ctpsrl_client import RefusedError

FIFTH = {"actions": ["coupon"], "share": 0.2}


def requests(count, **fields):
    return [
        {"episode": f"e{k}", "unit": f"u{k}", "observation": "new"} | fields for k in range(count)
    ]


def counted(agent):
    status = agent.get()["limit_status"]
    return status["decisions"], round((status["used"] or 0) * status["decisions"])


def actions(given):
    return [each["action"] for each in given]


def test_a_replay_counts_once_and_a_fallback_is_taken_back(agent):
    agent.put(limit=FIFTH)
    asked = requests(100, baseline="none")
    given = actions(agent.decide_batch(asked + asked))
    assert given[:100] == given[100:] == actions(agent.decide_batch(asked))
    assert given[:100] == actions(agent.decisions())
    coupons = given[:100].count("coupon")
    assert counted(agent) == (100, coupons) == (100, pytest.approx(20, abs=1))
    for _ in range(2):
        agent.decide_batch([asked[given.index("coupon")] | {"fallback": True}])
        assert counted(agent) == (99, coupons - 1)


def test_erased_customers_still_count(problem, agent):
    agent.put(limit=FIFTH)
    agent.decide_batch(requests(50))
    before = counted(agent)
    problem.erase(units=[f"u{k}" for k in range(50)])
    assert counted(agent) == before
    again = actions(agent.decide_batch(requests(50))).count("coupon")
    assert counted(agent) == (100, before[1] + again) == (100, pytest.approx(20, abs=4))


def test_only_another_limit_begins_a_new_account(agent):
    assert agent.get()["limit_status"] is None
    agent.put(limit=FIFTH)
    agent.decide_batch(requests(50))
    assert agent.put(limit=FIFTH, doubt=0.1)["limit_status"]["decisions"] == 50
    assert agent.put(limit=FIFTH | {"share": 0.1})["limit_status"]["used"] is None
    agent.decide_batch([{"observation": "new"}] * 100)
    assert counted(agent) == (100, pytest.approx(10, abs=1))
    assert agent.put(limit=None)["limit_status"] is None
    assert actions(agent.decide_batch([{"observation": "new"}] * 100)).count("coupon") > 30


def test_the_problem_cannot_put_a_limit_out_of_reach(problem, agent):
    problem.put(costs={"coupon": 0.1})
    agent.put(limit={"cost": 0.02})
    before = problem.get()
    only_coupons = {"new": ["coupon"], "regular": ["coupon"]}
    for change in (
        {"costs": {"none": 0.1, "coupon": 0.2}},
        {"costs": {}},
        {"available": only_coupons},
    ):
        with pytest.raises(RefusedError, match="limit of the agent 'web'"):
            problem.put(**change)
    assert problem.get() == before
    agent.decide_batch(requests(100))
    problem.put(costs={"coupon": 0.2})
    given = agent.decide_batch([{"observation": "new"}] * 100)
    assert actions(given).count("coupon") == pytest.approx(10, abs=1)
    assert agent.get()["limit_status"]["used"] == pytest.approx(0.02, rel=0.06)
