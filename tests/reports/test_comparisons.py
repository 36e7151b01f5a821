"""Is B better, and how much hidden bias would change that?"""

import numpy as np
import pandas as pd
import pytest

import ctpsrl
from ctpsrl.domain import limits
from ctpsrl.reports.comparisons import headline
from ctpsrl_client import RefusedError
from tests.support.results import all_advice

STAFF = {"dataset": "staff"}


def lines(observation="all", **actions):
    """Each action has its successes and its lines."""
    return [
        {"observation": observation, "action": action, "reward": reward, "count": count}
        for action, (hits, total) in actions.items()
        for reward, count in ((1, hits), (0, total - hits))
        if count
    ]


def shop(observations=("all",), goal="max", **datasets):
    """A dataset called `test` is randomised."""
    actions, reward = ["none", "coupon"], {"values": [0, 1]}
    problem = ctpsrl.Problem(observations=observations, actions=actions, reward=reward, goal=goal)
    for name, log in datasets.items():
        problem.upload(log, dataset=name)
        problem.put_dataset(name, confounded=name != "test")
    return problem


def codes(answer):
    return {each["code"] for each in answer["assumptions"]}


USUAL = lines(none=(600, 6000), coupon=(1200, 4000))


def test_a_randomised_test_gets_the_textbook_answer():
    problem = shop(test=lines(none=(1000, 2000), coupon=(1120, 2000)))
    found = problem.compare("coupon", "none")
    error = np.sqrt((0.5 * 0.5 + 0.56 * 0.44) / 2000)
    assert (found["verdict"], found["breakdown_gamma"]) == ("better", None)
    assert (found["estimate"], found["standard_error"]) == pytest.approx((0.06, error), rel=1e-3)
    assert 1 < (found["upper"] - found["lower"]) / (2 * 1.96 * error) < 1.05
    assert found["policy"]["lower"] < 0.56 < found["policy"]["upper"]
    assert problem.compare("none", "coupon")["verdict"] == "worse"
    assert problem.compare("coupon", "none") == found

    report = problem.report()
    assert report["answer"].startswith(
        "'coupon' raises the reward rate by 6.0 points over 'none' ("
    )
    assert {"no_hidden_bias", "picked_from_data", "one_look"} <= codes(report)
    assert report["comparisons"][0]["lower"] < found["lower"]
    assert "decide nothing" not in all_advice(report)
    assert "Another log" not in all_advice(report)


def test_sentences_name_the_reward_column_if_the_uploads_agree_on_it():
    problem = shop()
    visits = pd.DataFrame(USUAL).rename(columns={"reward": "visit"})
    problem.upload(visits, dataset="staff", columns={"reward": "visit"})
    assert "raises the visit rate by 20.0 points" in problem.compare("coupon", "none")["statement"]
    problem.upload(lines(none=(6, 60), coupon=(12, 40)), dataset="staff")
    assert "raises the reward rate by" in problem.compare("coupon", "none")["statement"]


def test_a_report_gives_two_pieces_of_advice_and_keeps_the_rest():
    report = shop(staff=USUAL).report(confidence=0)
    assert len(report["advice"]) == 2
    assert report["advice"][1].startswith("With no limit on its bias")
    assert report["more_advice"][-1].startswith("Another log would help most")
    # A caveat is given once.
    assert "no_margin" in codes(report)
    assert "sampling error" not in all_advice(report)


def test_a_large_report_has_the_same_answer_with_fewer_details(monkeypatch):
    small = shop(staff=USUAL).report()
    monkeypatch.setattr(headline, "MAX_WORK_FOR_DETAILS", 0)
    large = shop(staff=USUAL).report()
    assert large["answer"] == small["answer"]
    assert large["comparisons"] == [small["comparisons"][0] | {"curve": []}]


def test_a_report_answers_from_its_bounds_where_comparisons_are_refused(monkeypatch):
    problem = shop(test=USUAL)
    monkeypatch.setattr(limits, "WORK_SECONDS", 0)
    with pytest.raises(RefusedError, match="work budget"):
        problem.compare("coupon", "none")
    report = problem.report()
    assert report["answer"] == "These logs decide the best action at every observation."
    assert "no overall comparison" in report["warnings"][0]


def test_where_lower_is_better_the_figures_keep_their_sign():
    found = shop(goal="min", staff=USUAL).compare("coupon", "none", gamma=1.2)
    assert (found["verdict"], found["lower"] > 0) == ("worse", True)
    assert found["statement"].startswith("'none' lowers the reward rate by")
    assert shop(goal="min", staff=USUAL).report()["answer"].startswith("'none' beats what 'staff'")


