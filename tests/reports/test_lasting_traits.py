"""Above horizon 1, answers hold even if a hidden trait lasts from step to step."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ctpsrl
from benchmarks.comparisons.worlds import leaning
from benchmarks.lasting_traits import cases, measure
from benchmarks.lasting_traits.cases import EVEN, PAYS, STAFF, Case, logged, trial
from benchmarks.lasting_traits.worlds import Logger, at_random, dunning, habits
from ctpsrl.inference.counts import END
from ctpsrl.inference.episodes import fitting
from ctpsrl.ingest.stored import chunks

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Single steps put the first action 0.06 above the second, and it is 0.074 below.
DUNNING = trial(dunning(PAYS, 2), 6_000)
RETRY, PLAN = np.eye(2)


def table_of(world, name="trial"):
    rows = world.log(name, np.random.default_rng(0))
    columns = {
        "episode": np.array(rows.episodes.to_pylist(), int),
        "step": rows.steps.astype(int),
        "observation": rows.observations,
        "action": rows.actions,
        "reward": rows.rewards,
        "terminated": (rows.following == END) | (rows.steps == world.horizon - 1),
        "unit": rows.units and rows.units.to_pylist(),
        "propensity": rows.propensities,
        **dict(zip(("score", "noise"), rows.features, strict=False)),
    }
    return pd.DataFrame({name: each for name, each in columns.items() if each is not None})


def problem_of(world, change=lambda table: table, **declared):
    problem = ctpsrl.Problem(
        observations=world.outcomes.shape[1],
        actions=world.outcomes.shape[2],
        horizon=world.horizon,
        features={} if world.scores is None else {"score": "number", "noise": "number"},
        **{"reward": {"values": list(world.payouts)}, **declared},
    )
    for name, logger in world.loggers.items():
        problem.put_dataset(name, confounded=logger.confounded, gamma=logger.gamma)
        mapped = {"propensity": "propensity"} if logger.logs_propensities else None
        problem.upload(change(table_of(world, name)), dataset=name, columns=mapped)
    return problem


def holds(found, truth):
    return found["lower"] - 1e-9 <= truth <= found["upper"] + 1e-9


def codes(found, field="causes"):
    return {each["code"] for each in found[field]}


def compared(world, policy="0", against="1", change=lambda table: table):
    found = problem_of(world, change).compare(policy, against)
    assert holds(found, measure.true_difference(Case("", world, policy, against)))
    return found


def test_a_randomised_trial_gets_the_right_sign():
    found = compared(DUNNING)
    assert found["verdict"] == "worse"
    assert codes(found) == {"history_matters"}
    assert "observation_is_state" not in codes(found, "assumptions")
    assert "the previous action helps to predict the reward" in found["statement"]


def test_a_cost_reverses_the_verdict_and_negates_the_report():
    gains = problem_of(DUNNING)
    negate = lambda table: table.assign(reward=-table["reward"])  # noqa: E731
    costs = problem_of(DUNNING, negate, goal="min", reward={"values": [-1, 0]})
    assert costs.compare("0", "1")["verdict"] == "worse"
    ours, theirs = (each.report()["items"][0]["actions"] for each in (gains, costs))
    assert [a["lower"] for a in ours] == pytest.approx([-a["upper"] for a in theirs])


def test_the_report_and_evaluations_do_not_join_single_steps():
    problem, retrying = problem_of(DUNNING), DUNNING.value(RETRY)
    first, second = problem.evaluate({"0": "0", "1": "0"})["items"]
    assert holds(first, retrying)
    assert first["upper"] - first["lower"] < 0.06
    assert (second["lower"], second["upper"]) == (0, 2)

    report = problem.report()
    assert "because earlier steps matter" in report["advice"][0]
    # The best policy retries and then offers the plan. Single steps put it at 0.67 to 0.69.
    assert holds(report["items"][0]["actions"][0], DUNNING.value(np.eye(2)))
    assert report["items"][0]["logged"][0]["earned"] == pytest.approx(DUNNING.value(EVEN), abs=0.03)
    retry, plan = problem.report(step=1)["items"][1]["actions"]
    assert holds(retry, 0.95 * 0.315 / (0.315 + 0.86))
    assert holds(plan, (0.42 * 0.315 + 0.28 * 0.86) / (0.315 + 0.86))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.drop(columns=["episode", "step"]), "history_matters"),
        (lambda table: table.assign(step=table["step"] + table["episode"]), "history_matters"),
        (lambda table: table[(table["step"] == 1) | (table["episode"] % 3 > 0)], "late_starts"),
    ],
    ids=["no ids", "steps that are dates", "episodes that began before the log"],
)
def test_episodes_are_found_in_any_form(change, cause, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 3_000)
    found = compared(DUNNING, change=change)
    assert found["verdict"] == "worse"
    assert codes(found) == {"history_matters", cause}


def test_late_starts_are_found_in_episodes_that_outlast_the_horizon():
    table = table_of(trial(dunning(PAYS, 3), 6_000)).drop(columns="observation")
    problem = ctpsrl.Problem(actions=2, horizon=2, reward={"values": [0, 1]})
    problem.put_dataset("trial", confounded=False)
    problem.upload(table[table["step"] >= (table["episode"] % 4 - 1)], dataset="trial")
    whole = table[table["episode"] % 4 < 2]
    problem.upload(whole[whole["step"] < 2], dataset="whole")
    problem.put_dataset("whole", confounded=False)
    found, expected = (problem.compare("0", "1", datasets=each) for each in ("trial", "whole"))
    assert "late_starts" in codes(found)
    assert found["estimate"] == pytest.approx(expected["estimate"], abs=0.005)


def separate(table):
    table = table.assign(next_observation=1).rename(columns={"step": "episode_position"})
    return table.drop(columns="episode").sample(frac=1, random_state=0)


def counted(table):
    return separate(table).value_counts().reset_index()


@pytest.mark.parametrize("change", [separate, counted])
def test_steps_that_are_not_linked_get_no_verdict(change):
    problem = problem_of(DUNNING, change)
    found = problem.compare("0", "1")
    assert holds(found, DUNNING.value(RETRY) - DUNNING.value(PLAN))
    assert (found["verdict"], found["estimate"]) == ("open", None)
    assert codes(found) == {"unlinked_steps"}
    assert found["statement"].startswith("There are no whole episodes in 'trial'")
    assert "decide the best action" not in problem.report()["answer"]


def test_a_few_episodes_do_not_vouch_for_a_large_table_of_counts():
    problem = problem_of(trial(DUNNING, 20_000), counted)
    problem.put_dataset("few", confounded=False)
    problem.upload(table_of(trial(DUNNING, 24)), dataset="few")
    found = problem.compare("0", "1")
    assert holds(found, DUNNING.value(RETRY) - DUNNING.value(PLAN))
    assert codes(found) == {"unlinked_steps"}


def test_the_totals_of_two_complete_logs_need_no_links():
    arms = logged(DUNNING, **{name: Logger(np.eye(2)[k], 4_000) for k, name in enumerate("ab")})
    found = problem_of(arms, counted).compare({"dataset": "a"}, {"dataset": "b"})
    assert holds(found, DUNNING.value(RETRY) - DUNNING.value(PLAN))
    assert found["verdict"] == "worse"


def without_effect(horizon, pays, chance, features=None, **columns):
    """A trial whose actions do nothing. Each episode has a rate of payment and of action 1."""
    generator, steps, unpaid = np.random.default_rng(0), [], np.ones(len(pays), bool)
    for step in range(horizon):
        action, paid = generator.random((2, len(pays))) < [chance, pays]
        rows = {"episode": range(len(pays)), "step": step, "action": action * 1, "reward": paid * 1}
        steps.append(pd.DataFrame(rows | columns | {"terminated": paid})[unpaid])
        unpaid = unpaid & ~paid
    problem = ctpsrl.Problem(
        actions=2, horizon=horizon, reward={"values": [0, 1]}, features=features or {}
    )
    problem.put_dataset("trial", confounded=False)
    return problem, pd.concat(steps)


@pytest.mark.parametrize("dropped", [[], ["step"]], ids=["steps", "no steps"])
def test_a_split_that_changed_is_found_from_an_unmapped_date(dropped):
    days = np.arange(2_000) // 50
    dates = pd.Timestamp("2026-01-01") + pd.to_timedelta(days, unit="D")
    rates = np.where(days < 20, [[0.1], [0.2]], [[0.3], [0.8]])
    problem, table = without_effect(2, *rates, sent_at=dates)
    problem.upload(table.drop(columns=dropped), dataset="trial")
    found = problem.compare("1", "0")
    assert holds(found, 0)
    assert found["adjusted_for"] == ["time"]


def test_single_steps_are_not_joined_across_a_change_of_the_split():
    weeks = np.arange(600) // 60
    problem, table = without_effect(8, np.full(600, 0.05), np.where(weeks < 5, 0.3, 0.7), at=weeks)
    problem.upload(table, dataset="trial", columns={"time": "at"})
    assert not codes(problem.compare("1", "0"))
    assert "shares changed over time" in problem.report()["advice"][0]


def test_single_steps_are_not_joined_if_a_feature_predicts_the_action():
    tiers = np.arange(600) % 2
    chances = np.where(tiers, 0.7, 0.3)
    problem, table = without_effect(8, np.full(600, 0.05), chances, {"tier": "number"}, tier=tiers)
    problem.upload(table, dataset="trial")
    assert codes(problem.compare("1", "0")) == {"recorded_after_action"}


def test_an_unmapped_customer_who_keeps_one_action_is_the_cluster():
    customers = np.arange(4_000) % 40
    rates = np.random.default_rng(1).uniform(0.02, 0.6, 40)[customers]
    problem, table = without_effect(2, rates, customers % 2, customer_id=customers)
    problem.upload(table, dataset="trial")
    mapped = without_effect(2, rates, customers % 2)[0]
    mapped.upload(table, dataset="trial", columns={"unit": "customer_id"})
    errors = [each.compare("1", "0")["standard_error"] for each in (problem, mapped)]
    assert errors[0] == pytest.approx(errors[1], rel=0.05)


def test_the_order_of_the_rows_changes_nothing():
    shuffled = compared(DUNNING, change=lambda table: table.sample(frac=1, random_state=0))
    assert shuffled["lower"] == pytest.approx(compared(DUNNING)["lower"], abs=1e-9)


def test_a_large_log_is_sampled_by_episode(monkeypatch):
    monkeypatch.setattr(fitting, "_MAX_ROWS_WITHOUT_FEATURES", 3_000)
    found = compared(DUNNING)
    assert codes(found) == {"history_matters", "sampled"}
    assert 0.02 < found["standard_error"] < 0.03


def test_unknown_rewards_and_unfinished_episodes_get_the_worst_case():
    found = compared(trial(DUNNING, 6_000, drops=0.1, hides=0.2))
    assert found["estimate"] is None


def test_propensities_may_follow_the_trait():
    world = logged(DUNNING, trial=Logger(leaning(0.85, 0.3), 8_000, logs_propensities=True))
    assert compared(world)["verdict"] == "worse"


def test_a_trial_of_whole_policies_needs_no_large_weights():
    world = trial(dunning([[0.1, 0.03], [0.0, 0.03]], 20), 2_000, keeps=1.0)
    assert compared(world)["standard_error"] < 0.025
    switching = {"actions": {str(step): str(step % 2) for step in range(20)}}
    assert compared(world, switching)["verdict"] == "open"


def test_a_log_that_never_changes_its_action_does_not_value_a_change():
    problem = problem_of(trial(DUNNING, 2_000, keeps=1.0))
    assert "keep their first action" in problem.report()["advice"][0]
    found = problem.evaluate({"0": "0", "1": "1"})["items"][0]
    assert holds(found, DUNNING.value(np.eye(2)))
    assert found["upper"] - found["lower"] > 0.5


def test_each_arm_may_be_its_own_log():
    arms = {name: Logger(np.eye(2)[k], 3_000) for k, name in enumerate("ab")}
    assert compared(logged(DUNNING, **arms))["verdict"] == "worse"


@pytest.mark.parametrize("horizon", [2, 12], ids=["whole episodes", "single steps"])
def test_copies_of_one_customers_episode_add_no_precision(horizon):
    def copied(table):
        copies = (
            table.assign(unit=table["episode"], episode=table["episode"] * 5 + k) for k in range(5)
        )
        return pd.concat(copies)

    world, policy = trial(habits(0.0, horizon), 400), {"0": "0", "1": "0"}
    once, repeated = problem_of(world), problem_of(world, copied)
    for ask in (lambda p: p.compare("0", "1"), lambda p: p.evaluate(policy)["items"][0]):
        widths = [each["upper"] - each["lower"] for each in map(ask, (once, repeated))]
        assert widths[1] == pytest.approx(widths[0], rel=0.2)
    assert ("steps_joined" in codes(repeated.compare("0", "1"))) == (horizon == 12)


def test_without_a_gamma_the_bounds_count_episodes_until_they_disagree():
    world = logged(DUNNING, staff=Logger(leaning(0.9, 0.2), 2_000, confounded=True))
    table = table_of(world, "staff")
    agrees = table["action"].eq(0).groupby(table["episode"]).cummin()
    earned, left = table["reward"][agrees].sum(), table["episode"][~agrees].nunique()
    found = problem_of(world, returns={"min": 0, "max": 1}).compare("0", "1", confidence=0)
    ends = found["policy"]["lower"], found["policy"]["upper"]
    assert ends == pytest.approx((earned / 2_000, (earned + left) / 2_000))


def test_gamma_covers_a_trait_that_pays_only_later():
    # The staff's bias is at the first step, whose own outcome it does not touch.
    found = problem_of(cases.on_the_bound()).compare("0", STAFF, confidence=0)["policy"]
    assert found["lower"] == pytest.approx(0.5, abs=0.04)
    assert found["upper"] == pytest.approx(2 / 3 * 0.5 + 0.5 * (1 - 1 / 3 / 2), abs=0.04)


def test_weak_recorded_columns_are_no_reassurance_and_a_trial_shows_the_bias():
    world = dunning([[0.6, 0.5], [0.0, 0.2]], 3)
    policy = leaning(0.8, 0.25) * np.array([[1.1, 1], [1, 1], [1, 1.1]])
    staff = Logger(policy / policy.sum(axis=2, keepdims=True), 10_000, confounded=True)
    found = compared(logged(world, staff=staff), "0", STAFF)
    assert found["without_bias"]["verdict"] == "better"
    assert found["statement"].startswith("The logs cannot tell whether")
    assert not found["recorded_gammas"]
    assert "The recorded columns are no guide to the hidden bias" in found["statement"]

    both = compared(logged(world, staff=staff, trial=Logger(EVEN, 4_000)), "0", STAFF)
    assert both["verdict"] == "worse"
    assert found["breakdown_gamma"] < both["least_gammas"][0]["gamma"] < world.bias_of(staff.policy)


@pytest.mark.slow
def test_features_that_explain_the_actions_are_adjusted_for():
    world = cases.with_scores(2)
    world = logged(world, staff=Logger(cases.by_score(world), 6_000, confounded=True, gamma=1.0))
    found = compared(world)
    assert found["adjusted_for"] == ["score", "noise", "observation"]
    blind = problem_of(replace(world, scores=None)).compare("0", "1")
    assert blind["lower"] > found["upper"]


def at_most(found, share):
    return np.mean(found) <= share + 2 * np.sqrt(share * (1 - share) / len(found))


@pytest.mark.slow
@pytest.mark.parametrize(
    "world",
    [
        trial(at_random(1, (1, 150, 2), 8, 0.0), 500),
        logged(habits(0.15, 4, lasts=False), staff=Logger(leaning(0.85, 0.2), 400, True)),
    ],
    ids=["many observations", "a hidden cause that is new at each step"],
)
def test_a_true_markov_assumption_is_rarely_rejected(world):
    generator = np.random.default_rng(0)
    assert at_most([bool(measure.simulate(world, generator).violation) for _ in range(80)], 0.05)


@pytest.mark.slow
def test_a_trait_too_weak_for_the_test_is_allowed_for():
    case = Case("", trial(dunning([[0.15, 0.04], [0.01, 0.04]], 12), 3_000))
    generator, truth = np.random.default_rng(0), measure.true_difference(case)
    runs = [run for run in (measure.run(case, generator) for _ in range(30)) if not run.is_whole]
    assert len(runs) >= 10
    assert at_most([not run.lower <= truth <= run.upper for run in runs], 0.05)
    assert np.mean([not run.markov_lower <= truth <= run.markov_upper for run in runs]) > 0.3
