"""Measure verdicts on experiments with flawed logs: `python -m benchmarks.estimates.flawed_logs`.

Each kind of flaw is a function of a seed and an effect. It returns a problem with one randomised
dataset, in which the action "B" earns `effect` more than "A" on average. With no effect, at most 5%
of the runs should have a verdict.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import ctpsrl

START, DAYS = pd.Timestamp("2024-03-01"), 28


def randomised(log: pd.DataFrame, **options: Any) -> ctpsrl.Problem:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        problem = ctpsrl.Problem.from_logs(log, dataset="test", horizon=1, **options)
    problem.put_dataset("test", confounded=False)
    return problem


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


Kind = Callable[[int, float], ctpsrl.Problem]
# Each kind has an effect to find. Six stores, and very long delays, may not show theirs.
KINDS: dict[Kind, float] = {
    repeat_customers: 0.1,
    customers_within_stores: 0.2,
    six_stores: 0.2,
    rewards_arriving: 0.06,
    rewards_arriving_in_a_second_log: 0.06,
    delays_as_long_as_the_log: 0.06,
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


if __name__ == "__main__":
    main()
