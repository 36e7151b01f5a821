"""Logs of flawed experiments, whose actions are "none" and "coupon"."""

import numpy as np
import pandas as pd

ONE_LABEL = {"observations": ["all"], "actions": ["none", "coupon"], "reward": {"values": [0, 1]}}
FEATURES = {"age": "number", "opened": "number"}


def _log(generator, treated, chances, **columns):
    rewards = (generator.random(len(treated)) < chances).astype(int)
    return pd.DataFrame(
        {"action": np.where(treated, "coupon", "none"), "reward": rewards, **columns}
    )


def changed_split(rows=8000):
    """A coupon costs 0.08 on every day, but was given more often on the better days."""
    generator = np.random.default_rng(0)
    day = generator.integers(28, size=rows)
    treated = generator.random(rows) < np.where(day < 14, 0.1, 0.6)
    return _log(generator, treated, np.where(day < 14, 0.1, 0.5) - 0.08 * treated, time=day)


def mailing(rows=4000, seed=0):
    """A coupon adds 0.1 for everyone. Keen customers open it, and buy more in any case."""
    generator = np.random.default_rng(seed)
    treated, keen = generator.random(rows) < 0.5, generator.random(rows) < 0.5
    features = {"age": generator.integers(18, 70, rows), "opened": (keen & treated).astype(int)}
    return _log(generator, treated, 0.1 + 0.5 * keen + 0.1 * treated, **features)


def by_country(rows=6000):
    """Both actions earn 0.3. The country that buys more got more coupons."""
    generator = np.random.default_rng(0)
    is_french = generator.random(rows) < 0.5
    treated = generator.random(rows) < np.where(is_french, 0.8, 0.3)
    country = np.where(is_french, "FR", "DE")
    return _log(generator, treated, np.where(is_french, 0.5, 0.1), country=country)


def visits(customers=600, lift=0.0, seed=0):
    """Each customer keeps one action. A coupon adds `lift` under 40, and costs as much above."""
    generator = np.random.default_rng(seed)
    unit = np.repeat(np.arange(customers), generator.geometric(0.1, customers))
    treated, age = generator.random(customers) < 0.5, generator.integers(18, 70, customers)
    rates = lift + (1 - 2 * lift) * generator.beta(0.5, 0.5, customers)
    rates += treated * np.where(age < 40, lift, -lift)
    return _log(generator, treated[unit], rates[unit], age=age[unit], unit=unit)


def ruled_out(problem, **options):
    items = problem.report(**options)["items"]
    return [each["action"] for item in items for each in item["actions"] if each["ruled_out"]]


def served(agent):
    """Return the share of coupons in live cases, in which nothing has been opened yet."""
    decisions = agent.decide_batch(
        [{"features": {"age": 20 + k % 50, "opened": 0}} for k in range(100)]
    )
    return np.mean([each["action"] == "coupon" for each in decisions])
