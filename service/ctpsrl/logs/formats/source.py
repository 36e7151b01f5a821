"""A file of any format, seen as columns of text."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.logs.formats.engine import Connection, stream


class Source(ABC):
    """Records are numbered from 0, in the file's order. No column's type is ever guessed."""

    columns: Sequence[str]
    warnings: Sequence[str] = ()
    # What a message calls a record.
    unit = "line"
    # How `1,234` and `1.234` are read where no other value of their column settles it.
    decimal_mark = "."

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @abstractmethod
    def table(self, columns: Sequence[int]) -> str:
        """SQL for the records, with column `i` of `columns` as text named `ci`."""

    @abstractmethod
    def failure(self) -> Exception:
        """Why DuckDB could not read the file, in the user's terms."""

    def locate(self, records: Iterable[int]) -> dict[int, int]:
        """The numbers by which the user finds records."""
        return {record: record + 1 for record in records}

    def are_blank(self, records: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which of these records are only spacing, with nothing in any column."""
        return np.zeros(len(records), np.bool_)

    def run(self, query: str) -> Iterator[pa.RecordBatch]:
        try:
            yield from stream(self.connection, query)
        # Arrow reports an error in mid-stream as an OSError.
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
            if "Out of Memory" in str(error):
                raise duckdb.OutOfMemoryException from error
            raise self.failure() from error