def test_one_confounded_log_gets_a_breakdown_point_and_no_verdict():
    problem = shop(staff=USUAL)
    found = problem.compare("coupon", STAFF)
    gamma = found["breakdown_gamma"]
    assert (found["verdict"], found["estimate"]) == ("open", None)
    assert found["without_bias"]["estimate"] == pytest.approx(0.12)
    # The coupon's 30% must fall to the others' 10%.
    assert problem.compare("coupon", STAFF, confidence=0)["breakdown_gamma"] in (2.99, 3)
    assert 2.6 < gamma < 3
    assert problem.compare("coupon", STAFF, gamma=gamma)["verdict"] == "better"
    assert problem.compare("coupon", STAFF, gamma=gamma + 0.02)["verdict"] == "open"
    assert (np.diff([each["lower"] for each in found["curve"]]) < 0).all()
    assert f"by more than a factor of {gamma}." in found["statement"]
    assert problem.datasets()[0]["gamma"] is None
    assert problem.report()["answer"].startswith("'coupon' beats what 'staff' did, unless")

    problem.put_dataset("staff", gamma=2)
    declared = problem.compare("coupon", STAFF)
    assert (declared["verdict"], declared["breakdown_gamma"]) == ("better", gamma)
    assert "limited_bias" in codes(declared)


def test_a_verdict_that_no_bias_overturns_rests_on_the_same_mix():
    problem = shop(staff=lines(none=(90, 900), coupon=(50, 100)), rule=lines(coupon=(500, 1000)))
    found = problem.compare("coupon", "none")
    assert (found["verdict"], found["breakdown_gamma"], found["warnings"]) == ("better", None, [])
    assert "whatever went unrecorded" in found["statement"]
    assert "same_mix" in codes(found) & codes(problem.report())
    assert "same_mix" not in codes(problem.compare("coupon", "none", datasets="staff"))


def test_datasets_that_met_different_cases_are_warned_of():
    staff = [*lines("new", none=(10, 100)), *lines("old", none=(90, 900))]
    rule = [*lines("new", coupon=(250, 500)), *lines("old", coupon=(250, 500))]
    [warning] = shop(["new", "old"], staff=staff, rule=rule).report()["warnings"]
    assert "do not cover the same mix" in warning
    assert "as one dataset" in warning


def test_policies_are_compared_over_all_cases_and_at_each_observation():
    new = lines("new", none=(300, 1500), coupon=(600, 1500))
    problem = shop(["new", "old"], test=new + lines("old", none=(300, 500), coupon=(200, 500)))
    tailored = {"actions": {"new": "coupon", "old": "none"}}
    found = problem.compare(tailored, "coupon")
    assert found["estimate"] == pytest.approx(0.25 * 0.2)
    assert [(each["observation"], each["verdict"]) for each in found["items"]] == [
        ("new", "open"),
        ("old", "better"),
    ]
    assert (found["items"][0]["lower"], found["items"][0]["upper"]) == (0, 0)
    at_old = problem.compare({"actions": {"old": "coupon"}}, "none", observations="old")
    assert (at_old["verdict"], at_old["estimate"]) == ("worse", pytest.approx(-0.2))
    even = problem.compare({"shares": {"none": 0.5, "coupon": 0.5}}, {"dataset": "test"})
    assert even["estimate"] == pytest.approx(0)
    sides = [each["policy"]["side"] for each in problem.report()["comparisons"]]
    assert tailored in sides


def test_a_log_that_never_met_an_observation_leaves_it_open():
    rule = lines("new", none=(0, 1000))
    test = [*lines("new", coupon=(90, 100)), *lines("old", coupon=(200, 2000))]
    problem = shop(["new", "old", "unseen"], rule=rule, test=test)
    assert problem.compare("coupon", {"dataset": "rule"}, observations="new")["verdict"] == "better"
    assert problem.compare("coupon", {"dataset": "rule"})["verdict"] == "open"
    unseen = problem.compare("coupon", "none", observations="unseen")
    assert (unseen["lower"], unseen["upper"]) == (-1, 1)
    assert shop().compare("coupon", "none")["verdict"] == "open"


def test_a_sequential_interval_is_wider_and_assumes_no_single_look():
    problem = shop(test=USUAL)
    once, always = (problem.compare("coupon", "none", sequential=each) for each in (False, True))
    assert 1.4 < (always["upper"] - always["lower"]) / (once["upper"] - once["lower"]) < 1.75
    assert codes(once) - codes(always) == {"one_look"}


