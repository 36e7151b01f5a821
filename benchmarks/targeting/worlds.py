"""Simulated worlds in which the effect of a treatment is known for every case.

The learner's constants were chosen on the worlds in `TUNED`, and never on those in `HELD_OUT`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import ctpsrl

ACTIONS = ["none", "treat"]


class Truth(NamedTuple):
    """Each case's mean reward without treatment, its effect, and its chance of being treated."""

    base: np.ndarray
    effect: np.ndarray
    propensity: np.ndarray | float = 0.5


def normal(deviation):
    return lambda means, random: random.normal(means, deviation)


def binary(means, random):
    return (random.random(len(means)) < means).astype(float)


def spend(means, random):
    """One case in ten buys, and the amount is skewed."""
    bought = random.random(len(means)) < 0.1
    return bought * 10 * means * np.minimum(random.exponential(size=len(means)), 8)


@dataclass(frozen=True)
class World:
    rows: int
    cases: Callable[[int, np.random.Generator], pd.DataFrame]
    truth: Callable[[pd.DataFrame], Truth]
    noise: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    is_randomised: bool = True

    def log(self, seed, rows=None):
        random = np.random.default_rng([seed, 1])
        cases = self.cases(rows or self.rows, random)
        base, effect, propensity = self.truth(cases)
        treated = random.random(len(cases)) < propensity
        rewards = self.noise(np.asarray(base + treated * effect), random)
        return cases.assign(action=np.array(ACTIONS)[treated * 1], reward=rewards)

    def population(self, rows=50_000):
        return self.cases(rows, np.random.default_rng(0))

    def problem(self, log, **declaration):
        cases = log.drop(columns=["action", "reward"])
        kinds = {n: "number" if c.dtype.kind in "fi" else "category" for n, c in cases.items()}
        # The range is the narrowest that a user could declare, which gives the narrowest intervals.
        ends = {"min": log["reward"].min(), "max": log["reward"].max()}
        reward = {"values": [0, 1]} if self.noise is binary else ends
        problem = ctpsrl.Problem(actions=ACTIONS, reward=reward, features=kinds, **declaration)
        problem.upload(log, dataset="log")
        problem.put_dataset("log", confounded=not self.is_randomised)
        return problem


def numbers(count, draw):
    def cases(rows, random):
        return pd.DataFrame(draw(random, (rows, count)), columns=[f"x{k}" for k in range(count)])

    return cases


def gaussian(count):
    return numbers(count, np.random.Generator.standard_normal)


def uniform(count):
    return numbers(count, np.random.Generator.random)


def customers(rows, random):
    regions = np.array([f"region {k}" for k in range(12)])
    age = random.integers(18, 80, rows).astype(float)
    return pd.DataFrame(
        {
            "age": np.where(random.random(rows) < 0.1, np.nan, age),
            "history": np.round(random.lognormal(5, 1, rows), 2),
            "recency": random.integers(1, 13, rows),
            "orders": random.poisson(2, rows),
            "channel": random.choice(["web", "phone", "shop"], rows, p=[0.5, 0.3, 0.2]),
            "region": random.choice(regions, rows),
            "member": random.choice(["yes", "no"], rows, p=[0.3, 0.7]),
        }
    )


def _linear(x):
    return Truth(x.x0 + np.sin(2 * x.x3) + x.x4 * x.x5, 0.3 + 0.4 * x.x0 - 0.3 * x.x1 + 0.2 * x.x2)


def _steps(x):
    effect = 0.02 + 0.2 * ((x.x0 > 0.6) & (x.x1 < 0.5)) + 0.08 * (x.x2 > 0.7)
    return Truth(0.1 + 0.3 * x.x0 * x.x3, effect)


def _selected(x):
    base = np.sin(np.pi * x.x0 * x.x1) + 2 * (x.x2 - 0.5) ** 2 + x.x3
    return Truth(base, 1.2 * x.x0 * x.x4 + 0.5 * np.sin(6 * x.x5), expit(2.5 * (x.x0 + x.x3 - 1)))


def _shop(x):
    base = 1 + 0.3 * np.log1p(x.history / 50)
    effect = 0.2 + 1.2 * (x.channel == "web") * (x.recency <= 5) + 0.5 * (x.age < 35)
    return Truth(base, effect + 0.3 * np.minimum(x.history / 300, 2))


def _corner(x):
    """The heterogeneous design of Wager and Athey (2018), with more noise."""
    first, second = (1 + expit(20 * (each - 1 / 3)) for each in (x.x0, x.x1))
    return Truth(0 * x.x0, first * second / 4)


def _regions(x):
    by_region = np.random.default_rng(1).normal(0, 0.05, 12)[x.region.str[7:].astype(int)]
    effect = 0.09 + by_region + 0.05 * (x.member == "yes") - 0.008 * (x.recency - 6)
    return Truth(expit(-2 + 0.2 * x.orders) + 0.05, effect, 0.25)


def _kinks(x):
    """Set-up D of Nie and Wager (2021), with a milder selection."""
    first, second = np.maximum(x.x0 + x.x1 + x.x2, 0), np.maximum(x.x3 + x.x4, 0)
    return Truth((first + second) / 2, (first - second) / 2, expit(0.5 * (x.x0 + x.x1) - 0.5))


def _hump(x):
    effect = 0.9 * np.exp(-((x.x0 - 0.5) ** 2) - 0.5 * x.x1**2) + 0.1 * x.x2
    return Truth(x.x1 + x.x5 + np.abs(x.x6), effect)


TUNED = {
    "linear": World(4_000, gaussian(10), _linear, normal(2)),
    "steps": World(10_000, uniform(8), _steps, binary),
    "selected": World(4_000, uniform(8), _selected, normal(1), is_randomised=False),
    "shop": World(20_000, customers, _shop, spend),
}
HELD_OUT = {
    "corner": World(4_000, uniform(6), _corner, normal(1.5)),
    "regions": World(20_000, customers, _regions, binary),
    "kinks": World(4_000, gaussian(12), _kinks, normal(2), is_randomised=False),
    "hump": World(8_000, gaussian(20), _hump, normal(1.5)),
}
WORLDS = TUNED | HELD_OUT

FIFTH = {"actions": ["treat"], "share": 0.2}


def actions_of(policy, cases):
    return policy.assign(cases).to_frame()["action"].to_numpy()


def stated_gains_hold(found, world, population, treated):
    """Return whether each of a policy's stated gains holds its true value, without hidden bias."""
    _, effect, propensity = world.truth(population)
    results = {}
    for key in ("against_logs", "against_best_action", "against_random"):
        if (gain := found["gain"][key]) is None:
            continue
        rival, stated = gain["against"], gain["without_bias"] or gain
        share = propensity if key == "against_logs" else rival == "treat"
        share = rival["shares"]["treat"] if key == "against_random" else share
        truth = np.mean((treated * 1.0 - share) * effect)
        results[key] = stated["lower"] - 1e-9 <= truth <= stated["upper"] + 1e-9
    return results
