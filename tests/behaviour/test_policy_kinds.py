"""Rules, columns, stored policies and agents can be compared on every storage."""

from tests.comparisons.shop import (
    BIG_SPENDERS,
    DECLARATION,
    big_spenders,
    codes,
    customers,
    ends,
    figures,
    refusal,
    store,
)


def test_every_kind_of_policy_is_compared(declare):
    problem = declare(**DECLARATION, observations=["all"])
    log = customers(0, 1_200).assign(model_pick=big_spenders)
    store(problem, log, columns={"candidate": "model_pick"})
    by_rules = problem.compare(BIG_SPENDERS, "none")
    assert (by_rules["verdict"], by_rules["policy"]["side"]) == ("better", BIG_SPENDERS)
    assert ends(problem.compare({"column": "model_pick"}, "none")) == figures(by_rules)

    policy, agent = problem.policy("crm"), problem.agent("live")
    gain = policy.put()["gain"]["against_logs"]
    assert ends(problem.compare(policy, {"dataset": "test"})) == figures(gain)
    agent.put()
    found = problem.compare("none", agent)
    assert (found["verdict"], codes(found)) == ("worse", ["agent_retrained", "held_out"])
    assert refusal(problem, {"policy": "other"})[0] == "policy_not_found"
    assert refusal(problem, {"agent": "other"})[0] == "agent_not_found"
