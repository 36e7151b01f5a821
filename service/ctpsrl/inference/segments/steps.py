"""Count logged rows by segment instead of by observation label."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ctpsrl.domain.problem import Reward
from ctpsrl.inference.arrays import group_sums
from ctpsrl.inference.counts import TABLES_BY_FOLLOWING, Counts, Table, cells, total
from ctpsrl.inference.rows import Column, RowBatch
from ctpsrl.inference.segments.sample import mix_bits, to_uniform
from ctpsrl.inference.step_counter import StepCounter
from ctpsrl.jit import Floats, Integers

SegmentOf = Callable[[Integers, Sequence[Column]], Integers]
"""A function from observation labels and features to segments."""


def draws_of(episodes: Iterable[bytes]) -> Floats:
    """Hash each episode id to [0, 1)."""
    return to_uniform(mix_bits(np.fromiter(map(zlib.crc32, episodes), np.uint64) + np.uint64(1)))


def episode_draws(batch: RowBatch) -> Floats:
    """Return the hash of each row's episode id, or 1 for a row that has no episode."""
    if batch.episodes is None:
        return np.ones(len(batch))
    ids = batch.episodes.cast(pa.binary()).dictionary_encode()
    draws = np.append(draws_of(ids.dictionary.to_numpy(zero_copy_only=False)), 1.0)
    return np.asarray(draws[np.asarray(ids.indices.fill_null(-1))])


@dataclass(frozen=True)
class SegmentedCounts:
    """A dataset's counts by segment, and the number of episodes that began in each segment.

    `set_aside` is the number of rows that were left out of both.
    """

    counts: Counts
    starts: Counts
    set_aside: float

    @classmethod
    def sum(cls, parts: Sequence[Self]) -> Self:
        counts, starts = total(p.counts for p in parts), total(p.starts for p in parts)
        return cls(counts, starts, sum(part.set_aside for part in parts))

    def starts_in(self, segments: int) -> Floats:
        return group_sums(self.starts["observation"], self.starts["weight"], segments)


def renumbered(counts: Counts, number: Callable[[Any], Any]) -> Counts:
    """Apply the function `number` to each cell's observation and next observation."""
    counts = counts.copy()
    onward = np.isin(counts["table"], TABLES_BY_FOLLOWING) & (counts["outcome"] >= 0)
    counts["observation"] = number(counts["observation"])
    counts["outcome"][onward] = number(counts["outcome"][onward])
    return counts


def relabel(batch: RowBatch, segment_of: SegmentOf, undivided: Integers) -> RowBatch:
    """Replace a batch's observations and next observations with segments.

    If the next step was not logged, only its label is known. `undivided` has the segment of each
    label that is a single segment, and `UNKNOWN` for the other labels.
    """
    segments, following = segment_of(batch.observations, batch.features), batch.following
    if following is not None:
        following = np.where(following < 0, following, undivided[following.clip(0)])
        following = np.where(batch.continues, np.roll(segments, -1), following)
    return replace(batch, observations=segments, following=following)


def count_by_segment(
    reward: Reward,
    batches: Iterable[RowBatch],
    segment_of: SegmentOf,
    undivided: Integers,
    held_out_share: float = 0.0,
) -> SegmentedCounts:
    """Count the rows by segment, leaving out episodes whose id hashes below `held_out_share`."""
    counter, starts, set_aside = StepCounter(reward), total([]), 0.0
    for logged in batches:
        batch = relabel(logged, segment_of, undivided)
        is_kept = episode_draws(batch) >= held_out_share if held_out_share else True
        for part in batch.split_totals(reward):
            counter.add_batch(replace(part, weights=part.weights * is_kept))
        set_aside += (batch.weights * np.logical_not(is_kept)).sum()
        if batch.following is not None and batch.steps is not None:
            first = is_kept & (batch.steps == 0)
            begun = cells(Table.REWARDS, batch.observations[first], 0, 0, batch.weights[first])
            starts = total([starts, begun])
    return SegmentedCounts(counter.counts(), starts, set_aside)