def test_randomised_and_live_outcomes_show_the_least_gamma():
    problem = shop(staff=USUAL, test=lines(none=(3000, 20_000), coupon=(3000, 20_000)))
    found = problem.compare("coupon", "none", gamma=1.5)
    # For the coupon to fall from 30% to 15%, those who did not get it must buy 5%: a sixth.
    [least] = found["least_gammas"]
    assert (least["source"], 3 < least["gamma"] < 6) == ("randomised", True)
    assert found["verdict"] == "open"
    assert any("1.5 is too low for 'staff'" in each for each in found["warnings"])

    problem = shop(staff=USUAL)
    agent = problem.agent()
    served = agent.decide_batch([{"allowed": ["coupon"]}] * 4000)
    agent.record([{"episode": d["episode"], "reward": k % 7 == 0} for k, d in enumerate(served)])
    found = problem.compare("coupon", STAFF)
    assert [each["source"] for each in found["least_gammas"]] == ["live"]
    assert "Do not rely on this verdict" in found["statement"]


def customers(generator, size, older=0.5):
    old, noise = generator.random(size) < older, generator.random(size)
    # The odds of a coupon are 3 and 1/3, and so 1 on the whole.
    coupon = generator.random(size) < np.where(old, 0.75, 0.25)
    reward = generator.random(size) < 0.1 + 0.4 * old
    columns = {"action": np.where(coupon, "coupon", "none"), "reward": reward * 1}
    return pd.DataFrame(columns | {"age": 30 + 30 * old, "noise": noise})


@pytest.mark.filterwarnings("ignore:These features are taken to be numbers")
def test_features_remove_their_own_bias_and_show_what_it_amounted_to():
    generator = np.random.default_rng(0)
    problem = ctpsrl.Problem.from_logs(
        customers(generator, 6000),
        dataset="staff",
        features=["age", "noise"],
        reward={"values": [0, 1]},
    )
    found = problem.compare("coupon", "none")
    # The plain means differ by 0.2, all of it from age.
    assert (found["without_bias"]["verdict"], found["breakdown_gamma"]) == ("open", None)
    [recorded] = found["recorded_gammas"]
    assert (recorded["column"], recorded["gamma"]) == ("age", pytest.approx(3, rel=0.12))
    groups = problem.compare("coupon", "none", by="age", gamma=1)["items"]
    assert [each["observation"] for each in groups] == ["age = 30", "age = 60"]
    one = problem.compare("coupon", "none", by="age", observations="age = 60", gamma=1)
    assert one["estimate"] == groups[1]["estimate"]

    problem.upload(customers(generator, 2000, older=0.7), dataset="later")
    assert any("same mix of contexts: where age" in each for each in problem.report()["warnings"])


def test_episodes_are_weighed_by_where_they_begin():
    problem = ctpsrl.Problem(
        observations=["start", "paid"], actions=["wait", "go"], horizon=2, reward={"values": [0, 1]}
    )
    steps = [
        {"episode": k, "step": step, "observation": at, "action": action, "reward": reward}
        for k in range(400)
        for goes in [k % 2]
        for step, at, action, reward in (
            (0, "start", ["wait", "go"][goes], 0),
            (1, ["start", "paid"][goes], ["wait", "go"][k // 2 % 2], goes),
        )
    ]
    problem.upload(steps, dataset="test")
    problem.put_dataset("test", confounded=False)
    found = problem.compare("go", "wait")
    assert (found["verdict"], found["estimate"]) == ("better", pytest.approx(1))
    assert problem.compare("go", {"dataset": "test"})["estimate"] == pytest.approx(0.5)
    assert "observation_is_state" not in codes(found)
    assert problem.report()["answer"].startswith("Always 'go' raises the total reward per episode")


@pytest.mark.parametrize(
    ("policy", "options", "code"),
    [
        ("gift", {}, "unknown_action"),
        ({"actions": {"new": "coupon"}}, {}, "incomplete_policy"),
        ({"actions": {"young": "coupon"}}, {}, "unknown_observation"),
        ({"actions": {"new": "coupon", " new": "none", "old": "none"}}, {}, "invalid_request"),
        ({"new": "coupon"}, {}, "invalid_request"),
        ({"shares": {"none": 0.5}}, {}, "invalid_request"),
        ({"shares": {"none": -1, "coupon": 2}}, {}, "invalid_request"),
        ({"dataset": "typo"}, {}, "dataset_not_found"),
        ("coupon", {"gamma": 0.9}, "invalid_request"),
        ("coupon", {"by": "age"}, "unknown_feature"),
    ],
)
def test_a_wrong_question_is_refused_with_its_cause(policy, options, code):
    problem = shop(["new", "old"], staff=lines("new", none=(1, 2)))
    with pytest.raises(RefusedError) as refused:
        problem.compare(policy, "none", **options)
    assert refused.value.code == code
