import numpy as np
import pyarrow as pa
import pytest
from sklearn.tree import DecisionTreeClassifier

import ctpsrl
from ctpsrl_client import Client
from tests.comparisons.shop import (
    BIG_SPENDERS,
    DECLARATION,
    big_spenders,
    codes,
    customers,
    ends,
    figures,
    refusal,
    shop,
    store,
)

LOG = customers(0, 1_500)


@pytest.fixture(scope="module")
def problem():
    return shop(LOG)


def rules(*pairs, otherwise="none"):
    return {"rules": [{"when": w, "action": a} for w, a in pairs], "otherwise": otherwise}


def test_rules_on_the_observation_equal_a_policy_by_observation():
    log = LOG.rename(columns={"channel": "observation"})
    labels = ["Web", "Phone", "In store"]
    declared = {"observations": labels, "features": {"history": "number"}}
    problem = shop(log, **declared, costs={"coupon": 0.05})
    by_label = {"actions": {"Web": "coupon", "Phone": "none", "In store": "none"}}
    for options in ({}, {"observations": ["Web", "Phone"]}, {"among": {"action": "none"}}):
        found = problem.compare({"dataset": "test"}, rules(("Web", "coupon")), **options)
        expected = problem.compare({"dataset": "test"}, by_label, **options)
        assert ends(found) == figures(expected)
        assert [*map(ends, found["items"])] == [*map(figures, expected["items"])]


def test_the_first_rule_that_applies_decides(problem):
    shadowed = "history < 100 and channel in (Web, Phone)"
    ordered = rules(("history < 350", "none"), (shadowed, "coupon"), otherwise="coupon")
    found = problem.compare(ordered, "none")
    assert ends(found) == figures(problem.compare(BIG_SPENDERS, "none"))
    assert found["verdict"] == "better"
    assert "No logged row is decided by rule 2" in found["statement"]
    assert found["policy"]["side"] == ordered
    assert "2. history &lt; 100" in found._repr_html_()


def test_a_null_action_leaves_the_decision_as_logged(problem):
    found = problem.compare(rules(("history < 0", "none"), otherwise=None), {"dataset": "test"})
    assert ends(found) == [0, 0, 0]


@pytest.mark.parametrize(
    ("side", "code", "cause"),
    [
        (rules(("channel = web", "none")), "unknown_category", "The logs spell it 'Web'"),
        (rules(("channel = Post", "none")), "unknown_category", "Its categories are"),
        (rules(("history > 1", "none"), ("age > 1", "none")), "unknown_feature", "Rule 2, "),
        (rules(("history > 1", "call")), "unknown_action", "'call'"),
        (rules((None, "coupon")), "invalid_request", "nothing can follow it"),
        ({"rules": BIG_SPENDERS["rules"]}, "invalid_request", "Give `otherwise`"),
        ({"dataset": "test", "otherwise": "none"}, "invalid_request", "belongs with"),
        (rules(*[("history > 1", "none")] * 101), "limit_exceeded", "100"),
        (rules(("x" * 50_001, "none")), "limit_exceeded", "50,000 characters"),
        (lambda table: table["history"] > 350, "unknown_action", "numpy.where(picked"),
        (lambda table: table["history"] / 700, "unknown_action", "numpy.where(score"),
        (lambda table: [None] * len(table), "unknown_action", "a missing value"),
        (lambda _: "coupon", "invalid_policy_output", "each of the table's 1,500 rows"),
        (lambda table: big_spenders(table)[1:], "invalid_policy_output", "(1499,)"),
    ],
)
def test_a_faulty_policy_is_refused_with_the_cause(problem, side, code, cause):
    found, detail = refusal(problem, "none", side)
    assert found == code
    assert cause in detail


def test_an_action_must_be_available_in_the_cases_that_are_asked_about():
    log = LOG.assign(observation=np.where(LOG["channel"] == "Web", "web", "other"))
    log = log[(log["observation"] == "web") | (log["action"] == "none")]
    problem = shop(log, columns={}, observations=["web", "other"], available={"other": ["none"]})
    assert refusal(problem, BIG_SPENDERS)[0] == refusal(problem, big_spenders)[0]
    assert refusal(problem, BIG_SPENDERS)[0] == "unavailable_action"
    assert problem.compare(BIG_SPENDERS, "none", observations="web")["verdict"] == "better"


