"""The interface that each file format implements for one part of a log."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ctpsrl.ingest.formats.engine import file_literal


@dataclass(frozen=True)
class Scan:
    """A DuckDB query without its list of files. Parts with equal scans are read together."""

    function: str
    arguments: str
    # An expression for each column that was asked for.
    values: tuple[str, ...]
    # An intermediate expression that `values` refer to, if they need one.
    extraction: str | None = None
    # Parts with different schemas are read apart, or DuckDB would cast them to the first's types.
    schema: Hashable = None

    def rows(self, paths: Iterable[Path]) -> str:
        """Return SQL for a FROM clause, with a column `file_index` that indexes `paths`."""
        files = ", ".join(map(file_literal, paths))
        call = f"{self.function}([{files}], hive_partitioning = false, {self.arguments})"
        return f"(SELECT {self.extraction}, file_index FROM {call})" if self.extraction else call


class Table(ABC):
    """One part of a log. Its records are numbered from 0, and every column is read as text."""

    # The file that DuckDB reads, which may be a repaired copy.
    path: Path
    columns: Sequence[str]
    warnings: tuple[str, ...] = ()
    # The columns whose type is a category, whatever their values look like.
    categorical: frozenset[str] = frozenset()
    has_header = True
    # The line number of a CSV file's header, or 0 if it has none.
    header_line: int | None = None
    # The word for a record in messages.
    unit = "line"
    # The decimal mark to assume where the values of a column do not reveal it.
    decimal_mark = "."

    @property
    def own_columns(self) -> int:
        """The number of the file's own columns. Any further ones are fields within those."""
        return len(self.columns)

    @abstractmethod
    def scan(self, columns: Sequence[int]) -> Scan:
        """Return a scan of the given columns as text."""

    @abstractmethod
    def repair(self) -> None:
        """Point `path` at a copy that DuckDB can read, or raise an error that locates the fault."""

    def blank_scan(self) -> Scan:
        """Return a scan of one flag, which tells whether all of a record's cells are blank."""
        return replace(self.scan([0]), values=("false",))

    def top(self, count: int) -> list[list[str]] | None:
        """Return the first records, or None if they should be read through `scan`."""
        return None

    def locate(self, records: Iterable[int]) -> dict[int, int]:
        """Map record numbers to the line, item or row numbers that the user sees."""
        return {record: record + 1 for record in records}
