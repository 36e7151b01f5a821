"""The options that say how to read a log."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ctpsrl_client.messages import Message, render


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

    @property
    def mapping(self) -> list[str]:
        """`columns` as the service spells them: `FIELD:COLUMN[,COLUMN]`."""
        return [
            f"{name}:{given if isinstance(given, str) else ','.join(map(_quoted, given))}"
            for name, given in self.columns.items()
        ]


def in_python(message: str) -> str:
    """With the options that HTTP spells otherwise as a call's arguments."""
    if isinstance(message, Message):
        return render(message, "python")
    message = message.replace("`reward=MIN..MAX`", '`reward={"min": MIN, "max": MAX}`')
    message = message.replace("`sequential=true`", "`sequential=True`")
    return re.sub(r"`map=(\w+):([^`\r\n]*)`", _as_columns, message)


def _as_columns(mapping: re.Match[str]) -> str:
    columns = next(csv.reader([mapping[2]]))
    given = columns[0] if len(columns) == 1 and "," not in columns[0] else columns
    return f"`columns={json.dumps({mapping[1]: given}, ensure_ascii=False)}`"


def _quoted(column: str) -> str:
    if "," not in column or column.startswith('"'):
        return column
    return '"' + column.replace('"', '""') + '"'
