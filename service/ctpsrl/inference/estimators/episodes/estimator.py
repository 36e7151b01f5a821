"""Bound the difference between two policies from a sample of whole episodes."""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.comparison.difference import lower_limit
from ctpsrl.inference.comparison.estimator import LowerBound, Scorer
from ctpsrl.inference.comparison.policies import (
    FixedPolicy,
    LoggedPolicy,
    Logs,
    Policy,
    are_the_same,
    costed_actions,
    difference_range,
)
from ctpsrl.inference.comparison.sampling_error import Risk, Scores, student_factor
from ctpsrl.inference.estimators.episodes.paths import Path
from ctpsrl.inference.estimators.episodes.pooling import Bracket, Mean, pooled
from ctpsrl.inference.estimators.episodes.scores import LAYERS, EpisodeScores, Gains, policy_scores
from ctpsrl.inference.estimators.rows.errors import grouped
from ctpsrl.jit import Flags, Floats, Integers

# Two policies are compared within each log, unless taking them from different logs is this many
# times narrower. Logs may differ in their base rate, which cancels only within a log.
_MAX_PRICE_OF_PAIRING = 2.0
_MIN_EPISODES_TO_CENTRE = 10
_PATHS_KEPT = 8
_WORK_PER_BRANCH = 2_000


class EpisodeEstimator:
    """Weight the episodes that agree with a policy, adjust for features, and cluster the errors."""

    def __init__(self, logs: Logs) -> None:
        assert logs.episodes
        self.logs, self.placed, sample = logs, logs.episodes, logs.episodes.sample
        self.starts = np.flatnonzero(sample.steps == 0)
        owners = sample.datasets[self.starts]
        self.members = {k: np.flatnonzero(owners == k) for k in np.unique(owners).tolist()}
        self._paths: dict[tuple[int, int, bytes], Path] = {}

    @staticmethod
    def applies_to(logs: Logs) -> bool:
        return logs.episodes is not None

    def work(self, policies: Sequence[Policy]) -> float:
        sample, shape, work = self.placed.sample, self.logs.shape, float(len(self.starts))
        layers = LAYERS if any(each.confounded for each in self.logs.datasets) else 1
        pairs = self.placed.strata * shape.actions + sample.rows.actions
        for policy in (each for each in policies if isinstance(each, FixedPolicy)):
            is_reached = sample.sum_before((policy.at(pairs) == 0) * 1) == 0
            stages = int(sample.steps[is_reached].max()) + 1
            work += layers * is_reached.sum() * len(policy.pairs) / shape.observations
            actions = len(np.unique(policy.pairs % shape.actions))
            work += _WORK_PER_BRANCH * stages * actions * len(self.members)
        return work * len(sample.models)

    def gains(self, policy: Policy, sign: int) -> Gains:
        shape = self.logs.shape
        return Gains(self.placed.sample, shape, sign, 0, costed_actions(policy, shape))

    @cached_property
    def clusters(self) -> Integers:
        clusters = self.placed.sample.clusters[self.starts]
        return np.asarray(np.unique(clusters, return_inverse=True)[1])

    def path(self, model: int, dataset: int, policy: FixedPolicy) -> Path:
        key = model, dataset, policy.pairs.tobytes() + policy.shares.tobytes()
        if (found := self._paths.pop(key, None)) is None:
            arms, starts = self.placed.sample.models[model], self.starts[self.members[dataset]]
            found = Path(self.placed, arms, self.logs.shape, policy, starts)
        kept = _PATHS_KEPT * len(self.members)
        self._paths = dict([*self._paths.items(), (key, found)][-kept:])
        return found

    def population(self, policies: Sequence[Policy | None], among: Integers | None) -> Flags:
        """Mark the episodes that a question is about.

        If it depends on learned segments, those that the search saw are left out.
        """
        placed, shape = self.placed, self.logs.shape
        is_asked = np.zeros(shape.observations, bool)
        is_asked[slice(None) if among is None else among] = True
        first = np.searchsorted(placed.labels, placed.labels)
        uses_segments = bool((is_asked != is_asked[first]).any())
        for policy in (each for each in policies if isinstance(each, FixedPolicy)):
            strata, actions = np.divmod(policy.pairs, shape.actions)
            alike = policy.at(first[strata] * shape.actions + actions)
            uses_segments |= bool((alike != policy.shares).any())
        is_fresh = placed.is_unsearched[self.starts] | (not uses_segments)
        return np.asarray(is_asked[placed.strata[self.starts]] & is_fresh)

    def scorer(self, gammas: Sequence[float], risk: Risk) -> Scorer:
        models = range(len(self.placed.sample.models))
        solvers = [Solver(self, model, gammas, risk) for model in models]

        def score(
            policy: Policy | None, against: Policy | None, among: Integers | None
        ) -> Sequence[LowerBound]:
            each = [[solver.lower_bound(policy, against, among)] for solver in solvers]
            if len(each) == 1:
                return each[0]
            added = (policy is not None) + (against is not None)
            return min(each, key=lambda bounds: lower_limit(bounds, risk, self.logs.size, added))

        return score


