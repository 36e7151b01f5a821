"""The field `propensity`: when it is read, what is refused, and what earns a warning."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import ctpsrl
from ctpsrl.domain.problem import Shape
from ctpsrl.inference.counts import has_propensities, total, weighted_by_odds
from ctpsrl.inference.propensities import Fit, check_fit
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.ingest import Format
from tests.ingest.reading import (
    BINARY,
    Read,
    errors,
    exported,
    parquet,
    problem_of,
    refusal,
    written,
)
from tests.support.results import all_advice

ONE = problem_of("all")
MAP = ["propensity:p"]
ROWS = [{"action": "x", "reward": 1, "p": 0.25}, {"action": "y", "reward": 0, "p": 1}]


def odds(read):
    return weighted_by_odds(read.parts["d"].counts, 1)["weight"].sum()


@pytest.mark.parametrize("format", Format)
def test_they_are_read_and_exported_in_each_format(format):
    read = Read(written(ROWS, format), ONE, format, map=MAP)
    assert (odds(read), read.warnings) == (3, [])
    plain = Read("action,reward\nx,1\n", ONE)
    summed = Read("action,count,reward_sum\nx,4,1\n", ONE)
    assert b"propensity" not in exported([plain, summed], ONE, format)
    for reads in ([read], [plain, read, summed], [summed, plain, read]):
        again = Read(exported(reads, ONE, format), ONE, format).parts["d"].counts
        assert again.tolist() == total(each.parts["d"].counts for each in reads).tolist()


def test_totals_counts_and_episodes_keep_them():
    assert odds(Read("action,count,reward_sum,p\nx,10,3,20%\n", ONE, map=MAP)) == 40
    assert odds(Read("action;count;reward;p\nx;10;1;0,2\n", ONE, map=MAP)) == 40
    log = "episode,step,observation,action,reward,p\n1,1,b,x,0,0.5\n2,0,c,y,0,1\n1,0,a,x,0,0.2\n"
    read = Read(log, problem_of(horizon=2), map=MAP)
    read.parts["d"] = replace(read.parts["d"], counts=weighted_by_odds(read.parts["d"].counts, 1))
    assert read.transitions == {("a", "x", "b"): 4}


@pytest.mark.parametrize(
    "name", ["propensity", "Propensity Score", "pscore", "prob", "probability"]
)
def test_a_column_is_not_read_by_its_name_alone(name):
    """Earlier releases ignored it, whatever it held."""
    log = f"action,reward,{name}\nx,1,0.2\ny,0,70\ny,0,high\n"
    read = Read(log, ONE)
    assert not has_propensities(read.parts["d"].counts)
    assert read.warns(f"`map=propensity:{name}`")
    assert not Read(log, ONE, map=["propensity:"]).warnings
    assert not Read(log.replace(name, "win_probability"), ONE).warnings


def test_an_agents_decisions_need_no_mapping():
    own = {"source": "posterior", "bounds_version": 1, "decided_at": "2024-01-01T00:00:00Z"}
    rows = [{"action": "x", "reward": 1, "probability": 0.2, **own}]
    assert odds(Read(written(rows, Format.CSV), ONE)) == 4


def test_what_is_no_probability_is_refused():
    log = "action,reward,p\nx,1,0.5\nx,1,0\nx,1,-0.7\nx,1,25\nx,1,half\nx,1,1.0000001\n"
    assert [(line, code) for line, _, _, code in errors(log, ONE, map=MAP)] == [
        *((line, "propensity_out_of_range") for line in (3, 4, 5)),
        (6, "not_a_number"),
    ]
    detail = refusal(log, ONE, map=MAP).detail
    assert all(cause in detail for cause in ("rounded to 0", "logarithms", "percentages"))


def treated(chance, seed=0):
    """Each line's action, and the probability of that action."""
    taken = np.random.default_rng(seed).random(len(chance)) < chance
    return taken, np.where(taken, chance, 1 - chance)


def warnings_of(taken, propensity):
    log = {"action": np.where(taken, "y", "x"), "reward": np.zeros(len(taken)), "p": propensity}
    return Read(parquet(log), ONE, Format.PARQUET, map=MAP).warnings


@pytest.mark.parametrize(("low", "high"), [(0.2, 0.2), (0.8, 0.8), (0.2, 0.8), (0.6, 0.9)])
def test_the_chance_of_treatment_is_not_taken_for_a_propensity(low, high):
    chance = np.linspace(low, high, 3000)
    taken, propensity = treated(chance)
    assert not warnings_of(taken, propensity)
    [told] = warnings_of(taken, chance)
    assert "use 1 minus it" in told


def test_an_action_without_a_chance_a_tiny_one_and_a_missing_one_are_pointed_out():
    [told] = warnings_of(*treated(np.repeat([0, 0.5], 1000)))
    assert "no chance" in told
    assert "'y' add up to 5" in told or "'y' add up to 4" in told
    taken, propensity = treated(np.linspace(0.3, 0.7, 2000))
    propensity[0] = 0.001
    [told] = warnings_of(taken, propensity)
    assert "under 0.005 in 1 of the rows" in told
    propensity[0] = np.nan
    [told] = warnings_of(taken, propensity)
    assert "missing in 1 of the rows" in told
    assert "counts as confounded" in told


def test_true_propensities_fit():
    rng, shape = np.random.default_rng(0), Shape(4, 3, 1, BINARY)
    for size in [20, 200, 2000] * 70:
        chances = 0.03 + 0.91 * rng.dirichlet(np.full(3, rng.choice([0.2, 2])), size)
        actions = (rng.random((size, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
        own = chances[np.arange(size), actions]
        counts = count_steps(BINARY, rng.integers(4, size=size), actions, 0.0, propensity=own)
        assert check_fit(shape, counts) == Fit(None, None, False)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_they_correct_a_policy_that_went_by_a_feature():
    """The gift went mostly to the old, who buy anyway. On average, it adds nothing."""
    rng = np.random.default_rng(0)
    old, urban = rng.random((2, 20_000)) < 0.5
    taken, propensity = treated(np.where(old, 0.8, 0.2), seed=1)
    bought = rng.random(len(old)) < np.where(old, 0.7, 0.3) + taken * np.where(urban, 0.2, -0.2)
    log = {"action": np.where(taken, "gift", "none"), "reward": bought, "p": propensity}
    log = pa.table(
        log | {"age": 20 + 40 * old, "urban": urban, "shop": rng.integers(2, size=len(old))}
    )

    def reports(**columns):
        problem = ctpsrl.Problem.from_logs(
            log, dataset="d", features="age,urban,shop", columns=columns
        )
        before = problem.report()
        problem.put_dataset("d", confounded=False)
        return before, problem.report(), problem.report(by="shop")

    _, plain, by_shop = reports()
    assert '`columns={"propensity": "COLUMN"}`' in plain["answer"]
    # Without them, the audit must allow for `age` being a stratum, and for its not being one.
    for action in (action for item in by_shop["items"] for action in item["actions"]):
        assert action["lower"] < 0.5 < action["upper"]
        assert action["upper"] - action["lower"] > 0.1

    confounded, weighted, by_shop = reports(propensity="p")
    assert "change nothing" in all_advice(confounded)
    assert len(weighted["items"]) > 1
    assert "propensit" not in all_advice(weighted)
    for action in (action for item in by_shop["items"] for action in item["actions"]):
        assert 0.4 < action["lower"] < 0.5 < action["upper"] < 0.6
