"""Measure verdicts on experiments with flawed logs: `python -m benchmarks.estimates.flawed_logs`.

Each kind of flaw is a function of a seed and an effect. It returns a problem with one randomised
dataset, in which the action "B" earns `effect` more than "A" on average. With no effect, at most 5%
of the runs should have a verdict.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import ctpsrl
from benchmarks.estimates.ours import add, load, width

START, DAYS = pd.Timestamp("2024-03-01"), 28
ROWS = 6_000


def randomised(log: pd.DataFrame, **options: Any) -> ctpsrl.Problem:
    return load(log, randomised=True, dataset="test", **options)


def visits(seed: int, effect: float, customers: int = 500, stores: int = 0) -> pd.DataFrame:
    """Return a test that was randomised by customer or by store, with about 20 rows a customer."""
    generator = np.random.default_rng(seed)
    customer = np.repeat(np.arange(customers), generator.geometric(1 / 20, customers))
    generator.shuffle(customer)
    unit = customer % (stores or customers)
    is_b = (generator.permutation(stores or customers) % 2 == 1)[unit]
    rate = 0.7 * generator.beta(0.5, 2, stores or customers)[unit] + effect * is_b
    log = pd.DataFrame({"who": [f"c{each}" for each in customer]})
    if stores:
        log["where"] = [f"s{each}" for each in unit]
    reward = (generator.random(len(log)) < rate).astype(int)
    return log.assign(action=np.where(is_b, "B", "A"), reward=reward)


def conversions(
    seed: int, effect: float, rows: int = 8000, delay: float = 3.0, day: float = DAYS
) -> pd.DataFrame:
    """Return a test of 28 days as it stands on some day. B pays after `delay` days, A in hours."""
    generator = np.random.default_rng(seed)
    decided, is_b = np.sort(generator.uniform(0, DAYS, rows)), generator.random(rows) < 0.5
    arrived = decided + generator.exponential(np.where(is_b, delay, 0.2))
    is_paid = (generator.random(rows) < 0.2 + effect * is_b) & (arrived <= day)
    times = {"time": decided, "converted_at": np.where(is_paid, arrived, np.nan)}
    log = pd.DataFrame({"action": np.where(is_b, "B", "A"), "reward": is_paid.astype(int)})
    for name, days in times.items():
        log[name] = START + pd.to_timedelta(np.round(days * 86_400), "s")
    return log[decided <= day]


def repeat_customers(seed: int, effect: float) -> ctpsrl.Problem:
    return randomised(visits(seed, effect))


def customers_within_stores(seed: int, effect: float) -> ctpsrl.Problem:
    return randomised(visits(seed, effect, stores=100))


def six_stores(seed: int, effect: float) -> ctpsrl.Problem:
    return randomised(visits(seed, effect, stores=6))


def rewards_arriving(seed: int, effect: float) -> ctpsrl.Problem:
    return randomised(conversions(seed, effect))


def rewards_arriving_in_a_second_log(seed: int, effect: float) -> ctpsrl.Problem:
    log = conversions(seed, effect).rename_axis("episode").reset_index()
    orders = log.loc[log["reward"] == 1, ["episode", "reward", "converted_at"]]
    orders = orders.rename(columns={"converted_at": "time"})
    return randomised(log[["episode", "time", "action"]], rewards=orders, missing_reward=0)


def delays_as_long_as_the_log(seed: int, effect: float) -> ctpsrl.Problem:
    return randomised(conversions(seed, effect, delay=DAYS))


def trial(generator: np.random.Generator, shares: Any, rates: Any, effect: float) -> pd.DataFrame:
    is_b = generator.random(len(rates)) < shares
    reward = (generator.random(len(rates)) < rates + effect * is_b).astype(int)
    return pd.DataFrame({"action": np.where(is_b, "B", "A"), "reward": reward})


def split_changed(seed: int, effect: float) -> ctpsrl.Problem:
    generator = np.random.default_rng(seed)
    days = generator.uniform(0, DAYS, ROWS)
    shares = np.select([days < 6.4, days < 17.7], [0.1, 0.3], 0.6)
    log = trial(generator, shares, 0.05 + 0.01 * days, effect)
    return randomised(log.assign(time=START + pd.to_timedelta(np.round(days * 86_400), "s")))


def split_differs_by_country(seed: int, effect: float) -> ctpsrl.Problem:
    generator = np.random.default_rng(seed)
    country = generator.integers(3, size=ROWS)
    log = trial(generator, np.array([0.2, 0.5, 0.6])[country], 0.1 + 0.1 * country, effect)
    return randomised(log.assign(country=np.array(list("xyz"))[country]), features=["country"])


def two_tests(seed: int, effect: float) -> ctpsrl.Problem:
    """The second has another split and another base rate."""
    generator, rates = np.random.default_rng(seed), np.full(ROWS // 2, 0.1)
    first, second = trial(generator, 0.1, rates, effect), trial(generator, 0.5, 2 * rates, effect)
    return add(randomised(first), second, "later", randomised=True)


def missing_rows(seed: int, effect: float) -> ctpsrl.Problem:
    """A tenth of B's failures were never logged."""
    generator = np.random.default_rng(seed)
    log = trial(generator, 0.5, np.full(4 * ROWS, 0.2), effect).assign(p=0.5)
    is_lost = (log["action"] == "B") & (log["reward"] == 0) & (generator.random(len(log)) < 0.1)
    return randomised(log[~is_lost], columns={"propensity": "p"})


