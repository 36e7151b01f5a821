"""Comparisons adjust for all declared features."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.estimates import sharpness
from benchmarks.estimates.ours import load, width
from benchmarks.estimates.worlds import HELD_OUT, TUNED, features_of
from ctpsrl.inference.nuisance import fitting
from ctpsrl.inference.nuisance.design import Encoder
from ctpsrl.inference.nuisance.linear import Target
from ctpsrl.inference.nuisance.surfaces import select_surfaces
from ctpsrl.inference.nuisance.terms import input_terms
from tests.estimates.support import FEATURES, assert_near, holds, logged, study

WORLDS = {world.name: world for world in TUNED + HELD_OUT}


def unbiased(log, features=FEATURES, **options):
    return load(log, features).compare("new", "old", **options)["without_bias"]


@pytest.fixture(scope="module")
def log():
    return study(0)


@pytest.fixture(scope="module")
def problem(log):
    return load(logged(log), FEATURES)


@pytest.mark.parametrize("name", ["smooth", "stepwise", "categories", "five actions"])
def test_recorded_confounding_is_removed(name):
    world = WORLDS[name]
    log = world.log(500, 2500)
    found = load(log, features_of(log)).compare("a1", "a0")["without_bias"]
    assert_near(found, world.truth)
    means = log.groupby("action")["reward"].mean()
    assert abs(means["a1"] - means["a0"] - world.truth) > 6 * found["standard_error"]


def test_the_report_answers_with_the_adjusted_estimate(problem):
    first = problem.report()["comparisons"][0]
    assert first["adjusted_for"] == FEATURES
    asked = problem.compare(first["policy"]["side"], first["against"]["side"])
    assert first["without_bias"]["estimate"] == pytest.approx(asked["without_bias"]["estimate"])


@pytest.mark.parametrize("action", ["new", "old"])
def test_the_effect_among_the_cases_that_got_an_action(problem, log, action):
    found = problem.compare("new", "old", among={"action": action})
    truth = log.loc[log["action"] == action, "gain"].mean()
    assert found["among"] == {"action": action}
    assert_near(found["without_bias"], truth)
    own = found["policy" if action == "new" else "against"]
    assert own["estimate"] == pytest.approx(log.loc[log["action"] == action, "reward"].mean())


def test_weighting_balances_the_features(problem):
    balance = problem.compare("new", "old")["balance"]
    assert balance[0]["feature"] == "x0"
    assert balance[0]["before"] > 0.5
    assert max(abs(each["after"]) for each in balance) < 0.1


def test_the_natural_bounds_need_no_model(problem, log):
    found, ends = problem.compare("new", "old", confidence=0), problem.get()["reward"]
    new, old = (log["reward"].where(log["action"] == each) for each in ("new", "old"))
    assert found["lower"] == pytest.approx(
        (new.fillna(ends["min"]) - old.fillna(ends["max"])).mean()
    )
    assert found["upper"] == pytest.approx(
        (new.fillna(ends["max"]) - old.fillna(ends["min"])).mean()
    )


def test_the_verdict_fails_just_above_the_breakdown_point(problem):
    gamma = problem.compare("new", "old")["breakdown_gamma"]
    verdicts = [problem.compare("new", "old", gamma=g)["verdict"] for g in (gamma, gamma + 0.02)]
    assert verdicts == ["better", "open"]


def test_order_rounding_and_shifts_do_not_move_the_estimate(problem, log):
    plain, log = problem.compare("new", "old")["without_bias"], logged(log)
    assert unbiased(log.sample(frac=1, random_state=1)) == plain
    moved = unbiased(log.assign(reward=log["reward"].round(1) + 1e6))
    assert abs(moved["estimate"] - plain["estimate"]) < plain["standard_error"] / 5


def test_counted_rows_give_the_same_answer_as_single_ones():
    log = logged(study(1, 600)).drop(columns=["x1", "x2"])
    log = log.assign(x0=log["x0"].round(), reward=(log["reward"] > 0.5) * 1)
    counted = log.value_counts().reset_index()
    assert unbiased(counted, ["x0"]) == unbiased(log, ["x0"])


@pytest.mark.parametrize("world", [sharpness.unequal_spread, sharpness.binary, sharpness.spend])
def test_bounds_under_gamma_are_sharp(world):
    problem, (low, high) = (
        sharpness.logged(world, 13_000, 7),
        sharpness.sharp_bounds(world, 2, 4000),
    )
    found = problem.compare("new", "old", gamma=2, confidence=0.999)
    assert holds(found, low)
    assert holds(found, high)
    assert width(problem.compare("new", "old", gamma=2, confidence=0)) < 1.1 * (high - low)


def test_cases_without_overlap_get_the_natural_bounds():
    log = logged(study(2))
    is_vip = np.random.default_rng(3).random(len(log)) < 0.04
    log = log.assign(
        tier=np.where(is_vip, "vip", "basic"), action=log["action"].mask(is_vip, "new")
    )
    problem = load(log.assign(reward=log["reward"].mask(is_vip, 20.0)), [*FEATURES, "tier"])
    found = problem.compare("new", "old")
    overlap = found["overlap"]
    # The few other cases that rank below the first row of "old" lack it too.
    assert 0 <= (1 - is_vip.mean()) - overlap["share"] + 1e-9 < 0.01
    assert (overlap["others"], overlap["lacking"]) in [
        ("tier = vip", ["old"]),
        ("tier != basic", ["old"]),
    ]
    assert found["without_bias"]["estimate"] is None
    assert width(found["without_bias"]) > 20 * is_vip.mean()
    assert_near(overlap["without_bias"], 0.5)
    assert problem.compare("new", "old", among="overlap")["without_bias"] == overlap["without_bias"]
    assert sum(each["taken"] + each["others"] for each in overlap["histogram"]) == len(log)


@pytest.mark.parametrize("rows", [2, 7, 30])
def test_a_log_too_small_to_fit_gets_no_verdict(rows):
    log = pd.DataFrame({"x0": np.arange(rows) / 3, "x1": 1.0, "x2": np.nan})
    log = log.assign(action=np.where(log.index % 2, "new", "old"), reward=log.index % 2 * 5.5)
    found = load(log, ["x0", "x1", "x2:number"]).compare("new", "old")
    assert (found["without_bias"]["verdict"], found["causes"][0]["code"]) == (
        "open",
        "too_few_rows",
    )


def test_a_rare_action_is_open_and_does_not_disturb_the_others(problem, log):
    changed = logged(log).assign(action=log["action"].mask(log.index < 3, "odd"))
    changed = load(changed, FEATURES)
    assert changed.compare("odd", "old")["without_bias"]["verdict"] == "open"
    assert_near(changed.compare("new", "old")["without_bias"], 0.5)


def test_unknown_rewards_may_be_anything(log):
    is_unknown = (log["action"] == "new") & (log["reward"] > 3.5)
    found = unbiased(logged(log).assign(reward=log["reward"].mask(is_unknown)))
    assert found["estimate"] is None
    assert holds(found, 0.5)


@pytest.mark.parametrize("units", [None, 3000])
def test_a_log_larger_than_its_sample_still_counts_in_full(monkeypatch, units):
    rng, rows = np.random.default_rng(4), 40_000
    unit = rng.integers(units or 10**12, size=rows)
    log = pd.DataFrame({"x0": rng.normal(size=rows), "action": np.where(unit % 2, "new", "old")})
    log["reward"] = (
        log["x0"] + 0.1 * (unit % 2) + rng.normal(size=rows) + np.sin(unit // 2 + 3.0 * unit)
    )
    log = log.assign(unit=unit) if units else log
    whole = load(log, ["x0"], randomised=True).compare("new", "old")
    monkeypatch.setattr(fitting, "MAX_ROWS", 4000)
    monkeypatch.setattr(fitting, "_MIN_ROWS", 4000)
    sampled = load(log, ["x0"], randomised=True).compare("new", "old")
    assert sampled["estimate"] != whole["estimate"]
    assert sampled["estimate"] == pytest.approx(whole["estimate"], abs=whole["standard_error"] / 2)
    assert sampled["standard_error"] == pytest.approx(whole["standard_error"], rel=0.1)


def test_a_small_observation_is_not_lost_in_the_sample(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_ROWS", 1000)
    rows = [("many", a, r, x, 10**6) for a in ("new", "old") for r in (0, 1) for x in "uv"]
    rows += [("few", a, (a == "new") * 1, "u", 50) for a in ("new", "old")]
    log = pd.DataFrame(rows, columns=["observation", "action", "reward", "x", "count"])
    found = load(log, ["x"], randomised=True).compare("new", "old", observations="few")
    assert (found["verdict"], found["estimate"]) == ("better", pytest.approx(1))


def test_an_interaction_without_marginal_effects_gets_a_surface():
    rng, rows = np.random.default_rng(5), 20_000
    columns = list(rng.uniform(-1, 1, (4, rows)))
    values = 0.3 * np.cos(3 * columns[1]) * np.cos(3 * columns[3]) + rng.normal(size=rows)
    design, given = Encoder(columns, rows)(columns, rows), np.ones((rows, 1))

    def surfaces(values):
        target = Target(values, False, np.arange(rows))
        found = select_surfaces(design, target, given, input_terms(design))
        return {tuple(factor.column for factor in term) for term in found}

    assert (surfaces(values), surfaces(rng.normal(size=rows))) == ({(1, 3)}, set())
