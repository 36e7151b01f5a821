"""Every analysis of the logs is net of the actions' costs."""

from dataclasses import replace

import numpy as np
import pytest

import ctpsrl
from ctpsrl.app.catalog import analysis
from ctpsrl.app.catalog.audits import audited_state
from ctpsrl.app.catalog.segments import partition_of
from ctpsrl.domain.queries import Selection
from ctpsrl.inference.comparison.difference import Analysis
from ctpsrl.inference.comparison.sampling_error import Risk
from ctpsrl.inference.estimators import (
    CountEstimator,
    EpisodeEstimator,
    JoinedStepsEstimator,
    RowEstimator,
)
from ctpsrl.inference.estimators.episodes.values import EpisodeValues
from ctpsrl.reports.comparisons.requests import question_of
from tests.support import costly_world as world
from tests.support.costly_world import COSTS, TARGETED

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

STAFF, RULE = {"dataset": "staff"}, {"dataset": "rule"}
QUESTIONS = [("coupon", "none"), ({"actions": TARGETED}, STAFF), ("call", RULE), (STAFF, RULE)]
goals = pytest.mark.parametrize("goal", ["max", "min"])


def logs_of(seed, episodes, horizon, has_features=False):
    logs = {"staff": world.log_of(2 * seed, episodes, horizon)}
    logs["rule"] = world.log_of(2 * seed + 1, episodes // 2, horizon, world.RULE)
    rng = np.random.default_rng(seed)
    return {k: v.assign(x=rng.random(len(v))) if has_features else v for k, v in logs.items()}


def problem_with(logs, horizon, goal="max", confounded=False, **fields):
    if "x" in logs["staff"]:
        fields["features"] = {"x": "number"}
    problem = ctpsrl.Problem(**world.declaration(horizon, goal, **fields))
    for name, log in logs.items():
        problem.put_dataset(name, confounded=confounded)
        problem.upload(log, dataset=name)
    return problem


def both_ways(logs, horizon, goal):
    """Return a problem with costs, and one whose logged rewards are already net of them."""
    net = {name: world.with_net_rewards(log, goal) for name, log in logs.items()}
    values = sorted({reward + shift for reward in (0, 1) for shift in world.shifts(goal)})
    return (
        problem_with(logs, horizon, goal, costs=COSTS),
        problem_with(net, horizon, goal, reward={"values": values}),
    )


def data_of(problem):
    context = problem._local.context
    state = audited_state(context, "problem")
    partition = partition_of(context, state, None, None)
    return analysis.comparison_data(context, state, Selection(), partition)


def intervals(problem, estimator, error=0.05):
    """Answer the questions with one estimator, whichever a comparison would choose."""
    data = data_of(problem)
    logs = data.strata_for(()).logs
    analyse = Analysis(estimator(replace(logs, tested_on=logs.episodes)), (1, 1), Risk(error))
    return [analyse.interval(*question_of(data, *each, ()).policies) for each in QUESTIONS]


def truths(horizon, goal):
    values = ([world.values_of(side, horizon, goal).mean() for side in q] for q in QUESTIONS)
    return [policy - against for policy, against in values]


def ends_of(report):
    rows = (item["actions"] for item in report["items"])
    return np.array([[(each["lower"], each["upper"]) for each in row] for row in rows])


METHODS = [
    (CountEstimator, 1),
    (RowEstimator, 1),
    (CountEstimator, 3),
    (JoinedStepsEstimator, 3),
    (EpisodeEstimator, 2),
]


@pytest.mark.parametrize("goal", ["max", pytest.param("min", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("estimator", "horizon"), METHODS)
def test_a_cost_is_the_same_as_a_lower_logged_reward(estimator, horizon, goal):
    logs = logs_of(0, 4000, horizon, estimator is RowEstimator)
    declared, subtracted = (intervals(each, estimator) for each in both_ways(logs, horizon, goal))
    # Fitted models and the weights of the logs depend a little on the reward's range.
    tolerance = 1e-6 if estimator in (CountEstimator, JoinedStepsEstimator) else 0.3
    # Few episodes call at every step, so whole episodes only bound that policy.
    assert sum(each.value is None for each in declared) <= (estimator is EpisodeEstimator)
    for own, other, truth in zip(declared, subtracted, truths(horizon, goal), strict=True):
        if own.value is None:
            assert own.lower < truth < own.upper
            continue
        assert own.value == pytest.approx(other.value, abs=tolerance * own.standard_error)
        assert own.standard_error == pytest.approx(other.standard_error, rel=tolerance / 5)
        assert own.value == pytest.approx(truth, abs=3.5 * own.standard_error)
        assert own.lower < own.value < own.upper


@goals
@pytest.mark.parametrize("horizon", [1, 3])
def test_values_are_those_of_lower_logged_rewards(horizon, goal):
    problems = both_ways({"staff": world.log_of(0, 2000, horizon)}, horizon, goal)
    declared, subtracted = (each.report(confidence=0) for each in problems)
    assert ends_of(declared) == pytest.approx(ends_of(subtracted))
    assert ends_of(declared)[..., 0] == pytest.approx(world.action_values(horizon, goal), abs=0.2)
    for own, other in zip(declared["items"], subtracted["items"], strict=True):
        assert own["safe_action"] == other["safe_action"]
        assert own["logged"][0]["earned"] == pytest.approx(other["logged"][0]["earned"])
    own, other = (each.evaluate(TARGETED, confidence=0).to_frame() for each in problems)
    assert own[["lower", "upper"]].values == pytest.approx(other[["lower", "upper"]].values)


@pytest.mark.parametrize(("goal", "confounded"), [("max", False), ("min", False), ("max", True)])
def test_values_from_whole_episodes_hold_the_truth(goal, confounded):
    problem = problem_with(logs_of(0, 4000, 3), 3, goal, confounded, costs=COSTS)
    bounds = analysis.select_for_values(problem._local.context, "problem", Selection())
    values = EpisodeValues(bounds.episodes, bounds.evidence)
    (lower, upper), truth = values.of_actions(), world.action_values(3, goal)
    assert ((lower < truth) & (truth < upper)).all()
    (lower, upper), truth = values.of_policy(np.array([1, 2])), {"new": "coupon", "regular": "call"}
    truth = world.values_of({"actions": truth}, 3, goal)
    assert ((lower < truth) & (truth < upper)).all()
    assert confounded or (upper - lower < 0.9).all()
    assert values.logged()[0] == pytest.approx(world.values_of(STAFF, 3, goal), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("horizon", "gamma"), [(1, 2), (3, 1), (3, 2), (3, None)])
def test_the_cost_of_an_action_that_neither_policy_takes_widens_nothing(horizon, gamma):
    returns = {"min": 0, "max": horizon}
    problem = problem_with(logs_of(0, 500, horizon), horizon, confounded=True, returns=returns)

    def figures():
        found = problem.compare({"actions": TARGETED}, "none", gamma=gamma)
        values = problem.evaluate(TARGETED, gamma=gamma)["items"]
        return [
            each[end] for each in (found, found["policy"], *values) for end in ("lower", "upper")
        ]

    problem.put(costs={"coupon": 0.3, "call": 0.3})
    before = figures()
    problem.put(costs={"coupon": 0.3, "call": 1000})
    assert figures() == pytest.approx(before)


@pytest.mark.slow
@pytest.mark.parametrize(("goal", "has_features"), [("max", True), ("min", False)])
def test_unidentified_bounds_move_by_the_cost(goal, has_features):
    problem = problem_with(logs_of(0, 500, 1, has_features), 1, goal, confounded=True)
    gross, values = problem.compare("call", "coupon"), ends_of(problem.report())
    problem.put(costs=COSTS)
    net, shifts = problem.compare("call", "coupon"), world.shifts(goal)
    for end in ("lower", "upper"):
        assert net[end] == pytest.approx(gross[end] + shifts[2] - shifts[1])
        assert net["policy"][end] == pytest.approx(gross["policy"][end] + shifts[2])
    assert ends_of(problem.report()) == pytest.approx(values + shifts[:, None])


@pytest.mark.parametrize(
    ("goal", "expected"), [("max", [(0, 1), (-2, -1)]), ("min", [(0, 1), (2, 3)])]
)
def test_returns_limit_the_rewards_before_costs(goal, expected):
    fields = {"reward": {"values": [0, 1]}, "returns": {"min": 0, "max": 1}, "costs": {"call": 2}}
    problem = ctpsrl.Problem(actions=["none", "call"], horizon=3, goal=goal, **fields)
    assert ends_of(problem.report())[0] == pytest.approx(np.array(expected))
    # Always calling costs from 2 to 6, since an episode may end after any step.
    [value] = problem.evaluate({"all": "call"})["items"]
    assert (value["lower"], value["upper"]) == ((-6, -1) if goal == "max" else (2, 7))

    # An episode that makes three calls for one sale contradicts nothing.
    steps = [{"episode": k // 3, "step": k % 3, "reward": int(k % 3 == 2)} for k in range(300)]
    problem.put_dataset("test", confounded=False)
    problem.upload([each | {"action": "call"} for each in steps], dataset="test")
    report = problem.report(confidence=0)
    assert "outside those limits" not in " ".join(report["advice"] + report["more_advice"])
    found = problem.compare("call", {"dataset": "test"}, confidence=0)
    net = -5 if goal == "max" else 7
    assert [found[side]["estimate"] for side in ("policy", "against")] == pytest.approx([net, net])


def test_single_steps_allow_any_net_return():
    problem = ctpsrl.Problem(**world.declaration(3, costs=COSTS))
    step = {"observation": "new", "action": "none", "reward": 1, "next_observation": "new"}
    problem.upload([step | {"count": 100}], dataset="steps")
    found = problem.compare("call", "none")
    assert (found["lower"], found["upper"]) == (-4.5 - 3, -0.5)


def test_a_net_figure_says_so_and_is_no_rate():
    rows = [("none", 1, 2000), ("none", 0, 8000), ("coupon", 1, 4000), ("coupon", 0, 6000)]
    problem = ctpsrl.Problem(actions=["none", "coupon"], reward={"values": [0, 1]})
    problem.put_dataset("test", confounded=False)
    counts = [dict(zip(("action", "reward", "count"), row, strict=True)) for row in rows]
    problem.upload(counts, dataset="test")
    assert "'coupon' raises the reward rate by 20.0 points" in problem.report()["answer"]

    problem.put(costs={"coupon": 0.3})
    report, found = problem.report(), problem.compare("coupon", "none")
    for text in (report["answer"], found["statement"]):
        assert "'none' raises the mean reward net of costs by 0.100 over 'coupon'" in text
        assert "point" not in text
    assert found["relative"]["estimate"] == pytest.approx(-50)
    assert report["costs"] == found["costs"] == {"coupon": 0.3}
    assert any("'coupon' costs 0.3" in each["text"] for each in found["assumptions"])
    assert "Mean reward net of costs (higher is better)" in report._repr_html_()
    assert "Mean reward net of costs, for each side" in found._repr_html_()

    # A net mean can be negative, so it can fall by more than all of it, and is then no base.
    problem.put(costs={"coupon": 0.7})
    relative = problem.compare("coupon", "none")["relative"]
    assert relative["lower"] < relative["estimate"] == pytest.approx(-250)
    assert problem.compare("none", "coupon")["relative"] is None


def test_the_headline_finds_a_free_action_among_many_that_earn_more():
    problem = ctpsrl.Problem(
        actions=12, reward={"values": [0, 1]}, costs=dict.fromkeys(range(11), 0.5)
    )
    sales = {action: (700, 300) if action < 11 else (200, 200) for action in range(12)}
    rows = [{"action": a, "reward": r, "count": n[1 - r]} for a, n in sales.items() for r in (0, 1)]
    problem.put_dataset("test", confounded=False)
    problem.upload(rows, dataset="test")
    first = problem.report()["comparisons"][0]
    assert (first["policy"]["side"], first["verdict"]) == ("11", "better")


@pytest.mark.slow
@pytest.mark.parametrize("horizon", [1, 3])
def test_nothing_is_fitted_again_for_other_costs(horizon):
    problem = problem_with(logs_of(0, 700, horizon, has_features=True), horizon)
    before = data_of(problem)
    problem.put(costs=COSTS)
    after = data_of(problem)
    assert after.partition.problem.costs == after.problem.costs != ()
    assert after.partition.segments is before.partition.segments
    assert after.episodes is before.episodes
    assert after.fits == before.fits
    assert after.episodes or after.fits


@pytest.mark.parametrize("has_features", [False, True])
def test_a_log_may_have_missed_a_rare_and_costly_action(has_features):
    """If one case in 300 gets a call, a third of all logs of 300 rows show none."""
    log = world.log_of(0, 300, 1, np.array([[0.5, 0.5, 0]] * 2))
    log = log.assign(x=np.arange(300) % 7) if has_features else log
    problem = problem_with({"staff": log}, 1, costs={"call": 300})
    assert problem.compare(STAFF, "none")["policy"]["lower"] < log["reward"].mean() - 1


def misses(estimator, horizon, goal, seeds, episodes, error):
    """Count the intervals of each question that miss the truth."""
    found = np.zeros(len(QUESTIONS))
    for seed in seeds:
        logs = logs_of(seed, episodes, horizon, estimator is RowEstimator)
        answers = intervals(problem_with(logs, horizon, goal, True, costs=COSTS), estimator, error)
        each = zip(answers, truths(horizon, goal), strict=True)
        found += [not own.lower <= truth <= own.upper for own, truth in each]
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("estimator", "horizon"), [METHODS[0], *METHODS[3:]])
def test_intervals_hold_the_net_difference(estimator, horizon):
    runs = 16
    found = misses(estimator, horizon, "max", range(100, 100 + runs), 1000, 0.2)
    assert found.max() <= 0.2 * runs + 3 * (0.2 * 0.8 * runs) ** 0.5
