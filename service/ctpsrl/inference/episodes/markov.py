"""Test the Markov assumption: given the observation and the action, history predicts nothing.

Within each cell of rows that share a step, an observation and an action, a summary x of the history
and an outcome y are centred. The score sum(x y) then has mean 0 under the assumption. It is summed
over all cells, over those of each action, and over those of each observation and action, since
effects of opposite sign could cancel. A Bonferroni correction covers all the scores together.

A score's variance is the larger of the one that allows for clusters and the one for independent
rows. The first alone would be too small where a rare outcome happens not to have occurred.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from ctpsrl.inference.arrays import group_sums, numbered, ratio
from ctpsrl.inference.audit.strata import LEVEL_OF_PERIODS, steady_periods
from ctpsrl.inference.comparison.sampling_error import critical_value, student_factor
from ctpsrl.inference.counts import Sparse
from ctpsrl.inference.episodes.sample import Episodes
from ctpsrl.jit import Floats, Integers

LEVEL = 0.04
"""The largest probability of rejecting an assumption that is true."""

_ACTIONS_TESTED = 3
_STEPS_TESTED_IN_TIME = 3
_MIN_ROWS = 10
# A policy counts as changing with the step on weaker evidence than a rejection needs.
_LEVEL_OF_CHANGE = 0.2
_STICKY_SHARE = 0.1
_ROUNDING = 1e-9


class Violation(NamedTuple):
    """In `dataset`, the `predictor` tells something about the `outcome`. Both are phrases."""

    dataset: str
    predictor: str
    outcome: str


class _Score(NamedTuple):
    log_p: float
    predictor: str
    outcome: str


@dataclass(frozen=True)
class MarkovCheck:
    """The result of the test, and each dataset's design effect.

    That is the factor by which units with several episodes inflate the variance of an estimate
    from single steps. `is_tested` is false if no two steps are linked. `is_sticky` means that
    episodes keep their first action, so the test cannot see what a change would do.
    `split_changes` means that the actions' shares changed over time, which counts cannot allow for.
    """

    violation: Violation | None
    is_tested: bool
    is_sticky: bool
    design_effects: Floats
    split_changes: bool

    @property
    def trusts_values(self) -> bool:
        """Whether the values of policies in general may be computed from single steps."""
        return not (self.violation or self.is_sticky or self.split_changes)


def check_markov(
    episodes: Episodes, strata: Integers, is_random: Mapping[int, bool], is_weighted: Sequence[bool]
) -> MarkovCheck:
    """Test the episodes, with `strata` as their observations.

    `is_random` tells for each dataset whether its actions depended on nothing unrecorded, and
    `is_weighted` whether it has propensities.
    """
    found, effects = [], np.ones(len(episodes.names))
    for dataset in np.unique(episodes.datasets).tolist():
        log = _Log(episodes, strata, dataset)
        scores = list(log.history_scores())
        # A policy that sees a hidden cause, and uses it differently at each step, makes outcomes
        # depend on the step even under the assumption.
        if is_random[dataset] or not log.policy_changes():
            scores += log.step_scores()
        if scores:
            best = min(scores)
            found.append((best.log_p + np.log(len(scores)), episodes.names[dataset], *best[1:]))
        effects[dataset] = log.design_effect() if episodes.has_repeats else 1.0
    is_rejected = bool(found) and min(found)[0] < np.log(LEVEL / len(found))
    violation = Violation(*min(found)[1:]) if is_rejected else None
    is_tested, is_sticky = bool(episodes.continues.any()), _is_sticky(episodes, strata)
    changes = any(_split_changes(episodes, k) for k, has in enumerate(is_weighted) if not has)
    return MarkovCheck(violation, is_tested, is_sticky, effects, changes)


def _split_changes(episodes: Episodes, dataset: int) -> bool:
    """Return whether the actions' shares at one of the first steps changed over time."""
    if (times := episodes.rows.times) is None:
        return False
    is_timed = (episodes.datasets == dataset) & ~np.isnan(times)
    at_steps = (is_timed & (episodes.steps == step) for step in range(_STEPS_TESTED_IN_TIME))
    level = LEVEL_OF_PERIODS / _STEPS_TESTED_IN_TIME
    return any(steady_periods(episodes.rows[at], level).any() for at in at_steps if at.any())


