"""Families of worlds in which to launch an agent. Each seed gives another world of its family.

A customer has a context, and a hidden trait of -1 or 1 that changes the reward. A confounded log
chose its actions by that trait. The forecast was developed on `TUNING`, and `HELD_OUT` judges it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from scipy.special import expit, logit

from ctpsrl.jit import Floats

Means = Callable[[Floats], Floats]
"""The mean reward (customers, actions) for contexts (customers, columns), from 0 to 1."""


@dataclass(frozen=True)
class Family:
    """With `observations`, a context is one of them. Otherwise it has three normal features.

    The baseline is the first action, or with `has_staff` the policy that wrote the confounded log.
    Before the forecast, `shadow` episodes run in shadow mode and `head_start` days of the launch.
    """

    name: str
    draw: Callable[[np.random.Generator, int, int], Means]
    log: Literal["randomised", "confounded"] | None
    rows: int = 0
    observations: int = 0
    actions: int = 3
    traffic: float = 0.3
    per_day: int = 300
    shadow: int = 0
    head_start: int = 0
    has_staff: bool = False
    units: int = 0
    reward: Literal["binary", "amount", "stars"] = "binary"
    declaration: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


def _table(means: Floats) -> Means:
    return lambda contexts: means[contexts[:, 0].astype(int)]


def log_odds(generator: np.random.Generator, observations: int, actions: int) -> Means:
    normal, size = generator.normal, generator.uniform(0.1, 0.5)
    level = logit(generator.uniform(0.05, 0.3)) + normal(0, 0.4, (observations, 1))
    return _table(
        expit(level + normal(0, size, actions) + normal(0, size / 2, (observations, actions)))
    )


def linear(generator: np.random.Generator, _: int, actions: int) -> Means:
    normal, size = generator.normal, generator.uniform(0.1, 0.5)
    levels = logit(generator.uniform(0.1, 0.3)) + normal(0, size, actions)
    slopes = normal(0, 0.3, (3, 1)) + normal(0, size / 2, (3, actions))
    return lambda contexts: expit(levels + contexts @ slopes)


def uplifts(generator: np.random.Generator, observations: int, actions: int) -> Means:
    """Each action but the first multiplies the mean, by more in some observations than others."""
    usual = generator.uniform(0.04, 0.3, (observations, 1))
    effects = generator.uniform(-0.3, 0.7, actions) * (np.arange(actions) > 0)
    return _table(usual * (1 + effects * generator.uniform(0.2, 1.6, (observations, actions))))


def one_winner(generator: np.random.Generator, observations: int, actions: int) -> Means:
    """The actions are nearly equal, except for one in each observation."""
    means = generator.uniform(0.1, 0.4) + generator.uniform(-0.01, 0.01, (observations, actions))
    winners = generator.integers(actions, size=observations)
    means[np.arange(observations), winners] += generator.exponential(0.07, observations).clip(
        0, 0.25
    )
    return _table(means)


def thresholds(generator: np.random.Generator, _: int, actions: int) -> Means:
    """Each action helps on one side of a threshold on one feature, and harms a little elsewhere."""
    columns, cuts = generator.integers(3, size=actions), generator.uniform(-1, 1, actions)
    gains = generator.uniform(0, 0.16, actions) * (np.arange(actions) > 0)
    level = generator.uniform(0.15, 0.35)
    return lambda x: (
        level
        + 0.08 * np.tanh(x[:, :1] * x[:, 1:2] + x[:, 2:])
        + gains * np.where(x[:, columns] > cuts, 1, -0.3)
    )


TUNING = (
    Family("Randomised log", log_odds, "randomised", 3000, 4),
    Family("Large randomised log", log_odds, "randomised", 40_000, 3),
    Family("Confounded log", log_odds, "confounded", 10_000, 4),
    Family("Confounded log, against the staff", log_odds, "confounded", 10_000, 2, has_staff=True),
    Family("No log", log_odds, None, 0, 3, shadow=600),
    Family("Amounts", log_odds, "randomised", 2000, 2, reward="amount", per_day=150),
    Family("Features, randomised log", linear, "randomised", 3000),
    Family("Features, confounded log", linear, "confounded", 4000),
    Family("Features, no log", linear, None, shadow=600),
)
HELD_OUT = (
    Family(
        "Randomised log, with costs",
        uplifts,
        "randomised",
        6000,
        5,
        4,
        0.2,
        400,
        declaration={"costs": {"a1": 0.01, "a2": 0.02}},
    ),
    Family(
        "Randomised log, ratings, a minimum probability",
        one_winner,
        "randomised",
        1500,
        3,
        3,
        0.1,
        300,
        reward="stars",
        settings={"min_probability": 0.05},
    ),
    Family(
        "Confounded log, amounts to minimise",
        uplifts,
        "confounded",
        8000,
        6,
        3,
        0.5,
        120,
        reward="amount",
        declaration={"goal": "min"},
    ),
    Family(
        "Confounded log, against the staff",
        one_winner,
        "confounded",
        20_000,
        3,
        2,
        0.25,
        300,
        shadow=300,
        has_staff=True,
    ),
    Family("No log", uplifts, None, 0, 2, 4, 0.5, 300, shadow=900),
    Family(
        "No log, under way, repeat customers",
        one_winner,
        None,
        0,
        2,
        3,
        0.5,
        250,
        head_start=5,
        units=3000,
    ),
    Family("Features, randomised log", thresholds, "randomised", 5000, 0, 3, 0.2, 300),
    Family("Features, confounded log", thresholds, "confounded", 5000, 0, 2, 0.4, 250),
    Family("Features, no log", thresholds, None, 0, 0, 3, 0.5, 250, shadow=1000),
)
