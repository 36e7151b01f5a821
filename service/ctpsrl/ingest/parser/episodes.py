"""Each line's position in its episode and what followed it, found from its neighbours."""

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
from ctpsrl.ingest.options import Field, ReadOptions, map_option
from ctpsrl.ingest.parser import episode_order
from ctpsrl.ingest.parser.decoder import Decoder, UnusableTimeError
from ctpsrl.ingest.parser.keys import extend
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.rows import NO_TIME, Rows
from ctpsrl.ingest.validation_errors import Faults, Rule

T = TypeVar("T")
Mask = NDArray[np.bool_]
# By its name, a column of the lines that follow each of a batch's lines.
_After = Callable[[str], NDArray[Any]]

# Past this many, sorting on disk takes less memory than remembering which episodes were met.
_EPISODES_REMEMBERED = 12_000_000

_REPEATED_STEP = Rule(
    "repeated_step",
    "has the same step on an earlier line",
    "Remove repeated lines. If an id is used again, join a column that tells its episodes "
    "apart, as in `map=episode:user,day`.",
)
_STEP_LEFT_OUT = Rule(
    "missing_step", "has a step on other lines, but none here", "Fill in the step."
)
_TIED_TIME = Rule(
    "tied_time",
    "has the time of another line, in a log whose order does not tell which came first",
    "Give a finer time or a step, or sort the log oldest first. To take the lines as they come, "
    f"give {map_option(Field.TIME)}.",
)


class _Order(Enum):
    FILE = auto()
    # Each episode's lines together, by step or else as the file has them.
    EPISODE = auto()
    TIME = auto()


class _OutOfOrderError(Exception):
    def __init__(self, needed: _Order) -> None:
        self.needed = needed


class _NoEpisodesError(Exception):
    """The flags of a log turn out not to mark the ends of runs of steps."""


