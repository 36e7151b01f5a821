"""Each line's position in its episode and what followed it, found from its neighbours."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ctpsrl.logs.faults import Faults, Rule
from ctpsrl.logs.formats.engine import file_literal, stream
from ctpsrl.logs.options import Field
from ctpsrl.logs.parsing.decoding import Decoder
from ctpsrl.logs.parsing.lines import Lines

T = TypeVar("T")

# Past this many, sorting on disk takes less memory than remembering which episodes were met.
_EPISODES_REMEMBERED = 12_000_000

_REPEATED_STEP = Rule(
    "repeated_step",
    "has the same step on an earlier line",
    "Remove repeated lines. If an id is used again, join a column that tells its episodes "
    "apart, as in episode:user,day.",
)
_STEP_LEFT_OUT = Rule(
    "missing_step", "has a step on other lines, but none here", "Fill in the step."
)


class _OutOfOrderError(Exception):
    """The lines of some episode are not together, or not in the order of their steps."""


class Linker:
    """Iterating gives lines that stand alone: position and next observation are filled in."""

    def __init__(
        self, decoder: Decoder, horizon: int, last_row_terminates: bool, sort_in: Path | None
    ) -> None:
        self._decoder = decoder
        self._horizon = horizon
        self._last_row_terminates = last_row_terminates
        self._sort_in = sort_in
        self._faults = Faults()
        self._keys_met: list[NDArray[np.uint64]] = []
        # The position of a batch's first line, if its episode began in an earlier batch.
        self._carried = 0.0
        self.oddities = Counter[str]()

    def __iter__(self) -> Iterator[Lines]:
        batches = _sorted(self._decoder, self._sort_in) if self._sort_in else self._decoder
        for lines, following in pairwise(chain(batches, [None])):
            assert lines is not None
            linked = _in_episode(lines)
            if linked.any():
                lines = self._link(lines, linked, following)
            yield self._place_by_step(lines)
        self._require_each_met_once()
        self._decoder.refuse(self._faults)

    def _link(self, lines: Lines, linked: NDArray[np.bool_], following: Lines | None) -> Lines:
        # `after` is the line after each line. The very last has none, and is given itself.
        beyond = lines[-1:] if following is None else following[:1]
        goes_on = np.append(
            _same_episode(lines[:-1], lines[1:]),
            following is not None and _same_episode(lines[-1:], beyond)[0],
        )
        step_after = np.append(lines.step[1:], beyond.step)
        stepless = np.isnan(lines.step)
        stride = np.where(stepless, 1.0, step_after - lines.step)
        starts = np.append(True, ~goes_on[:-1])

        repeated = goes_on & (stride <= 0)
        mixed = goes_on & (stepless != np.isnan(step_after))
        if self._sort_in is None:
            self._remember(lines, np.flatnonzero(linked & ~goes_on))
            if repeated.any() or mixed.any():
                raise _OutOfOrderError
        else:
            column = self._decoder.reader.columns[Field.EPISODE]
            record_after = np.append(lines.record[1:], beyond.record)
            self._faults.add(_REPEATED_STEP, column, lines.episode, record_after, repeated)
            self._faults.add(_STEP_LEFT_OUT, column, lines.episode, record_after, mixed)

        clock = np.where(stepless, np.arange(len(lines)), lines.step)
        origins = clock[starts]
        origins[0] -= self._carried
        position = clock - np.repeat(origins, np.diff(np.flatnonzero(starts), append=len(lines)))
        self._carried = position[-1] + stride[-1] if goes_on[-1] else 0.0

        ended = lines.terminated | lines.truncated
        self.oddities["resumed"] += int(np.count_nonzero(goes_on & ended))
        terminated = lines.terminated
        if self._last_row_terminates:
            terminated = terminated | (linked & ~goes_on & ~ended & (position < self._horizon - 1))
        inferred = goes_on & (stride == 1) & (lines.next_observation < 0) & ~terminated
        observation_after = np.append(lines.observation[1:], beyond.observation)
        return replace(
            lines,
            episode_position=np.where(linked, position, lines.episode_position),
            next_observation=np.where(inferred, observation_after, lines.next_observation),
            terminated=terminated,
        )

    def _remember(self, lines: Lines, last: NDArray[np.intp]) -> None:
        """An episode that stops twice was not in one piece. Equal hashes merely cost a sort."""
        self._keys_met.append(lines.episode_key[last] + lines.dataset[last].astype(np.uint64))
        if sum(map(len, self._keys_met)) > _EPISODES_REMEMBERED:
            raise _OutOfOrderError
        if len(self._keys_met) == 1:
            # The first batch mostly tells, which spares a pass that would be thrown away.
            self._require_each_met_once()

    def _require_each_met_once(self) -> None:
        keys = np.concatenate([np.empty(0, np.uint64), *self._keys_met])
        keys.sort()
        if (keys[1:] == keys[:-1]).any():
            raise _OutOfOrderError

    def _place_by_step(self, lines: Lines) -> Lines:
        """A line with a step and no episode counts from the first step of the whole log."""
        if Field.STEP not in self._decoder.reader.columns:
            return lines
        loose = np.isnan(lines.episode_position) & ~np.isnan(lines.step)
        if not loose.any():
            return lines
        position = np.where(loose, lines.step - self._first_step, lines.episode_position)
        return replace(lines, episode_position=position)

    @cached_property
    def _first_step(self) -> float:
        return float(np.fmin.reduce([np.fmin.reduce(lines.step) for lines in self._decoder]))


def with_linked_lines(
    use: Callable[[Linker], T],
    decoder: Decoder,
    horizon: int,
    last_row_terminates: bool,
    scratch: Path,
) -> T:
    """Run `use` in one pass if episodes come in order. If they turn out not to, sort and rerun."""
    try:
        return use(Linker(decoder, horizon, last_row_terminates, sort_in=None))
    except _OutOfOrderError:
        pass  # Leaving the handler frees what the first try holds.
    return use(Linker(decoder, horizon, last_row_terminates, sort_in=scratch))


def _in_episode(lines: Lines) -> NDArray[np.bool_]:
    """A line that states its position stands alone, as exported lines do."""
    if lines.episode.null_count == len(lines):
        return np.zeros(len(lines), np.bool_)
    return np.asarray(lines.episode.is_valid(), np.bool_) & np.isnan(lines.episode_position)


def _same_episode(first: Lines, second: Lines) -> NDArray[np.bool_]:
    same = np.asarray(pc.equal(first.episode, second.episode).fill_null(False), np.bool_)
    unplaced = np.isnan(first.episode_position) & np.isnan(second.episode_position)
    return same & unplaced & np.equal(first.dataset, second.dataset)


def _sorted(decoder: Decoder, scratch: Path) -> Iterable[Lines]:
    """The lines by episode and step. DuckDB sorts them, on disk if need be."""
    staged = scratch / "unsorted.parquet"
    names = {"record", "episode_key", *decoder.reader.columns}
    batches = (lines.to_arrow(names) for lines in decoder)
    first = next(batches)
    with pq.ParquetWriter(
        staged, first.schema, compression="none", use_dictionary=False, write_statistics=False
    ) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
    # The hash sorts twice as fast as the id, which then only parts ids of one hash.
    keys = ("episode_key", "episode", "dataset", "episode_position", "step", "record")
    query = f"""FROM read_parquet({file_literal(staged)}, hive_partitioning = false)
        ORDER BY {", ".join(key for key in keys if key in names)}"""
    yield from map(Lines.from_arrow, stream(decoder.reader.source.connection, query))
