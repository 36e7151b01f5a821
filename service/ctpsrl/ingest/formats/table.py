"""One part of a log, in any format: its columns, and how DuckDB reads it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ctpsrl.ingest.formats.engine import file_literal


@dataclass(frozen=True)
class Scan:
    """A query that lacks only its files. Parts whose scans are equal are read in one."""

    function: str
    arguments: str
    # An expression for each column that was asked for.
    values: tuple[str, ...]
    # What `values` are computed from, if not the function's own columns.
    extraction: str | None = None
    # What else must be equal, as DuckDB would cast later files to the types of the first.
    schema: Hashable = None

    def rows(self, paths: Iterable[Path]) -> str:
        """What follows FROM. It has the column `file_index`, which counts `paths` from 0."""
        files = ", ".join(map(file_literal, paths))
        call = f"{self.function}([{files}], hive_partitioning = false, {self.arguments})"
        return f"(SELECT {self.extraction}, file_index FROM {call})" if self.extraction else call


class Table(ABC):
    """Records are numbered from 0, in the file's order. No column's type is ever guessed."""

    # The file that DuckDB reads, which may be a repaired copy.
    path: Path
    columns: Sequence[str]
    warnings: Sequence[str] = ()
    has_header = True
    # For the formats whose header is a line of text. It is 0 if there is none.
    header_line: int | None = None
    # What a message calls a record.
    unit = "line"
    # How `1,234` and `1.234` are read where no other value of their column settles it.
    decimal_mark = "."

    @abstractmethod
    def scan(self, columns: Sequence[int]) -> Scan:
        """These columns, as text."""

    @abstractmethod
    def repair(self) -> None:
        """DuckDB could not read `path`. Point it at a copy that DuckDB can, or say why not."""

    def blank_scan(self) -> Scan:
        """One value: whether a record is only spacing, with nothing in any column."""
        scan = self.scan([0])
        return Scan(scan.function, scan.arguments, ("false",), scan.extraction, scan.schema)

    def top(self, lines: int) -> list[list[str]] | None:
        """The first records, from a format that has a better way to them than `scan`."""
        return None

    def locate(self, records: Iterable[int]) -> dict[int, int]:
        """The numbers by which the user finds records."""
        return {record: record + 1 for record in records}