class Solver:
    """Compute bounds with one set of models and of gammas, and cache each policy's scores."""

    def __init__(
        self, estimator: EpisodeEstimator, model: int, gammas: Sequence[float], risk: Risk
    ) -> None:
        self._estimator, self._model, self._gammas = estimator, model, gammas
        size, logs = estimator.logs.size, len(estimator.members)
        self._critical = risk.critical_value(size)
        self._critical_conflict = risk.shared_by(4 * max(logs, 1) ** 2).critical_value(size)
        self._scores: dict[tuple[Policy, int, int], tuple[EpisodeScores, Floats]] = {}

    def lower_bound(
        self, policy: Policy | None, against: Policy | None, among: Integers | None
    ) -> LowerBound:
        estimator = self._estimator
        sides = [(each, sign) for each, sign in ((policy, 1), (against, -1)) if each is not None]
        is_asked = estimator.population((policy, against), among)
        if are_the_same(policy, against):
            return LowerBound(0.0, [])
        if not is_asked.any():
            return LowerBound(difference_range(estimator.logs.shape, policy, against)[0], [])
        if len(estimator.members) == 1:
            (only,) = estimator.members
            means = (self._mean(p, sign, _dataset_of(p, only), is_asked) for p, sign in sides)
            return self._with_error(reduce(Mean.__add__, means), has_conflict=False)
        by_side = [self._brackets(each, sign, is_asked) for each, sign in sides]
        found = reduce(Bracket.plus, (pooled(each, self._critical_conflict) for each in by_side))
        if isinstance(policy, FixedPolicy) and isinstance(against, FixedPolicy):
            paired = pooled(list(map(Bracket.plus, *by_side)), self._critical_conflict)
            if found.has_conflict or paired.width <= _MAX_PRICE_OF_PAIRING * found.width:
                is_wider = found.has_conflict and paired.width > found.width
                found = found if is_wider and not paired.has_conflict else paired
        return self._with_error(found.lower, found.has_conflict)

    def disagreement(self, policy: FixedPolicy, datasets: tuple[int, int]) -> float:
        """Return how far apart two logs put a policy's return, beyond their sampling error."""
        is_asked = self._estimator.population([policy], None)
        one, other = (self._bracket(policy, 1, each, is_asked) for each in datasets)
        return max(one.excess_over(other, self._critical), other.excess_over(one, self._critical))

    def _brackets(self, policy: Policy, sign: int, is_asked: Flags) -> list[Bracket]:
        datasets = dict.fromkeys(_dataset_of(policy, each) for each in self._estimator.members)
        return [self._bracket(policy, sign, each, is_asked) for each in datasets]

    def _bracket(self, policy: Policy, sign: int, dataset: int, is_asked: Flags) -> Bracket:
        lower, negated = (self._mean(policy, each, dataset, is_asked) for each in (sign, -sign))
        return Bracket(lower, negated)

    def _scores_of(self, policy: Policy, sign: int, dataset: int) -> tuple[EpisodeScores, Floats]:
        """Return the scores and the weights of a dataset's episodes."""
        if (key := (policy, sign, dataset)) not in self._scores:
            estimator, gains = self._estimator, self._estimator.gains(policy, sign)
            own = estimator.members.get(dataset, np.empty(0, np.int64))
            if not (isinstance(policy, FixedPolicy) and len(own)):
                self._scores[key] = gains.logged(estimator.starts[own]), np.ones(len(own))
            else:
                path = estimator.path(self._model, dataset, policy)
                self._scores[key] = policy_scores(path, gains, self._gammas[dataset]), path.weights
        return self._scores[key]

    def _mean(self, policy: Policy, sign: int, dataset: int, is_asked: Flags) -> Mean:
        """Average one dataset's scores over the first observations of all the datasets."""
        estimator, sample = self._estimator, self._estimator.placed.sample
        (values, harms), path_weights = self._scores_of(policy, sign, dataset)
        own = estimator.members.get(dataset, np.empty(0, np.int64))
        labels = sample.rows.observations[estimator.starts]
        least = estimator.gains(policy, sign).least
        shares = is_asked * sample.expansions[sample.datasets[estimator.starts]]
        mix = group_sums(labels, shares := shares / shares.sum(), 0)
        counts = group_sums(labels[own], is_asked[own].astype(np.float64), len(mix))
        weights = is_asked[own] * ratio(mix, counts)[labels[own]]
        means = ratio(group_sums(labels[own], is_asked[own] * values, len(mix)), counts, least)
        value = float(mix @ means)
        # The mean of a few episodes would hide their spread.
        centres = np.where((counts > 0) & (counts < _MIN_EPISODES_TO_CENTRE), value, means)[labels]
        scores = shares * (centres - value)
        scores[own] += weights * (values - centres[own])
        scores -= shares * scores.sum()
        harm = (weights * np.maximum(harms, value - least)).max(initial=0.0)
        clusters, size = estimator.clusters, int(estimator.clusters.max()) + 1
        by_cluster = group_sums(clusters[own], weights * path_weights, size)
        return Mean(value, group_sums(clusters, scores, size), by_cluster, [harm], scores @ scores)

    def _with_error(self, mean: Mean, has_conflict: bool) -> LowerBound:
        scores, harms = mean.scores, np.array(mean.harms)
        if self._estimator.placed.sample.has_repeats:
            factor = student_factor(mean.weights, self._critical)
            # An unlucky unit may bring several unlucky episodes.
            harms = harms * max(scores @ scores / (mean.squares or 1.0), 1.0)
            scores = scores * factor
        none = np.zeros(len(harms))
        parts = Scores.join([grouped(scores), Scores(none, none, none, -harms)])
        return LowerBound(mean.value, [parts], has_conflict=has_conflict)


def _dataset_of(policy: Policy, default: int) -> int:
    return policy.dataset if isinstance(policy, LoggedPolicy) else default
