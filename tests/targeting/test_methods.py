"""The parts that a policy is learned with, each against an independent calculation."""

from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from scipy.optimize import linprog
from sklearn.ensemble import HistGradientBoostingRegressor

from ctpsrl.inference.rows import Categories
from ctpsrl.inference.segments.rules import Between
from ctpsrl.inference.targeting.cases import Cases, Clause
from ctpsrl.inference.targeting.formulas import Formula, Tree
from ctpsrl.inference.targeting.inputs import summarise
from ctpsrl.inference.targeting.policy import Targeting
from ctpsrl.inference.targeting.pricing import Market, Unreachable, draw_lots
from ctpsrl.inference.targeting.regression import exported, regress
from ctpsrl.inference.targeting.tree_search import TreeSearch
from ctpsrl.inference.targeting.unit_angles import angles_of


def numbers(seed, rows, columns=3):
    matrix = np.random.default_rng(seed).random((columns, rows))
    return Cases({f"x{k}": each for k, each in enumerate(matrix)}, rows), matrix


def cuts(cases, values):
    return [Clause(name, Between(high=cut)) for name in cases.columns for cut in values]


def earned(tree, cases, payoffs):
    chosen = tree(cases) if isinstance(tree, Tree) else np.full(cases.size, tree)
    return payoffs[np.arange(cases.size), chosen.astype(int)].sum()


@pytest.mark.parametrize("seed", range(3))
def test_the_tree_of_depth_2_is_the_best_of_all(seed):
    cases, _ = numbers(seed, 200)
    clauses, payoffs = cuts(cases, (0.3, 0.6)), np.random.default_rng(seed).normal(size=(200, 3))
    best = max(
        sum(payoffs[leaf].sum(axis=0).max() for leaf in (a & b, a & ~b, ~a & c, ~a & ~c))
        for a, b, c in product(map(cases.holds, clauses), repeat=3)
    )
    found = TreeSearch(cases, clauses, payoffs, 0).best(2)
    assert earned(found, cases, payoffs) == pytest.approx(best)


def test_the_search_finds_a_pattern_that_no_single_split_shows():
    cases, x = numbers(0, 2000, 5)
    gains = np.where((x[0] < 0.5) ^ (x[1] < 0.5), 1.0, -1.0) * np.where(x[2] < 0.75, 1, -1)
    payoffs = np.column_stack([0 * gains, gains])
    found = TreeSearch(cases, cuts(cases, (0.25, 0.5, 0.75)), payoffs, 1).best(3)
    assert earned(found, cases, payoffs) == payoffs.max(axis=1).sum()


@pytest.mark.parametrize("seed", range(5))
def test_the_two_prices_solve_the_linear_programme(seed):
    gains, usage = np.random.default_rng(seed).normal(size=(30, 3)), np.tile([0, 1, 2.5], (30, 1))
    market, most = Market(gains, usage, usage, np.full(30, 1 / 30)), 0.41
    one_each = np.kron(np.eye(30), np.ones(3))
    best = linprog(-gains.ravel() / 30, [usage.ravel() / 30], [most], one_each, np.ones(30))
    choices = [market.choices(price) for price in reversed(market.prices(most))]
    spent = [market.spending(each).sum() for each in choices]
    assert spent[0] <= most < spent[1]
    assert np.interp(most, spent, [*map(market.gain, choices)]) == pytest.approx(-best.fun)


def test_a_limit_below_the_cheapest_choices_is_unreachable():
    usage = np.array([[0.0, 1], [0, 1]])
    market = Market(np.array([[0, 1], [-np.inf, 1]]), usage, usage, np.full(2, 0.5))
    with pytest.raises(Unreachable) as raised:
        market.prices(0.4)
    assert raised.value.least == pytest.approx(0.5)


def test_a_lottery_draws_its_share_of_new_cases_evenly():
    def customers(seed, rows=20_000):
        random = np.random.default_rng(seed)
        columns = {
            "age": random.integers(18, 80, rows) * 1.0,
            "orders": random.poisson(3, rows) * 1.0,
        }
        return Cases(columns | {"shop": Categories.of(random.choice([*"abcdefgh"], rows))}, rows)

    logged, new = customers(0), customers(1)
    lottery = draw_lots(logged, summarise(logged, logged.columns), np.full(20_000, 5e-5), 0.2, 0.2)
    assert 0.198 <= lottery(logged).mean() <= 0.2
    wins = lottery(new)
    assert wins.mean() == pytest.approx(0.2, abs=4 * 0.004)
    assert wins[new.columns["age"] < 50].mean() == pytest.approx(0.2, abs=0.03)


