"""Join single steps into episodes, and allow for a trait that was too weak for the test to find.

Single steps come from episodes that mostly did not follow the policy before. Let x measure how far
a row's earlier actions were from the policy's, and let r be the row's error in the Bellman equation
of the policy. Under the Markov assumption x does not predict r. A weak trait gives r a slope b_t in
x at step t, and biases the estimate by

    sum over rows of w b_t x

where w is the row's weight in that estimate. This is subtracted, and its sampling error is added.
Even a slope that is far from significant matters, since x is large after many steps.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ctpsrl.inference.arrays import group_sums, numbered, ratio
from ctpsrl.inference.comparison.estimator import LowerBound, Scorer
from ctpsrl.inference.comparison.policies import FixedPolicy, Logs, Policy, difference_range
from ctpsrl.inference.comparison.sampling_error import Risk, Scores
from ctpsrl.inference.counts import Sparse
from ctpsrl.inference.episodes.markov import centred
from ctpsrl.inference.estimators.counts.estimator import CountEstimator
from ctpsrl.inference.estimators.rows.errors import grouped
from ctpsrl.jit import Floats, Integers

_ROUNDING = 1e-9


class _Bias(NamedTuple):
    """Each cluster's part of the bias, and a limit on the rest, whose slope cannot be estimated."""

    parts: Floats
    unknown: float


class JoinedStepsEstimator:
    """The estimate from counts, corrected on a sample of episodes that passed the test."""

    def __init__(self, logs: Logs) -> None:
        assert logs.tested_on
        self.logs, self._counts, placed = logs, CountEstimator(logs), logs.tested_on
        self._sample, self._strata = placed.sample, placed.strata
        self._pairs = placed.strata * logs.shape.actions + placed.sample.rows.actions
        self._biases: dict[tuple[FixedPolicy, bytes], _Bias] = {}

    @staticmethod
    def applies_to(logs: Logs) -> bool:
        return logs.tested_on is not None

    def work(self, policies: Sequence[Policy]) -> float:
        return self._counts.work(policies) + len(self._pairs)

    def scorer(self, gammas: Sequence[float], risk: Risk) -> Scorer:
        of_counts = self._counts.scorer(gammas, risk)

        def score(
            policy: Policy | None, against: Policy | None, among: Integers | None
        ) -> Sequence[LowerBound]:
            bounds, sides = of_counts(policy, against, among), ((policy, 1), (against, -1))
            biases = [(self._bias(p, among), s) for p, s in sides if isinstance(p, FixedPolicy)]
            if not biases:
                return bounds
            parts = np.sum([sign * each.parts for each, sign in biases], axis=0)
            shift = parts.sum() + sum(each.unknown for each, _ in biases)
            # These scores are uncorrelated with the others, so they need not be a separate part.
            added = grouped(parts.mean() - parts)
            return [
                each._replace(value=each.value - shift, scores=[Scores.join([first, added]), *rest])
                for each in bounds
                for first, *rest in [each.scores]
            ]

        return score

    @cached_property
    def _model(self) -> tuple[Floats, Sparse, Integers]:
        """Each pair's mean net reward and transitions, and each row's next stratum.

        The episode's end has the index after the last stratum, and an unknown next step has -1.
        """
        sample, shape = self._sample, self.logs.shape
        is_known = ~np.isnan(rewards := sample.rows.rewards)
        sums = (
            group_sums(self._pairs[is_known], x[is_known], shape.pairs) for x in (rewards, is_known)
        )
        has_ended = sample.has_ended & (sample.steps < shape.horizon - 1)
        following = np.where(has_ended, shape.observations, -1)
        following = np.where(sample.continues, np.roll(self._strata, -1), following)
        pairs, size = self._pairs[following >= 0], (shape.pairs, shape.observations + 1)
        moves = Sparse((1 / np.bincount(pairs)[pairs], (pairs, following[following >= 0])), size)
        shifts = np.tile(shape.net_shifts, shape.observations)
        return ratio(next(sums), next(sums)) + shifts, moves, following

    def _bias(self, policy: FixedPolicy, among: Integers | None) -> _Bias:
        if (key := (policy, b"" if among is None else among.tobytes())) not in self._biases:
            self._biases[key] = self._new_bias(policy, among)
        return self._biases[key]

    def _new_bias(self, policy: FixedPolicy, among: Integers | None) -> _Bias:
        sample, shape, steps = self._sample, self.logs.shape, self._sample.steps
        weights, residuals = self._weights(policy, among), self._residuals(policy)
        distances, cells = self._distances(policy), sample.datasets * shape.horizon + steps
        means = ratio(*(group_sums(cells, each, 0) for each in (weights * distances, weights)))
        deviations = distances - means[cells]
        total, spread = (group_sums(steps, weights * x, 0) for x in (distances, deviations**2))
        # A log that never changes its action within an episode shows no slope, for example.
        is_known = spread > _ROUNDING * group_sums(steps, weights * distances**2, 0)
        factors = ratio(total, spread * is_known)[steps] * weights * deviations
        least, most = difference_range(shape, policy, None)
        unknown = weights @ (~is_known & (np.abs(total) > _ROUNDING))[steps] * (most - least)
        return _Bias(group_sums(sample.clusters, factors * residuals, 0), float(unknown))

    def _weights(self, policy: FixedPolicy, among: Integers | None) -> Floats:
        """Return the policy's expected visits to each row's pair, divided by that pair's rows."""
        shape, moves = self.logs.shape, self._model[1][policy.pairs].T
        at = self.logs.population.sum(axis=0)
        at = at * (among is None or np.isin(np.arange(len(at)), among))
        at, visits = at / (at.sum() or 1), np.zeros(shape.pairs)
        for _ in range(shape.horizon):
            visits[policy.pairs] += (taken := at[policy.pairs // shape.actions] * policy.shares)
            at = moves @ taken
        return np.asarray(visits[self._pairs] / np.bincount(self._pairs)[self._pairs])

    def _residuals(self, policy: FixedPolicy) -> Floats:
        sample, shape, (rewards, moves, following) = self._sample, self.logs.shape, self._model
        values, own = np.zeros((shape.horizon + 1, shape.observations + 1)), moves[policy.pairs]
        expected = np.zeros((shape.horizon, shape.pairs))
        for step in reversed(range(shape.horizon)):
            expected[step, policy.pairs] = own @ values[step + 1]
            by_pair = policy.shares * (rewards + expected[step])[policy.pairs]
            values[step] = group_sums(policy.pairs // shape.actions, by_pair, values.shape[1])
        onward = values[sample.steps + 1, following] - expected[sample.steps, self._pairs]
        # The hidden causes that each log's policy saw give that log its own means.
        cells, onward = (
            numbered(sample.datasets, self._pairs),
            np.where(following < 0, np.nan, onward),
        )
        return centred(sample.rows.rewards, cells) + centred(onward, cells)

    def _distances(self, policy: FixedPolicy) -> Floats:
        """Sum how much more the log than the policy favours each earlier action.

        Each term is centred, so that the sum has mean 0 in episodes that follow the policy.
        """
        shape = self.logs.shape
        rows = group_sums(self._pairs, self._sample.rows.weights, shape.pairs)
        rows = rows.reshape(-1, shape.actions)
        shares = policy.at(np.arange(shape.pairs)).reshape(rows.shape)
        favour = ratio(rows, rows.sum(axis=1, keepdims=True)) - shares
        favour -= (shares * favour).sum(axis=1, keepdims=True)
        return self._sample.sum_before(favour.ravel()[self._pairs]).round(9)
