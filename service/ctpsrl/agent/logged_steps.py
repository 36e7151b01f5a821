"""Stored lines as the search for segments, and the counting by segment, take them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctpsrl.domain.problem import ProblemSpec, Reward
from ctpsrl.inference.counts import END, NO_TRANSITION, UNKNOWN
from ctpsrl.inference.segments.rows import Batch, Categories, Column, Flags, Floats, Integers
from ctpsrl.inference.segments.steps import Steps, draws_of
from ctpsrl.ingest.parser.rewards import highs_in
from ctpsrl.ingest.stored import chunks

Uploaded = Sequence[Iterable[bytes]]
"""A dataset's chunks, upload by upload. They can be read several times."""


def batches_of(uploads: Uploaded, problem: ProblemSpec) -> Iterator[Batch]:
    for data in chain.from_iterable(uploads):
        table = chunks.decode(data, problem.features)
        for batch in _as_counted(_batch(table, problem), table, problem.reward):
            yield batch if batch.weights.all() else batch[batch.weights > 0]


def starts_by_label(uploads: Uploaded, problem: ProblemSpec) -> Floats:
    starts = np.zeros(len(problem.observations))
    for data in chain.from_iterable(uploads):
        table = chunks.decode(data, only=("observation", "episode_position", "count"))
        first = table.filter(pc.equal(table["episode_position"], 0))
        starts += np.bincount(first["observation"], first["count"], len(starts))
    return starts


def _batch(table: pa.Table, problem: ProblemSpec) -> Batch:
    reward = problem.reward
    observations, actions = (
        table[name].to_numpy().astype(np.int64) for name in ("observation", "action")
    )
    rewards, weights = table["reward"].to_numpy(), table["count"].to_numpy().astype(np.float64)
    if not reward.is_range:
        nearest = np.asarray(reward.values, np.float64)[reward.nearest(rewards)]
        rewards = np.where(np.isnan(rewards), np.nan, nearest)
    columns = [_column(table[chunks.feature_column(i)]) for i in range(len(problem.features))]
    batch = Batch(observations, actions, rewards, weights, columns)
    if table["propensity"].null_count < len(table):
        batch = replace(batch, propensities=table["propensity"].to_numpy())
    return batch


def _as_counted(batch: Batch, table: pa.Table, reward: Reward) -> list[Batch]:
    """A total becomes lines at the two ends of the reward, as it does in the dataset's counts."""
    totals = table["reward_sum"]
    if totals.null_count == len(table):
        return [batch]
    summed = np.asarray(totals.is_valid())
    highs = np.clip(highs_in(totals.to_numpy(), batch.weights, reward), 0, batch.weights)
    highs = np.where(summed, highs if reward.is_range else np.rint(highs), 0.0)
    batch, lows = (
        replace(batch, has_totals=reward.is_range),
        np.where(summed, reward.low, batch.rewards),
    )
    return [
        replace(batch, rewards=np.full(len(batch), reward.high), weights=highs),
        replace(batch, rewards=lows, weights=batch.weights - highs),
    ]


def _column(stored: pa.ChunkedArray) -> Column:
    if stored.type != pa.string():
        return np.asarray(stored.to_numpy(), np.float64)
    encoded = stored.combine_chunks().dictionary_encode()
    codes = np.asarray(encoded.indices.fill_null(-1), np.int64)
    return Categories(codes, encoded.dictionary.to_pylist())


@dataclass(frozen=True)
class StoredSteps:
    """Within an upload, an episode's lines are stored together and in order."""

    uploads: Uploaded
    problem: ProblemSpec

    def __iter__(self) -> Iterator[Steps]:
        for upload in self.uploads:
            held: list[pa.Table] = []
            for data in upload:
                table = pa.concat_tables([*held, chunks.decode(data, self.problem.features)])
                # The last episode may go on in the next chunk. It is no longer than the horizon.
                ends = np.flatnonzero(~self._goes_on(table, self._following(table))[:-1])
                cut = int(ends[-1]) + 1 if len(ends) else 0
                if cut:
                    yield self._steps(table[:cut])
                held = [table[cut:]]
            yield from map(self._steps, held)

    def _following(self, table: pa.Table) -> Integers:
        """By the rules of a dataset's own counts."""
        following = np.array(table["next_observation"].fill_null(UNKNOWN).to_numpy(), np.int64)
        following[table["terminated"].to_numpy()] = END
        following[table["episode_position"].to_numpy() >= self.problem.horizon - 1] = NO_TRANSITION
        return following

    def _goes_on(self, table: pa.Table, following: Integers) -> Flags:
        ids, positions = table["episode"], table["episode_position"].to_numpy()
        same = pc.equal(ids[:-1], ids[1:]).fill_null(False).to_numpy()
        leads_there = following[:-1] == table["observation"].to_numpy()[1:]
        return np.append(same & (np.diff(positions) == 1) & leads_there, False)

    def _steps(self, table: pa.Table) -> Steps:
        lines, following = _batch(table, self.problem), self._following(table)
        ids = table["episode"].combine_chunks().cast(pa.binary()).dictionary_encode()
        draws = np.append(draws_of(ids.dictionary.to_numpy(zero_copy_only=False)), 1.0)
        return Steps(
            lines,
            _as_counted(lines, table, self.problem.reward),
            following,
            self._goes_on(table, following),
            table["episode_position"].to_numpy().astype(np.float64),
            draws[np.asarray(ids.indices.fill_null(-1))],
        )
