"""Score each episode, so that the mean score is a lower bound on a policy's return.

Going backwards through the steps, let Y be the score from the next step on, or the return if the
episode ends. With the policy's action a, its propensity e, and a prediction m of Y, the score is

    1{A = a} (Y + (1 - e) / e (L(Y) - L(m))) + 1{A != a} L(m)

L bounds the mean return of the episodes that took another action, given that of those that took a.

- With no hidden bias, L(y) = y. This is the sequential doubly robust estimator of Jiang and Li,
  "Doubly Robust Off-policy Value Evaluation for Reinforcement Learning" (2016).
- With no limit on the bias, L is the lowest return that is still possible, `low`. These are the
  natural bounds of Zhang and Bareinboim, "Near-Optimal Reinforcement Learning in Dynamic Treatment
  Regimes" (2019).
- Under a limit G, both L(y) = low + (y - low) / G and L(y) = high - G (high - y) are valid, and the
  prediction chooses between them. That is sharp for a return with two values, so the return is cut
  into layers that are bounded separately.

A trait that lasts affects all the later steps. So L applies to the whole return, and not only to
one step's outcome as it does under the Markov assumption.
"""

import math
from typing import NamedTuple

import numpy as np

from ctpsrl.domain.problem import ActionIndices, Shape
from ctpsrl.inference.episodes.sample import Episodes
from ctpsrl.inference.estimators.episodes.paths import Path
from ctpsrl.jit import Floats, Integers

LAYERS = 8
# The steep bound is chosen only if it would still be better after this many unfavourable episodes.
_UNSEEN_EPISODES = 2


class EpisodeScores(NamedTuple):
    """Each episode's score, and by how much an unlucky episode like it could have fallen short."""

    values: Floats
    harms: Floats


class Gains:
    """The net rewards times `sign`, summed from the step `first` on. An unknown one is the lowest.

    They are those of a policy that takes only `actions`, so no other cost widens their range.
    """

    def __init__(
        self, sample: Episodes, shape: Shape, sign: int, first: int, actions: ActionIndices
    ) -> None:
        self._sample, self._sign, self._horizon = sample, sign, shape.horizon
        self._shifts = sign * shape.net_shifts.clip(*shape.shift_range(actions))
        self._worst, best = sorted(sign * end for end in (shape.reward.low, shape.reward.high))
        self._low, self._high = self._worst + self._shifts.min(), best + self._shifts.max()
        self.least, self.most = sorted(sign * end for end in shape.net_range(first, actions))

    def at(self, rows: Integers | slice) -> Floats:
        logged = self._sample.rows
        rewards = np.nan_to_num(self._sign * logged.rewards[rows], nan=self._worst)
        return np.asarray(rewards + self._shifts[logged.actions[rows]])

    def limits(self, step: int, action: int) -> tuple[float, float]:
        """Return the least and the most that an episode can gain from an action at this step."""
        left, shift = self._horizon - step, self._shifts[action]
        least = min(self._low, left * self._low) + (shift - self._shifts.min())
        return least, max(self._high, left * self._high) + (shift - self._shifts.max())

    def after(self, rows: Integers) -> Floats:
        """Return the least that can follow these rows."""
        left = (self._horizon - 1 - self._sample.steps[rows]) * ~self._sample.has_ended[rows]
        return np.asarray(left * min(self._low, 0.0))

    def logged(self, starts: Integers) -> EpisodeScores:
        """Score the log's own policy, which needs no assumption about hidden bias."""
        totals = self._sample.sum_onwards(self.at(slice(None)))[starts]
        totals += self.after(self._sample.last_rows[starts])
        return EpisodeScores(totals.clip(self.least, self.most), np.zeros(len(starts)))


class _Layers:
    """Cut a return into the parts that lie between consecutive `edges`."""

    def __init__(self, gains: Gains, starts: Integers, gamma: float) -> None:
        inner = np.empty(0)
        if 1 < gamma < math.inf:
            logged = gains.logged(starts).values.round(9)
            if len(inner := np.unique(logged)) > LAYERS + 1:
                # Quantiles alone would put a long tail, or all rare rewards, in one layer.
                levels = np.linspace(0, 1, LAYERS // 2 + 1)
                inner = np.append(np.quantile(logged, levels), np.quantile(inner, levels[1:-1]))
                inner = np.append(inner, np.quantile(logged, [0.05, 0.95]))
        edges = np.unique(np.append(inner, [gains.least, gains.most]).clip(gains.least, gains.most))
        self._bottoms, self._widths = edges[:-1], np.diff(edges)

    def __call__(self, returns: Floats) -> Floats:
        return np.asarray(np.clip(returns[:, None] - self._bottoms, 0, self._widths))


def policy_scores(path: Path, gains: Gains, gamma: float) -> EpisodeScores:
    count, layers = len(path.stages[0].rows), _Layers(gains, path.stages[0].rows, gamma)
    earned, influence = _forwards(path, gains, gamma)
    values = harms = layers(np.empty(0))
    for step, stage in reversed(list(enumerate(path.stages))):
        outcomes = layers(earned[step] + gains.at(stage.rows) + gains.after(stage.rows))
        later_harms = np.zeros_like(outcomes)
        outcomes[stage.onward], later_harms[stage.onward] = values, harms
        values, harms = np.zeros_like(outcomes), np.zeros_like(outcomes)
        for each in stage.branches:
            at = slice(None) if len(each.members) == len(stage.rows) else each.members
            ends, outcome = gains.limits(path.first_step + step, each.action), outcomes[at]
            low, high = (layers(earned[step][at] + end) for end in ends)
            taken, shares = each.taken[:, None], each.shares[:, None]
            if gamma == math.inf or each.is_short or not each.is_weighted.any():
                predicted = low
            else:
                middle = (low + high) / 2
                predicted = middle + each.regression((outcome - middle)[each.taken])
                predicted = np.minimum(np.maximum(predicted, low), high)
            slope, anchor = each.is_weighted[:, None] / gamma, low
            if 1 < gamma < math.inf:
                doubt = _UNSEEN_EPISODES * influence[step][at] * each.possible / count
                is_steep = predicted - low > (gamma / (1 + gamma) + doubt[:, None]) * (high - low)
                is_steep &= each.is_weighted[:, None]
                slope, anchor = np.where(is_steep, gamma, slope), np.where(is_steep, high, low)
            others = slope * (each.weights - 1)[:, None]
            own = outcome + others * (outcome - predicted)
            values[at] += shares * np.where(taken, own, anchor + slope * (predicted - anchor))
            now = (1 + slope * (each.possible - 1)[:, None]) * (predicted - low)
            later = taken * (1 + others) * later_harms[at]
            harms[at] = np.maximum(harms[at], shares * np.maximum(now, later))
    return EpisodeScores(gains.least + values.sum(axis=1), harms.sum(axis=1))


def _forwards(path: Path, gains: Gains, gamma: float) -> tuple[list[Floats], list[Floats]]:
    """Return what each stage's episodes have earned, and their weight if every L were steep."""
    count = len(path.stages[0].rows)
    earned, influence = [np.zeros(count)], [np.ones(count)]
    for stage in path.stages:
        earned.append((earned[-1] + gains.at(stage.rows))[stage.onward])
        factors = np.ones(len(stage.rows))
        for each in stage.branches if gamma < math.inf else ():
            own = each.shares * (1 + gamma * (each.weights - 1) * each.is_weighted)
            factors[each.members[each.taken]] = own[each.taken]
        influence.append(np.minimum(influence[-1] * factors, count)[stage.onward])
    return earned, influence
