"""Domains that only the regret benchmark uses."""

from collections.abc import Callable, Sequence

import numpy as np

from ctpsrl_sim.domains import FIRST, Behaviour, Domain, by_cause, load_domain
from ctpsrl_sim.world import END, Floats, Outcome, World

_LABELS, _ACTIONS = 200, 8
# Rates are higher by this fraction for a hidden half of the customers, and lower for the others.
_KEENNESS = 0.2


def _bernoulli(rate: float, following: int = END) -> list[Outcome]:
    return [Outcome(rate, following, 1.0), Outcome(1 - rate, following, 0.0)]


def _some_differ(generator: np.random.Generator) -> Floats:
    differs = generator.random((_LABELS, 1)) < 0.2
    return np.where(differs, _unrelated(generator), _alike(generator))


def _alike(generator: np.random.Generator) -> Floats:
    return np.tile(generator.uniform(0.1, 0.7, _ACTIONS), (_LABELS, 1))


def _unrelated(generator: np.random.Generator) -> Floats:
    return generator.uniform(0.1, 0.7, (_LABELS, _ACTIONS))


def _one_action_differs(generator: np.random.Generator) -> Floats:
    """The second action is worse than the first on average, and better at 30% of the labels."""
    rates = np.full((_LABELS, _ACTIONS), 0.2)
    rates[:, 0], rates[:, 1] = 0.5, np.where(generator.random(_LABELS) < 0.3, 0.8, 0.2)
    return rates


LABEL_RATES: dict[str, Callable[[np.random.Generator], Floats]] = {
    "labels-alike": _alike,
    "labels-unrelated": _unrelated,
    "labels-some-differ": _some_differ,
    "labels-one-action-differs": _one_action_differs,
    "labels-alike-rare": lambda generator: _alike(generator) / 20,
    "labels-unrelated-rare": lambda generator: _unrelated(generator) / 20,
}
"""Each function draws the probabilities of a reward, with shape (labels, actions)."""


def _labels(name: str, seed: int) -> Domain:
    """Build a bandit whose log gave half of the keen customers the first action, and others any."""
    rates = LABEL_RATES[name](np.random.default_rng([seed, 5]))
    factors = 1 + _KEENNESS, 1 - _KEENNESS
    world = World.tabulate(
        (0.5, 0.5),
        np.full(_LABELS, 1 / _LABELS),
        _ACTIONS,
        lambda cause, label, action: _bernoulli(rates[label, action] * factors[cause]),
    )
    shares = np.full((2, _LABELS, _ACTIONS), 1 / _ACTIONS)
    shares[0] = (shares[0] + np.eye(_ACTIONS)[0]) / 2
    labels, actions = ([str(k) for k in range(size)] for size in rates.shape)
    datasets = {FIRST: Behaviour(by_cause(shares), 20_000)}
    return Domain(name, labels, actions, 1, world, datasets, 20_000)


def _stale_step() -> Domain:
    """Build five steps that were each logged as in `stale-rose`. Only the third has changed."""

    def world(third: float) -> World:
        def outcomes(_: int, step: int, action: int) -> list[Outcome]:
            rate = (0.6, third if step == 2 else 0.3)[action]
            return _bernoulli(rate, step + 1 if step < 4 else END)

        return World.tabulate((1,), np.eye(5)[0], 2, outcomes)

    datasets = {
        name: Behaviour(by_cause(np.tile(shares, (1, 5, 1))), 25_000, world=world(0.3))
        for name, shares in (("always-a", (1.0, 0.0)), ("always-b", (0.0, 1.0)))
    }
    return Domain(
        "stale-step", "12345", "ab", 5, world(0.9), datasets, 3_000, first_datasets=(*datasets,)
    )


def _each_action_logged(name: str, horizon: int, then: World, now: World, episodes: int) -> Domain:
    """Build a domain with one stale log for each action, which took that action 90% of the time."""
    shares = 0.9 * np.eye(now.actions) + 0.1 / now.actions
    datasets = {
        f"mostly-{action}": Behaviour(
            by_cause(np.tile(own, (len(now.causes), now.observations, 1))), 40_000, world=then
        )
        for action, own in enumerate(shares)
    }
    labels = ([str(k) for k in range(size)] for size in (now.observations, now.actions))
    return Domain(name, *labels, horizon, now, datasets, episodes, first_datasets=(*datasets,))


def _stale_offers(seed: int) -> Domain:
    """Build four observations with five offers. At two of them, the worst has become the best."""
    then = np.random.default_rng([seed, 6]).uniform(0.05, 0.4, (4, 5))
    now = then.copy()
    now[[0, 1], then[:2].argmin(axis=1)] = then[:2].max(axis=1) + 0.2

    def world(rates: Floats) -> World:
        return World.tabulate((1,), np.full(4, 0.25), 5, lambda _, o, a: _bernoulli(rates[o, a]))

    return _each_action_logged("stale-offers", 1, world(then), world(now), 10_000)


def _stale_route(seed: int) -> Domain:
    """Build a funnel of four stages that pays at its end. One action now loses far fewer people."""
    generator = np.random.default_rng([seed, 7])
    then = generator.permuted(np.tile([0.7, 0.5, 0.3], (4, 1)), axis=1)
    now, stage = then.copy(), generator.integers(3)
    now[stage, then[stage].argmin()] = 0.95

    def world(stays: Floats) -> World:
        def outcomes(_: int, o: int, action: int) -> Sequence[Outcome]:
            if o == 3:
                return _bernoulli(stays[o, action])
            return [Outcome(stays[o, action], o + 1, 0.0), Outcome(1 - stays[o, action], END, 0.0)]

        return World.tabulate((1,), np.eye(4)[0], 3, outcomes)

    return _each_action_logged("stale-route", 4, world(then), world(now), 5_000)


def _stale_branch(seed: int) -> Domain:
    """Build a choice of three branches. The worst now pays most, two steps after it is chosen."""

    def world(worst: float) -> World:
        def outcomes(_: int, o: int, action: int) -> Sequence[Outcome]:
            if o <= 3:
                return _bernoulli(0.2, o + 3 if o else 1 + action)
            return _bernoulli((0.55, 0.4, worst)[o - 4] * (1, 0.6, 0.3)[action])

        return World.tabulate((1,), np.eye(7)[0], 3, outcomes)

    return _each_action_logged("stale-branch", 3, world(0.2), world(0.85), 3_000)


_STALE: dict[str, Callable[[int], Domain]] = {
    "stale-step": lambda seed: _stale_step(),
    "stale-offers": _stale_offers,
    "stale-route": _stale_route,
    "stale-branch": _stale_branch,
}


def load(name: str, seed: int) -> Domain:
    if name in LABEL_RATES:
        return _labels(name, seed)
    return _STALE[name](seed) if name in _STALE else load_domain(name, seed)
