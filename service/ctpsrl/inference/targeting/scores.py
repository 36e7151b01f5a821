"""Doubly robust scores of each action for each sampled row, from the estimator of comparisons.

The mean of a score, given the features, is the action's net reward for such cases. Scores are
multiplied by the goal's sign, so a higher one is always better.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.arrays import ratio
from ctpsrl.inference.comparison.policies import FixedPolicy, LoggedPolicy, Placed
from ctpsrl.inference.estimators.rows.contrast import Contrast
from ctpsrl.jit import Floats

_CRITICAL_VALUE = 2.0


@dataclass(frozen=True)
class Scores:
    """The `values` and their `variances` up to a factor, both of shape (rows, actions)."""

    values: Floats
    variances: Floats

    @classmethod
    def of(
        cls, placed: Placed, shape: Shape, gammas: Sequence[float], today: int | None = None
    ) -> Self:
        """Score the actions, or their least gain over the policy that logged the dataset `today`.

        Where an action was almost never tried, it counts as one standard deviation of the reward
        worse than what was done. The worst possible reward would distort a model of the scores.
        """
        rewards = net_rewards(placed, shape)
        known = rewards[~np.isnan(rewards)]
        against = None if today is None else LoggedPolicy(today)
        untried = np.nan_to_num(rewards, nan=known.mean()) * (today is None) - (known.std() or 1)
        if today is None and len(known) < len(rewards):
            placed = _with_predicted_rewards(placed)
        values, variances = np.empty((2, len(rewards), shape.actions))
        for action in range(shape.actions):
            pair = FixedPolicy.of_actions(shape, action), against
            contrast = Contrast(placed, shape, pair, placed.weights, None)
            [term] = (each for each in contrast.terms if each.action is not None)
            precision = np.sum([source.precision for source in term.sources], axis=0)
            is_tried = contrast.has_overlap & (precision > 0)
            scores = contrast.case_scores(shape.sign, gammas, _CRITICAL_VALUE)
            values[:, action] = np.where(is_tried, scores, untried)
            typical = precision[is_tried].mean() if is_tried.any() else 1.0
            variances[:, action] = 1 / np.where(is_tried, precision, typical)
        if today is None:
            _align(values, placed, shape, gammas)
        return cls(values, variances)


def _with_predicted_rewards(placed: Placed) -> Placed:
    """Fill in unknown rewards. Taken to be the worst, they would add noise to every row's score."""
    fit, rewards = placed.fit, placed.fit.sample.rows.rewards.copy()
    for arm in fit.arms.values():
        unknown = arm.rows[np.isnan(rewards[arm.rows])]
        rewards[unknown] = arm.means[unknown]
    sample = replace(fit.sample, rows=replace(fit.sample.rows, rewards=rewards))
    # The arms are copied, because what is cached for each one depends on the rewards.
    arms = {
        key: replace(arm, shared=arm.shared and replace(arm.shared))
        for key, arm in fit.arms.items()
    }
    return replace(placed, fit=replace(fit, sample=sample, arms=arms))


def _align(values: Floats, placed: Placed, shape: Shape, gammas: Sequence[float]) -> None:
    """Make the scores differ as the actions do within an experiment that tried both.

    Experiments may differ in their base rate. An action that was tried more in the one with the
    higher rate would otherwise look better than it is.
    """
    logs = [k for k in placed.fit.memberships if gammas[k] == 1]
    if len(logs) < 2:
        return
    sample, counts = placed.fit.sample, np.zeros((len(gammas), shape.actions))
    np.add.at(counts, (sample.datasets, sample.rows.actions), 1)
    for action, anchor in _links(counts[logs]):
        pair = FixedPolicy.of_actions(shape, action), FixedPolicy.of_actions(shape, anchor)
        contrast = Contrast(placed, shape, pair, placed.weights, None)
        within = contrast.joint_precision[logs].any(axis=0) & contrast.has_overlap
        differences = contrast.case_scores(shape.sign, gammas, _CRITICAL_VALUE)
        values[within, action] = (values[:, anchor] + differences)[within]


def _links(counts: Floats) -> Iterator[tuple[int, int]]:
    """Link each action to the earlier one that it is best compared with, by Prim's algorithm.

    `counts` has the rows of each action in each experiment. The first action is the best connected,
    which is usually the control.
    """
    first, second = counts[:, :, None], counts[:, None, :]
    precisions = ratio(first * second, first + second).sum(axis=0)
    np.fill_diagonal(precisions, 0)
    is_linked = np.arange(len(precisions)) == precisions.sum(axis=0).argmax()
    while not is_linked.all():
        open_links = np.where(~is_linked[:, None] & is_linked, precisions, -1)
        action, anchor = divmod(int(open_links.argmax()), len(precisions))
        is_linked[action] = True
        if precisions[action, anchor]:
            yield action, anchor


def net_rewards(placed: Placed, shape: Shape) -> Floats:
    """Return each row's own net reward times the goal's sign, or NaN if it is unknown."""
    rows = placed.fit.sample.rows
    return np.asarray(shape.sign * (rows.rewards + shape.net_shifts[rows.actions]))
