"""Intervals for net action values, by backward induction on the worst and the best outcomes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.bounds import Dataset, Evidence, mean_reward_interval
from ctpsrl.inference.counts import Sparse, Table, known_outcomes
from ctpsrl.jit import Floats


class Interval(NamedTuple):
    lower: Floats
    upper: Floats

    def as_gains(self, sign: int) -> "Interval":
        """Return the interval in units where higher is better, by negating it if `sign` is -1."""
        return self if sign > 0 else Interval(-self.upper, -self.lower)

    def among(self, available: NDArray[np.bool_]) -> "Interval":
        """Set the gains of unavailable actions to -inf, so that they are never chosen."""
        return Interval(*(np.where(available, end, -np.inf) for end in self))


def net_rewards(evidence: Evidence) -> Interval:
    """Bound one step's mean reward net of its cost, with shape (observations, actions)."""
    shape = evidence.shape
    ends = mean_reward_interval(shape.reward, evidence.bounds[Table.REWARDS])
    return Interval(*(end.reshape(-1, shape.actions) + shape.net_shifts for end in ends))


def _backward_induction(evidence: Evidence, policy: NDArray[np.intp] | None) -> Iterator[Interval]:
    """Yield the (observations, actions) intervals of each step, from the last to the first.

    Later steps follow `policy`, or else take the best action. With V(end) = 0, the lower end is

        Q(o, a) = r_lower(o, a) + sum_y lower(y | o, a) V(y) + slack(o, a) min_y V(y)

    where r is net of the action's cost. If upper bounds keep the slack off the worst outcome, it
    goes to the next worst. Each step's values are then clipped to what the `returns` allow.
    """
    shape, shifts = evidence.shape, evidence.shape.net_shifts
    # The best actions do at least as well as the cheapest ones.
    cheapest = _best(shape, np.broadcast_to(shifts, shape.available.shape))
    later_shifts = cheapest if policy is None else shifts[policy]
    rewards = [end.ravel() for end in net_rewards(evidence)]
    values = _within_returns(shape, rewards, shape.horizon - 1, later_shifts)
    yield values
    for step in reversed(range(shape.horizon - 1)):
        transitions, ends = evidence.bounds[Table.TRANSITIONS], []
        for reward, later, sign in zip(rewards, values, (-1, 1), strict=True):
            taken = _best(shape, later) if policy is None else later[np.arange(len(later)), policy]
            onward = np.append(taken, 0.0)
            ends.append(reward + transitions.lower @ onward + transitions.slack_value(onward, sign))
        values = _within_returns(shape, ends, step, later_shifts)
        yield values


def _within_returns(
    shape: Shape, ends: Iterable[Floats], step: int, later_shifts: Floats
) -> Interval:
    """Clip net values. The `returns` limit the rewards alone, so the costs move those limits."""
    (least, most), left = shape.return_limits(step), shape.horizon - 1 - step
    lowest = least + shape.net_shifts + left * later_shifts.min(initial=0.0)
    highest = most + shape.net_shifts + left * later_shifts.max(initial=0.0)
    return Interval(*(end.reshape(-1, shape.actions).clip(lowest, highest) for end in ends))


def _best(shape: Shape, values: Floats) -> Floats:
    """Return the value of the best available action at each observation."""
    gains = (shape.sign * values).max(axis=1, where=shape.available, initial=-np.inf)
    return np.asarray(shape.sign * gains)


def action_values(evidence: Evidence, step: int = 0) -> Interval:
    """Bound the return of each action at `step`, if the best actions are taken afterwards."""
    return list(_backward_induction(evidence, None))[-1 - step]


def policy_values(evidence: Evidence, policy: NDArray[np.intp]) -> Interval:
    """Bound the return from each observation of taking `policy[observation]` at every step."""
    *_, first = _backward_induction(evidence, policy)
    return Interval(*(end[np.arange(len(policy)), policy] for end in first))


def ruled_out(gains: Interval) -> NDArray[np.bool_]:
    """Mark the actions whose upper end is below another's lower end, by more than rounding."""
    best: Floats = gains.lower.max(axis=1, keepdims=True)
    return gains.upper < best - 1e-9 * np.abs(best)


def safest_first(gains: Interval) -> NDArray[np.intp]:
    """Rank each observation's actions by their lower end, and then by their upper end."""
    return np.lexsort((-gains.upper, -gains.lower))


def safe_ranking(evidence: Evidence) -> NDArray[np.uint16]:
    """Return `safest_first` for every step, with shape (horizon, observations, actions)."""
    shape = evidence.shape
    gains = (values.as_gains(shape.sign) for values in _backward_induction(evidence, None))
    rankings = [safest_first(each.among(shape.available)) for each in gains]
    return np.array(rankings[::-1], np.uint16)


def logged_values(shape: Shape, dataset: Dataset, step: int = 0) -> Floats:
    """Estimate what a dataset's own policy earned from `step` on, or NaN where that is unknown.

    A policy's own frequencies describe it without bias. This is an estimate from the rows whose
    outcome is known, and not a bound.
    """
    observation_of_pair = np.arange(shape.pairs) // shape.actions

    rewards = known_outcomes(shape, dataset.logged_counts, Table.REWARDS)
    reward = _mean(observation_of_pair, rewards, np.asarray(shape.reward.values))
    rows = (rewards @ np.ones(rewards.shape[1])).reshape(-1, shape.actions)
    value = reward = reward + ratio(rows @ shape.net_shifts, rows.sum(axis=1))
    if step < shape.horizon - 1:
        transitions = known_outcomes(shape, dataset.counts, Table.TRANSITIONS)
        for _ in range(shape.horizon - 1 - step):
            later = _mean(observation_of_pair, transitions, np.append(np.nan_to_num(value), 0.0))
            value = reward + np.nan_to_num(later)
    return value


def _mean(groups: NDArray[np.intp], counts: Sparse, values: Floats) -> Floats:
    """Return the mean value of the outcomes in each group of pairs, or NaN if it has none."""
    rows, totals = (group_sums(groups, counts @ x, 0) for x in (np.ones(len(values)), values))
    return ratio(totals, rows, np.nan)
