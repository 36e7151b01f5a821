"""The two kinds of policy that can be compared, and the logs that they are compared on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.comparison.cells import Cells
from ctpsrl.inference.counts import Table, tables_of
from ctpsrl.inference.rows import RowsByDataset
from ctpsrl.jit import Floats, Integers


@dataclass(frozen=True, eq=False)
class FixedPolicy:
    """A policy that takes each of the ascending `pairs` with its share, at every step."""

    pairs: Integers
    shares: Floats

    @classmethod
    def of_actions(cls, shape: Shape, actions: Integers | int) -> Self:
        """Build the policy that takes one action everywhere, or one at each observation."""
        observations = np.arange(shape.observations)
        return cls(observations * shape.actions + actions, np.ones(shape.observations))

    def at(self, pairs: Integers) -> Floats:
        """Return the policy's share for each of `pairs`."""
        place = np.searchsorted(self.pairs, pairs)
        is_taken = np.append(self.pairs, -1)[place] == pairs
        return np.where(is_taken, np.append(self.shares, 0)[place], 0)


@dataclass(frozen=True)
class LoggedPolicy:
    """The policy that produced the dataset with this index."""

    dataset: int


Policy = FixedPolicy | LoggedPolicy


@dataclass(frozen=True, eq=False)
class Logs:
    """All that an estimator can read. Its observations may be segments or groups.

    Attributes:
        datasets: Each dataset's counts and declaration.
        starts: Above horizon 1, the number of episodes that began, by dataset and observation.
        scale: The rows that one counted row represents at each observation. It is above 1 where
            the search for segments set rows aside.
        rows: The rows of each dataset that still has them, with the same observations as the
            counts. They include those that were set aside, and are only read when iterated.
    """

    shape: Shape
    datasets: Sequence[Dataset]
    starts: Floats | None = None
    scale: Floats | float = 1.0
    rows: RowsByDataset = field(default_factory=dict)

    @cached_property
    def cells(self) -> dict[Table, list[Cells]]:
        return {
            table: [Cells.of(self.shape, dataset.counts, table) for dataset in self.datasets]
            for table in tables_of(self.shape)
        }

    @cached_property
    def visits(self) -> Floats:
        """The number of rows, by dataset and observation."""
        each = [cells.visits for cells in self.cells[Table.REWARDS]]
        return np.array(each).reshape(-1, self.shape.observations)

    @property
    def has_starts(self) -> bool:
        return self.starts is not None and bool(self.starts.any())

    @cached_property
    def population(self) -> Floats:
        """The number of episodes, or of rows if that is unknown, by dataset and observation."""
        return self.starts if self.starts is not None and self.has_starts else self.visits

    @cached_property
    def size(self) -> float:
        return float(self.population.sum())

    def mean_return(self, dataset: int) -> float | None:
        """Return the mean of a dataset's episodes, or None if any step or reward is missing."""
        shape, rewards = self.shape, self.cells[Table.REWARDS][dataset]
        if self.starts is None or not (starts := self.starts[dataset]).any():
            return None
        arrivals = self.cells[Table.TRANSITIONS][dataset].by_observation.sum(axis=0)
        earned = rewards.by_observation.sum(axis=0)
        is_whole = np.allclose(starts + arrivals[: shape.observations], rewards.visits, 0, 1e-3)
        if arrivals[-1] or earned[-1] or not is_whole:
            return None
        return float(earned[:-1] @ shape.reward.values / starts.sum())
