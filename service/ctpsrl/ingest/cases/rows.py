"""Stream all the columns of a file, in a form that can be written back unchanged."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctpsrl.ingest.cases.columns import Places
from ctpsrl.ingest.cases.decoder import empty_batch, with_struct_fields
from ctpsrl.ingest.formats import engine
from ctpsrl.ingest.formats.json_objects import JsonTable
from ctpsrl.ingest.formats.parquet import ParquetTable
from ctpsrl.ingest.formats.source import Source
from ctpsrl.jit import Flags, Integers


class Rows(NamedTuple):
    """A batch. `columns` are by their index in the source, and are None if they were not read.

    `objects` are the records of a JSON file as they were written, if those were asked for.
    """

    records: Integers
    columns: Sequence[pa.Array]
    objects: pa.StringArray | None = None


class RowReader:
    """The rows of a source. `own` are the indices of the columns that are to be written back.

    Parquet keeps its types, and JSON its objects. Everything else is text.
    """

    def __init__(
        self, source: Source, places: Places, *, keeps_own: bool, as_objects: bool
    ) -> None:
        self._source, self._parts = source, source.open_parts
        self._read = {index for each in places.values() for index in each}
        own = {
            index
            for part in self._parts
            for index, place in (*part.places.items(), *zip(part.constants, repeat(-1)))
            if place < part.table.own_columns
        }
        self._has_objects = as_objects and all(
            isinstance(part.table, JsonTable) and not part.constants for part in self._parts
        )
        self.own = sorted(own) if keeps_own and not self._has_objects else []
        # In a file of nothing but features, an empty row is a case whose features are all missing.
        self._skips_blanks = source.header_line is not None and (
            len(own) > len(self._read) or "observation" in places
        )

    def __iter__(self) -> Iterator[Rows]:
        start = 0
        for size, columns, objects in self._typed() if self._is_typed() else self._texts():
            records, start = np.arange(start, start + size), start + size
            if self._skips_blanks and (is_blank := self._blank(columns, records)).any():
                kept = pa.array(~is_blank)
                records = records[~is_blank]
                columns = [None if each is None else each.filter(kept) for each in columns]
            yield Rows(records, columns, objects)

    def _blank(self, columns: Sequence[pa.Array], records: Integers) -> Flags:
        """Find the rows of nothing but separators, which spreadsheets leave below a table."""
        is_blank = np.ones(len(records), bool)
        for each in columns:
            if each is not None and is_blank.any():
                is_blank &= np.asarray(pc.utf8_is_space(each).fill_null(True))
        return self._source.are_blank(records) if is_blank.any() else is_blank

    def _is_typed(self) -> bool:
        first = self._parts[0]
        return self._read <= {*first.places, *first.constants} and all(
            isinstance(part.table, ParquetTable)
            and (part.table.scan([]), part.constants.keys())
            == (first.table.scan([]), first.constants.keys())
            for part in self._parts
        )

    def _typed(self) -> Iterator[tuple[int, list[pa.Array], None]]:
        for part in self._parts:
            for batch in _parquet_batches(part.table.path, engine.batch_rows(len(part.places))):
                columns, values = [None] * len(self._source.columns), with_struct_fields(batch)[1]
                for index, place in part.places.items():
                    columns[index] = values[place]
                for index, text in part.constants.items():
                    columns[index] = pa.repeat(pa.scalar(text, pa.string()), len(batch))
                yield len(batch), columns, None

    def _texts(self) -> Iterator[tuple[int, list[pa.Array], pa.Array]]:
        source, indices = self._source, sorted({*self._read, *self.own} or {0})
        engine.make_room(source.connection, len(indices))
        batches = source.run(f"FROM {source.table(indices)}", len(indices))
        objects = self._objects(len(indices)) if self._has_objects else repeat(None)
        is_empty = True
        for batch, own in zip(batches, objects, strict=False):
            by_index, is_empty = dict(zip(indices, batch.columns, strict=True)), False
            assert own is None or len(own) == len(batch)
            yield len(batch), [*map(by_index.get, range(len(source.columns)))], own
        if is_empty:
            nothing = pa.array([], pa.string())
            yield 0, [nothing] * len(source.columns), nothing if self._has_objects else None

    def _objects(self, width: int) -> Iterator[pa.StringArray]:
        return (batch[0] for batch in self._source.run(f"FROM {self._source.objects()}", width))


def _parquet_batches(path: Path, rows: int) -> Iterator[pa.RecordBatch]:
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            if not file.metadata.num_rows:
                yield empty_batch(file.schema_arrow)
            yield from file.iter_batches(rows, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise engine.UnreadableError from error
