"""What one log says about one action, or about its own policy, for some of the cases.

For an action a with propensity e, the score of a row of the log is

    1{A = a} R + 1{A != a} rho + 1{A = a} (1 - e) / e (T(R) - rho)

with T and rho from `worst_case`. Without hidden bias T(R) = R and rho is the mean reward, which
makes it the augmented inverse propensity score. Where the action was almost never taken, T and rho
are the worst possible reward, which gives the natural bound.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.estimators.rows.worst_case import SignedArm
from ctpsrl.inference.nuisance.fit import Arm, Fit
from ctpsrl.inference.nuisance.overlap import find_support
from ctpsrl.jit import Flags, Floats, Integers

_MAX_LEVERAGE = 0.9
# Logged propensities follow the features if fitted ones match their logarithms to within this.
_MAX_UNEXPLAINED = 0.15
_TINY = 1e-12


@dataclass(frozen=True, eq=False)
class Cases:
    """Some `rows` of the sample, with their `weights` in the population.

    If `action` is given, only the rows that took it are asked about. The others are still evidence.
    """

    fit: Fit
    shape: Shape
    rows: Integers
    weights: Floats
    action: int | None

    @property
    def reward(self) -> Reward:
        return self.shape.reward

    @cached_property
    def asked(self) -> Floats:
        if self.action is None:
            return np.ones(len(self.rows))
        return np.asarray(self.fit.sample.rows.actions[self.rows] == self.action, np.float64)

    def floor(self, sign: int) -> float:
        return min(sign * self.reward.low, sign * self.reward.high)

    def rewards(self, sign: int, at: Integers | slice = slice(None)) -> Floats:
        """Return the rewards times `sign`, with the worst one wherever it is unknown."""
        return np.fmax(sign * self.fit.sample.rows.rewards[self.rows[at]], self.floor(sign))


class Evidence(NamedTuple):
    """One log's lower bound for each case.

    Attributes:
        scores: Their weighted mean estimates the bound.
        predicted, variance: The models' prediction of each score, and of its variance.
        jackknife: What to add to the scores to make up for the residuals that the fit has absorbed.
        worst: For each of the source's `taken` rows, the change in its score at the worst reward.
    """

    scores: Floats
    predicted: Floats
    variance: Floats
    jackknife: Floats | float
    worst: Floats


class Source:
    """A log's evidence about the mean reward of its own policy.

    Attributes:
        reach: The number of cases that each row of this log stands for, and 0 for other rows.
        outside: The cases that are unlike any in this log.
        lacking: The cases for which the log gives no more than the natural bound.
        taken: The positions among the cases of the rows whose rewards count.
        odds: The number of this log's other rows that each of those stands for.
        missing: The share of the cases whose rows are missing from the log.
        unknown: That share, and that of the cases which lack the action for a private reason.
    """

    missing = unknown = 0.0
    has_unrecorded_propensities = False
    has_logged_weights = False

    def __init__(self, cases: Cases, dataset: int) -> None:
        fit, self.cases, self.dataset = cases.fit, cases, dataset
        self._own = own = fit.sample.datasets[cases.rows] == dataset
        self.outside, self._shares = ~own, np.ones(len(own))
        if cases.action is None and len(fit.memberships) > 1 and dataset in fit.memberships:
            chances = fit.memberships[dataset][cases.rows]
            self.outside, least = find_support(chances, own, np.ones(len(own)))
            own_share = fit.expansions[dataset] * np.maximum(chances, least)
            self._shares = np.minimum(own_share / fit.mean_expansions[cases.rows], 1)
        self.reach = (own & ~self.outside) / self._shares
        self.lacking = self.outside
        self.taken = np.flatnonzero(self.reach * cases.asked)
        self.odds = np.zeros(len(self.taken))

    @cached_property
    def direct(self) -> Floats:
        """The coefficient of each row's own reward in its score, before any imputation."""
        direct = np.zeros(len(self.reach))
        direct[self.taken] = (self.reach * self.cases.asked)[self.taken] * (1 - self.missing)
        return direct

    @cached_property
    def row_weights(self) -> Floats:
        """The number of cases that each of the `taken` rows stands for."""
        return np.asarray(self.reach[self.taken] * (self.cases.asked[self.taken] + self.odds))

    @property
    def precision(self) -> Floats:
        """The inverse of each case's variance, in units of the reward's variance."""
        return np.where(self.lacking, 0.0, self._shares)

    def _expected(self, values: Callable[[int, Arm], Floats | float]) -> Floats:
        """Average the `values` of the actions, for each case, as this log would have chosen."""
        rows, arms = self.cases.rows, self.cases.fit.arms.items()
        own = {action: arm.shared or arm for (k, action), arm in arms if k == self.dataset}
        if not own:
            return np.zeros(len(rows))
        total = sum(arm.propensities[rows] * values(action, arm) for action, arm in own.items())
        return np.asarray(total / sum(arm.propensities[rows] for arm in own.values()))

    @cached_property
    def _means(self) -> Floats:
        return self._expected(lambda _, arm: arm.means[self.cases.rows])

    def scores_of(self, by_action: Floats) -> Floats:
        """Return scores for the mean of a known amount, such as a cost, under this log's policy.

        A case that is unlike any in this log gets the lowest amount.
        """
        cases, predicted = self.cases, self._expected(lambda action, _: by_action[action])
        own = by_action[cases.fit.sample.rows.actions[cases.rows]]
        predicted = np.where(self.outside, by_action.min(), predicted)
        return np.asarray((predicted + self.reach * (own - predicted)) * cases.asked)

    def evidence(self, sign: int, gamma: float) -> Evidence:
        cases, means = self.cases, sign * self._means
        predicted, scores = self._extended(means, cases.asked * cases.rewards(sign), sign)
        worst = self.row_weights * (cases.floor(sign) - means[self.taken])
        return Evidence(scores, predicted, np.zeros(len(scores)), 0.0, worst)

    def _extended(self, predicted: Floats, scores: Floats, sign: int) -> tuple[Floats, Floats]:
        """Extend the scores of this log's rows to the cases of all logs."""
        floor = self.cases.floor(sign) * self.cases.asked
        predicted = np.where(self.outside, floor, predicted)
        scores = predicted + self.reach * (scores - predicted)
        if not (share := self.missing):
            return predicted, scores
        return predicted + share * (floor - predicted), scores + share * (floor - scores)


