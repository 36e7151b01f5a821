"""The options that say how to read a log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ctpsrl_client.fields import IfExists


@dataclass(frozen=True)
class LogOptions:
    dataset: str | None = None
    columns: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    last_row: Literal["terminated"] | None = None
    empty_labels: Literal["refuse", "skip"] | None = None
    missing_reward: float | None = None
    sheet: str | None = None
    header_line: int | None = None
    charset: str | None = None
    if_exists: IfExists | None = None

    @property
    def mapping(self) -> list[str]:
        """The `columns` in the service's format, `FIELD:COLUMN[,COLUMN]`."""
        return [
            f"{name}:{given if isinstance(given, str) else ','.join(map(_quoted, given))}"
            for name, given in self.columns.items()
        ]


def _quoted(column: str) -> str:
    if "," not in column or column.startswith('"'):
        return column
    return '"' + column.replace('"', '""') + '"'
