"""The report of a problem with features, through the library."""

import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest

import ctpsrl
from ctpsrl.agent.segments import SafePolicy
from ctpsrl.inference.segments import partition, sample
from ctpsrl.learners.base import Case
from ctpsrl_client import RefusedError
from tests.library.internals import partition_in, state_of
from tests.support.results import all_advice

FEATURES = {"age": "number", "country": "category"}
COUNTRIES = ["FR", "DE", "IT", "ES", "New Zealand"]


def declared(features=FEATURES, **changes):
    usual = {"actions": ["none", "coupon"], "reward": {"values": [0, 1]}, "features": features}
    return ctpsrl.Problem(**usual | changes)


def experiment(lines=6000, seed=0, works=lambda log: log.age < 40, lift=0.3):
    """A randomised log. A coupon helps where it `works`, and harms elsewhere."""
    generator = np.random.default_rng(seed)
    log = pd.DataFrame(
        {
            "age": generator.integers(18, 70, lines).astype(float),
            "country": generator.choice(COUNTRIES, lines),
            "action": generator.choice(["none", "coupon"], lines),
        }
    )
    log.loc[generator.random(lines) < 0.1, "age"] = np.nan
    chance = 0.5 + (log.action == "coupon") * np.where(works(log), lift, -lift)
    return log.assign(reward=(generator.random(lines) < chance).astype(int))


def holding(*logs, problem=None, confounded=False, **options):
    problem = problem or declared()
    with warnings.catch_warnings(action="ignore"):
        for log in logs:
            problem.upload(log, dataset="test", **options)
    problem.put_dataset("test", confounded=confounded)
    return problem


def safe(report):
    return {item["observation"]: item["safe_action"] for item in report["items"]}


def rows(report):
    return {i["observation"]: sum(a["rows"] for a in i["actions"]) for i in report["items"]}


def placed(problem, cases, **options):
    return [item["observation"] for item in problem.segments(cases, **options)["items"]]


def test_a_segment_is_found_where_an_action_works():
    problem = holding(experiment())
    report = problem.report()
    assert safe(report) == {"age < 40": "coupon", "age >= 40 or missing": "none"}
    assert report["summary"]["decided"] == 2
    searched = int(re.search(r"([\d,]+) rows went", all_advice(report))[1].replace(",", ""))
    assert searched + sum(rows(report).values()) == 6000
    assert searched == pytest.approx(2000, abs=4 * np.sqrt(6000 * 2 / 9))
    assert "applies to the mean of its segment" in all_advice(report)
    cases = [{"features": {"age": age, "country": "unseen"}} for age in (39.9, 40, None)] + [{}]
    assert placed(problem, cases) == ["age < 40", *["age >= 40 or missing"] * 3]
    assert [item["observation"] for item in problem.bounds()["items"]] == [
        problem.get()["observations"][0]
    ] * 2


def test_categories_and_missing_values_make_rules():
    problem = holding(experiment(works=lambda log: log.country.isin(["FR", "New Zealand"])))
    unseen, french = placed(problem, [{"features": {"country": c}} for c in ("PT", "FR")])
    assert french == 'country in (FR, "New Zealand")'
    assert unseen == 'country not in (FR, "New Zealand") or missing'
    assert safe(problem.report()) == {french: "coupon", unseen: "none"}
    problem = holding(experiment(works=lambda log: log.age.isna()))
    assert safe(problem.report()) == {"age is missing": "coupon", "age is known": "none"}


def test_conditions_on_one_feature_are_joined():
    problem = holding(experiment(12_000, works=lambda log: log.age.between(30, 49)))
    assert [rule for rule, action in safe(problem.report()).items() if action == "coupon"] == [
        "30 <= age < 50"
    ]


def test_policies_that_differ_decide_what_the_whole_leaves_open():
    log, problem = experiment(lift=0.4), declared()
    right = (log.age < 40) == (log.action == "coupon")
    problem.upload(log[right], dataset="people")
    problem.upload(log[~right], dataset="rule")
    assert problem.report()["summary"]["decided"] == 2
    plain = declared(None)
    for name, part in (("people", log[right]), ("rule", log[~right])):
        plain.upload(part[["action", "reward"]], dataset=name)
    assert plain.report()["summary"]["ruled_out"] == 0