def _is_sticky(episodes: Episodes, strata: Integers) -> bool:
    """Return whether actions change within episodes far less than the observations explain."""
    actions, later = episodes.rows.actions, np.flatnonzero(episodes.has_previous)
    shares = Sparse((1 / np.bincount(strata)[strata], (strata, actions)))
    expected = len(later) - shares[strata[later], actions[later - 1]].sum() if len(later) else 0
    changes = np.count_nonzero(actions[later] != actions[later - 1])
    return bool(expected > _MIN_ROWS and changes < _STICKY_SHARE * expected)


def centred(values: Floats, cells: Integers) -> Floats:
    """Subtract each cell's mean. A missing value becomes 0."""
    is_known = ~np.isnan(values)
    known = np.where(is_known, values, 0.0)
    means = ratio(group_sums(cells, known, 0), group_sums(cells, is_known * 1.0, 0))
    found = known - means[cells] * is_known
    return np.asarray(found * (np.abs(found) > _ROUNDING * np.abs(known).max(initial=0)))


class _Groups:
    """Sum products by group, with the variance that allows for clusters."""

    def __init__(self, groups: Integers, clusters: Integers) -> None:
        self.groups, self._parts = groups, numbered(groups, clusters)
        self._group_of_part = np.zeros(self._parts.max(initial=-1) + 1, np.int64)
        self._group_of_part[self._parts] = groups
        self.is_large = np.bincount(groups) >= _MIN_ROWS

    def variances(self, values: Floats) -> Floats:
        return group_sums(self._group_of_part, group_sums(self._parts, values, 0) ** 2, 0)

    def log_p(self, products: Floats, expected_squares: Floats) -> float | None:
        """Return the log of the corrected p-value of the largest score, or None if all are 0."""
        independent = group_sums(self.groups, expected_squares, 0)
        variances = np.maximum(self.variances(products), independent) * self.is_large
        if not (tested := np.count_nonzero(variances)):
            return None
        largest = ratio(np.abs(group_sums(self.groups, products, 0)), np.sqrt(variances)).max()
        return float(log_ndtr(-largest) + np.log(2 * tested))


