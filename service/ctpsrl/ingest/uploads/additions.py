"""What happens to metrics and to the picks of candidate policies when a log repeats stored rows.

Only one copy of a row counts. So a new copy takes over the columns of picks and the values of
metrics that it lacks, and it is preferred if it has other ones.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.ingest.stored import chunks
from ctpsrl.ingest.uploads.matching import Indices
from ctpsrl.ingest.validation_errors import counted

Additions = dict[str, NDArray[np.floating]]
"""Columns by their stored names, with NaN for a null."""


def _empty(name: str, size: int) -> NDArray[np.floating]:
    return np.full(size, np.nan, np.float64 if chunks.is_metric(name) else np.float32)


def read_additions(stored: Iterable[bytes], size: int) -> Additions:
    """Read the metrics and candidates of one upload's chunks, which all have the same ones."""
    found, end = Additions(), 0
    for data in stored:
        if not (columns := chunks.additions_in(data)):
            break
        start, end = end, end + chunks.row_count(data)
        for name, column in columns.items():
            if name not in found:
                found[name] = _empty(name, size)
            found[name][start:end] = column.to_numpy()
    return found


class RepeatedAdditions:
    """The metrics and picks of a new log's `size` rows, whose chunks are the files at `paths`."""

    def __init__(self, paths: Sequence[Path], size: int) -> None:
        self._paths, self._size = paths, size
        self._inherited, self._lost = Additions(), 0

    @cached_property
    def _own(self) -> Additions:
        return read_additions(map(Path.read_bytes, self._paths), self._size)

    def differ(self, stored: Additions, old: Indices, new: Indices) -> NDArray[np.bool_]:
        """Return which new copies have values that their stored copies lack."""
        each = []
        for name, column in self._own.items():
            before, after = stored[name][old] if name in stored else np.nan, column[new]
            # An empty pick is a choice, whereas an empty metric is only unknown.
            is_silent = np.isnan(after) & (np.isnan(before) | chunks.is_metric(name))
            each.append((before != after) & ~is_silent)
        return np.asarray(np.any(each, axis=0))

    def inherit(
        self, stored: Additions, old: Indices, new: Indices, lost: NDArray[np.bool_]
    ) -> None:
        """Take over what the log lacks. `lost` marks the new values that will not count."""
        self._lost += int(np.count_nonzero(lost))
        for name in sorted(stored):
            own = self._own.get(name)
            if own is None or (chunks.is_metric(name) and np.isnan(own[new]).any()):
                if name not in self._inherited:
                    self._inherited[name] = _empty(name, self._size) if own is None else own.copy()
                column = self._inherited[name]
                column[new] = np.where(np.isnan(column[new]), stored[name][old], column[new])

    def finish(self) -> Iterator[str]:
        """Add the inherited columns to the files, and yield any warning."""
        end = 0
        for path in self._paths if self._inherited else ():
            table = chunks.as_stored(path.read_bytes(), without=self._inherited)
            start, end = end, end + len(table)
            for name, column in self._inherited.items():
                own, kind = (
                    column[start:end],
                    pa.float64() if chunks.is_metric(name) else pa.int32(),
                )
                table = table.append_column(name, chunks.with_nulls(own, np.isnan(own), kind))
            path.write_bytes(chunks.as_parquet(table))
        if self._lost:
            nouns = {"metrics" if chunks.is_metric(n) else "candidates' picks" for n in self._own}
            yield (
                f"The {' and the '.join(sorted(nouns))} are not stored for "
                f"{counted(self._lost, 'row')} that the dataset already has with more values. "
                "Upload those with all their columns."
            )
