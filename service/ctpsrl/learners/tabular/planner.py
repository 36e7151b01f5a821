"""The inner step of the paper's Algorithm 1: draw a model, and rank the actions by its Q-values.

`values` holds the reward of each outcome, and `shifts` what each action's cost adds to it. Rewards
and Q-values keep the user's own sign, so the better of two actions has the greater `sign * Q`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctpsrl.jit import Floats, Handle, Integers, compiled, optimised_twice, subroutine
from ctpsrl.learners.random_streams import Streams, begin_stream
from ctpsrl.learners.tabular.masks import MaskArrays
from ctpsrl.learners.tabular.posterior.draw import draw_mean_rewards, draw_model
from ctpsrl.learners.tabular.posterior.model import Model, add_expectations, empty_model
from ctpsrl.learners.tabular.posterior.statistics import Pooled, Posterior
from ctpsrl.learners.tabular.prior.coupling import couple_rewards

# The last axis lists the actions from best to worst.
Rankings = NDArray[np.uint16]


class DrawnPlan(NamedTuple):
    """A drawn model, and the best policy for it."""

    rankings: Rankings  # (steps, observations, actions)
    q: Floats  # (observations, actions) at the first step
    values: Floats  # (steps + 1, observations + 1) V, which is 0 after the episode's end
    rewards: Floats  # (observations, actions) the means, net of costs
    transitions: Model


def blank_plan(posterior: Posterior) -> DrawnPlan:
    """Return a plan of one step for one pair, so that its users can be compiled without a draw."""
    rankings, q = np.zeros((1, 1, 1), np.uint16), np.zeros((1, 1))
    return DrawnPlan(rankings, q, np.zeros((2, 2)), q, empty_model(posterior, 1))


@compiled
def plan_single_steps(
    streams: Handle[Streams],
    seed: int,
    first: int,
    rewards: Handle[Posterior],
    values: Floats,
    shifts: Floats,
    sign: int,
    is_served: bool,
    observations: Integers,
    rankings: Rankings,
    q: Floats,
) -> None:
    """Rank the actions at horizon 1, with a separate draw for each of n observations.

    Q(a) = sum_y p(y | o, a) values[y] + shifts[a], and the k-th draw uses the stream (seed,
    first + k). The results go into `rankings` (n, actions) and the zeroed `q` (n, actions), because
    returning arrays is slower.
    """
    posterior, tiebreak = rewards.value, np.empty(len(shifts))
    model = empty_model(posterior, 1)
    _rank_each(
        streams.value,
        seed,
        first,
        posterior,
        values,
        shifts,
        sign,
        is_served,
        observations,
        model,
        tiebreak,
        rankings,
        q,
    )


@subroutine
def _rank_each(
    streams: Streams,
    seed: int,
    first: int,
    posterior: Posterior,
    values: Floats,
    shifts: Floats,
    sign: int,
    is_served: bool,
    observations: Integers,
    model: Model,
    tiebreak: Floats,
    rankings: Rankings,
    q: Floats,
) -> None:
    """Do the work of `plan_single_steps`, whose reference counting would be slow to compile."""
    generator, actions = streams.generator, len(shifts)
    for k in range(len(observations)):
        observation = observations[k]
        if not 0 <= observation < len(posterior.pairs) // actions:
            raise IndexError("An observation lies outside the problem's shape.")
        begin_stream(streams, seed, first + k)
        draw_mean_rewards(generator, posterior, observation, is_served, values, model, q[k : k + 1])
        for a in range(actions):
            q[k, a] += shifts[a]
        _begin_ranking(generator, rankings[k], tiebreak)
        _sort(rankings[k], q[k], sign, tiebreak)


@compiled
@optimised_twice
def plan_episode(
    generator: np.random.Generator,
    rewards: Handle[Posterior],
    transitions: Handle[Posterior],
    values: Floats,
    shifts: Floats,
    sign: int,
    is_served: bool,
    masks: MaskArrays,
    steps: int,
) -> DrawnPlan:
    """Draw both tables and plan the last `steps` steps."""
    actions = rewards.value.settings.actions
    observations = len(rewards.value.pairs) // actions
    means, model = np.zeros((observations, actions)), empty_model(rewards.value, observations)
    draw_mean_rewards(generator, rewards.value, 0, is_served, values, model, means)
    if steps > 1:
        model = empty_model(transitions.value, observations)
        draw_model(generator, transitions.value, 0, observations, is_served, model)
        if transitions.value.settings.couples_rewards:
            couple_rewards(rewards.value, transitions.value, model, values, means)
    rankings, tiebreak = np.empty((steps, observations, actions), np.uint16), np.empty(means.shape)
    for o in range(observations):
        for a in range(actions):
            means[o, a] += shifts[a]
        _begin_ranking(generator, rankings[steps - 1, o], tiebreak[o])
    q, v = np.empty(means.shape), np.zeros((steps + 1, observations + 1))
    pooled = transitions.value.pooled
    _backward_induction(means, model, pooled, masks, sign, tiebreak, rankings, q, v)
    return DrawnPlan(rankings, q, v, means, model)


@subroutine
def _backward_induction(
    means: Floats,
    transitions: Model,
    pooled: Pooled,
    masks: MaskArrays,
    sign: int,
    tiebreak: Floats,
    rankings: Rankings,
    q: Floats,
    v: Floats,
) -> None:
    """Fill `rankings`, `q` and `v` by Bellman's recursion, from the last step to the first.

        Q_h(o, a) = means(o, a) + sum_y p(y | o, a) V_h+1(y)

    `v` starts as zeros. Its last row and column stand for the episode's end, and stay 0.
    """
    steps, observations, actions = rankings.shape
    for step in range(steps - 1, -1, -1):
        is_last = step == steps - 1
        for o in range(observations):
            for a in range(actions):
                q[o, a] = means[o, a]
                if not is_last:
                    rankings[step, o, a] = rankings[step + 1, o, a]
        if not is_last:
            add_expectations(transitions, pooled, 0, v[step + 1], q)
        for o in range(observations):
            _sort(rankings[step, o], q[o], sign, tiebreak[o])
            v[step, o] = _state_value(rankings[step, o], q[o], masks, o)


@subroutine
def _state_value(ranking: Rankings, q: Floats, masks: MaskArrays, observation: int) -> float:
    """Return V(o) = sum over masks of share(mask) Q(o, the best action that the mask allows)."""
    first, stop = masks.starts[observation], masks.starts[observation + 1]
    value: float = q[ranking[0]] if first == stop else 0.0
    for mask in range(first, stop):
        place = 0
        while not masks.allowed[mask, ranking[place]]:
            place += 1
        value += masks.shares[mask] * q[ranking[place]]
    return value


@subroutine
def _begin_ranking(generator: np.random.Generator, ranking: Rankings, tiebreak: Floats) -> None:
    """List the actions in order, and draw a number for each that breaks ties at random."""
    for action in range(len(ranking)):
        ranking[action], tiebreak[action] = action, generator.random()


@subroutine
def _sort(ranking: Rankings, q: Floats, sign: int, tiebreak: Floats) -> None:
    """Sort the actions by Q. Insertion sort is fast here, as consecutive steps rank them alike."""
    for k in range(1, len(ranking)):
        action, place = ranking[k], k
        merit = sign * q[action]
        while place > 0:
            ahead = ranking[place - 1]
            other = sign * q[ahead]
            if not (other < merit or (other == merit and tiebreak[ahead] < tiebreak[action])):
                break
            ranking[place] = ahead
            place -= 1
        ranking[place] = action
