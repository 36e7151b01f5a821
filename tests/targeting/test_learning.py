"""What a stored policy chooses and claims, in logs whose truth is known."""

import numpy as np
import pandas as pd
import pytest

import ctpsrl
from benchmarks.targeting import hidden_bias, worlds
from benchmarks.targeting.honesty import with_equal_effects

RANGE = {"min": -2.5, "max": 5.5}
FIFTH = {"actions": ["coupon"], "share": 0.2}


def log_of(effect, rows=1200, seed=0, chance=0.5, noise=0.3, **columns):
    random = np.random.default_rng(seed)
    log = pd.DataFrame({"age": random.uniform(20, 70, rows).round(1)})
    log = log.assign(**{name: random.choice(values, rows) for name, values in columns.items()})
    treated = random.random(rows) < (chance(log) if callable(chance) else chance)
    reward = random.normal(1 + treated * effect(log), noise)
    return log.assign(action=np.where(treated, "coupon", "none"), reward=reward)


def problem_of(log, *, confounded=False, **declaration):
    features = {"age": "number", "shop": "category"}
    features = {name: kind for name, kind in features.items() if name in log}
    usual = {"actions": ["none", "coupon"], "reward": RANGE, "features": features}
    problem = ctpsrl.Problem(**usual | declaration)
    problem.upload(log, dataset="test")
    problem.put_dataset("test", confounded=confounded)
    return problem


def actions(problem, cases):
    return worlds.actions_of(problem.policy("p"), cases)


def for_the_young(log):
    return np.where(log.age < 40, 1.0, -0.5)


@pytest.mark.parametrize("form", ["rules", "model"])
def test_a_policy_finds_who_gains_and_states_the_gain(form):
    problem = problem_of(log := log_of(for_the_young))
    found = problem.policy("p").put(form=form)
    assert np.mean((actions(problem, log) == "coupon") == (log.age < 40)) > 0.96
    assert (found["targeting"], found["recommended"]) == ("helps", None)
    assert found["training_rows"] + found["held_out_rows"] == len(log)
    for key, truth in (("against_logs", 0.35), ("against_best_action", 0.3)):
        gain = found["gain"][key]
        assert abs(gain["estimate"] - truth) < 3.5 * gain["standard_error"]
    assert len(found["rules"]) == (2 if form == "rules" else 0)
    peak = max(found["curve"]["points"], key=lambda each: each["estimate"])
    assert 0.3 <= peak["share"] <= 0.7


def test_with_a_goal_of_min_a_cost_adds_to_the_reward():
    log = log_of(lambda x: -(x.age - 20) / 25)
    problem = problem_of(log, goal="min", costs={"coupon": 1})
    found = problem.policy("p").put(form="model")
    assert np.mean((actions(problem, log) == "coupon") == (log.age > 45)) > 0.9
    assert found["gain"]["against_logs"]["upper"] < 0
    [values] = (each["values"] for each in problem.policy("p").assign([{"age": 60}]))
    assert values == pytest.approx({"none": 1, "coupon": 0.4}, abs=0.2)