class NoSource(Source):
    """A log that has no rows of an action."""

    def __init__(self, cases: Cases, dataset: int) -> None:
        super().__init__(cases, dataset)
        self.lacking = self.outside = np.ones(len(cases.rows), bool)
        self.reach, self.taken, self.odds = np.zeros(len(cases.rows)), self.taken[:0], self.odds[:0]


class ActionSource(Source):
    """A log's evidence about the mean reward of an action that it has rows of."""

    def __init__(self, cases: Cases, dataset: int, action: int, arm: Arm) -> None:
        super().__init__(cases, dataset)
        fit, rows = cases.fit, cases.rows
        self._action, self._arm = action, arm
        self._shared: ActionSource | None = None
        self.has_logged_weights = fit.is_weighted[dataset]
        self._chances = self._effective = self._arm.propensities[rows]
        took = (self.reach > 0) & (fit.sample.rows.actions[rows] == action)
        self.taken = np.flatnonzero(took)
        self.odds = np.zeros(len(self.taken))
        if action == cases.action:
            return
        self._weigh_rows(took)
        # The missing rows might all belong to the cases that are asked about.
        sampled = np.count_nonzero(fit.sample.datasets == dataset)
        self.missing = min(self._arm.missing * sampled / max(cases.asked @ self._own, 1), 1.0)
        self.unknown = self.missing
        if arm.shared and cases.action is None:
            # The weight of a log must not depend on a column that the other logs' rows lack.
            self._shared = ActionSource(cases, dataset, action, arm.shared)
            gaps = (self.lacking & ~self._shared.lacking)[self.reach > 0]
            self.unknown = min(self.missing + float(gaps.mean()) if len(gaps) else 0.0, 1.0)
            self.lacking = self.lacking | (bool(gaps.any()) & ~self._own)

    def _weigh_rows(self, took: Flags) -> None:
        """Find the cases with overlap, and let the rows that `took` the action stand for them."""
        cases, taken, chances = self.cases, self.taken, self._chances
        # The probability that a row is asked about, and took another action.
        others, rates = 1 - chances, chances
        if cases.action is not None:
            target = cases.fit.arms.get((self.dataset, cases.action))
            others = target.propensities[cases.rows] if target else np.zeros(len(chances))
            rates = chances / (others + _TINY)
        lacking, least = find_support(rates, took, cases.asked * (self.reach > 0))
        self.lacking = self.outside | lacking | (not self._arm.is_adjusted)
        if self.has_logged_weights and cases.action is not None and self._hides_others():
            self.has_unrecorded_propensities, self.lacking = True, np.ones(len(chances), bool)
        if self.has_logged_weights:
            odds = self._logged_odds(cases.rows[taken]) * (others / (1 + _TINY - chances))[taken]
            squares = max(float(np.sum((1 + odds) ** 2)), 1.0)
            rate = np.sum(1 + odds) ** 2 / squares / max(int(np.count_nonzero(self.reach)), 1)
            self._effective = np.full(len(chances), max(rate, _TINY))
        else:
            self._effective = chances * np.maximum(least / rates, 1)
            odds = (others / self._effective)[taken]
        # The weights are normalised to add up to the rows that they stand for.
        weights = cases.weights * self.reach * ~self.lacking
        wanted, total = (weights * cases.asked)[~took].sum(), weights[taken] @ odds
        if total:
            self.odds = odds * (wanted / total) * ~self.lacking[taken]
        elif wanted:
            self.lacking = np.ones(len(chances), bool)

    def _hides_others(self) -> bool:
        """Return whether a row's propensity leaves that of the action that is asked about unknown.

        It does if there is a third action, and the propensities follow something unrecorded.
        """
        fit = self.cases.fit
        arms = [arm for (dataset, _), arm in fit.arms.items() if dataset == self.dataset]
        ratios = [(1 + self._logged_odds(arm.rows)) * arm.propensities[arm.rows] for arm in arms]
        spread = np.concatenate([np.log(each) - np.log(each).mean() for each in ratios]).std()
        return len(arms) > 2 and bool(spread > _MAX_UNEXPLAINED)

    def _logged_odds(self, rows: Integers) -> Floats:
        assert self.cases.fit.sample.rows.propensities is not None
        return 1 / self.cases.fit.sample.rows.propensities[rows] - 1

    @cached_property
    def _noise(self) -> tuple[Floats, float]:
        """The standard deviation of each case's reward, and the design effect of the clusters."""
        fit, rows = self.cases.fit, self._arm.rows
        residuals = np.nan_to_num(fit.sample.rows.rewards[rows] - self._arm.means[rows])
        sums, squares = np.bincount(fit.clusters[rows], residuals), residuals @ residuals
        deviation = math.sqrt(np.mean((residuals / fit.spreads[rows]) ** 2))
        effect = max(float(sums @ sums / squares), 1.0) if squares else 1.0
        return deviation * fit.spreads[self.cases.rows], effect

    @cached_property
    def _caution(self) -> float:
        """The variance of one unseen row with an extreme reward, relative to that of all rows."""
        weights, reward, rewards = (
            self.row_weights,
            self.cases.reward,
            self.cases.fit.sample.rows.rewards,
        )
        if not weights.any() or not (variance := np.var(np.nan_to_num(rewards, nan=reward.low))):
            return 0.0
        weight = weights.max() if self.has_logged_weights else weights.mean()
        return float((weight * (reward.high - reward.low)) ** 2 / (variance * weights @ weights))

    @property
    def precision(self) -> Floats:
        if self._shared:
            return self._shared.precision
        return super().precision * self._effective / (self._noise[1] + self._caution)

    @cached_property
    def _inflation(self) -> Floats:
        """The weight of each taken row times h / (1 - h), where h is its cluster's share."""
        clusters = self.cases.fit.clusters[self.cases.rows[self.taken]]
        weights = self.row_weights * self.cases.weights[self.taken]
        shares = np.bincount(clusters, weights)[clusters] / (weights.sum() or 1.0)
        shares = np.minimum(shares, _MAX_LEVERAGE)
        return np.asarray(self.row_weights * shares / (1 - shares))

    def evidence(self, sign: int, gamma: float) -> Evidence:
        cases, taken, floor = self.cases, self.taken, self.cases.floor(sign)
        rewards, means = cases.rewards(sign, taken), sign * self._arm.means[cases.rows]
        lowered, imputed, at_floor = self._worst_case(sign, gamma, means, rewards)
        odds, asked = self.odds * (gamma < math.inf), cases.asked[taken]
        if (weights := cases.weights[taken] * self.reach[taken] * odds).any():
            lowered = lowered + np.average(imputed - lowered[taken], weights=weights)
        lowered = np.where(self.lacking, floor, lowered)
        residuals = (imputed - lowered[taken]) * (odds > 0)
        scores, chance = cases.asked * lowered, self._chances
        scores[taken] = asked * rewards + odds * residuals
        shared = self._shared.evidence(sign, gamma) if self._shared else None
        predicted = shared.predicted if shared else lowered + chance * (means - lowered)
        predicted, scores = self._extended(predicted, scores, sign)

        jackknife = np.zeros(len(scores))
        jackknife[taken] = self._inflation * residuals
        worst = asked * (floor - means[taken]) + odds * (at_floor - lowered[taken])
        spreads, effect = self._noise
        variance = np.empty(0)
        if shared:
            variance = shared.variance
            predicted = shared.predicted + self.unknown * (floor - shared.predicted)
        elif len(cases.fit.memberships) > 1:
            weighted = (1 - chance) ** 2 / self._effective * ~self.lacking * (gamma < math.inf)
            variance = chance * (1 - chance) * (means - lowered) ** 2
            variance = (variance + spreads**2 * (chance + weighted)) * effect / self._shares
        return Evidence(scores, predicted, variance, jackknife, worst * self.reach[taken])

    def _worst_case(
        self, sign: int, gamma: float, means: Floats, rewards: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return rho for every case, and T of the reward and of the floor for the taken rows."""
        cases, fit, arm = self.cases, self.cases.fit, self._arm
        floors = np.full(len(rewards), cases.floor(sign))
        if gamma == 1:
            return means, rewards, floors
        if gamma == math.inf:
            return np.full(len(means), cases.floor(sign)), floors, floors
        if (signed := self._signed.get(sign)) is None:
            # A fitted propensity is the same for all rows with the same features.
            is_logged = self.has_logged_weights
            odds = self._logged_odds(arm.rows) if is_logged else np.ones(len(arm.rows))
            signed = self._signed[sign] = SignedArm(fit, arm, odds, cases.reward, sign)
        worst, rows = signed.worst_case(gamma), cases.rows[self.taken]
        return worst.predict(cases.rows), worst.impute(rows, rewards), worst.impute(rows, floors)

    @property
    def _signed(self) -> dict[int, SignedArm]:
        return _SIGNED.setdefault(self._arm, {})


# Sorting an arm's rewards is worth keeping for as long as its fit is cached.
_SIGNED: "WeakKeyDictionary[Arm, dict[int, SignedArm]]" = WeakKeyDictionary()


def action_source(cases: Cases, dataset: int, action: int) -> Source:
    if arm := cases.fit.arms.get((dataset, action)):
        return ActionSource(cases, dataset, action, arm)
    return NoSource(cases, dataset)


def covered(sources: Sequence[Source]) -> Flags:
    """Return the cases for which at least one log says more than the natural bound."""
    return np.asarray(~np.all([each.lacking for each in sources], axis=0))
