"""The options with which a log is read: its format, and which columns hold which fields."""

import csv
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.validation_errors import shown
from ctpsrl_client.fields import INFERRED, IfExists, split_names
from ctpsrl_client.fields import Field as Field


class Format(StrEnum):
    JSON = "application/json"
    CSV = "text/csv"
    NDJSON = "application/x-ndjson"
    PARQUET = "application/vnd.apache.parquet"


ID_FIELDS = (Field.EPISODE, Field.UNIT, Field.CLUSTER)
TIME_FIELDS = (Field.TIME, Field.REWARD_TIME)
JOINABLE = (
    Field.OBSERVATION,
    Field.ACTION,
    Field.NEXT_OBSERVATION,
    *ID_FIELDS,
    *TIME_FIELDS,
    Field.REWARD_EPISODE,
)
# Unless it is mapped, a column with one of these names is read only if its values fit the field.
READ_IF_FITTING = (Field.TIME, Field.UNIT, *INFERRED)


@dataclass(frozen=True)
class ReadOptions:
    # If this is None, the format is detected from the log's bytes and name.
    format: Format | None = None
    dataset: str | None = None
    # A field that is mapped to no column is not read, even if a column has its name.
    mapping: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    last_row_terminates: bool = False
    charset: str | None = None
    skip_empty_labels: bool = False
    # The sheet of a workbook.
    sheet: str | None = None
    # The line of a CSV or sheet that names the columns. 0 means that none does; None detects it.
    header_line: int | None = None
    # The limit on the size of the log once it is unpacked.
    max_bytes: int = limits.UPLOAD_BYTES
    # The value of an empty reward. If this is None, such a reward is unknown.
    missing_reward: float | None = None
    # A second log, which holds the rewards by episode.
    rewards: tuple[Path, ...] = ()
    # How the rows relate to those that are stored. If this is None, the rows themselves decide.
    if_exists: IfExists | None = None

    def maps(self, field: Field) -> bool:
        return bool(self.mapping.get(field))

    def ignores(self, field: Field) -> bool:
        return field in self.mapping and not self.mapping[field]


def parse_mapping(specs: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Parse each `FIELD:COLUMN[,COLUMN]` into the columns of that field."""
    mapping: dict[str, tuple[str, ...]] = {}
    for spec in specs:
        name, colon, listed = spec.partition(":")
        name = name.strip().lower()
        if not colon:
            raise _refused(spec, "is not of the form FIELD:COLUMN, such as reward:clicked")
        if name not in tuple(Field):
            raise _refused(spec, f"names no field. The fields are {', '.join(Field)}")
        if name in mapping and name != Field.CANDIDATE:
            raise _refused(spec, f"maps {name} a second time. Join columns as {name}:first,second")
        try:
            columns = tuple(split_names(listed))
        except csv.Error:
            raise _refused(spec, "has a line break outside double quotes") from None
        if not all(columns):
            raise _refused(spec, "has an empty column name")
        if len(columns) > 1 and name not in (*JOINABLE, Field.CANDIDATE):
            raise _refused(
                spec,
                f"joins columns, which only {', '.join(JOINABLE)} can. "
                "Put a name that has a comma in double quotes",
            )
        mapping[name] = (*mapping.get(name, ()), *columns)
    return mapping


def _refused(spec: str, why: str) -> Invalid:
    return Invalid("invalid_mapping", f"The mapping {shown(spec)} {why}.")
