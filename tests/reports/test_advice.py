"""What the report concludes, from logs whose bounds can be worked out by hand."""

import pytest

from ctpsrl.domain.errors import Invalid
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.reports.comparisons.records import NO_LEAD
from ctpsrl.reports.evaluation import evaluate
from ctpsrl.reports.facts import Facts
from ctpsrl.reports.findings import Findings
from tests.ingest.reading import Read, problem_of

HEADER = "dataset,observation,action,reward,count,next_observation,terminated\n"
PEOPLE = ["people,a,x,1,700", "people,a,x,0,100", "people,a,y,0,200"]
RULE = ["rule,a,y,1,200", "rule,a,y,0,800"]


def evidence_of(lines, problem, confidence=0, unconfounded=()):
    text = HEADER + "".join(line + "," * (6 - line.count(",")) + "\n" for line in lines)
    parts = Read(text, problem, dataset=None).parts
    datasets = [Dataset(name, parts[name].counts, name not in unconfounded) for name in parts]
    return weigh_evidence(problem.shape, datasets, confidence)


def findings(lines, problem=None, step=0, **options):
    problem = problem or problem_of("a")
    return Findings(Facts(problem, evidence_of(lines, problem, **options), step), NO_LEAD)


def advice(*arguments, **options):
    found = findings(*arguments, **options)
    return " ".join([found.lead.answer, *found.advice, *found.more_advice])


def test_the_verdict_says_how_much_is_decided():
    assert "decide nothing" in advice(PEOPLE)
    assert "at every observation" in advice(PEOPLE + RULE)
    assert "at 1 of 2 observations" in advice(PEOPLE + RULE, problem_of("a b"))
    with_an_untried_action = advice(PEOPLE + RULE, problem_of("a", "x y z"))
    assert "rule out 1 action, but do not show which" in with_an_untried_action


def test_the_next_log_should_favour_the_action_that_nobody_took():
    [first, *_] = findings(PEOPLE + RULE, problem_of("a", "x y z")).summary.wanted_logs
    assert (first.action, first.share, first.width) == ("z", 0, 1)


def test_people_may_have_earned_more_than_the_safe_action_is_sure_of():
    lines = ["people,a,x,1,600", "people,a,y,1,300", "people,a,y,0,100"]
    assert "at least 0.6, while 'people' earned 0.9." in advice(lines)
    assert "need not be an improvement" not in advice(PEOPLE)


def test_a_rare_reward_is_blamed_on_confounding_only_where_there_is_some():
    lines = [f"test,a,{action},{line}" for action in "xy" for line in ("1,2", "0,500")]
    assert "might have paid 1" in advice(lines, confidence=0.95)
    assert "wide. It takes many more" in advice(lines, confidence=0.95, unconfounded=["test"])
    assert "rare" not in advice(PEOPLE)


def test_many_unknown_outcomes_are_pointed_out():
    assert "reward is unknown in 50%" in advice([*PEOPLE, "people,a,x,,1000"])
    assert "observation is unknown in 100%" in advice(PEOPLE, problem_of("a", horizon=2))
    assert "unknown in" not in advice([*PEOPLE, "people,a,x,,1"])


def test_a_conflict_names_only_the_datasets_that_disagree():
    [conflict] = findings([*PEOPLE, *RULE, "stale,a,x,0,1000"]).summary.conflicts
    assert (conflict.action, conflict.datasets) == ("x", ["people", "stale"])


def test_values_over_two_steps_put_the_slack_on_the_worst_and_the_best_outcome():
    problem = problem_of("a b", horizon=2)
    lines = ["d,a,x,0,80,b", "d,a,y,0,20,,true", "d,b,x,1,50,,true", "d,b,y,0,50,,true"]
    [item] = findings(lines, problem).items([0])
    # x earns [0, 0.2] now. It leads to b, worth [0.5, 1], in at least 80% of the cases.
    assert (item.actions[0].lower, item.actions[0].upper) == pytest.approx((0.4, 1.2))
    assert item.logged[0].earned == pytest.approx(0.4)
    [value, _] = evaluate(problem, evidence_of(lines, problem), {"a": "x", "b": "y"})
    assert (value.lower, value.upper) == pytest.approx((0, 0.7))
    [last] = findings(lines, problem, step=1).items([0])
    assert last.actions[0].upper == pytest.approx(0.2)


def test_a_policy_must_cover_every_observation():
    problem = problem_of("a b")
    with pytest.raises(Invalid, match="such as 'b'"):
        evaluate(problem, evidence_of(PEOPLE, problem), {"a": "x"})
