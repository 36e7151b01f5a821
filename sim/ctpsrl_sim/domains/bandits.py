"""Domains with one step and one observation, each showing one way in which logs mislead."""

from collections.abc import Sequence

import numpy as np

from ctpsrl_sim.domains.domain import FIRST, UNIFORM_COVERAGE, Behaviour, Domain, by_cause
from ctpsrl_sim.world import END, Outcome, World

_ONE_OBSERVATION = ("all",)


def _bernoulli_world(causes: Sequence[float], rates: Sequence[Sequence[float]]) -> World:
    """Build a world with rewards of 0 or 1, from success rates of shape (causes, actions)."""

    def outcomes(cause: int, _: int, action: int) -> list[Outcome]:
        return [
            Outcome(rates[cause][action], END, 1.0),
            Outcome(1 - rates[cause][action], END, 0.0),
        ]

    return World.tabulate(causes, (1,), len(rates[0]), outcomes)


def _log(shares: Sequence[Sequence[float]], lines: int, world: World | None = None) -> Behaviour:
    """Describe a dataset whose policy has probabilities of shape (causes, actions)."""
    return Behaviour(by_cause(np.array(shares, float)[:, None, :]), lines, world=world)


def simpson() -> Domain:
    """Simpson's paradox: `new` is better for all patients, but mostly the severe ones got it."""
    world = _bernoulli_world((0.5, 0.5), ((0.8, 0.95), (0.2, 0.4)))
    datasets = {
        FIRST: _log(((0.9, 0.1), (0.1, 0.9)), 50_000),
        UNIFORM_COVERAGE: _log(((0.98, 0.02), (0.8, 0.2)), 50_000),
    }
    return Domain("simpson", _ONE_OBSERVATION, ("old", "new"), 1, world, datasets, 1_000)


def _stale(name: str, live: tuple[float, float]) -> Domain:
    logged_world = _bernoulli_world((1,), ((0.6, 0.3),))
    datasets = {
        "always-a": _log([(1, 0)], 5_000, logged_world),
        "always-b": _log([(0, 1)], 5_000, logged_world),
    }
    world = _bernoulli_world((1,), (live,))
    return Domain(
        name, _ONE_OBSERVATION, ("a", "b"), 1, world, datasets, 3_000, first_datasets=(*datasets,)
    )


def stale_fell() -> Domain:
    """Stale logs: the action that they prove best has since become worse."""
    return _stale("stale-fell", (0.1, 0.3))


def stale_rose() -> Domain:
    """Stale logs: the action that they rule out has since become the best."""
    return _stale("stale-rose", (0.6, 0.9))


def revenue() -> Domain:
    """Rare purchases, far below the reward range's top. Keen customers got the second offer."""

    def outcomes(cause: int, _: int, offer: int) -> list[Outcome]:
        rate = (0.04, 0.05, 0.035)[offer] * (2, 4 / 7)[cause]
        return [Outcome(rate, END, (60, 45, 90)[offer], 0.5), Outcome(1 - rate, END, 0.0)]

    world = World.tabulate((0.3, 0.7), (1,), 3, outcomes, cap=1000)
    datasets = {FIRST: _log(((0.1, 0.8, 0.1), (0.4, 0.2, 0.4)), 50_000)}
    offers = ("first", "second", "third")
    return Domain(
        "revenue", _ONE_OBSERVATION, offers, 1, world, datasets, 20_000, reward_range=(0, 1000)
    )
