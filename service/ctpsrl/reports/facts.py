"""The arrays behind a report."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference import values
from ctpsrl.inference.bounds import Evidence, mean_reward_interval
from ctpsrl.inference.counts import Table, lines_per_pair
from ctpsrl.inference.values import Floats, Interval

Flags = NDArray[np.bool_]

# A shortfall of less than this share of the reward's range is rounding, not worth a warning.
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class Facts:
    """Arrays are (observations, actions), or (observations,) where they concern no one action."""

    problem: ProblemSpec
    evidence: Evidence
    step: int
    # What the advice calls an observation.
    noun: str = "observation"

    @cached_property
    def values(self) -> Interval:
        return values.action_values(self.evidence, self.step)

    @cached_property
    def gains(self) -> Interval:
        """The values with higher as better and -inf where an action is not available, for
        comparing and never for showing."""
        return self.values.as_gains(self.problem.shape.sign).among(self.available)

    @property
    def available(self) -> Flags:
        return self.problem.shape.available

    @cached_property
    def assured(self) -> Floats:
        """The safe action's worst case."""
        return np.asarray(self.problem.shape.sign * self.gains.lower.max(axis=1) + 0.0)

    @cached_property
    def shortfall(self) -> Floats:
        """(datasets, observations) by how much that is worse than what a logged policy got."""
        return self.problem.shape.sign * (self.earned - self.assured)

    @cached_property
    def ruled_out(self) -> Flags:
        return values.ruled_out(self.gains) & self.available

    @cached_property
    def decided(self) -> Flags:
        return np.asarray((self.available & ~self.ruled_out).sum(axis=1) == 1)

    @cached_property
    def safe(self) -> NDArray[np.intp]:
        return values.safest_first(self.gains)[:, 0]

    @cached_property
    def conflict(self) -> Flags:
        tables = [bounds.conflict for bounds in self.evidence.bounds.values()]
        return np.asarray(np.any(tables, axis=0)).reshape(self.values.lower.shape)

    @cached_property
    def reward_widths(self) -> Floats:
        lower, upper = mean_reward_interval(
            self.problem.reward, self.evidence.bounds[Table.REWARDS]
        )
        return (upper - lower).reshape(self.values.lower.shape)

    @cached_property
    def _lines(self) -> tuple[Floats, Floats]:
        shape = self.problem.shape
        pooled = np.zeros((shape.observations, shape.actions))
        by_dataset = np.zeros((len(self.evidence.datasets), shape.observations))
        for visits, dataset in zip(by_dataset, self.evidence.datasets, strict=True):
            lines = lines_per_pair(shape, dataset.counts, Table.REWARDS).reshape(pooled.shape)
            pooled += lines
            visits += lines.sum(axis=1)
        return pooled, by_dataset

    @property
    def lines(self) -> Floats:
        return self._lines[0]

    @property
    def visits(self) -> Floats:
        """(datasets, observations)"""
        return self._lines[1]

    @cached_property
    def earned(self) -> Floats:
        """(datasets, observations), NaN where a dataset knows no reward."""
        shape = self.problem.shape
        each = [values.logged_values(shape, d, self.step) for d in self.evidence.datasets]
        return np.array(each).reshape(self.visits.shape)

    @cached_property
    def safe_below_logged(self) -> Flags:
        margin = _NEGLIGIBLE * (self.problem.reward.high - self.problem.reward.low)
        return np.asarray((self.shortfall > margin).any(axis=0))
