"""What happens to the picks of candidate policies when a log repeats stored rows.

Only one copy of a row counts. So a new copy takes over the columns of picks that it lacks, and it
is preferred if it has other picks.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.inference.rows import NO_PICK
from ctpsrl.ingest.stored import chunks
from ctpsrl.ingest.uploads.matching import Indices
from ctpsrl.ingest.validation_errors import counted

Picks = dict[str, NDArray[np.int16]]


def _no_picks(size: int) -> NDArray[np.int16]:
    return np.full(size, NO_PICK, np.int16)


def read_picks(stored: Iterable[bytes], size: int) -> Picks:
    """Read the candidates of one upload's chunks, which all have the same ones."""
    found, end = Picks(), 0
    for data in stored:
        if not (columns := chunks.candidates_in(data)):
            break
        start, end = end, end + chunks.row_count(data)
        for name, picks in columns.items():
            if name not in found:
                found[name] = _no_picks(size)
            found[name][start:end] = picks.fill_null(NO_PICK).to_numpy()
    return found


class RepeatedPicks:
    """The picks of a new log's `size` rows, whose chunks are the files at `paths`."""

    def __init__(self, paths: Sequence[Path], size: int) -> None:
        self._paths, self._size = paths, size
        self._inherited, self._lost = Picks(), 0

    @cached_property
    def _own(self) -> Picks:
        return read_picks(map(Path.read_bytes, self._paths), self._size)

    def differ(self, stored: Picks, old: Indices, new: Indices) -> NDArray[np.bool_]:
        """Return which new copies have picks that their stored copies lack."""
        each = [
            picks[new] != (stored[name][old] if name in stored else NO_PICK)
            for name, picks in self._own.items()
        ]
        return np.asarray(np.any(each, axis=0))

    def inherit(self, stored: Picks, old: Indices, new: Indices, lost: NDArray[np.bool_]) -> None:
        """Take over the columns that the log lacks. `lost` marks new picks that will not count."""
        self._lost += int(np.count_nonzero(lost))
        for name in sorted(stored.keys() - self._own.keys()):
            if name not in self._inherited:
                self._inherited[name] = _no_picks(self._size)
            self._inherited[name][new] = stored[name][old]

    def finish(self) -> Iterator[str]:
        """Add the inherited columns to the files, and yield any warning."""
        end = 0
        for path in self._paths if self._inherited else ():
            table = chunks.as_stored(path.read_bytes())
            start, end = end, end + len(table)
            for name, picks in self._inherited.items():
                own = picks[start:end]
                table = table.append_column(name, chunks.with_nulls(own, own < 0, pa.int32()))
            path.write_bytes(chunks.as_parquet(table))
        if self._lost:
            yield (
                f"The candidates' picks are not stored for {counted(self._lost, 'row')} that the "
                "dataset already has with more values. Upload those with all their columns."
            )