@pytest.mark.parametrize("most", [partition._SAMPLE_ROWS, 1500])
def test_order_and_grouping_of_lines_change_nothing(monkeypatch, most):
    monkeypatch.setattr(partition, "_SAMPLE_ROWS", most)
    log = experiment()
    expected = holding(log).report()
    assert len(expected["items"]) > 1
    monkeypatch.setattr(sample, "_KEYS_AT_ONCE", 500)
    monkeypatch.setattr(sample, "_PARTS_BEFORE_JOINING", 2)
    shuffled = log.sample(frac=1, random_state=1)
    counted = log.groupby(list(log), dropna=False).size().reset_index(name="count")
    cells = log.groupby(["age", "country", "action"], dropna=False).reward
    totals = cells.agg(count="size", reward_sum="sum").reset_index()
    for logs in ([shuffled[4000:], shuffled[:4000]], [counted], [totals]):
        found = holding(*logs).report()
        for field in ("items", "advice", "more_advice"):
            assert found[field] == expected[field]
    other = holding(log, problem=declared(actions=["coupon", "none"]))
    other.put(features={"later": "number"})
    assert rows(other.report()) == rows(expected)


def test_few_lines_cost_nothing_and_a_vain_search_little():
    def widths(problem):
        [item] = problem.report()["items"]
        return np.array([action["upper"] - action["lower"] for action in item["actions"]])

    for lines, least, most in ((299, 1, 1), (3000, 1.01, 1.1)):
        log = experiment(lines, lift=0)
        ratio = widths(holding(log)) / widths(holding(log, problem=declared(None)))
        assert np.all((least <= ratio) & (ratio <= most))


def test_a_feature_that_moves_all_actions_alike_divides_nothing():
    log = experiment(lift=0)
    log["reward"] *= log.country != "FR"
    assert len(holding(log).report()["items"]) == 1


def test_segments_lie_within_labels_and_a_whole_label_keeps_all_its_lines():
    labels = ["new", "returning", "lost"]
    logs = experiment().assign(observation="new"), experiment(900, 1, lift=0)
    problem = holding(
        logs[0], logs[1].assign(observation="returning"), problem=declared(observations=labels)
    )
    found = rows(problem.report())
    assert list(found) == ["new: age < 40", "new: age >= 40 or missing", "returning", "lost"]
    assert (found["returning"], found["lost"]) == (900, 0)
    assert list(rows(problem.report(observations="new"))) == list(found)[:2]
    assert list(rows(problem.report(observations="new: age < 40"))) == ["new: age < 40"]
    assert placed(problem, [{"observation": "returning"}]) == ["returning"]
    grouped = rows(problem.report(by="country"))
    assert (len(grouped), grouped["lost"], sum(grouped.values())) == (11, 0, 6900)


def test_a_range_of_costs_is_divided_but_not_its_totals():
    log = experiment()
    log["reward"] = 10 - 7.3 * log.reward - log.age.fillna(0) / 100
    costs = {"reward": {"min": 0, "max": 10}, "goal": "min"}
    report = holding(log, problem=declared(**costs)).report()
    assert safe(report) == {"age < 40": "coupon", "age >= 40 or missing": "none"}
    cells = log.groupby(["age", "country", "action"], dropna=False).reward
    totals = cells.agg(count="size", reward_sum="sum").reset_index()
    problem = holding(totals, problem=declared(**costs))
    assert list(rows(problem.report()).values()) == [6000]
    assert "No segments were sought in 'test'" in all_advice(problem.report())
    assert rows(problem.report(by="age")) == rows(holding(experiment()).report(by="age"))


def test_own_groups_are_bounded_as_labels_would_be():
    log = experiment(2000)
    log["reward"] = log.reward.mask(log.index % 10 == 0)
    problem = holding(log)
    labelled = declared(None, observations=sorted(COUNTRIES))
    expected = holding(log.rename(columns={"country": "observation"}), problem=labelled).report()
    found = problem.report(by="country")
    assert [i["actions"] for i in found["items"]] == [i["actions"] for i in expected["items"]]
    ages = rows(problem.report(by="age"))
    assert ages.pop("age is missing") == log.age.isna().sum()
    assert ages == {rule: len(log.query(rule)) for rule in ages}
    assert list(ages.values()) == pytest.approx([log.age.count() / 4] * 4, rel=0.25)
    both = ["country", "age"]
    assert pd.Series(placed(problem, log, by=both)).value_counts().to_dict() == rows(
        problem.report(by=both)
    )