@pytest.mark.parametrize("form", ["rules", "model"])
def test_a_limit_on_cost_buys_the_most_gain_for_the_money(form):
    log = log_of(lambda x: 0 * x.age, rows=2400)
    log["action"] = np.resize(["none", "coupon", "call"], len(log))
    log["reward"] += 1 * (log.action == "coupon") + 3 * (log.action == "call") * (log.age > 60)
    declared = {"actions": ["none", "coupon", "call"], "costs": {"coupon": 0.1, "call": 0.5}}
    problem = problem_of(log, **declared)
    found = problem.policy("p").put(form=form, limit={"cost": 0.14})
    spent = pd.Series(actions(problem, log)).map(declared["costs"]).fillna(0).mean()
    assert 0.135 < spent == pytest.approx(found["mean_cost"])
    assert spent <= 0.14 + 1e-9
    assert found["shares"] == pytest.approx({"none": 0, "coupon": 0.9, "call": 0.1}, abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_rules_find_a_best_group_whose_cases_all_tie(seed):
    log = log_of(lambda x: 1.0 * (x.shop == "a"), 600, seed, shop=[*"abcd"]).drop(columns="age")
    found = problem_of(log).policy("p").put(limit={"actions": ["coupon"], "share": 0.15})
    assert [rule["when"] for rule in found["rules"] if rule["action"] == "coupon"] == ["shop = a"]


def test_rules_of_depth_0_do_not_target():
    problem = problem_of(log := log_of(lambda x: 1 + for_the_young(x)))
    found, mailed = problem.policy("p").put(depth=0, limit=FIFTH), actions(problem, log) == "coupon"
    assert [(rule["when"], rule["action"]) for rule in found["rules"]] == [
        (None, "coupon"),
        (None, "none"),
    ]
    # Cases of one age share a lot, so the standard error is that of about 140 lots.
    assert mailed[log.age < 40].mean() == pytest.approx(0.2, abs=3 * (0.2 * 0.8 / 140) ** 0.5)


def test_a_limit_holds_although_the_best_group_is_larger():
    problem = problem_of(log := log_of(lambda x: 1.0 * (x.shop == "a"), shop=["a", "b"]))
    policy = problem.policy("p")
    for form in ("rules", "model"):
        found, mailed = policy.put(form=form, limit=FIFTH), actions(problem, log) == "coupon"
        assert 0.19 < mailed.mean() == pytest.approx(found["shares"]["coupon"])
        assert mailed.mean() <= 0.2
        assert set(log.shop[mailed]) == {"a"}


@pytest.mark.parametrize("form", ["rules", "model"])
def test_cases_that_are_all_alike_draw_lots_by_their_id(form):
    log = log_of(lambda x: 1.0 * (x.shop == "a"), shop=["a", "b"]).drop(columns="age")
    problem = problem_of(log)
    found = problem.policy("p").put(form=form, limit=FIFTH)
    assert found["shares"]["coupon"] == pytest.approx(0.2, abs=0.01)
    assert found["gain"]["against_best_action"]["lower"] > 0
    cases = pd.DataFrame({"unit": range(4000), "shop": np.resize(["a", "b"], 4000)})
    mailed = actions(problem, cases) == "coupon"
    assert (set(cases.shop[mailed]), mailed.mean()) == ({"a"}, pytest.approx(0.2, abs=0.02))
    with pytest.raises(ctpsrl.RefusedError, match="draw lots by the customer's id"):
        problem.policy("p").assign([{"shop": "a"}])


def test_without_a_difference_between_cases_the_best_action_is_recommended():
    problem = problem_of(log_of(lambda x: 0.5 + 0 * x.age))
    found = problem.policy("p").put()
    assert (found["targeting"], found["recommended"]) == ("open", "coupon")
    assert found["shares"]["coupon"] == 1
    assert (
        found["gain"]["of_recommended"]["lower"] < 0.25 < found["gain"]["of_recommended"]["upper"]
    )
    found = problem.policy("p").put(limit=FIFTH)
    assert found["recommended"] == {"shares": {"coupon": 0.2, "none": 0.8}}
    assert found["shares"]["coupon"] == pytest.approx(0.2, abs=0.005)


@pytest.mark.parametrize("form", ["rules", "model"])
def test_an_action_is_chosen_only_where_it_is_available(form):
    log = log_of(
        lambda x: 1 + x.age / 50,
        chance=lambda x: 0.5 * (x.observation != "guest"),
        observation=["guest", "member", "member"],
    )
    problem = problem_of(log, observations=["guest", "member"], available={"guest": ["none"]})
    problem.policy("p").put(form=form)
    assert ((actions(problem, log) == "coupon") == (log.observation == "member")).all()
    [guest] = problem.policy("p").assign([{"observation": "guest", "age": None}])
    assert (guest["action"], guest["values"]["coupon"]) == ("none", None)


def test_an_action_is_not_extended_to_cases_that_never_got_it():
    log = log_of(lambda x: 1 + 0 * x.age, rows=2000, chance=lambda x: 0.5 * (x.age < 45))
    problem = problem_of(log, confounded=True)
    problem.policy("p").put()
    treated = actions(problem, log) == "coupon"
    assert (treated[log.age > 48].mean(), treated[log.age < 42].mean()) == (0, 1)


def test_an_experiment_overrules_a_misleading_log():
    problem = problem_of(log := log_of(for_the_young))
    problem.upload(log_of(lambda x: -for_the_young(x) / 2, rows=4000, seed=1), dataset="staff")
    found = problem.policy("p").put()
    assert np.mean((actions(problem, log) == "coupon") == (log.age < 40)) > 0.9
    assert found["gain"]["against_logs"]["against"] == {"dataset": "staff"}


def test_an_action_is_not_credited_with_the_base_rate_of_its_experiment():
    def effect(log):
        return np.where(log.age < 40, 0.5, -0.5)

    problem = problem_of(log := log_of(effect, chance=0.2))
    busy = log_of(effect, seed=1, chance=0.8)
    problem.upload(busy.assign(reward=busy.reward + 2), dataset="busy")
    problem.put_dataset("busy", confounded=False)
    found = problem.policy("p").put()
    assert np.mean((actions(problem, log) == "coupon") == (log.age < 40)) > 0.95
    for rule in found["rules"]:
        own, other = (each["estimate"] for each in rule["values"])
        assert own - other == pytest.approx(0.5, abs=0.2)


def test_a_rule_states_no_figure_for_an_action_that_few_held_out_rows_took():
    log = log_of(for_the_young, rows=600, chance=0.05)
    [rule, *_] = problem_of(log).policy("p").put()["rules"]
    [coupon] = (each for each in rule["values"] if each["action"] == "coupon")
    assert (coupon["estimate"], coupon["lower"], coupon["upper"]) == (None, *RANGE.values())


def test_what_the_policy_is_shown_to_beat_is_never_recommended():
    # The two single actions are equally good. In this log, the policy beats only one of them.
    log = log_of(lambda x: np.where(x.age < 45, 0.4, -0.4), rows=900, seed=18)
    found = problem_of(log).policy("p").put(depth=1)
    assert found["gain"]["against_best_action"]["verdict"] == "better"
    assert (found["targeting"], found["recommended"]) == ("open", None)
    assert found["statement"].startswith("The policy beats 'none' for everyone, but")


@pytest.mark.filterwarnings("ignore:The reward is unknown")
def test_unknown_rewards_widen_the_gain_but_do_not_mislead_the_policy():
    log = log_of(for_the_young)
    log.loc[(log.action == "coupon") & (log.index % 5 == 0), "reward"] = np.nan
    problem = problem_of(log, reward={"min": -100, "max": 5.5})
    found = problem.policy("p").put()
    assert np.mean((actions(problem, log) == "coupon") == (log.age < 40)) > 0.95
    assert found["gain"]["against_logs"]["lower"] < -1


def test_a_confounded_logs_gain_leads_with_its_breakdown_point():
    found = problem_of(log_of(for_the_young), confounded=True).policy("p").put()
    gain = found["gain"]["against_logs"]
    assert (found["targeting"], gain["verdict"]) == ("helps_without_bias", "open")
    assert f"factor of {gain['breakdown_gamma']:g}" in gain["statement"].partition(". ")[0]


def test_gamma_keeps_a_policy_from_the_harm_that_hidden_bias_would_do():
    world, *_ = hidden_bias.WORLDS.values()
    policy = world.problem(0).policy("p")
    policy.put()
    assert world.gain_over_staff(policy) < -0.1
    found = policy.put(gamma=hidden_bias.GAMMA)
    assert (found["unchanged"], world.gain_over_staff(policy)) == (1, 0)
    with pytest.raises(ctpsrl.RefusedError, match="today's decisions exceed it"):
        policy.put(limit={"actions": ["treat"], "share": 0.2})
    assert policy.get() == found


@pytest.mark.parametrize("form", ["rules", "model"])
def test_with_gamma_a_policy_changes_only_what_gains_much(form):
    *_, world = hidden_bias.WORLDS.values()
    policy = world.problem(0).policy("p")
    found = policy.put(form=form, gamma=hidden_bias.GAMMA)
    assert world.gain_over_staff(policy) > max(0.2, found["gain"]["against_logs"]["lower"])
    assert found["unchanged"] == pytest.approx(2 / 3, abs=0.08)
    found = policy.put(limit={"actions": ["treat"], "share": 0.6})
    assert found["shares"]["treat"] == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(
    ("declaration", "rows", "settings", "code"),
    [
        ({}, 99, {}, "too_few_rows"),
        ({"horizon": 2}, 0, {}, "needs_horizon_1"),
        ({}, 0, {}, "too_few_rows"),
        ({}, 0, {"limit": {"cost": 1}}, "invalid_limit"),
        ({}, 0, {"limit": {"actions": ["gift"], "share": 0.1}}, "unknown_action"),
        ({"costs": {"none": 1, "coupon": 2}}, 0, {"limit": {"cost": 0.5}}, "limit_unreachable"),
    ],
)
def test_what_cannot_be_fitted_is_refused(declaration, rows, settings, code):
    problem = ctpsrl.Problem(actions=["none", "coupon"], reward=RANGE, **declaration)
    if rows:
        problem.upload(log_of(for_the_young, rows).drop(columns="age"), dataset="test")
    with pytest.raises(ctpsrl.RefusedError) as raised:
        problem.policy("p").put(**settings)
    assert (raised.value.code, problem.policies()) == (code, [])


@pytest.mark.slow
def test_stated_gains_hold_and_targeting_is_not_claimed_for_equal_effects():
    world, holds, claims = with_equal_effects(worlds.TUNED["linear"], 1), [], 0
    population = world.population(5000)
    for seed in range(40):
        policy = world.problem(world.log(seed, 400)).policy("p")
        found = policy.put(form="model", limit=worlds.FIFTH)
        treated = worlds.actions_of(policy, population) == "treat"
        holds += worlds.stated_gains_hold(found, world, population, treated).values()
        claims += found["targeting"] != "open"
    # Three standard errors, as if the gains of one run always failed together.
    assert np.mean(holds) >= 0.95 - 3 * (0.95 * 0.05 / 40) ** 0.5
    assert claims <= 4
