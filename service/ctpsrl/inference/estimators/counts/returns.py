"""Bound returns from below by backward induction, and find each row's influence by the chain rule.

With a `sign` of -1 every reward is negated, so the same code gives upper bounds.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ctpsrl.inference.arrays import group_sums
from ctpsrl.inference.comparison.policies import (
    FixedPolicy,
    LoggedPolicy,
    Logs,
    Policy,
    costed_actions,
)
from ctpsrl.inference.counts import Table
from ctpsrl.inference.estimators.counts.influence import Influence
from ctpsrl.inference.estimators.counts.intersection import Intersection, SensitivitySpec
from ctpsrl.inference.estimators.counts.logged_policy import LoggedMean
from ctpsrl.inference.estimators.counts.worst_case import OutcomeValues
from ctpsrl.jit import Floats

Means = Intersection | LoggedMean


class Returns:
    """Compute `values[step]`, a lower bound on a policy's return from each observation.

        V_t(o) = sum_a share(a | o) (min E[r | o, a] + min E[V_t+1(next) | o, a])

    where r is net of the action's cost. For the difference between two policies, `policy` holds the
    action shares that they have in common, whose rewards cancel. `parts` holds each policy's own
    `Returns`, with the rest of its shares.
    """

    def __init__(
        self,
        logs: Logs,
        spec: SensitivitySpec,
        policy: Policy,
        sign: int,
        parts: Sequence[tuple["Returns", Floats]] = (),
    ) -> None:
        shape = logs.shape
        self._logs, self._spec, self.policy = logs, spec, policy
        self._observation, self.shares = np.arange(shape.observations), np.ones(shape.observations)
        self._shifts = sign * shape.net_shifts
        # A fixed policy's costs are known. Those of a log's policy are estimated with its rewards.
        self._known_shifts = np.zeros(len(self.shares))
        if isinstance(policy, FixedPolicy):
            self._observation, self.shares = policy.pairs // shape.actions, policy.shares
            self._known_shifts = self._shifts[policy.pairs % shape.actions] * (not parts)
            self._cells = {
                table: [cells.at(policy.pairs, shape.actions) for cells in whole]
                for table, whole in logs.cells.items()
            }
        self._parts = [(self, self.shares), *parts]
        outcomes = OutcomeValues(sign * np.asarray(shape.reward.values, np.float64))
        self._rewards = None if parts else self._means(Table.REWARDS, outcomes)
        self._transitions: dict[int, Means] = {}
        self.values: dict[int, Floats] = {}
        self._is_unclipped: dict[int, Floats] = {}
        for step in reversed(range(shape.horizon)):
            if step + 1 < shape.horizon and len(self.shares):
                later = OutcomeValues(np.append(self.values[step + 1], 0.0))
                self._transitions[step] = self._means(Table.TRANSITIONS, later)
            values = np.zeros(shape.observations)
            for part, shares in self._parts:
                earned = shares * part._pair_values(step)
                values += group_sums(part._observation, earned, len(values))
            self.values[step] = values
            if shape.returns and not parts:
                # The declared `returns` imply a minimum for the remaining steps, even if every
                # earlier step earned the highest reward.
                limits = shape.net_limits(step, costed_actions(policy, shape))
                least = min(sign * end for end in limits)
                self._is_unclipped[step] = (values >= least).astype(np.float64)
                self.values[step] = np.maximum(values, least)

    @classmethod
    def of_difference(
        cls, logs: Logs, spec: SensitivitySpec, gains: "Returns", losses: "Returns"
    ) -> "Returns":
        """Bound the sum of one policy's `gains` and another's negated returns, `losses`."""
        first, second = gains.policy, losses.policy
        if not (isinstance(first, FixedPolicy) and isinstance(second, FixedPolicy)):
            none = FixedPolicy(np.empty(0, np.int64), np.empty(0))
            return cls(logs, spec, none, 1, [(gains, gains.shares), (losses, losses.shares)])
        common = np.minimum(first.shares, second.at(first.pairs))
        both = FixedPolicy(first.pairs[common > 0], common[common > 0])
        parts = [(gains, first.shares - common), (losses, second.shares - both.at(second.pairs))]
        return cls(logs, spec, both, 1, parts)

    def _means(self, table: Table, outcomes: OutcomeValues) -> Means:
        if isinstance(self.policy, LoggedPolicy):
            dataset, shifts = self.policy.dataset, self._shifts * (table == Table.REWARDS)
            return LoggedMean(self._logs.cells[table][dataset], dataset, outcomes, shifts)
        return Intersection(self._cells[table], len(self.shares), outcomes, self._spec)

    def _pair_values(self, step: int) -> Floats:
        means = filter(None, (self._rewards, self._transitions.get(step)))
        return sum((each.values for each in means), self._known_shifts)

    def has_conflict(self) -> bool:
        means = (m for part, _ in self._parts for m in (part._rewards, *part._transitions.values()))
        return any(each.conflict.any() for each in means if each)

    def add_influence(self, mix: Floats, influences: Mapping[Table, Sequence[Influence]]) -> None:
        """Add each row's influence on `mix @ values[0]` to `influences`.

        Weights pass forwards through the steps, as the probability of reaching each observation.
        """
        weights, on_rewards = {self: mix}, defaultdict[Returns, Floats | float](float)
        for step in range(self._logs.shape.horizon):
            on_pairs = defaultdict[Returns, Floats | float](float)
            for returns, at in weights.items():
                unclipped = at * returns._is_unclipped.get(step, 1.0)
                for part, shares in returns._parts:
                    on_pairs[part] += unclipped[part._observation] * shares
            weights = {}
            for part, pair_weights in on_pairs.items():
                on_rewards[part] += pair_weights
                if (transitions := part._transitions.get(step)) and np.any(pair_weights):
                    slopes = transitions.add_influence(
                        np.asarray(pair_weights), influences[Table.TRANSITIONS], is_rewards=False
                    )
                    # A threshold away from its quantile can give a negative weight, which is noise.
                    weights[part] = np.maximum(slopes[:-1], 0)
        for part, pair_weights in on_rewards.items():
            if part._rewards:
                part._rewards.add_influence(
                    np.asarray(pair_weights), influences[Table.REWARDS], is_rewards=True
                )
