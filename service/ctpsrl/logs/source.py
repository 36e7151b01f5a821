"""A file of any format, seen as columns of text."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.errors import Invalid
from ctpsrl.logs.engine import Connection, stream


class Source(ABC):
    """Records are numbered from 0, in the file's order."""

    columns: Sequence[str]
    warnings: Sequence[str] = ()
    # What a message calls a record.
    unit = "line"
    # How `1,234` and `1.234` are read where no other value of their column settles it.
    decimal_mark = "."

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @abstractmethod
    def relation(self) -> str:
        """SQL for the records."""

    @abstractmethod
    def text(self, column: int) -> str:
        """SQL for a column of `relation` as text. Types are never guessed."""

    @abstractmethod
    def failure(self, error: Exception) -> Invalid:
        """Why DuckDB could not read the file, in the user's terms."""

    def locate(self, records: Iterable[int]) -> dict[int, int]:
        """The numbers by which the user finds records."""
        return {record: record + 1 for record in records}

    def are_blank(self, records: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which of these records are only spacing, with nothing in any column."""
        return np.zeros(len(records), np.bool_)

    def select(self, expressions: str, clauses: str = "") -> Iterator[pa.RecordBatch]:
        return self.run(f"SELECT {expressions} FROM {self.relation()} {clauses}")

    def run(self, query: str) -> Iterator[pa.RecordBatch]:
        try:
            yield from stream(self.connection, query)
        except duckdb.OutOfMemoryException:
            raise
        # Arrow reports an error in mid-stream as an OSError.
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
            raise self.failure(error) from error