def test_a_lottery_survives_a_column_that_is_the_same_in_all_new_cases():
    random = np.random.default_rng(0)
    logged = Cases({"time": np.arange(5000.0), "spend": random.uniform(0, 50, 5000).round(2)}, 5000)
    lottery = draw_lots(logged, summarise(logged, logged.columns), np.full(5000, 2e-4), 0.2, 0.2)
    new = Cases({"time": np.full(5000, 6e3), "spend": random.uniform(0, 50, 5000).round(2)}, 5000)
    assert lottery(new).mean() == pytest.approx(0.2, abs=4 * 0.01)


def test_exported_trees_predict_as_the_library_does():
    random = np.random.default_rng(0)
    bins = random.choice([0, 1, 2, 5, 6, 9], (500, 2)).astype(float)
    values = np.sin(bins[:, 0]) * bins[:, 1]
    model = HistGradientBoostingRegressor(max_iter=5, max_depth=4).fit(bins, values)
    clauses = [[Clause(name, Between(high=k + 1.0)) for k in range(10)] for name in "ab"]
    formula = Formula(values.mean(), tuple(exported(model, clauses)))
    assert formula(Cases(dict(zip("ab", bins.T, strict=True)), 500)) == pytest.approx(
        model.predict(bins)
    )


def test_a_regression_learns_slopes_interactions_categories_and_gaps():
    random, (_, x) = np.random.default_rng(0), numbers(1, 3000)
    shops, gaps = random.choice([*"abc"], 3000), random.random(3000) < 0.2
    truth = 2 * x[0] + (x[1] > 0.5) * (shops == "a") - gaps
    columns = {
        "a": x[0],
        "b": x[1],
        "c": np.where(gaps, np.nan, x[2]),
        "shop": Categories.of(shops),
    }
    cases, noisy = Cases(columns, 3000), random.normal(truth, 0.5)
    model = regress(
        cases, [*summarise(cases, columns).values()], noisy, np.ones(3000), np.arange(3000) % 4
    )
    assert np.mean((model(cases) - truth) ** 2) < 0.03 * truth.var()


STORED = b"""{
  "choice": {
    "options": [
      {"action": "none", "usage": {}},
      {"action": "gift", "usage": {"constant": 1.0}}
    ],
    "price": 0.6, "winners_price": 0.4,
    "lottery": {"angle": {"terms": [{"column": "shop", "amounts": [["a", -1.0]]}]}, "cut": -0.5}
  },
  "inputs": {"age": {"kind": "number"}, "shop": {"kind": "category", "categories": ["a"]}},
  "sign": 1,
  "baseline": {"terms": [{"column": "age", "low": 0, "high": 50, "missing": 10, "weight": 0.1}]},
  "effects": {
    "none": {},
    "gift": {"terms": [{
      "clause": {"column": "age", "condition": {"high": -Infinity, "missing": true}},
      "yes": 1.0,
      "no": {"clause": {"column": "shop", "condition": {"values": ["c"]}}, "yes": 0.0, "no": 0.5}
    }]}
  },
  "available": {}
}"""


def test_the_stored_format_keeps_its_meaning():
    policy = Targeting.from_bytes(STORED)
    columns = {"age": np.array([np.nan, 20, 90, 20]), "shop": Categories.of(["b", "a", "c", None])}
    choices, values = policy.assign(Cases(columns, 4))
    assert choices.tolist() == [1, 1, 0, 0]
    assert values["gift"] == pytest.approx([2, 2.5, 5, 2.5])
    assert Targeting.from_bytes(policy.to_bytes()) == policy


@pytest.mark.parametrize(
    "form",
    ["{}", "CUST-{:07}", "{:x}@example.com", "user{}@example.com", "urn:shop:customer:{:08}:north"],
)
def test_ids_of_common_forms_win_their_share_of_lots(form):
    ids = pa.array([form.format(number * 7) for number in range(20_000)])
    sines = np.sin(angles_of(ids))
    for share in (0.05, 0.2, 0.6):
        assert np.mean(sines < np.sin(np.pi * (share - 0.5))) == pytest.approx(share, abs=0.01)
