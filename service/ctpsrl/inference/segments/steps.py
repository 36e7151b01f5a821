"""Logged steps of episodes, and their counts from segment to segment."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ctpsrl.domain.problem import Reward
from ctpsrl.inference.counts import TABLES_BY_FOLLOWING, Counts, StepCounter, Table, cells, total
from ctpsrl.inference.segments.rows import Batch, Column, Flags, Floats, Integers
from ctpsrl.inference.segments.sample import mixed

SegmentOf = Callable[[Integers, Sequence[Column]], Integers]


@dataclass(frozen=True)
class Steps:
    """Arrays are (lines,). A line that `goes_on` has its next step on the next line.

    `counted` is `lines` once or, where some are totals, for each end of the reward. `following` is
    a label, or as in `step_cells`. A position is NaN if unknown. `draws` are from `draws_of`, and 1
    for a line of no episode.
    """

    lines: Batch
    counted: Sequence[Batch]
    following: Integers
    goes_on: Flags
    positions: Floats
    draws: Floats


def draws_of(episodes: Iterable[bytes]) -> Floats:
    """A number in [0, 1) for each id, as if drawn at random. Frozen segments rest on these, so
    they never change."""
    keys = np.fromiter(map(zlib.crc32, episodes), np.uint64) + np.uint64(1)
    return (mixed(keys) >> np.uint64(11)) / 2.0**53


@dataclass(frozen=True)
class SegmentedCounts:
    """`starts` has a cell for each segment in which episodes began. So many lines were `set_aside`,
    and are in neither."""

    counts: Counts
    starts: Counts
    set_aside: float

    @classmethod
    def sum(cls, parts: Sequence[Self]) -> Self:
        counts, starts = total(p.counts for p in parts), total(p.starts for p in parts)
        return cls(counts, starts, sum(part.set_aside for part in parts))

    def starts_in(self, segments: int) -> Floats:
        each = np.bincount(self.starts["observation"], self.starts["weight"], segments)
        return each.astype(np.float64)


def renumbered(counts: Counts, number: Callable[[Any], Any]) -> Counts:
    """With `number` applied to the observations, and to those that followed."""
    counts = counts.copy()
    onward = np.isin(counts["table"], TABLES_BY_FOLLOWING) & (counts["outcome"] >= 0)
    counts["observation"] = number(counts["observation"])
    counts["outcome"][onward] = number(counts["outcome"][onward])
    return counts


def count_by_segment(
    reward: Reward, logged: Iterable[Steps], segment_of: SegmentOf, whole: Integers, share: float
) -> SegmentedCounts:
    """Leaves out the episodes whose draw is below `share`.

    The next step says which segment followed. With no next step, only a label that is a segment of
    its own does. `whole` has that segment for each label, or `UNKNOWN`.
    """
    counter, starts, set_aside = StepCounter(reward), total([]), 0.0
    for steps in logged:
        lines, kept = steps.lines, steps.draws >= share
        segments = segment_of(lines.observations, lines.columns)
        following = np.where(steps.following < 0, steps.following, whole[steps.following.clip(0)])
        following = np.where(steps.goes_on, np.roll(segments, -1), following)
        for part in steps.counted:
            outcome = part.rewards, part.weights * kept, following
            counter.add(segments, part.actions, *outcome, propensity=part.propensities)
        first = kept & (steps.positions == 0)
        starts = total([starts, cells(Table.REWARDS, segments[first], 0, 0, lines.weights[first])])
        set_aside += lines.weights[~kept].sum()
    return SegmentedCounts(counter.counts(), starts, set_aside)
