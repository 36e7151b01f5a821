"""Algorithm 1's inner step: draw a model, and rank the actions by backward induction."""

from typing import NamedTuple

import numpy as np

from ctpsrl.compiling import Array, compiled
from ctpsrl.learning.layout import Ledger
from ctpsrl.learning.models import draw_rows, empty_model, expectations
from ctpsrl.learning.payoffs import couple_rewards


class Masks(NamedTuple):
    """Observation o has masks `starts[o]` to `starts[o + 1]`; with none, all is allowed."""

    starts: Array
    shares: Array
    allowed: Array


@compiled
def _draw_mean_rewards(
    generator: np.random.Generator, rewards: Ledger, values: Array, doubted: Array
) -> Array:
    """(observations, actions)"""
    model = empty_model(rewards, len(doubted))
    draw_rows(generator, rewards, np.int64(0), doubted, model)
    means = np.zeros((len(doubted), rewards.head[0].actions))
    expectations(model, rewards.usual, np.int64(0), values, means)
    return means


@compiled
def draw_single_steps(
    generator: np.random.Generator,
    rewards: Ledger,
    values: Array,
    observations: Array,
    doubt: float,
) -> tuple[Array, Array, Array]:
    """At horizon 1, from a draw for each observation: a ranking, if it doubted, and the means."""
    actions = rewards.head[0].actions
    model = empty_model(rewards, np.int64(1))
    rankings = np.empty((len(observations), actions), np.uint16)
    doubted = np.empty(len(observations), np.bool_)
    means, luck = np.zeros((len(observations), actions)), np.empty(actions)
    for k in range(len(observations)):
        doubted[k] = generator.random() < doubt
        draw_rows(generator, rewards, observations[k], doubted[k : k + 1], model)
        for action in range(actions):
            luck[action], rankings[k, action] = generator.random(), action
        expectations(model, rewards.usual, observations[k], values, means[k : k + 1])
        _sort(rankings[k], means[k], luck)
    return rankings, doubted, means


@compiled
def draw_and_plan(
    generator: np.random.Generator,
    rewards: Ledger,
    moves: Ledger,
    values: Array,
    masks: Masks,
    doubted: Array,
    steps: int,
) -> tuple[Array, Array]:
    """The rankings of the last `steps` steps, and the first of them's (observations, actions) Q."""
    means = _draw_mean_rewards(generator, rewards, values, doubted)
    observations, actions = means.shape
    model = empty_model(moves, observations)
    if steps > 1:
        draw_rows(generator, moves, np.int64(0), doubted, model)
        if moves.head[0].has_payoffs:
            couple_rewards(rewards, moves, model, values, doubted, means)
    rankings = np.empty((steps, observations, actions), np.uint16)
    luck, q, worth = np.empty(means.shape), np.empty(means.shape), np.zeros(observations + 1)
    for step in range(steps - 1, -1, -1):
        for o in range(observations):
            for a in range(actions):
                q[o, a] = means[o, a]
                if step == steps - 1:
                    luck[o, a], rankings[step, o, a] = generator.random(), a
                else:
                    rankings[step, o, a] = rankings[step + 1, o, a]
        if step < steps - 1:
            expectations(model, moves.usual, np.int64(0), worth, q)
        for o in range(observations):
            _sort(rankings[step, o], q[o], luck[o])
            worth[o] = q[o, rankings[step, o, 0]] if masks.starts[o] == masks.starts[o + 1] else 0
            for mask in range(masks.starts[o], masks.starts[o + 1]):
                place = 0
                while not masks.allowed[mask, rankings[step, o, place]]:
                    place += 1
                worth[o] += masks.shares[mask] * q[o, rankings[step, o, place]]
    return rankings, q


@compiled
def _sort(order: Array, value: Array, luck: Array) -> None:
    """Best first, ties by luck. By insertion, since each step begins with the next one's order."""
    for k in range(1, len(order)):
        action, place = order[k], k
        while place > 0 and (
            value[order[place - 1]] < value[action]
            or (value[order[place - 1]] == value[action] and luck[order[place - 1]] < luck[action])
        ):
            order[place] = order[place - 1]
            place -= 1
        order[place] = action
