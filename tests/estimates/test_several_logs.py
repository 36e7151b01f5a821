"""Logs are intersected case by case, and experiments are pooled."""

import numpy as np
import pandas as pd
import pytest

import ctpsrl
from benchmarks.estimates.ours import add, load, width
from tests.estimates.support import FEATURES, assert_near, holds, logged, study

RANGE = {"reward": {"min": -12, "max": 12}}


def first(log, **options):
    return load(logged(log), FEATURES, **RANGE, **options)


def test_each_case_uses_the_log_that_says_most_about_it():
    problem = first(study(0, habit=6))
    alone = problem.compare("new", "old")
    both = add(problem, logged(study(1, habit=-6)), "other").compare("new", "old")
    assert holds(both, 0.5)
    # Each log takes each action about half of the time, so counts alone would gain nothing.
    assert width(both) < 0.4 * width(alone)


@pytest.mark.parametrize("gamma", [1.0, 1.05])
def test_equal_logs_are_averaged(gamma):
    problem = first(study(2))
    alone = problem.compare("new", "old", gamma=gamma)
    both = add(problem, logged(study(3)), "other").compare("new", "old", gamma=gamma)
    assert holds(both, 0.5)
    assert width(both) < 0.87 * width(alone)


def test_a_large_confounded_log_does_not_widen_an_experiment():
    problem = first(study(4, 800, habit=0), randomised=True)
    alone = problem.compare("new", "old")
    both = add(problem, logged(study(5, 6000, habit=2)), "staff").compare("new", "old")
    assert_near(both, 0.5)
    assert width(both) < 1.1 * width(alone)
    assert both["least_gammas"][0]["gamma"] == 1


def test_logs_that_contradict_each_other_give_no_verdict():
    problem = first(study(6, habit=0), randomised=True)
    found = add(problem, logged(study(7, effect=-0.5)), "staff").compare("new", "old", gamma=1)
    assert (found["verdict"], found["causes"][0]["code"]) == ("open", "conflict")
    assert holds(found, 0.5)
    assert holds(found, -0.5)
    assert found["least_gammas"][0]["gamma"] > 2


def test_a_log_says_nothing_about_cases_unlike_its_own():
    everywhere, north = study(8), study(9, habit=0)
    problem = first(everywhere)
    found = add(problem, logged(north[north["x2"] > 0]), "test", randomised=True).compare(
        "new", "old"
    )
    assert found["estimate"] is None
    assert width(found) > 5


def test_an_experiment_with_extreme_propensities_does_not_widen_a_plain_one():
    rng, rows = np.random.default_rng(10), 4000

    def experiment(chance):
        is_new = rng.random(rows) < chance
        log = pd.DataFrame({"action": np.where(is_new, "new", "old")})
        return log.assign(
            reward=(rng.random(rows) < 0.01) * 1, p=np.where(is_new, chance, 1 - chance)
        )

    options = {"randomised": True, "columns": {"propensity": "p"}}
    problem = load(experiment(0.5), **options)
    alone = problem.compare("new", "old")
    both = add(problem, experiment(rng.choice([0.002, 0.5], rows)), "bandit", **options)
    assert width(both.compare("new", "old")) < 1.02 * width(alone)


def test_an_experiment_without_the_features_keeps_its_answer():
    problem = first(study(11, habit=2))
    add(problem, study(12, 800, habit=0)[["action", "reward"]], "test", randomised=True)
    both, alone = (problem.compare("new", "old", datasets=each) for each in (None, "test"))
    assert_near(both, 0.5)
    assert width(both) < 1.1 * width(alone)


def test_a_confounded_log_without_a_feature_is_not_called_adjusted():
    problem = add(first(study(13, 600)), logged(study(14, 600)).drop(columns="x0"), "older")
    found = problem.compare("new", "old")
    assert (found["adjusted_for"], found["causes"][0]["code"]) == (["x1", "x2"], "absent_features")


@pytest.mark.parametrize(("season", "verdict"), [(0, "worse"), (2, "open")])
def test_two_experiments_are_bridged_only_if_their_control_agrees(season, verdict):
    problem = ctpsrl.Problem(actions=["none", "call", "mail"], reward={"min": -3, "max": 6})
    random = np.random.default_rng(0)
    for action, base, effect in (("call", season, 0.1), ("mail", 0, 0.5)):
        treated = random.random(1000) < 0.5
        rewards = random.normal(base + effect * treated, 0.5)
        log = pd.DataFrame({"action": np.where(treated, action, "none"), "reward": rewards})
        problem.upload(log, dataset=action)
        problem.put_dataset(action, confounded=False)
    found = problem.compare("call", "mail")
    assert found["lower"] < -0.4 < found["upper"]
    assert found["verdict"] == verdict
    assert ("conflict" in [each["code"] for each in found["causes"]]) == bool(season)
