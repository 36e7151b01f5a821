"""The policies that ignore the features, which a targeted policy has to beat.

Under a limit, the best of them is a single action or a random mix of two, because it solves a
linear programme with one constraint.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ctpsrl.domain.action_limit import Budget
from ctpsrl.domain.comparison_requests import SideGiven
from ctpsrl.inference.arrays import group_sums
from ctpsrl.inference.comparison.policies import FixedPolicy
from ctpsrl.jit import Floats
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.requests import NamedPolicy
from ctpsrl.reports.comparisons.statements import as_name
from ctpsrl.reports.targeting.wording import share_figure


class Mix(NamedTuple):
    """One `action` for a random `share` of the cases, and an `other` for the rest."""

    action: int
    other: int
    share: float = 1.0

    @property
    def is_single(self) -> bool:
        return self.action == self.other


class Untargeted:
    """Where an action does not exist, the cheapest one that does takes its place."""

    def __init__(self, data: ComparisonData, scores: Floats, budget: Budget | None) -> None:
        self._data, shape, fit = data, data.problem.shape, data.fits[0]
        budget = budget or Budget.unlimited(data.problem)
        order = np.lexsort((shape.action_costs, budget.usage))
        cheapest = order[shape.available[:, order].argmax(axis=1)]
        self._taken = np.where(shape.available, np.arange(shape.actions), cheapest[:, None])
        self.weights, taken = (
            fit.weights,
            self._taken[fit.sample.rows.observations],
        )
        self._scores = np.take_along_axis(scores, taken, axis=1)
        usage = np.average(budget.usage[taken], axis=0, weights=self.weights).round(12)
        self.mixes = list(_within(usage, budget.most))

    def best(self, weights: Floats, only_single: bool = False) -> Mix | None:
        """Return the mix with the highest score, in rows with these weights."""
        values = weights @ self._scores
        mixes = (each for each in self.mixes if each.is_single or not only_single)

        def value(mix: Mix) -> float:
            return float(mix.share * values[mix.action] + (1 - mix.share) * values[mix.other])

        return max(mixes, key=value, default=None)

    def named(self, mix: Mix) -> NamedPolicy:
        problem, shape = self._data.problem, self._data.problem.shape
        pairs = np.arange(shape.observations)[:, None] * shape.actions + self._taken[:, mix[:2]]
        amounts = np.tile([mix.share, 1 - mix.share], shape.observations)
        shares = group_sums(pairs.ravel(), amounts, shape.pairs)
        policy = FixedPolicy(np.flatnonzero(shares), shares[shares > 0])
        action, other = (problem.actions[each] for each in mix[:2])
        given: SideGiven = action
        who = "everyone"
        if not mix.is_single:
            given = {"shares": {action: mix.share, other: round(1 - mix.share, 12)}}
            who = f"a random {share_figure(mix.share)}"
        name = f"{self._data.naming.action(action, as_name)} for {who}"
        name += " (where available)" * (not shape.available[:, mix.action].all())
        return NamedPolicy(given, name, policy, name)


def _within(usage: Floats, most: float) -> Iterator[Mix]:
    for other in np.flatnonzero(usage <= most).tolist():
        yield Mix(other, other)
        for action in np.flatnonzero((usage > most) & (usage[other] < most)).tolist():
            share = (most - usage[other]) / (usage[action] - usage[other])
            yield Mix(action, other, round(float(share), 12))
