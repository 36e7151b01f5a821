"""Draw a sample of whole episodes, with a summary of each step's history."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import END
from ctpsrl.inference.nuisance.fit import Arm
from ctpsrl.inference.nuisance.sample import equal_share
from ctpsrl.inference.rows import RowBatch, RowsByDataset
from ctpsrl.inference.segments.sample import Keys, cluster_hashes, mix_bits, to_uniform
from ctpsrl.inference.segments.steps import episode_draws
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
    models: Sequence[Arms] = field(default_factory=lambda: [{}])
    features: Sequence[int] = ()
    has_times: bool = False

    @cached_property
    def folds(self) -> Integers:
        return _folds_of(self.keys)

    @cached_property
    def has_previous(self) -> Flags:
        return np.append(False, self.continues[:-1])

    @cached_property
    def last_rows(self) -> Integers:
        """The index of the last row in each row's run."""
        return np.flatnonzero(~self.continues)[np.cumsum(~self.has_previous) - 1]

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


def draw_episodes(
    problem: ProblemSpec, datasets: Sequence[Dataset], logged: RowsByDataset, limit: int
) -> Episodes | None:
    """Sample about `limit` rows, or return None if no row has a place in an episode."""
    quota = equal_share([each.sample_size for each in datasets if each.name in logged], limit)
    parts, owners, expansions = [], [], np.ones(len(datasets))
    for k, dataset in enumerate(datasets):
        rate = min(quota / max(dataset.sample_size, 1), 1.0)
        own = _sampled(logged.get(dataset.name, ()), problem.horizon, rate)
        parts, owners = parts + own, owners + [np.full(len(part[0]), k) for part in own]
        expansions[k] = 1 / (rate * dataset.sampling_rate)
    if not parts:
        return None
    rows, owner = RowBatch.join([part[0] for part in parts]), np.concatenate(owners)
    continues, draws, units, own_keys = (np.concatenate([p[k] for p in parts]) for k in range(1, 5))
    keys, runs = np.where(units > 0, units, own_keys), np.cumsum(np.append(True, ~continues[:-1]))
    # Ids of episodes may be used again in another upload, so only units link two runs.
    clusters = np.unique(np.where(units > 0, units, runs.astype(np.uint64)), return_inverse=True)[1]
    steps = np.asarray(rows.steps, np.int64)
    has_ended = (rows.following == END) | (steps == problem.horizon - 1)
    order = np.lexsort((runs, own_keys, _folds_of(keys), owner))
    columns = (each[order] for each in (owner, steps, continues, has_ended, keys, clusters, draws))
    rows = replace(rows, steps=None, following=None)[order]
    return Episodes([each.name for each in datasets], rows, *columns, expansions)  # type: ignore[call-arg,arg-type]


def _sampled(
    batches: Iterable[RowBatch], horizon: int, rate: float
) -> list[tuple[RowBatch, Flags, Floats, Keys, Keys]]:
    """Return batches of sampled rows, each with its `continues`, draws, units and episodes' keys.

    A log in which rows stand for several decisions gives none. Those rows belong to no episode, and
    the others may not be typical.
    """
    parts, seen = [], 0
    for batch in batches:
        if (batch.weights != 1).any() or batch.reward_sums is not None:
            return []
        if batch.steps is None:
            continue
        continues, draws = batch.continues & (batch.steps < horizon - 1), episode_draws(batch)
        is_first = np.append(True, ~continues[:-1])
        numbers = np.arange(seen, seen := seen + len(batch), dtype=np.uint64)
        keys = mix_bits(np.where(draws < 1, draws.view(np.uint64), numbers))
        if not (kept := (batch.steps < horizon) & (to_uniform(keys) < rate)).any():
            continue
        batch = replace(batch, episodes=None)
        units = cluster_hashes(batch[is_first & kept])[np.cumsum(is_first[kept]) - 1]
        rows = replace(batch, units=None, cluster_codes=None)[kept]
        parts.append((rows, continues[kept], draws[kept], units, keys[kept]))
    return parts


def _folds_of(keys: Keys) -> Integers:
    return (mix_bits(keys) % np.uint64(FOLDS)).astype(np.int64)
