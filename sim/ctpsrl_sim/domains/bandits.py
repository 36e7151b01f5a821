"""Domains of one step and one observation, each with one way in which logs mislead."""

from collections.abc import Sequence

import numpy as np

from ctpsrl_sim.domains.domain import FIRST, UNIFORM_COVERAGE, Behaviour, Domain, by_cause
from ctpsrl_sim.world import END, Outcome, World

_ALL = ("all",)


def _successes(causes: Sequence[float], rates: Sequence[Sequence[float]]) -> World:
    """`rates` is by cause, then by action."""

    def outcomes(cause: int, _: int, action: int) -> list[Outcome]:
        return [
            Outcome(rates[cause][action], END, 1.0),
            Outcome(1 - rates[cause][action], END, 0.0),
        ]

    return World.tabulate(causes, (1,), len(rates[0]), outcomes)


def _log(shares: Sequence[Sequence[float]], lines: int, world: World | None = None) -> Behaviour:
    """`shares` is by cause, then by action."""
    return Behaviour(by_cause(np.array(shares, float)[:, None, :]), lines, world=world)


def simpson() -> Domain:
    """`new` is better for mild and severe cases alike, but the severe ones got it."""
    world = _successes((0.5, 0.5), ((0.8, 0.95), (0.2, 0.4)))
    datasets = {
        FIRST: _log(((0.9, 0.1), (0.1, 0.9)), 50_000),
        UNIFORM_COVERAGE: _log(((0.98, 0.02), (0.8, 0.2)), 50_000),
    }
    return Domain("simpson", _ALL, ("old", "new"), 1, world, datasets, 1_000)


def _stale(name: str, live: tuple[float, float]) -> Domain:
    then = _successes((1,), ((0.6, 0.3),))
    datasets = {"always-a": _log([(1, 0)], 5_000, then), "always-b": _log([(0, 1)], 5_000, then)}
    world = _successes((1,), (live,))
    return Domain(name, _ALL, ("a", "b"), 1, world, datasets, 3_000, first_datasets=(*datasets,))


def stale_fell() -> Domain:
    """The action that the logs prove best has got worse."""
    return _stale("stale-fell", (0.1, 0.3))


def stale_rose() -> Domain:
    """The action that the logs rule out has become the best."""
    return _stale("stale-rose", (0.6, 0.9))


def revenue() -> Domain:
    """Rare purchases, far below the declared range's end. Keen customers got the second offer."""

    def outcomes(cause: int, _: int, offer: int) -> list[Outcome]:
        rate = (0.04, 0.05, 0.035)[offer] * (2, 4 / 7)[cause]
        return [Outcome(rate, END, (60, 45, 90)[offer], 0.5), Outcome(1 - rate, END, 0.0)]

    world = World.tabulate((0.3, 0.7), (1,), 3, outcomes, cap=1000)
    datasets = {FIRST: _log(((0.1, 0.8, 0.1), (0.4, 0.2, 0.4)), 50_000)}
    offers = ("first", "second", "third")
    return Domain("revenue", _ALL, offers, 1, world, datasets, 20_000, reward_range=(0, 1000))
