"""The two kinds of policy that can be compared, and the logs that they are judged on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.comparison.cells import Cells, Floats, Integers
from ctpsrl.inference.counts import Table, tables_of


@dataclass(frozen=True, eq=False)
class Shares:
    """A policy that takes each of the ascending `pairs` with its share, at every step."""

    pairs: Integers
    shares: Floats

    @classmethod
    def of_actions(cls, shape: Shape, actions: Integers | int) -> Self:
        """One action for each observation, or for all."""
        observations = np.arange(shape.observations)
        return cls(observations * shape.actions + actions, np.ones(shape.observations))

    def at(self, pairs: Integers) -> Floats:
        place = np.searchsorted(self.pairs, pairs)
        return np.where(
            np.append(self.pairs, -1)[place] == pairs, np.append(self.shares, 0)[place], 0
        )


@dataclass(frozen=True)
class Logged:
    """What the policy behind a dataset did, by the dataset's index."""

    dataset: int


Side = Shares | Logged


@dataclass(frozen=True, eq=False)
class Logs:
    """Above horizon 1, `starts` has the (datasets, observations) episodes that began at each.

    A line at an observation stands for `scale` cases, which is above 1 where some were set aside.
    """

    shape: Shape
    datasets: Sequence[Dataset]
    starts: Floats | None = None
    scale: Floats | float = 1.0

    @cached_property
    def cells(self) -> dict[Table, list[Cells]]:
        return {
            table: [Cells.of(self.shape, dataset.counts, table) for dataset in self.datasets]
            for table in tables_of(self.shape)
        }

    @cached_property
    def visits(self) -> Floats:
        """(datasets, observations)"""
        each = [cells.visits for cells in self.cells[Table.REWARDS]]
        return np.array(each).reshape(-1, self.shape.observations)

    @property
    def has_starts(self) -> bool:
        return self.starts is not None and bool(self.starts.any())

    @cached_property
    def cases(self) -> Floats:
        """(datasets, observations) what a mean is taken over: episodes, or failing those, lines."""
        return self.starts if self.starts is not None and self.has_starts else self.visits

    def mean_return(self, dataset: int) -> float | None:
        """Of a dataset's episodes, if it has every step and reward of each."""
        shape, rewards = self.shape, self.cells[Table.REWARDS][dataset]
        if self.starts is None or not (starts := self.starts[dataset]).any():
            return None
        arrivals = self.cells[Table.TRANSITIONS][dataset].by_observation.sum(axis=0)
        earned = rewards.by_observation.sum(axis=0)
        is_whole = np.allclose(starts + arrivals[: shape.observations], rewards.visits, 0, 1e-3)
        if arrivals[-1] or earned[-1] or not is_whole:
            return None
        return float(earned[:-1] @ shape.reward.values / starts.sum())
