"""Link the rows of each episode, to find each row's position and next observation."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser import episode_order
from ctpsrl.ingest.parser.decoder import Decoder, UnusableTimeError
from ctpsrl.ingest.parser.keys import extend, keys_of
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.rows import NO_TIME, Rows
from ctpsrl.ingest.validation_errors import Faults, Rule
from ctpsrl_client.messages import Message, Option, give

T = TypeVar("T")
Mask = NDArray[np.bool_]
# Given a column's name, returns that column's value in the row after each row of a batch.
_NextColumn = Callable[[str], NDArray[Any]]

# Beyond this many episodes, sorting on disk takes less memory than tracking which have ended.
_MAX_TRACKED_EPISODES = 12_000_000

_REPEATED_STEP = Rule(
    "repeated_step",
    "has the same step on an earlier line",
    Message(
        "Remove repeated lines. If an id is used again, join a column that tells its episodes "
        "apart, as in {mapping}.",
        mapping=Option("map", "episode", "user", "day"),
    ),
)
_MISSING_STEP = Rule(
    "missing_step", "has a step on other lines, but none here", "Fill in the step."
)
_TIED_TIME = Rule(
    "tied_time",
    "has the time of another line, and the log is not sorted, so it is unclear which came first",
    Message(
        "Give a finer time or a step, or sort the log oldest first. To keep the order of the "
        "file, {fix}.",
        fix=give("map", "time"),
    ),
)


class _Order(Enum):
    FILE = auto()
    # Grouped by episode, and ordered by step or else as in the file.
    EPISODE = auto()
    TIME = auto()


class _OutOfOrderError(Exception):
    """The rows are not in the assumed order, so they must be sorted and read again."""

    def __init__(self, needed: _Order) -> None:
        self.needed = needed


class _NoEpisodesError(Exception):
    """The `terminated` and `truncated` columns turn out not to mark the ends of episodes."""


class Linker:
    """An iterable over batches of rows whose position and next observation are filled in.

    `found` counts the facts about episodes that summaries and warnings report.
    """

    def __init__(
        self, decoder: Decoder, last_row_terminates: bool, order: _Order, scratch: Path
    ) -> None:
        self.decoder = decoder
        self.layout = decoder.layout
        self._horizon = decoder.problem.horizon
        self._last_row_terminates = last_row_terminates
        self._order = order
        self._scratch = scratch
        self._faults, self._ties = Faults(), Faults()
        self._ended_keys = np.empty(0, np.uint64)
        # The position of a batch's first row, if its episode began in an earlier batch.
        self._next_position = 0.0
        self.found = Counter[str](sorted=order != _Order.FILE)

    def __iter__(self) -> Iterator[Rows]:
        for rows, following in pairwise(chain(self._batches(), [None])):
            assert rows is not None
            linked = rows.in_episode | self.layout.splits_at_flags
            if linked.any():
                rows = self._link(rows, linked, following)
            yield self._position_by_step(rows)
        self._require_contiguous()
        if self.layout.splits_at_flags and not self.found["run_ends"]:
            raise _NoEpisodesError
        if self.found["reordered"]:
            self._faults.include(self._ties)
        self.decoder.refuse(self._faults)

    def _batches(self) -> Iterator[Rows]:
        if self._order == _Order.FILE:
            return iter(self.decoder)
        by_time = self._order == _Order.TIME
        return episode_order.by_episode(self.decoder, by_time, self._scratch)

    def _link(self, rows: Rows, linked: Mask, following: Rows | None) -> Rows:
        """Link each row to the next. `following` is the next batch, if there is one."""
        # The last row of the log has no successor, so it stands in for one.
        beyond = rows[-1:] if following is None else following[:1]

        def after(name: str) -> NDArray[Any]:
            return np.append(getattr(rows, name)[1:], getattr(beyond, name))

        continues = np.append(
            self._same_episode(rows[:-1], rows[1:]),
            following is not None and self._same_episode(rows[-1:], beyond)[0],
        )
        ended = rows.terminated | rows.truncated
        if self.layout.splits_at_flags:
            self._check_flags(continues, ended, after, following is None)
        elif self._order == _Order.FILE:
            self._track_ends(rows, np.flatnonzero(linked & ~continues))
        if self.layout.time_column:
            self._check_times(rows, continues, after)

        clock, stride = np.arange(len(rows), dtype=np.float64), np.ones(len(rows))
        if rows.has("step"):
            stepless = np.isnan(rows.step)
            clock = np.where(stepless, clock, rows.step)
            stride = np.where(stepless, 1.0, after("step") - rows.step)
            self._check_steps(rows, continues, stride, stepless != np.isnan(after("step")), after)
        starts = np.flatnonzero(np.append(True, ~continues[:-1]))
        origins = clock[starts]
        origins[0] -= self._next_position
        position = clock - np.repeat(origins, np.diff(starts, append=len(rows)))
        self._next_position = position[-1] + stride[-1] if continues[-1] else 0.0

        if self.layout.splits_at_flags and self.layout.features:
            # Learning from features needs an episode id to find each row's next step.
            numbers = self.found["episodes"] + np.cumsum(np.append(True, ~continues[:-1]))
            rows = replace(rows, episode=pa.array(numbers).cast(pa.string()))
        self.found["resumed"] += int(np.count_nonzero(continues & ended))
        self.found["links"] += int(np.count_nonzero(continues))
        self.found["episodes"] += int(np.count_nonzero(linked & ~continues))
        terminated = rows.terminated
        if self._last_row_terminates:
            terminated = terminated | (
                linked & ~continues & ~ended & (position < self._horizon - 1)
            )
        inferred = continues & (stride == 1) & (rows.next_observation < 0) & ~terminated
        return replace(
            rows,
            episode_position=np.where(linked, position, rows.episode_position),
            next_observation=np.where(inferred, after("observation"), rows.next_observation),
            terminated=terminated,
            is_last=~continues,
        )

    def _same_episode(self, first: Rows, second: Rows) -> Mask:
        if self.layout.splits_at_flags:
            same = ~(first.terminated | first.truncated)
        else:
            same = np.asarray(pc.equal(first.episode, second.episode).fill_null(False), np.bool_)
        if first.has("episode_position"):
            same = same & np.isnan(first.episode_position) & np.isnan(second.episode_position)
        return same & (first.dataset == second.dataset) if first.has("dataset") else same

    def _check_flags(
        self, continues: Mask, ended: Mask, after: _NextColumn, is_final: bool
    ) -> None:
        ends_next = after("terminated") | after("truncated")
        self.found["run_ends"] += int(np.count_nonzero(continues & ends_next))
        interrupted = ~continues & ~ended
        if self._order == _Order.FILE and interrupted[: -1 if is_final else None].any():
            raise _OutOfOrderError(_Order.EPISODE)

    def _check_times(self, rows: Rows, continues: Mask, after: _NextColumn) -> None:
        timed = continues & (rows.time != NO_TIME)
        falls = int(np.count_nonzero(timed & (after("time") < rows.time)))
        if not self.layout.orders_by_time:
            self.found["falls"] += falls
            return
        if falls:
            raise _OutOfOrderError(_Order.TIME)
        tied = timed & (after("time") == rows.time)
        self.found["ties"] += int(np.count_nonzero(tied))
        if self._order == _Order.TIME:
            self.found["reordered"] += int(
                np.count_nonzero(timed & (after("record") < rows.record))
            )
            if not self._ties.overflowed:
                self._report(self._ties, _TIED_TIME, rows, after, tied)

    def _check_steps(
        self,
        rows: Rows,
        continues: Mask,
        stride: NDArray[np.float64],
        mixed: Mask,
        after: _NextColumn,
    ) -> None:
        repeated, mixed, gaps = (
            continues & (stride <= 0),
            continues & mixed,
            continues & (stride > 1),
        )
        if self.layout.splits_at_flags and (repeated | mixed | gaps).any():
            raise _NoEpisodesError
        if self._order == _Order.FILE and (repeated | mixed).any():
            raise _OutOfOrderError(_Order.EPISODE)
        self.found["gaps"] += int(np.count_nonzero(gaps))
        self._report(self._faults, _REPEATED_STEP, rows, after, repeated)
        self._report(self._faults, _MISSING_STEP, rows, after, mixed)

    def _report(
        self, faults: Faults, rule: Rule, rows: Rows, after: _NextColumn, bad: Mask
    ) -> None:
        """Report an error for the row after each `bad` one, quoting its episode or its action."""
        if not bad.any():
            return
        field, texts = Field.EPISODE, rows.episode
        if self.layout.splits_at_flags:
            actions = np.maximum(after("action"), 0)
            field, texts = Field.ACTION, pa.array(self.decoder.problem.actions).take(actions)
        faults.add(rule, self.layout.columns[field], texts, after("record"), bad)

    def _track_ends(self, rows: Rows, last: NDArray[np.intp]) -> None:
        """Record which episodes ended. One that ends twice is scattered, and needs a sort."""
        is_first = not len(self._ended_keys)
        extend(self._ended_keys, keys_of(rows.episode)[last] + rows.dataset[last].astype(np.uint64))
        if len(self._ended_keys) > _MAX_TRACKED_EPISODES:
            raise self._out_of_order_error()
        if is_first:
            # A shuffled log is usually evident from its first batch, which saves a wasted pass.
            self._require_contiguous()

    def _require_contiguous(self) -> None:
        keys = self._ended_keys
        keys.sort()
        if (keys[1:] == keys[:-1]).any():
            raise self._out_of_order_error()

    def _out_of_order_error(self) -> _OutOfOrderError:
        return _OutOfOrderError(_Order.TIME if self.layout.orders_by_time else _Order.EPISODE)

    def _position_by_step(self, rows: Rows) -> Rows:
        """Position each row that has a step but no episode, counting from the log's first step."""
        if not rows.has("step"):
            return rows
        unplaced = np.isnan(rows.episode_position) & ~np.isnan(rows.step)
        if not unplaced.any():
            return rows
        position = np.where(unplaced, rows.step - self._first_step, rows.episode_position)
        return replace(rows, episode_position=position)

    @cached_property
    def _first_step(self) -> float:
        return float(np.fmin.reduce([np.fmin.reduce(rows.step) for rows in self.decoder]))


def with_linked_lines(
    use: Callable[[Linker], T],
    layout: Layout,
    problem: ProblemSpec,
    options: ReadOptions,
    scratch: Path,
) -> T:
    """Return `use(linker)`, assuming at first that the log is in order.

    If an assumption fails, as when episodes are shuffled, `use` runs again without it.
    """
    order = _Order.FILE
    while True:
        decoder = Decoder(layout, problem, options)
        try:
            return use(Linker(decoder, options.last_row_terminates, order, scratch))
        except _OutOfOrderError as error:
            order = error.needed
        except UnusableTimeError:
            layout, order = layout.without_time_order(), _Order.FILE
        except _NoEpisodesError:
            layout, order = layout.without_flag_episodes(), _Order.FILE