def feature_after_action(seed: int, effect: float) -> ctpsrl.Problem:
    generator = np.random.default_rng(seed)
    keen = generator.random(ROWS)
    log = trial(generator, 0.5, 0.05 + 0.3 * keen, effect)
    log = log.assign(opened=(keen > 0.5) * (log["action"] == "B") * 1, age=generator.random(ROWS))
    return randomised(log, features=["opened", "age"])


def narrowing(seed: int, rows: int = 20_000) -> float:
    """Return the width with a feature that explains 3/4 of the variance, over the width without."""
    generator = np.random.default_rng(seed)
    before, noise = generator.normal(size=(2, rows))
    log = pd.DataFrame({"action": generator.choice(["A", "B"], rows), "before": before})
    log = log.assign(reward=np.sqrt(3) * before + noise)
    adjusted = randomised(log, features=["before"]).compare("B", "A")
    return width(adjusted) / width(randomised(log).compare("B", "A"))


Kind = Callable[[int, float], ctpsrl.Problem]
# Each kind has an effect to find. Six stores, and very long delays, may not show theirs.
KINDS: dict[Kind, float] = {
    repeat_customers: 0.1,
    customers_within_stores: 0.2,
    six_stores: 0.2,
    rewards_arriving: 0.06,
    rewards_arriving_in_a_second_log: 0.06,
    delays_as_long_as_the_log: 0.06,
    split_changed: 0.05,
    split_differs_by_country: 0.05,
    two_tests: 0.05,
    missing_rows: 0.05,
    feature_after_action: 0.05,
}


def verdicts(kind: Kind, effect: float, runs: int) -> list[str]:
    return [kind(seed, effect).compare("B", "A")["verdict"] for seed in range(runs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400, help="A/A runs; a quarter as many A/B")
    parser.add_argument("--only", default="", help="a part of the names of the kinds to run")
    arguments = parser.parse_args()
    print("| Log | False verdicts with no effect | Effect | Found |\n|---|---|---|---|")
    for kind, effect in KINDS.items():
        if arguments.only in kind.__name__:
            null = verdicts(kind, 0.0, arguments.runs)
            real = verdicts(kind, effect, arguments.runs // 4)
            print(
                f"| {kind.__name__.replace('_', ' ')} | {len(null) - null.count('open')} of "
                f"{len(null)} | {effect} | {real.count('better')} of {len(real)} |",
                flush=True,
            )
    print(f"\nA feature that explains 3/4 of the variance leaves {narrowing(0):.2f} of the width.")


if __name__ == "__main__":
    main()
