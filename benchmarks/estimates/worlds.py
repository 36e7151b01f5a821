"""Simulated observational studies, in which the features explain all the confounding.

The estimator's defaults were chosen on `TUNED`. The worlds in `HELD_OUT` were not used to choose
them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, softmax


@dataclass
class Draw:
    """Features, the logits of action 1 or of all actions, and the mean reward of each action."""

    features: pd.DataFrame | np.ndarray
    logits: np.ndarray
    means: list[np.ndarray]
    noise: Callable[[np.ndarray], np.ndarray] | None = None
    units: np.ndarray | None = None
    chance: np.ndarray | None = None


@dataclass
class World:
    name: str
    rows: int
    draw: Callable[[np.random.Generator, int], Draw]

    @cached_property
    def truth(self):
        means = self.draw(np.random.default_rng(2**31), 400_000).means
        return float(np.mean(means[1] - means[0]))

    def log(self, seed, rows=None):
        rng, rows = np.random.default_rng([seed, *self.name.encode()]), rows or self.rows
        draw = self.draw(rng, rows)
        logits = draw.logits if draw.logits.ndim > 1 else np.c_[np.zeros(rows), draw.logits]
        chance = rng.random(rows) if draw.chance is None else draw.chance
        actions = (softmax(logits, axis=1).cumsum(axis=1)[:, :-1] < chance[:, None]).sum(axis=1)
        means = np.choose(actions, draw.means)
        rewards = draw.noise(means) if draw.noise else means + rng.normal(size=rows)
        log = pd.DataFrame(draw.features).rename(columns=lambda name: f"x{name}")
        log = log.assign(action=[f"a{each}" for each in actions], reward=rewards)
        return log if draw.units is None else log.assign(unit=draw.units)


def features_of(log):
    return [name for name in log if name.startswith("x")]


def coin(rng):
    return lambda means: (rng.random(len(means)) < means) * 1


def small(rng, n):
    x = rng.normal(size=(n, 10))
    base = x[:, :5] @ [0.8, 0.6, 0.4, 0.2, 0.1]
    return Draw(x, x[:, :6] @ [0.5, -0.2, 0.4, 0.3, 0.3, 0.2], [base, base + 0.3])


def smooth(rng, n):
    x = rng.normal(size=(n, 10))
    shared = x[:, 0] + 0.7 * x[:, 1] * x[:, 2] + np.sin(1.5 * x[:, 3]) + 0.5 * np.abs(x[:, 4])
    base = shared + 0.5 * x[:, 5]
    return Draw(x, 0.6 * shared - 0.3, [base, base + 0.2 + 0.3 * x[:, 0]])


def stepwise(rng, n):
    x = rng.uniform(size=(n, 8))
    a, b, c = x[:, 0] > 0.63, (x[:, 1] < 0.42) & (x[:, 2] > 0.25), np.abs(x[:, 3] - 0.5) < 0.17
    base = 1.5 * a + 1.2 * b - 1.0 * c
    return Draw(x, 1.3 * a + 1.2 * b - 1.0 * c - 0.6, [base, base + 0.4 * b])


def wide(rng, n):
    x, k = rng.normal(size=(n, 100)), np.arange(1, 101)
    x[:, 1:] = 0.9 * x[:, 1:] + 0.4 * x[:, :-1]
    base = x @ (0.8 / k)
    return Draw(x, x @ (0.5 / k), [base, base + 0.25])


def categories(rng, n):
    fixed = np.random.default_rng(1)
    stores, plans = fixed.normal(size=150), fixed.normal(size=6)
    habits = 0.7 * stores + 0.5 * fixed.normal(size=150)
    shares = 1 / np.arange(10, 160)
    store, plan = rng.choice(150, n, p=shares / shares.sum()), rng.integers(6, size=n)
    age = rng.normal(size=n)
    x = pd.DataFrame({0: [f"s{k}" for k in store], 1: [f"p{k}" for k in plan], 2: age})
    base = 0.7 * stores[store] + 0.5 * plans[plan] * (1 + 0.5 * age)
    return Draw(x, 0.8 * habits[store] + 0.5 * plans[plan], [base, base + 0.2])


def rare(rng, n):
    x = rng.normal(size=(n, 8))
    index = 0.7 * x[:, 0] + 0.5 * np.maximum(x[:, 1], 0) - 0.4 * x[:, 2]
    means = [expit(index - 5.4 + 0.3 * action) for action in (0, 1)]
    return Draw(x, index - 1, means, coin(rng))


def poor_overlap(rng, n):
    x = rng.normal(size=(n, 6))
    index = (x[:, 0] + x[:, 1] + 0.5 * x[:, 2] ** 2 - 0.5) / 1.6
    return Draw(x, 1.8 * index, [index, index + 0.3 + 0.2 * x[:, 0]])


def transformed(rng, n):
    """The design of Kang and Schafer (2007), where only distortions of the causes are logged."""
    z = rng.normal(size=(n, 4))
    x = np.c_[
        np.exp(z[:, 0] / 2),
        z[:, 1] / (1 + np.exp(z[:, 0])) + 10,
        (z[:, 0] * z[:, 2] / 25 + 0.6) ** 3,
        (z[:, 1] + z[:, 3] + 20) ** 2,
    ]
    base = z @ [1.0, 0.5, 0.5, 0.5]
    return Draw(x, z @ [-1, 0.5, -0.25, -0.1], [base, base])


def interactions(rng, n):
    x = rng.uniform(-1, 1, size=(n, 12))
    shared = (
        2 * x[:, 0] * x[:, 1] + np.sin(np.pi * x[:, 2] * x[:, 3]) + 2 * x[:, 4] * x[:, 5] * x[:, 6]
    )
    base = shared + x[:, 7] ** 2
    return Draw(x, shared, [base, base + 0.5 * (x[:, 0] > 0)])


def missing_values(rng, n):
    x = rng.normal(size=(n, 10))
    is_missing = rng.random((n, 10)) < 0.25
    seen = np.where(is_missing, 0, x)
    index = 0.8 * seen[:, 0] - 0.6 * seen[:, 1] + is_missing[:, 2] + is_missing[:, 0] * seen[:, 3]
    means = [expit(index - 0.5 + 0.2 * action) for action in (0, 1)]
    return Draw(np.where(is_missing, np.nan, x), 0.8 * index - 0.5, means, coin(rng))


def heavy_tails(rng, n):
    x = rng.normal(size=(n, 6))
    x[:, 0] = np.exp(x[:, 0])
    base = np.exp(0.5 * np.log(x[:, 0]) + 0.3 * x[:, 1])

    def spend(means):
        return means * (rng.random(n) < 0.2) * rng.lognormal(-0.72, 1.2, n) / 0.2

    return Draw(x, 0.7 * np.log(x[:, 0]) + 0.4 * x[:, 1] * (x[:, 2] > 0), [base, 1.1 * base], spend)


def five_actions(rng, n):
    x = rng.normal(size=(n, 8))
    logits = np.c_[
        0 * x[:, 0], 0.8 * x[:, 0], -0.6 * x[:, 1], np.abs(x[:, 2]) - 1, x[:, 0] * x[:, 1] / 2
    ]
    base = x[:, 0] + 0.5 * x[:, 1] + 0.5 * x[:, 2] ** 2
    return Draw(x, logits, [base + 0.1 * k + 0.2 * k * x[:, 3] for k in range(5)])


def clusters(rng, n):
    units = rng.integers(n // 10, size=n)
    traits, lasting = rng.normal(size=(n // 10, 4))[units], rng.normal(size=n // 10)[units]
    x = np.c_[traits, rng.normal(size=(n, 2))]
    base = 0.8 * x[:, 0] + 0.5 * np.tanh(2 * x[:, 1]) + 0.5 * x[:, 4]
    logits, chance = 0.7 * x[:, 0] + 0.6 * x[:, 1], rng.random(n // 10)[units]

    def noise(means):
        return means + 0.7 * lasting + 0.7 * rng.normal(size=n)

    return Draw(x, logits, [base, base + 0.3], noise, units, chance)


def rules(rng, n):
    """Staff follow a written procedure, mostly. Counts are skewed, and ratings run from 1 to 5."""
    visits, spend = rng.poisson(3, n) * 1.0, rng.lognormal(4, 1, n)
    age, days, noise = rng.uniform(18, 80, n), rng.exponential(60, n), rng.normal(size=(n, 6))
    is_loyal, is_lapsed = (visits >= 4) & (spend > 60), (days > 90) & (age < 45)
    logits = np.select([is_loyal, is_lapsed, age > 65], [1.4, -1.5, 0.7], -0.3)
    liking = 0.4 * np.log(spend / 55) + 0.7 * is_loyal - 0.008 * days + 0.5 * (age > 65)
    means = [1 + 4 * expit(liking + 0.15 * action) for action in (0, 1)]

    def rating(means):
        return 1 + rng.binomial(4, (means - 1) / 4)

    return Draw(np.c_[visits, spend, age, days, noise], logits, means, rating)


def seasons(rng, n):
    """A cycle, a ratio and a distance, none of which is a product or a hinge of the features."""
    day, place, money = rng.uniform(0, 365, n), rng.normal(size=(n, 2)), rng.gamma(4, size=(n, 2))
    cycle, share = np.sin(2 * np.pi * day / 365), money[:, 0] / money.sum(axis=1)
    distance = np.hypot(*place.T)
    base = 0.8 * cycle + 3 * share - 0.7 * distance
    logits = 0.6 * cycle + 2.5 * (share - 0.5) - 0.6 * (distance - 1.25)
    return Draw(np.c_[day, place, money], logits, [base, base + 0.2 + 0.2 * cycle])


def large(rng, n):
    x = rng.normal(size=(n, 20))
    shared = (
        np.tanh(x[:, 0] + x[:, 1]) + 0.8 * (x[:, 2] > 0.4) * x[:, 3] + 0.5 * np.cos(2 * x[:, 4])
    )
    shared += x[:, 5:15].sum(axis=1) / 8
    means = [expit(shared - 1 + 0.1 * action * (1 + x[:, 0])) for action in (0, 1)]
    return Draw(x, 0.8 * shared, means, coin(rng))


def prices(rng, n):
    """Staff and customers respond to the gap between two prices, and to income per person."""
    own, other = rng.lognormal(3, 0.3, (2, n))
    income, people, rest = rng.lognormal(10, 0.5, n), rng.integers(1, 6, n), rng.normal(size=(n, 8))
    gap, wealth = np.clip((own - other) / 8, -1, 1.5), np.log(income / people / 9000)
    base = 3 - 0.6 * gap + 0.5 * wealth + 0.3 * rest[:, 0]
    logits = 0.7 * gap - 0.5 * wealth + 0.3 * np.abs(rest[:, 0])
    return Draw(np.c_[own, other, income, people, rest], logits, [base, base + 0.1 + 0.1 * gap])


def network(rng, n):
    """A small random neural network drives both the action and the reward."""
    fixed, x = np.random.default_rng(2), rng.normal(size=(n, 8))
    weights = fixed.normal(size=(8, 6)) * (fixed.random((8, 6)) < 0.4)
    hidden = np.maximum(x @ weights + fixed.normal(size=6) / 2, 0)
    habit = fixed.normal(size=6) / 3
    index = hidden @ (habit + fixed.normal(size=6) / 4)
    return Draw(x, hidden @ habit, [expit(index + 0.2 * a) for a in (0, 1)], coin(rng))


LARGE = World("large", 100_000, large)
TUNED = [
    World("small", 500, small),
    World("smooth", 4000, smooth),
    World("stepwise", 2000, stepwise),
    World("100 features", 2000, wide),
    World("categories", 5000, categories),
    World("rare reward", 10_000, rare),
    World("poor overlap", 3000, poor_overlap),
    World("interactions", 3000, interactions),
    LARGE,
]
HELD_OUT = [
    World("transformed", 1000, transformed),
    World("missing values", 2000, missing_values),
    World("heavy tails", 5000, heavy_tails),
    World("five actions", 4000, five_actions),
    World("clusters", 3000, clusters),
    World("rules", 6000, rules),
    World("seasons", 2500, seasons),
    World("prices", 60_000, prices),
    World("network", 30_000, network),
]
