"""Lower bounds on returns by backward induction, and the lines' influence by the chain rule.

With `sign` -1 every reward is negated, so the same code gives upper bounds.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ctpsrl.inference.comparison.cells import Floats, sums
from ctpsrl.inference.comparison.influence import Influence
from ctpsrl.inference.comparison.intersection import Intersection, SensitivitySpec
from ctpsrl.inference.comparison.logged_policy import LoggedMean
from ctpsrl.inference.comparison.policies import Logged, Logs, Shares, Side
from ctpsrl.inference.comparison.worst_case import OutcomeValues
from ctpsrl.inference.counts import Table

Means = Intersection | LoggedMean


class Returns:
    """`values[step]` is an (observations,) lower bound on a side's return from there:

        V_t(o) = sum_a share(a | o) (least E[r | o, a] + least E[V_t+1(next) | o, a])

    With `parts`, it bounds a sum of other sides' returns, each on some shares of its own pairs.
    Then `side` has the shares that both take, whose rewards cancel and whose next steps are common.
    """

    def __init__(
        self,
        logs: Logs,
        reading: SensitivitySpec,
        side: Side,
        sign: int,
        parts: Sequence[tuple["Returns", Floats]] = (),
    ) -> None:
        shape = logs.shape
        self._logs, self._reading, self.side = logs, reading, side
        self._observation, self.shares = np.arange(shape.observations), np.ones(shape.observations)
        if isinstance(side, Shares):
            self._observation, self.shares = side.pairs // shape.actions, side.shares
            self._cells = {
                table: [cells.at(side.pairs, shape.actions) for cells in whole]
                for table, whole in logs.cells.items()
            }
        self._parts = [(self, self.shares), *parts]
        worth = OutcomeValues(sign * np.asarray(shape.reward.values, np.float64))
        self._rewards = None if parts else self._means(Table.REWARDS, worth)
        self._moves: dict[int, Means] = {}
        self.values: dict[int, Floats] = {}
        self._is_free: dict[int, Floats] = {}
        for step in reversed(range(shape.horizon)):
            if step + 1 < shape.horizon and len(self.shares):
                later = OutcomeValues(np.append(self.values[step + 1], 0.0))
                self._moves[step] = self._means(Table.TRANSITIONS, later)
            values = np.zeros(shape.observations)
            for part, shares in self._parts:
                values += sums(part._observation, shares * part._row_values(step), len(values))
            self.values[step] = values
            if shape.returns and not parts:
                # What is left of an episode makes up for whatever its earlier steps did not earn.
                least = min(sign * end for end in shape.returns) - step * worth.most
                self._is_free[step] = (values >= least).astype(np.float64)
                self.values[step] = np.maximum(values, least)

    @classmethod
    def of_difference(
        cls, logs: Logs, reading: SensitivitySpec, gains: "Returns", losses: "Returns"
    ) -> "Returns":
        first, second = gains.side, losses.side
        if isinstance(first, Logged) or isinstance(second, Logged):
            none = Shares(np.empty(0, np.int64), np.empty(0))
            return cls(logs, reading, none, 1, [(gains, gains.shares), (losses, losses.shares)])
        common = np.minimum(first.shares, second.at(first.pairs))
        both = Shares(first.pairs[common > 0], common[common > 0])
        parts = [(gains, first.shares - common), (losses, second.shares - both.at(second.pairs))]
        return cls(logs, reading, both, 1, parts)

    def _means(self, table: Table, worth: OutcomeValues) -> Means:
        if isinstance(self.side, Logged):
            return LoggedMean(self._logs.cells[table][self.side.dataset], self.side.dataset, worth)
        return Intersection(self._cells[table], len(self.shares), worth, self._reading)

    def _row_values(self, step: int) -> Floats:
        means = filter(None, (self._rewards, self._moves.get(step)))
        return sum((each.values for each in means), np.zeros(len(self.shares)))

    def has_conflict(self) -> bool:
        means = (m for part, _ in self._parts for m in (part._rewards, *part._moves.values()))
        return any(each.conflict.any() for each in means if each)

    def add_influence(self, mix: Floats, influences: Mapping[Table, Sequence[Influence]]) -> None:
        """Of `mix @ values[0]`. The weights go forwards, as the chance of being at each place."""
        weights, on_rewards = {self: mix}, defaultdict[Returns, Floats | float](float)
        for step in range(self._logs.shape.horizon):
            on_rows = defaultdict[Returns, Floats | float](float)
            for returns, at in weights.items():
                free = at * returns._is_free.get(step, 1.0)
                for part, shares in returns._parts:
                    on_rows[part] += free[part._observation] * shares
            weights = {}
            for part, rows in on_rows.items():
                on_rewards[part] += rows
                if (moves := part._moves.get(step)) and np.any(rows):
                    slopes = moves.add_influence(
                        np.asarray(rows), influences[Table.TRANSITIONS], is_rewards=False
                    )
                    # A threshold off its quantile can leave a weight below 0, which is only noise.
                    weights[part] = np.maximum(slopes[:-1], 0)
        for part, rows in on_rewards.items():
            if part._rewards:
                part._rewards.add_influence(
                    np.asarray(rows), influences[Table.REWARDS], is_rewards=True
                )