def test_no_policy_may_use_what_was_recorded_after_the_action():
    log = LOG.assign(opened=(LOG["action"] == "coupon") * (LOG["history"] % 1 > 0.5) * 1)
    with pytest.warns(UserWarning, match="predicts the action"):
        problem = shop(log, features=DECLARATION["features"] | {"opened": "number"})
    tree = DecisionTreeClassifier().fit(log[["opened"]], log["action"])
    for side in (rules(("opened = 1", "coupon")), tree):
        code, detail = refusal(problem, side)
        assert code == "feature_not_in_use"
        assert "'opened'" in detail
    with pytest.raises(KeyError, match=r"left out \['opened'\]"):
        problem.compare(lambda table: table["opened"], "none")


@pytest.mark.slow
def test_rules_are_not_applied_to_a_log_that_lacks_their_feature():
    problem = shop(LOG)
    with pytest.warns(UserWarning, match="history"):
        store(problem, customers(1, 200).drop(columns="history"), "other")
    assert refusal(problem, BIG_SPENDERS)[0] == "absent_feature"
    assert problem.compare(BIG_SPENDERS, "none", datasets="test")["verdict"] == "better"
    assert "absent_features" in codes(problem.compare(big_spenders, "none"))


def test_these_kinds_need_horizon_1_and_rows():
    episodes, empty = ctpsrl.Problem(**DECLARATION, horizon=2), ctpsrl.Problem(**DECLARATION)
    for side in (BIG_SPENDERS, big_spenders, {"column": "c"}, {"policy": "p"}, {"agent": "a"}):
        code, detail = refusal(episodes, "none", side)
        assert code == "needs_horizon_1"
        assert "create an agent" in detail
        assert refusal(empty, side)[0] == "needs_rows"


def test_a_function_gets_its_own_copy_of_the_features_in_their_order(problem):
    def reordering(table):
        assert [*table.columns] == ["history", "channel"]
        assert sorted(table["history"]) == sorted(LOG["history"])
        picks = table.assign(pick=big_spenders(table)).sort_values("history")["pick"]
        table.loc[:, "history"] = 0.0
        return picks

    found = problem.compare(reordering, "none")
    assert ends(found) == figures(problem.compare(BIG_SPENDERS, "none"))
    assert found["policy"]["name"] == "the function 'reordering'"
    assert "not_trained_on_logs" in codes(found, "assumptions")


def test_without_pandas_a_function_gets_an_arrow_table(problem, monkeypatch):
    def policy(table):
        assert isinstance(table, pa.Table)
        return pa.array(np.where(table["history"].to_numpy() >= 350, "coupon", "none"))

    monkeypatch.setattr("ctpsrl.reports.comparisons.by_case.own_models.find_spec", lambda _: None)
    assert ends(problem.compare(policy, "none")) == figures(problem.compare(BIG_SPENDERS, "none"))


def test_a_model_gets_the_columns_that_it_was_fitted_on(problem):
    other = customers(1, 500).assign(income=1)
    tree = DecisionTreeClassifier().fit(other[["history"]], big_spenders(other))
    cut = rules((f"history > {tree.tree_.threshold[0]}", "coupon"))
    assert ends(problem.compare(tree, "none")) == figures(problem.compare(cut, "none"))
    tree.fit(other[["history", "income"]], big_spenders(other))
    assert refusal(problem, tree)[0] == "unknown_feature"


@pytest.mark.parametrize("labels", [["1", "0"], ["true", "false"], ["Yes", "No"]])
def test_flags_and_numbers_name_the_actions_that_are_spelled_like_them(labels):
    log = LOG.assign(action=np.where(LOG["action"] == "coupon", *labels))
    flagged = shop(log, columns={}, actions=labels)
    expected = flagged.compare(rules(("history >= 350", labels[0]), otherwise=labels[1]), labels[1])
    for kind in (bool, int, float):
        found = flagged.compare(lambda t, k=kind: (t["history"] >= 350).astype(k), labels[1])
        assert ends(found) == figures(expected)


def test_a_function_that_remembers_the_logged_actions_is_refused(problem):
    won = LOG[LOG["reward"] == 1].groupby("history")["action"].first()
    assert refusal(problem, lambda t: t["history"].map(won).fillna("none"))[0] == (
        "predicts_logged_action"
    )


def test_an_error_of_the_function_is_raised_as_it_is(problem):
    with pytest.raises(ZeroDivisionError):
        problem.compare(lambda _: 1 / 0, "none")


def test_the_client_says_what_to_do_in_place_of_a_function(service_url):
    with Client(service_url) as client, pytest.raises(TypeError, match="candidate"):
        client.problem("shop").compare(big_spenders, "none")
