"""Bound values by observation from whole episodes, where the Markov assumption is rejected.

A value at a step is about the logged episodes that had the observation at that step. All the
intervals of one call hold together.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr, stdtrit

from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.comparison.policies import FixedPolicy, costed_actions
from ctpsrl.inference.comparison.sampling_error import critical_value
from ctpsrl.inference.episodes.placing import PlacedEpisodes
from ctpsrl.inference.estimators.episodes.paths import Path
from ctpsrl.inference.estimators.episodes.scores import EpisodeScores, Gains, policy_scores
from ctpsrl.inference.sensitivity import MAX_GAMMA_IN_COMPARISONS
from ctpsrl.inference.values import Interval
from ctpsrl.jit import Floats, Integers


class EpisodeValues:
    """The values from one `step` on. `evidence` gives the datasets, their gammas and the level."""

    def __init__(self, placed: PlacedEpisodes, evidence: Evidence, step: int = 0) -> None:
        self._placed, self._evidence, self._step = placed, evidence, step
        self._shape, sample = evidence.shape, placed.sample
        is_used = (sample.steps == step) & placed.is_unsearched
        # One dataset alone gets the same level as it has among all of them.
        cells = sample.datasets[is_used] * self._shape.observations + placed.strata[is_used]
        self._intervals = len(np.unique(cells)) or 1
        indices = (sample.names.index(each.name) for each in evidence.datasets)
        self._starts = [np.flatnonzero(is_used & (sample.datasets == k)) for k in indices]

    def _gains(self, sign: int, policy: FixedPolicy | None = None) -> Gains:
        actions = costed_actions(policy, self._shape) if policy else None
        return Gains(self._placed.sample, self._shape, sign, self._step, actions)

    def of_actions(self) -> Interval:
        """Bound the return of each action, if the best actions follow, as (observations, actions).

        The best actions do at least as well as repeating the first, and at most as well as the
        reward's range allows.
        """
        shape = self._shape
        depths = {shape.sign: None, -shape.sign: 1}
        policies = (FixedPolicy.of_actions(shape, action) for action in range(shape.actions))
        found = [self._interval(policy, depths, shape.actions) for policy in policies]
        return Interval(*np.array(found).transpose(1, 2, 0))

    def of_policy(self, actions: Integers) -> Interval:
        """Bound the return from each observation of taking `actions[observation]` at every step."""
        return self._interval(FixedPolicy.of_actions(self._shape, actions), {1: None, -1: None}, 1)

    def logged(self) -> Floats:
        """Return the mean of each dataset's complete episodes by observation, or NaN for none."""
        found, size = [], self._shape.observations
        for starts in self._starts:
            low, high = (sign * self._gains(sign).logged(starts).values for sign in (1, -1))
            strata, is_known = self._placed.strata[starts], np.isclose(low, high) * 1.0
            sums = (group_sums(strata, each, size) for each in (low * is_known, is_known))
            found.append(ratio(next(sums), next(sums), np.nan))
        return np.array(found).reshape(-1, size)

    def _interval(self, policy: FixedPolicy, depths: dict[int, int | None], count: int) -> Interval:
        """Combine the datasets' intervals. `count` policies share the error probability."""
        size, confidence = self._shape.observations, self._evidence.confidence
        seen = np.array([np.bincount(self._placed.strata[s], minlength=size) for s in self._starts])
        seen = seen.reshape(-1, size) > 0
        intervals = count * self._intervals
        critical = critical_value((1 - confidence) / intervals) if confidence else 0.0
        # Beyond its depth, a policy is followed by any actions.
        gains = {sign: self._gains(sign, None if depths[sign] else policy) for sign in (1, -1)}
        ends = [
            np.reshape(list(self._lower_limits(policy, own, depths[sign], critical)), (-1, size))
            for sign, own in gains.items()
        ]
        floors = [each.least for each in gains.values()]
        inner = [end.max(axis=0, initial=floor) for end, floor in zip(ends, floors, strict=True)]
        outer = [end.min(axis=0, where=seen, initial=math.inf) for end in ends]
        # After the first step, each log has brought other episodes to an observation, so the
        # interval spans them all. It also does where the logs contradict each other.
        spans = seen.any(axis=0) & ((inner[0] + inner[1] > 1e-9) | (self._step > 0))
        lower, negated = np.where(spans, outer, inner)
        return Interval(np.minimum(lower, -negated) + 0.0, np.maximum(lower, -negated) + 0.0)

    def _lower_limits(
        self, policy: FixedPolicy, gains: Gains, depth: int | None, critical: float
    ) -> Iterator[Floats]:
        placed, shape = self._placed, self._shape
        for dataset, starts in zip(self._evidence.datasets, self._starts, strict=True):
            gamma = dataset.bias_limit
            gamma = gamma if gamma <= MAX_GAMMA_IN_COMPARISONS else math.inf
            limits = []
            for arms in placed.sample.models if len(starts) else ():
                path = Path(placed, arms, shape, policy, starts, depth)
                scores = policy_scores(path, gains, gamma)
                limits.append(self._by_stratum(scores, path, gains.least, critical))
            found = np.min(limits, axis=0) if limits else np.full(shape.observations, gains.least)
            yield found.clip(gains.least, gains.most)

    def _by_stratum(self, scores: EpisodeScores, path: Path, least: float, z: float) -> Floats:
        """Return a lower confidence limit for the mean score in each stratum.

        The margin is the Cornish-Fisher expansion of the quantile that comparisons use, with one
        unlucky episode added.
        """
        starts, size = path.stages[0].rows, self._shape.observations
        strata, sample = self._placed.strata[starts], self._placed.sample
        counts = group_sums(strata, np.ones(len(strata)), size)
        means = ratio(group_sums(strata, scores.values, size), counts, least)
        keys, parts = np.unique(sample.clusters[starts] * size + strata, return_inverse=True)

        def clustered(values: Floats, power: int) -> Floats:
            return group_sums(keys % size, group_sums(parts, values, 0) ** power, size)

        deviations, harms = scores.values - means[strata], np.maximum(means - least, 0)
        np.maximum.at(harms, strata, scores.harms)
        squares, critical = clustered(deviations, 2), np.full(size, z)
        if sample.has_repeats and z:
            harms *= np.maximum(ratio(squares, group_sums(strata, deviations**2, size)), 1)
            freedom = ratio(clustered(path.weights, 2) ** 2, clustered(path.weights, 4))
            critical[:] = -stdtrit(np.maximum(freedom - 1, 1), ndtr(-z))
        margins = critical * np.sqrt(squares + harms**2) + harms * (z**2 + 2) / 3 * (z > 0)
        return means - ratio(margins, counts)