class _Log:
    """The steps of one dataset."""

    def __init__(self, episodes: Episodes, strata: Integers, dataset: int) -> None:
        self._episodes, self._own = episodes, episodes.datasets == dataset
        own = self._own
        self._strata, self._actions = strata[own], episodes.rows.actions[own]
        self._steps, self._clusters = episodes.steps[own], episodes.clusters[own]
        self._continues, self._has_ended = episodes.continues[own], episodes.has_ended[own]
        self._pairs = numbered(self._strata, self._actions)
        self._cells = numbered(self._pairs, self._steps)
        self._returns = episodes.sum_onwards(np.nan_to_num(episodes.rows.rewards))[own]

    def _over_history(self, values: Floats, *, summed: bool = False) -> Floats:
        """Return the value at each row's previous step, or the sum over all its earlier steps."""
        episodes, whole = self._episodes, np.zeros(len(self._own))
        whole[self._own] = values
        found = episodes.sum_before(whole) if summed else episodes.previous(whole)
        return np.where(episodes.has_previous[self._own], found[self._own], np.nan)

    def _worth(self, strata: Integers) -> Floats:
        """Return the mean return from these observations, which puts them on one scale.

        It is estimated on one fold and is missing there, so that no outcome predicts itself.
        """
        is_used = self._episodes.folds[self._own] == 0
        sums, rows = (group_sums(self._strata, is_used * x, 0) for x in (self._returns, 1.0))
        return np.where(is_used, np.nan, ratio(sums, rows, sums.sum() / (rows.sum() or 1))[strata])

    @cached_property
    def _outcomes(self) -> dict[str, Floats]:
        """The reward, the value of the next observation, and whether that was the usual one."""
        following = np.where(self._continues, np.roll(self._strata, -1), -1)
        is_known = (self._continues | self._has_ended) & (self._steps < self._steps.max())
        moves = numbered(self._pairs, following + 1)
        frequency = group_sums(moves, is_known * 1.0, 0)[moves]
        usual = np.zeros(self._pairs.max() + 1, np.int64)
        order = np.argsort(frequency, kind="stable")
        usual[self._pairs[order]] = moves[order]
        onward = self._worth(following.clip(0)) * self._continues
        return {
            "the reward": self._episodes.rows.rewards[self._own],
            "what happens next": np.where(is_known, onward, np.nan),
            "the next situation": np.where(is_known, moves == usual[self._pairs], np.nan),
        }

    def _common_actions(self) -> list[Floats]:
        """Return indicators of the commonest actions. The last of all would add nothing."""
        rows = np.bincount(self._actions)
        ranked = np.argsort(-rows, kind="stable")[: np.count_nonzero(rows) - 1]
        return [(self._actions == action) * 1.0 for action in ranked[:_ACTIONS_TESTED]]

    def _histories(self) -> Iterator[tuple[str, Floats]]:
        reward, onward, _ = (centred(each, self._cells) for each in self._outcomes.values())
        yield "the previous reward", self._over_history(self._outcomes["the reward"])
        yield "the previous situation", self._over_history(self._worth(self._strata))
        if (propensities := self._episodes.rows.propensities) is not None:
            yield "the previous propensity", self._over_history(propensities[self._own])
        for taken in self._common_actions():
            yield "the previous action", self._over_history(taken)
        if self._steps.max() > 1:
            # Sums over the whole history show a weak trait sooner than the last step does.
            for surprises in (reward, onward):
                yield "the episode's course so far", self._over_history(surprises, summed=True)
            for taken in self._common_actions():
                yield "the mix of earlier actions", self._over_history(taken, summed=True)

    def history_scores(self) -> Iterator[_Score]:
        if not (is_later := self._episodes.has_previous[self._own]).any():
            return iter(())
        rows = np.flatnonzero(is_later)
        return self._scores(self._histories(), self._outcomes, self._cells, rows)

    def step_scores(self) -> Iterator[_Score]:
        return self._scores_of_step(self._outcomes, self._pairs)

    def policy_changes(self) -> bool:
        taken = {str(k): each for k, each in enumerate(self._common_actions())}
        found = [each.log_p for each in self._scores_of_step(taken, self._strata, False)]
        return bool(found) and min(found) < np.log(_LEVEL_OF_CHANGE / len(found))

    def _scores_of_step(
        self, outcomes: Mapping[str, Floats], cells: Integers, by_action: bool = True
    ) -> Iterator[_Score]:
        # An episode can return to a cell, which biases the centred products a little in each one.
        # Only the largest cells are used, so that the total stays well below the standard error.
        sizes = np.sort(np.bincount(cells))[::-1]
        least = sizes[sizes >= _MIN_ROWS * np.arange(1, len(sizes) + 1)].min(initial=len(cells) + 1)
        rows = np.flatnonzero(np.bincount(cells)[cells] >= least)
        steps = [self._steps * 1.0, *[(self._steps == 0) * 1.0] * bool(self._steps.max() > 1)]
        predictors = (("the step number", each) for each in steps if len(rows))
        return self._scores(predictors, outcomes, cells, rows, by_action)

    def _scores(
        self,
        predictors: Iterator[tuple[str, Floats]],
        outcomes: Mapping[str, Floats],
        cells: Integers,
        rows: Integers,
        by_action: bool = True,
    ) -> Iterator[_Score]:
        cells, clusters = cells[rows], self._clusters[rows]
        finer = (self._actions, self._pairs) if by_action else (self._strata,)
        keys = [np.zeros(len(rows), np.int64), *(numbered(each[rows]) for each in finer)]
        distinct = {int(each.max(initial=0)): each for each in keys}.values()
        groupings = [_Groups(each, clusters) for each in distinct]
        freedom = np.bincount(cells).astype(np.float64) - 1
        residuals = {name: centred(each[rows], cells) for name, each in outcomes.items()}
        variances = {
            name: ratio(group_sums(cells, y**2, 0), freedom)[cells] for name, y in residuals.items()
        }
        for predictor, values in predictors:
            x = centred(values[rows], cells)
            for outcome, y in residuals.items() if x.any() else ():
                products, squares = x * y, x**2 * variances[outcome]
                for log_p in (each.log_p(products, squares) for each in groupings):
                    if log_p is not None:
                        yield _Score(log_p, predictor, outcome)

    def design_effect(self) -> float:
        """Return the largest factor by which units inflate the variance of some sum of outcomes."""
        runs, found = np.cumsum(~self._episodes.has_previous[self._own]), [1.0]
        values = [centred(each, self._pairs) for each in self._outcomes.values()]
        first_returns = np.where(self._steps == 0, self._returns, np.nan)
        values.append(centred(first_returns, np.zeros(len(runs), np.int64)))
        for groups in (np.zeros(len(runs), np.int64), self._actions, self._pairs):
            units, single = _Groups(groups, self._clusters), _Groups(groups, runs)
            for each in (each for each in values if each.any()):
                found.append(units.variances(each).sum() / (single.variances(each).sum() or np.inf))
        sizes = np.bincount(self._clusters).astype(np.float64)
        return float(max(found) * student_factor(sizes, critical_value(0.05)) ** 2)
