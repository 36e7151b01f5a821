"""Domains that only the regret benchmark uses."""

from collections.abc import Callable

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


def load(name: str, seed: int) -> Domain:
    if name in LABEL_RATES:
        return _labels(name, seed)
    return _stale_step() if name == "stale-step" else load_domain(name, seed)
