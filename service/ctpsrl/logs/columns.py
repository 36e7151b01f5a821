"""Which of a table's columns hold which fields."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ctpsrl.errors import Invalid
from ctpsrl.logs.faults import listed, shown
from ctpsrl.logs.options import Field, ReadOptions

COLUMNS = 10_000


def folded(name: str) -> str:
    """The form in which column names are compared: ` Next Observation` is `next_observation`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def meaning_of(options: ReadOptions) -> dict[str, Any]:
    """What decides the lines that a file gives, however it was spelled. It is stored."""
    mapping = {name: list(map(folded, given)) for name, given in sorted(options.mapping.items())}
    return {
        "dataset": options.dataset,
        "mapping": {name: given for name, given in mapping.items() if given != [name]},
        "last_row_terminates": options.last_row_terminates,
    }


@dataclass(frozen=True)
class Wanted:
    """The column names to look for, by field, and the fields that a log must have."""

    names: dict[Field, tuple[str, ...]]
    required: frozenset[Field]

    @classmethod
    def of(cls, options: ReadOptions, *, needs_observation: bool) -> "Wanted":
        names = {field: options.mapping.get(field, (field.value,)) for field in Field}
        required = {Field.ACTION, Field.REWARD}
        required |= {field for field in Field if options.mapping.get(field)}
        if needs_observation:
            required.add(Field.OBSERVATION)
        if options.dataset is not None:
            if Field.DATASET in required:
                raise Invalid(
                    "invalid_mapping",
                    "The dataset is both named and mapped to a column. Give one of the two.",
                )
            names[Field.DATASET] = ()
        if unread := [field for field in Field if field in required and not names[field]]:
            raise Invalid("invalid_mapping", f"The field {unread[0]} needs a column.")
        return cls({field: given for field, given in names.items() if given}, frozenset(required))

    def missing_from(self, columns: Sequence[str]) -> list[str]:
        present = set(map(folded, columns))
        needed = (name for f, names in self.names.items() if f in self.required for name in names)
        return [name for name in needed if folded(name) not in present]

    def match(self, columns: Sequence[str]) -> dict[Field, tuple[int, ...]]:
        """The indices of each field's columns, for the fields that the table has."""
        if missing := self.missing_from(columns):
            raise Invalid(
                "missing_columns",
                f"The log has no column {' or '.join(map(shown, missing))}. Its columns are "
                f"{listed(columns, 30) or 'none'}. To read a field from a column of another "
                "name, map it as FIELD:COLUMN, such as reward:clicked.",
                missing=missing,
                columns=list(columns),
            )
        present = set(map(folded, columns))
        return {
            field: tuple(_index(name, columns) for name in names)
            for field, names in self.names.items()
            if folded(names[0]) in present
        }


def _index(name: str, columns: Sequence[str]) -> int:
    alike = [index for index, column in enumerate(columns) if folded(column) == folded(name)]
    exact = [index for index in alike if columns[index] == name]
    if len(exact or alike) > 1:
        raise Invalid(
            "ambiguous_columns",
            f"The log has {len(alike)} columns that could be {shown(name)}: "
            f"{listed([columns[index] for index in alike])}. Rename or remove all but one.",
        )
    return (exact or alike)[0]
