"""Intervals for values: backward induction with the slack on the worst, then the best, outcome."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.bounds import Dataset, Evidence, mean_reward_interval
from ctpsrl.inference.counts import Sparse, Table, known_outcomes

Floats = NDArray[np.float64]


class Interval(NamedTuple):
    lower: Floats
    upper: Floats

    def as_gains(self, sign: int) -> "Interval":
        """With higher as better: itself, or for a `sign` of -1 its mirror image."""
        return self if sign > 0 else Interval(-self.upper, -self.lower)

    def among(self, available: NDArray[np.bool_]) -> "Interval":
        """Of gains: with -inf for the other actions, so that they are never the better ones."""
        return Interval(*(np.where(available, end, -np.inf) for end in self))


def _backwards(evidence: Evidence, policy: NDArray[np.intp] | None) -> Iterator[Interval]:
    """(observations, actions) twice, from the last step to the first.

    Later steps follow `policy`, or else take the best action. For the lower end, with V(end) = 0:

        Q(o, a) = r_lower(o, a) + sum_y lower(y | o, a) V(y) + slack(o, a) min_y V(y)

    Where upper bounds keep the slack from the worst outcome, it goes to the next worst.
    Each step's values are then held within what the problem's `returns` leave for it.
    """
    shape = evidence.shape
    rewards = mean_reward_interval(shape.reward, evidence.bounds[Table.REWARDS])
    values = _within_returns(shape, rewards, shape.horizon - 1)
    yield values
    for step in reversed(range(shape.horizon - 1)):
        moves, ends = evidence.bounds[Table.TRANSITIONS], []
        for reward, later, sign in zip(rewards, values, (-1, 1), strict=True):
            taken = _best(shape, later) if policy is None else later[np.arange(len(later)), policy]
            worth = np.append(taken, 0.0)
            ends.append(reward + moves.lower @ worth + moves.slack_worth(worth, sign))
        values = _within_returns(shape, ends, step)
        yield values


def _within_returns(shape: Shape, ends: Iterable[Floats], step: int) -> Interval:
    limits = shape.return_limits(step)
    return Interval(*(end.clip(*limits).reshape(-1, shape.actions) for end in ends))


def _best(shape: Shape, values: Floats) -> Floats:
    """(observations,) among the available actions."""
    gains = (shape.sign * values).max(axis=1, where=shape.available, initial=-np.inf)
    return np.asarray(shape.sign * gains)


def action_values(evidence: Evidence, step: int = 0) -> Interval:
    """(observations, actions) twice: the return of an action at `step`, acting best afterwards."""
    return list(_backwards(evidence, None))[-1 - step]


def policy_values(evidence: Evidence, policy: NDArray[np.intp]) -> Interval:
    """(observations,) twice: the return of taking `policy[observation]` at every step."""
    *_, first = _backwards(evidence, policy)
    return Interval(*(end[np.arange(len(policy)), policy] for end in first))


def ruled_out(gains: Interval) -> NDArray[np.bool_]:
    """Where the upper end is below another action's lower end, by more than rounding."""
    best: Floats = gains.lower.max(axis=1, keepdims=True)
    return gains.upper < best - 1e-9 * np.abs(best)


def safest_first(gains: Interval) -> NDArray[np.intp]:
    """(observations, actions) by the greatest lower end, then the greatest upper end."""
    return np.lexsort((-gains.upper, -gains.lower))


def safe_ranking(evidence: Evidence) -> NDArray[np.uint16]:
    """(horizon, observations, actions)"""
    shape = evidence.shape
    gains = (values.as_gains(shape.sign) for values in _backwards(evidence, None))
    rankings = [safest_first(each.among(shape.available)) for each in gains]
    return np.array(rankings[::-1], np.uint16)


def logged_values(shape: Shape, dataset: Dataset, step: int = 0) -> Floats:
    """(observations,) what the behaviour policy earned from `step` on; NaN where it is unknown.

    The policy acted on what it saw, so its own frequencies describe it without bias. This is an
    estimate from the lines whose outcome is known, not a bound.
    """
    observation_of_pair = np.arange(shape.pairs) // shape.actions

    rewards = known_outcomes(shape, dataset.counts, Table.REWARDS)
    reward = _mean(observation_of_pair, rewards, np.asarray(shape.reward.values))
    value = reward
    if step < shape.horizon - 1:
        moves = known_outcomes(shape, dataset.counts, Table.TRANSITIONS)
        for _ in range(shape.horizon - 1 - step):
            later = _mean(observation_of_pair, moves, np.append(np.nan_to_num(value), 0.0))
            value = reward + np.nan_to_num(later)
    return value


def _mean(groups: NDArray[np.intp], counts: Sparse, worth: Floats) -> Floats:
    """For each group of pairs, the mean worth of its counted outcomes; NaN if it has none."""
    lines = np.bincount(groups, counts @ np.ones(len(worth)))
    means = np.full(len(lines), np.nan)
    np.divide(np.bincount(groups, counts @ worth), lines, out=means, where=lines > 0)
    return means
