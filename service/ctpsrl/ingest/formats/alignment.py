"""Match the columns of a log's parts by name, and refuse parts that do not belong together."""

from collections import Counter
from collections.abc import Sequence

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.limits import require_within
from ctpsrl.domain.problem import folded
from ctpsrl.ingest.columns import COLUMNS, Wanted
from ctpsrl.ingest.formats.json_objects import JsonTable
from ctpsrl.ingest.formats.nested import possible_fields
from ctpsrl.ingest.formats.source import OpenPart
from ctpsrl.ingest.formats.table import Table
from ctpsrl.ingest.formats.unpack import Part
from ctpsrl.ingest.options import Field
from ctpsrl.ingest.validation_errors import counted, listed, shown, shown_file
from ctpsrl_client.messages import Message, Option, give


def align(
    opened: Sequence[tuple[Part, Table]], wanted: Wanted | None, *, with_names: bool
) -> tuple[list[str], list[OpenPart]]:
    """Return all the columns in order of first appearance, and each part's mapping to them."""
    _name_headerless_columns(opened)
    columns: list[str] = []
    # A name that a part has twice is two columns, so the key counts its occurrences.
    indices: dict[tuple[str, int], int] = {}

    def indices_of(names: Sequence[str]) -> list[int]:
        seen = Counter[str]()
        found = []
        for name in names:
            key = folded(name)
            seen[key] += 1
            found.append(indices.setdefault((key, seen[key]), len(columns)))
            if found[-1] == len(columns):
                columns.append(name)
        require_within("The number of columns", len(columns), COLUMNS, "Leave unused ones out.")
        return found

    parts = []
    for part, table in opened:
        places = {index: own for own, index in enumerate(indices_of(table.columns))}
        values = zip(indices_of(list(part.partitions)), part.partitions.values(), strict=True)
        constants = {index: value for index, value in values if index not in places}
        parts.append(OpenPart(part.name if with_names else None, table, places, constants))
    if len(parts) > 1 and wanted is not None:
        _require_wanted_in_all(parts, columns, wanted)
    return columns, parts


def _name_headerless_columns(opened: Sequence[tuple[Part, Table]]) -> None:
    """Give headerless parts the columns of the first part, as when a file was cut into pieces."""
    headed = [(part, table) for part, table in opened if table.has_header] or [opened[0]]
    reference_part, reference = headed[0]
    orders = {tuple(map(folded, table.columns)) for _, table in headed}
    for part, table in opened:
        if table.has_header or table is reference:
            continue
        if len(orders) > 1 or len(table.columns) != len(reference.columns):
            raise _unrelated_files_error(
                f"{shown_file(part.name)} has no header, so it is unclear whether its "
                f"{counted(len(table.columns), 'column')} are those of "
                f"{shown_file(reference_part.name)}."
            )
        if reference.has_header:
            table.columns = reference.columns
            origin = shown_file(reference_part.name)
            table.warnings += (f"There is no header, so the columns are taken from {origin}.",)


def _require_wanted_in_all(parts: Sequence[OpenPart], columns: list[str], wanted: Wanted) -> None:
    """Refuse a part that lacks a column that is read, since its values would seem to be empty."""
    holders = {folded(field.name): field.column for field in possible_fields(columns, wanted)}
    first_index = {folded(name): index for index, name in reversed(list(enumerate(columns)))}
    read = {
        index: field
        for field, names in wanted.names.items()
        for name in names
        if (index := first_index.get(folded(holders.get(folded(name), name)))) is not None
    }
    for part in parts:
        lacking = [index for index in read if not _has(part, index)]
        # JSON writers omit null keys, and a key may be null throughout a part.
        if isinstance(part.table, JsonTable):
            labels = [index for index in read if read[index] in (Field.ACTION, Field.OBSERVATION)]
            if not set(labels or read) <= set(lacking):
                continue
        if lacking:
            index = min(lacking, key=lambda index: read[index] not in wanted.required)
            other = next(other for other in parts if _has(other, index))
            remedy = ""
            if read[index] not in wanted.required:
                remedy = Message(
                    " To read the log without that column, {fix}.", fix=give("map", read[index])
                )
            elif read[index] == Field.REWARD:
                remedy = Message(" For separate rewards, use {option}.", option=Option("rewards"))
            raise _unrelated_files_error(
                f"{shown_file(part.name or '')} has no column {shown(columns[index])}, which "
                f"{shown_file(other.name or '')} has. "
                f"Its columns are {listed(part.table.columns)}.",
                remedy,
            )


def _has(part: OpenPart, column: int) -> bool:
    return column in part.places or column in part.constants


def _unrelated_files_error(cause: str, other_remedy: str = "") -> Invalid:
    detail = f"{cause} The files of a log must hold one table, so give only those that do."
    return Invalid("unrelated_files", detail + other_remedy)
