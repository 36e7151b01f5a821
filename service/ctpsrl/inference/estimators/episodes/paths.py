"""Follow a policy through a log's episodes, for as long as each one agrees with it.

An episode that still agrees stands for those like it that did not, and its weight is the product of
1 / propensity over its steps. Over a long horizon these weights explode. So wherever a weight could
exceed a cap, nothing is assumed about the episodes that leave: they get the natural bounds. That
keeps the bound valid, whereas clipping the weights would bias it. The cap is chosen from the
weights alone, to make the interval narrow.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.arrays import ratio
from ctpsrl.inference.comparison.policies import FixedPolicy
from ctpsrl.inference.episodes.placing import PlacedEpisodes
from ctpsrl.inference.episodes.sample import Arms
from ctpsrl.inference.estimators.episodes.propensities import calibrated
from ctpsrl.inference.estimators.episodes.regression import Regression
from ctpsrl.inference.nuisance.overlap import find_support
from ctpsrl.inference.sensitivity import is_clear_shortfall
from ctpsrl.jit import Flags, Floats, Integers

# An interval is about this many ranges wide for each unit of the weights' root mean square over
# sqrt(n), and for each unit of the largest weight over n.
_WIDTH_OF_SPREAD, _WIDTH_OF_LARGEST = 1.5, 4.0
_MAX_WEIGHT = 1e12


@dataclass(eq=False)
class Branch:
    """The rows of one step at which the policy may take one `action`.

    Attributes:
        members: The places of those rows in the stage.
        shares: The policy's probability of the action.
        taken: Whether the log took it.
        weights: 1 / propensity. It matters only where the action was taken.
        possible: The largest that `weights` could have been, judging by the history alone.
        is_short: Whether the logged propensities show that some rows could never get the action.
        is_weighted: Whether the rows with the action speak for the others.
    """

    action: int
    members: Integers
    shares: Floats
    taken: Flags
    weights: Floats
    possible: Floats
    is_short: bool
    inputs: list[Floats]
    groupings: list[Integers]
    folds: Integers
    is_weighted: Flags = field(init=False)

    @cached_property
    def regression(self) -> Regression:
        return Regression(self.inputs, self.groupings, self.folds, self.taken)


@dataclass(frozen=True, eq=False)
class Stage:
    """The rows at one step whose episodes have agreed so far. The `onward` ones reach the next."""

    rows: Integers
    branches: list[Branch]
    onward: Flags


class Path:
    """A policy's `stages` from the rows `starts`, which are of one dataset and one step.

    With a `depth`, the policy is followed for only that many steps. `weights` has the largest
    weight that each episode gets.
    """

    def __init__(
        self,
        placed: PlacedEpisodes,
        arms: Arms,
        shape: Shape,
        policy: FixedPolicy,
        starts: Integers,
        depth: int | None = None,
    ) -> None:
        self._placed, self._arms, self._shape, self._policy = placed, arms, shape, policy
        sample, rows = placed.sample, starts
        self._dataset, self.first_step = int(sample.datasets[rows[0]]), int(sample.steps[rows[0]])
        self.stages: list[Stage] = []
        depth = depth or shape.horizon - self.first_step
        while len(rows):
            branches, agrees = list(self._branches(rows)), np.zeros(len(rows), bool)
            for branch in branches:
                agrees[branch.members[branch.taken]] = True
            onward = agrees & sample.continues[rows] & (len(self.stages) + 1 != depth)
            self.stages.append(Stage(rows, branches, onward))
            rows = rows[onward] + 1
        caps = 3 * 2.0 ** np.arange(-1, np.log2(len(starts)) + 1)
        self._weigh(caps[[self._weigh(caps).argmin()]])

    def _branches(self, reached: Integers) -> Iterator[Branch]:
        placed, sample, actions = self._placed, self._placed.sample, self._shape.actions
        for action in np.unique(self._policy.pairs % actions).tolist():
            shares = self._policy.at(placed.strata[reached] * actions + action)
            if not len(members := np.flatnonzero(shares)):
                continue
            rows = reached[members]
            taken = sample.rows.actions[rows] == action
            groupings = [_renumbered(each[rows]) for each in sample.situations]
            inputs, arm = [sample.earned[rows]], self._arms.get((self._dataset, action))
            if arm:
                chances = arm.chances[rows].astype(np.float64) * arm.part * arm.is_adjusted
            else:
                is_action = np.arange(sample.action_shares.shape[1]) == action
                chances = (sample.action_shares @ is_action)[sample.peers[rows]]
            chances = calibrated(chances, taken, groupings)
            if arm:
                inputs += [arm.means[rows], chances]
                support = find_support(chances, taken, np.ones(len(rows)))
                chances = np.maximum(chances, support.least_rate) * ~support.lacking * (chances > 0)
            weights = possible = 1 / np.maximum(chances, 1 / _MAX_WEIGHT)
            is_short = False
            if placed.is_weighted[self._dataset] and sample.rows.propensities is not None:
                weights = 1 / np.maximum(sample.rows.propensities[rows], 1 / _MAX_WEIGHT)
                # Propensities may follow something unrecorded, so any row could have had one that
                # is as far below its prediction as the furthest that was seen.
                possible = possible * (weights * chances)[taken].max(initial=1.0)
                is_short = _falls_short(weights, taken, chances)
            # The outcomes get means by observation, and by the whole history if that says more.
            finer = {int(each.max()): each for each in groupings[1::2] if each.any()}
            yield Branch(
                action,
                members,
                shares[members],
                taken,
                weights,
                possible,
                is_short,
                inputs,
                list(finer.values()),
                sample.folds[rows],
            )

    def _weigh(self, caps: Floats) -> Floats:
        """Return the rough width of the interval at each cap. The first cap is put into effect."""
        count, left = len(self.stages[0].rows), self._shape.horizon - self.first_step
        weights, episodes = np.ones((count, len(caps))), np.arange(count)
        lost, squares, largest = np.zeros(len(caps)), np.full(len(caps), count * 1.0), 1.0
        self.weights = np.zeros(count)
        for step, stage in enumerate(self.stages):
            at_stake, after = 1 - step / left, np.zeros_like(weights)
            for each in stage.branches:
                before = weights[each.members] * each.shares[:, None]
                possible = before * each.possible[:, None]
                is_weighted = possible <= caps
                each.is_weighted = is_weighted[:, 0]
                own = np.where(is_weighted, before * each.weights[:, None], before)[each.taken]
                after[each.members[each.taken]] = own
                lost += at_stake * (before * ~is_weighted)[~each.taken].sum(axis=0)
                squares += at_stake**2 * (own * (own - before[each.taken])).sum(axis=0)
                largest = np.maximum(largest, at_stake * (possible * is_weighted).max(axis=0))
            self.weights[episodes] = np.maximum(self.weights[episodes], after[:, 0])
            weights, episodes = after[stage.onward], episodes[stage.onward]
        return np.asarray(lost + _WIDTH_OF_SPREAD * np.sqrt(squares) + _WIDTH_OF_LARGEST * largest)


def _renumbered(groups: Integers) -> Integers:
    return np.asarray(np.cumsum(np.bincount(groups) > 0)[groups] - 1)


def _falls_short(weights: Floats, taken: Flags, chances: Floats) -> bool:
    """Return whether the rows with an action stand for clearly fewer rows than there are."""
    variance = max((weights * (weights - 1)) @ taken, ratio(1 - chances, chances).sum())
    return bool(is_clear_shortfall(len(taken) - weights @ taken, variance))