def test_many_categories_make_a_bounded_number_of_groups():
    log = experiment(1000)
    found = rows(holding(log.assign(country=[f"u{n}" for n in log.index])).report(by="country"))
    assert (len(found), found["country is any other"]) == (51, 950)


def test_a_feature_that_predicts_the_action_is_warned_of_if_declared_unconfounded():
    log = experiment()
    assert "declared unconfounded" not in all_advice(holding(log).report())
    log = log[(log.country != "FR") | (log.action == "coupon") | (log.index % 2 == 0)]
    for by in (None, "age"):
        warning = holding(log).report(by=by)["warnings"][0]
        assert "'country' predicts the action. Where country = FR" in warning
        assert 'known_beforehand=["country"]' in warning
    assert "declared unconfounded" not in all_advice(holding(log, confounded=True).report())
    labelled = declared(observations=COUNTRIES)
    within = holding(log.assign(observation=log.country), problem=labelled)
    assert "declared unconfounded" not in all_advice(within.report())


def test_the_report_follows_the_logs():
    problem = declared()
    assert "There are no logged rows" in all_advice(problem.report(by="age"))
    assert placed(problem, [{}]) == problem.get()["observations"]
    holding(experiment(), problem=problem)
    assert len(problem.report()["items"]) == 2
    problem.withdraw(problem.uploads()[0]["upload"])
    assert list(rows(problem.report()).values()) == [0]


def test_a_loaded_agents_problem_says_that_it_has_no_lines(tmp_path):
    problem = ctpsrl.Agent.load(holding(experiment()).agent().save(tmp_path / "agent")).problem
    for by in (None, "age"):
        report = problem.report(by=by)
        assert list(rows(report).values()) == [6000]
        assert "keeps the counts of 'test' but no rows" in all_advice(report)


@pytest.mark.parametrize(
    ("call", "code", "named"),
    [
        (lambda p: p.report(by="agee"), "unknown_feature", "'agee'"),
        (lambda p: p.report(observations="age < 1"), "unknown_observation", "'age < 1'"),
        (lambda p: p.report(step=1), "step_past_horizon", "Step 1"),
        (
            lambda p: p.segments([{}, {"features": {"x": 1}}]),
            "unknown_feature",
            "1: The feature 'x'",
        ),
        (lambda p: p.segments([{"features": {"age": "old"}}]), "invalid_feature", "'age'"),
        (lambda p: p.segments([{"features": {"age": 10**400}}]), "invalid_feature", "'age'"),
        (lambda p: p.segments([{"features": {"age": np.inf}}]), "invalid_request", "features.age"),
        (lambda p: p.segments([{"features": {"country": [1]}}]), "invalid_request", "country"),
        (lambda _: declared(None).report(by="age"), "unknown_feature", "has no features"),
    ],
)
def test_wrong_input_is_named(call, code, named):
    with pytest.raises(RefusedError, match=named) as refusal:
        call(declared())
    assert (refusal.value.status, refusal.value.code) == (422, code)


def test_the_safe_policy_is_the_reports_and_survives_as_data():
    log = experiment(works=lambda log: (log.age < 40) & (log.country != "FR"))
    problem = holding(log)
    best = safe(problem.report())
    data = json.loads(json.dumps(SafePolicy.of(partition_in(problem), 0.95).as_data()))
    texts = log[list(FEATURES)][:200].to_json(orient="records", lines=True)
    cases = [Case(0, text) for text in texts.splitlines()]
    expected = [best[rule] for rule in placed(problem, log[:200])]
    problem.put(actions=["gift"], observations=["later"])
    spec = state_of(problem).problem
    policy = SafePolicy.of_data(data, spec)
    ranked = policy.rank(spec, cases)
    assert [spec.actions[a] for a in ranked[:, 0]] == expected
    assert set(ranked[:, 2]) == {2}
    assert policy.rank(spec, [Case(1, None)]).tolist() == [[0, 1, 2]]
    two = [[0, 1]] * 2
    for wrong in (
        None,
        data | {"rankings": data["rankings"][1:]},
        {"trees": [None], "rankings": [[0, 0]]},
        {"trees": [[2, 1.0, True, None, None]], "rankings": two},
        {"trees": [[1, 1.0, True, None, None]], "rankings": two},
        {"trees": [[0, ["FR"], True, None, None]], "rankings": two},
    ):
        with pytest.raises(ValueError, match="A s"):
            SafePolicy.of_data(wrong, spec)