class Linker:
    """Iterating gives lines that stand alone: position and next observation are filled in.

    `found` counts what a summary or a warning tells of the episodes.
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
        self._keys_met = np.empty(0, np.uint64)
        # The position of a batch's first line, if its episode began in an earlier batch.
        self._carried = 0.0
        self.found = Counter[str](sorted=order != _Order.FILE)

    def __iter__(self) -> Iterator[Rows]:
        for lines, following in pairwise(chain(self._batches(), [None])):
            assert lines is not None
            linked = lines.in_episode | self.layout.splits_at_flags
            if linked.any():
                lines = self._link(lines, linked, following)
            yield self._place_by_step(lines)
        self._require_each_met_once()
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

    def _link(self, lines: Rows, linked: Mask, following: Rows | None) -> Rows:
        # The very last line has none after it, and is given itself.
        beyond = lines[-1:] if following is None else following[:1]

        def after(name: str) -> NDArray[Any]:
            return np.append(getattr(lines, name)[1:], getattr(beyond, name))

        goes_on = np.append(
            self._same_episode(lines[:-1], lines[1:]),
            following is not None and self._same_episode(lines[-1:], beyond)[0],
        )
        ended = lines.terminated | lines.truncated
        if self.layout.splits_at_flags:
            self._check_flags(goes_on, ended, after, following is None)
        elif self._order == _Order.FILE:
            self._remember(lines, np.flatnonzero(linked & ~goes_on))
        if self.layout.clock:
            self._check_times(lines, goes_on, after)

        clock, stride = np.arange(len(lines), dtype=np.float64), np.ones(len(lines))
        if lines.has("step"):
            stepless = np.isnan(lines.step)
            clock = np.where(stepless, clock, lines.step)
            stride = np.where(stepless, 1.0, after("step") - lines.step)
            self._check_steps(lines, goes_on, stride, stepless != np.isnan(after("step")), after)
        starts = np.flatnonzero(np.append(True, ~goes_on[:-1]))
        origins = clock[starts]
        origins[0] -= self._carried
        position = clock - np.repeat(origins, np.diff(starts, append=len(lines)))
        self._carried = position[-1] + stride[-1] if goes_on[-1] else 0.0

        if self.layout.splits_at_flags and self.layout.features:
            # Stored lines find their next step's features, and the search its episodes, by an id.
            numbers = self.found["episodes"] + np.cumsum(np.append(True, ~goes_on[:-1]))
            lines = replace(lines, episode=pa.array(numbers).cast(pa.string()))
        self.found["resumed"] += int(np.count_nonzero(goes_on & ended))
        self.found["links"] += int(np.count_nonzero(goes_on))
        self.found["episodes"] += int(np.count_nonzero(linked & ~goes_on))
        terminated = lines.terminated
        if self._last_row_terminates:
            terminated = terminated | (linked & ~goes_on & ~ended & (position < self._horizon - 1))
        inferred = goes_on & (stride == 1) & (lines.next_observation < 0) & ~terminated
        return replace(
            lines,
            episode_position=np.where(linked, position, lines.episode_position),
            next_observation=np.where(inferred, after("observation"), lines.next_observation),
            terminated=terminated,
            is_last=~goes_on,
        )

    def _same_episode(self, first: Rows, second: Rows) -> Mask:
        if self.layout.splits_at_flags:
            same = ~(first.terminated | first.truncated)
        else:
            same = np.asarray(pc.equal(first.episode, second.episode).fill_null(False), np.bool_)
        if first.has("episode_position"):
            same = same & np.isnan(first.episode_position) & np.isnan(second.episode_position)
        return same & (first.dataset == second.dataset) if first.has("dataset") else same

    def _check_flags(self, goes_on: Mask, ended: Mask, after: _After, is_final: bool) -> None:
        ends_next = after("terminated") | after("truncated")
        self.found["run_ends"] += int(np.count_nonzero(goes_on & ends_next))
        interrupted = ~goes_on & ~ended
        if self._order == _Order.FILE and interrupted[: -1 if is_final else None].any():
            raise _OutOfOrderError(_Order.EPISODE)

    def _check_times(self, lines: Rows, goes_on: Mask, after: _After) -> None:
        timed = goes_on & (lines.time != NO_TIME)
        falls = int(np.count_nonzero(timed & (after("time") < lines.time)))
        if not self.layout.goes_by_time:
            self.found["falls"] += falls
            return
        if falls:
            raise _OutOfOrderError(_Order.TIME)
        tied = timed & (after("time") == lines.time)
        self.found["ties"] += int(np.count_nonzero(tied))
        if self._order == _Order.TIME:
            self.found["reordered"] += int(
                np.count_nonzero(timed & (after("record") < lines.record))
            )
            if not self._ties.overflowed:
                self._blame(self._ties, _TIED_TIME, lines, after, tied)

    def _check_steps(
        self, lines: Rows, goes_on: Mask, stride: NDArray[np.float64], mixed: Mask, after: _After
    ) -> None:
        repeated, mixed, gaps = goes_on & (stride <= 0), goes_on & mixed, goes_on & (stride > 1)
        if self.layout.splits_at_flags and (repeated | mixed | gaps).any():
            raise _NoEpisodesError
        if self._order == _Order.FILE and (repeated | mixed).any():
            raise _OutOfOrderError(_Order.EPISODE)
        self.found["gaps"] += int(np.count_nonzero(gaps))
        self._blame(self._faults, _REPEATED_STEP, lines, after, repeated)
        self._blame(self._faults, _STEP_LEFT_OUT, lines, after, mixed)

    def _blame(self, faults: Faults, rule: Rule, lines: Rows, after: _After, bad: Mask) -> None:
        """The line after each `bad` one, named by its episode or, with none, by its action."""
        if not bad.any():
            return
        field, texts = Field.EPISODE, lines.episode
        if self.layout.splits_at_flags:
            actions = np.maximum(after("action"), 0)
            field, texts = Field.ACTION, pa.array(self.decoder.problem.actions).take(actions)
        faults.add(rule, self.layout.columns[field], texts, after("record"), bad)

    def _remember(self, lines: Rows, last: NDArray[np.intp]) -> None:
        """An episode that stops twice was not in one piece. Equal hashes merely cost a sort."""
        is_first = not len(self._keys_met)
        extend(self._keys_met, lines.episode_key[last] + lines.dataset[last].astype(np.uint64))
        if len(self._keys_met) > _EPISODES_REMEMBERED:
            raise self._scattered()
        if is_first:
            # The first batch mostly tells, which spares a pass that would be thrown away.
            self._require_each_met_once()

    def _require_each_met_once(self) -> None:
        keys = self._keys_met
        keys.sort()
        if (keys[1:] == keys[:-1]).any():
            raise self._scattered()

    def _scattered(self) -> _OutOfOrderError:
        return _OutOfOrderError(_Order.TIME if self.layout.goes_by_time else _Order.EPISODE)

    def _place_by_step(self, lines: Rows) -> Rows:
        """A line with a step and no episode counts from the first step of the whole log."""
        if not lines.has("step"):
            return lines
        loose = np.isnan(lines.episode_position) & ~np.isnan(lines.step)
        if not loose.any():
            return lines
        position = np.where(loose, lines.step - self._first_step, lines.episode_position)
        return replace(lines, episode_position=position)

    @cached_property
    def _first_step(self) -> float:
        return float(np.fmin.reduce([np.fmin.reduce(lines.step) for lines in self.decoder]))


def with_linked_lines(
    use: Callable[[Linker], T],
    layout: Layout,
    problem: ProblemSpec,
    options: ReadOptions,
    scratch: Path,
) -> T:
    """Run `use` in one pass if the log is as its top suggests. If it turns out not to be, such as
    when episodes are out of order, run it again with what was learned."""
    order = _Order.FILE
    while True:
        decoder = Decoder(layout, problem, options)
        try:
            return use(Linker(decoder, options.last_row_terminates, order, scratch))
        except _OutOfOrderError as error:
            order = error.needed
        except UnusableTimeError:
            layout, order = layout.untimed(), _Order.FILE
        except _NoEpisodesError:
            layout, order = layout.unsplit(), _Order.FILE
