"""Read a dataset's stored chunks as batches of rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import END, NO_TRANSITION, UNKNOWN
from ctpsrl.inference.rows import NO_PICK, Categories, Column, RowBatch
from ctpsrl.ingest.stored import chunks
from ctpsrl.jit import Floats
from ctpsrl_client.fields import CANDIDATE_PREFIX

Uploaded = Sequence[Iterable[bytes]]
"""A dataset's chunks, upload by upload. They can be read many times."""

_METRIC = "metric"


@dataclass(frozen=True)
class StoredSteps:
    """A dataset's rows. Each pass decodes the chunks again, so only one is in memory at a time.

    If the problem is one that is `measuring` a metric, that metric is read as the reward.
    """

    uploads: Uploaded
    problem: ProblemSpec

    def __iter__(self) -> Iterator[RowBatch]:
        for upload in self.uploads:
            tables = filter(len, map(_old_enough, map(self._decode, upload)))
            for table in self._whole_episodes(tables) if self.problem.horizon > 1 else tables:
                yield _to_batch(table, self.problem)

    def _decode(self, data: bytes) -> pa.Table:
        table = chunks.decode(data, self.problem.features)
        for name, picks in chunks.additions_in(data, chunks.is_candidate).items():
            table = table.append_column(name, picks)
        if self.problem.measured is None:
            return table
        name = chunks.metric_column(self.problem.measured)
        unknown = pa.nulls(len(table), pa.float64())
        return table.append_column(
            _METRIC, chunks.additions_in(data, name.__eq__).get(name, unknown)
        )

    def has_ids_or_times(self) -> bool:
        """Return whether any row has a time, or an id that others may share. No row is decoded."""
        names = (chunks.column_names(data) for data in chain.from_iterable(self.uploads))
        return any(chunks.IDS_AND_TIMES.intersection(each) for each in names)

    def count_starts(self) -> Floats:
        """Count the episodes that began at each observation, reading only the columns needed."""
        starts = np.zeros(len(self.problem.observations))
        for data in chain.from_iterable(self.uploads):
            names = "observation", "episode_position", "count", "too_recent"
            table = _old_enough(chunks.decode(data, only=names))
            first = table.filter(pc.equal(table["episode_position"], 0))
            starts += np.bincount(first["observation"], first["count"], len(starts))
        return starts

    def _whole_episodes(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Hold back each table's last episode, which may continue in the next table."""
        held, without_features = list[pa.Table](), replace(self.problem, features=())
        for part in tables:
            table = pa.concat_tables([*held, part])
            ends = np.flatnonzero(~_to_batch(table, without_features).continues[:-1])
            cut = int(ends[-1]) + 1 if len(ends) else 0
            if cut:
                yield table[:cut]
            held = [table[cut:]]
        yield from held


def _old_enough(table: pa.Table) -> pa.Table:
    is_recent = table["too_recent"]
    return table.filter(pc.invert(is_recent)) if pc.any(is_recent).as_py() else table


def _to_batch(table: pa.Table, problem: ProblemSpec) -> RowBatch:
    def optional(name: str, convert: Any = lambda column: np.asarray(column, np.float64)) -> Any:
        return convert(table[name]) if table[name].null_count < len(table) else None

    reward, rewards, following = (
        problem.replaced_reward or problem.reward,
        table["reward"].to_numpy(),
        None,
    )
    if not reward.is_range:
        nearest = np.asarray(reward.values, np.float64)[reward.nearest(rewards)]
        rewards = np.where(np.isnan(rewards), np.nan, nearest)
    if problem.horizon > 1:
        following = np.array(table["next_observation"].fill_null(UNKNOWN), np.int64)
        following[table["terminated"].to_numpy()] = END
        following[table["episode_position"].to_numpy() >= problem.horizon - 1] = NO_TRANSITION
    batch = RowBatch(
        np.array(table["observation"], np.int64),
        np.array(table["action"], np.int64),
        rewards,
        np.array(table["count"], np.float64),
        [_to_column(table[chunks.feature_column(i)]) for i in range(len(problem.features))],
        propensities=optional("propensity"),
        reward_sums=optional("reward_sum"),
        episodes=optional("episode", pa.ChunkedArray.combine_chunks),
        steps=optional("episode_position"),
        given_steps=optional("step") if problem.horizon > 1 else None,
        following=following,
        units=optional("unit", pa.ChunkedArray.combine_chunks),
        times=optional("time"),
        cluster_codes=optional("cluster", pa.ChunkedArray.combine_chunks),
        candidates={
            name.removeprefix(CANDIDATE_PREFIX): np.array(table[name].fill_null(NO_PICK), np.int64)
            for name in filter(chunks.is_candidate, table.column_names)
        },
    )
    return batch if problem.measured is None else _with_metric(batch, table[_METRIC].to_numpy())


def _with_metric(batch: RowBatch, values: Floats) -> RowBatch:
    """Put a metric in the place of the reward. It is a total wherever the reward is one."""
    batch = replace(batch, rewards=values, logged_rewards=batch.rewards)
    if batch.reward_sums is None:
        return batch
    is_total = ~np.isnan(batch.reward_sums)
    rewards, totals = np.where(is_total, np.nan, values), np.where(is_total, values, np.nan)
    return replace(batch, rewards=rewards, reward_sums=totals)


def _to_column(stored: pa.ChunkedArray) -> Column:
    if stored.type != pa.string():
        return np.asarray(stored, np.float64)
    encoded = stored.combine_chunks().dictionary_encode()
    codes = np.asarray(encoded.indices.fill_null(-1), np.int64)
    return Categories(codes, encoded.dictionary.to_pylist())
