"""A sample of whole episodes, with a summary of each step's history."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctpsrl.inference.arrays import numbered
from ctpsrl.inference.counts import Sparse
from ctpsrl.inference.nuisance.fit import Arm
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.segments.sample import Keys, mix_bits
from ctpsrl.jit import Flags, Floats, Integers

FOLDS = 5

Arms = dict[tuple[int, int], Arm]
"""By dataset and action, each row's probability of that action, and its mean return afterwards."""


@dataclass(frozen=True, eq=False)
class Episodes:
    """Logged steps in order of dataset and fold. The steps of an episode are consecutive.

    An episode with a missing step is cut there, and its later steps form a run of their own.

    Attributes:
        names: The names of all the datasets, including those of which no row is here.
        rows: The rows, without their ids, so that a cached sample identifies nobody.
        datasets: The index of each row's dataset.
        steps: The number of earlier steps in the row's episode.
        continues: Whether the next row is the next step of the same episode.
        has_ended: Whether it is known that no step followed within the horizon.
        keys: A hash of the row's unit, or else of its episode.
        clusters: Numbers from 0, which rows share if they are of the same unit or episode.
        draws: The hash by which the search for segments chooses episodes.
        expansions: For each dataset, the number of logged rows that one sampled row stands for.
        late_starts: For each dataset, the number of episodes here whose first steps it lacks.
        absent: For each dataset, the features that all or some of its uploads lack.
        models: The predictions for each set of `features` that may be the right one to use.
        features: The indices of the features that the first of `models` uses.
    """

    names: Sequence[str]
    rows: RowBatch
    datasets: Integers
    steps: Integers
    continues: Flags
    has_ended: Flags
    keys: Keys
    clusters: Integers
    draws: Floats
    expansions: Floats
    late_starts: Integers
    absent: Sequence[set[int]]
    models: Sequence[Arms] = field(default_factory=lambda: [{}])
    features: Sequence[int] = ()
    has_times: bool = False

    @cached_property
    def folds(self) -> Integers:
        return folds_of(self.keys)

    @cached_property
    def has_previous(self) -> Flags:
        return np.append(False, self.continues[:-1])

    @cached_property
    def last_rows(self) -> Integers:
        """The index of the last row in each row's run."""
        return np.asarray(np.flatnonzero(~self.continues)[np.cumsum(~self.has_previous) - 1])

    @cached_property
    def has_repeats(self) -> bool:
        """Whether some unit has several episodes."""
        return bool(self.clusters.max() + 1 < np.count_nonzero(~self.continues))

    def previous(self, values: Floats | Integers, default: float = np.nan) -> Floats:
        """Return the value at each row's previous step."""
        return np.where(self.has_previous, np.roll(values, 1), default)

    def sum_before(self, values: NDArray[Any]) -> NDArray[Any]:
        """Sum the values over each row's earlier steps."""
        before = np.cumsum(values) - values
        return np.asarray(before - before[~self.has_previous][np.cumsum(~self.has_previous) - 1])

    def sum_onwards(self, values: Floats) -> Floats:
        """Sum the values over each row and its later steps."""
        so_far = np.cumsum(values)
        return np.asarray(so_far[self.last_rows] - so_far + values)

    @cached_property
    def earned(self) -> Floats:
        """The sum of the known rewards before each row."""
        return self.sum_before(np.nan_to_num(self.rows.rewards))

    @cached_property
    def peers(self) -> Integers:
        """Number the groups of rows that share a dataset and an observation."""
        return numbered(self.datasets, self.rows.observations)

    @cached_property
    def action_shares(self) -> Sparse:
        """The share of each action in each group of `peers`, over all steps."""
        return Sparse((1 / np.bincount(self.peers)[self.peers], (self.peers, self.rows.actions)))

    @cached_property
    def situations(self) -> list[Integers]:
        """Group the rows in several ways, by more and more of what was known before the action.

        The finest groups share all their observations and actions, and which of their rewards were
        above the mean.
        """
        rows, known = self.rows, self.rows.rewards[~np.isnan(self.rows.rewards)]
        events = 2 * rows.actions + (rows.rewards > (known.mean() if len(known) else 0))
        last_event, at = self.previous(events, -1).astype(np.int64), rows.observations
        width = int(at.max()) + 1
        moments = (events * width + at) * (int(self.steps.max()) + 1) + self.steps + 1
        paths = self.sum_before(mix_bits(moments.astype(np.uint64))) + at.astype(np.uint64)
        keys = last_event // 2, at, last_event * width + at, paths
        return [np.unique(each, return_inverse=True)[1].astype(np.int32) for each in keys]


def folds_of(keys: Keys) -> Integers:
    return (mix_bits(keys) % np.uint64(FOLDS)).astype(np.int64)
