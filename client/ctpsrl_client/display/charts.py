"""Rows of intervals on one axis, whatever draws them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ctpsrl_client.display.scales import decimals_for

Kind = Literal["heading", "remark", "safe", "open", "ruled-out", "logged", "better", "worse"]


@dataclass(frozen=True)
class Row:
    """A heading or a remark has no `ends`. A logged policy's are equal; its `note` is a verb."""

    name: str
    kind: Kind
    ends: tuple[float, float] | None = None
    note: str = ""
    estimate: float | None = None
    link: str | None = None


@dataclass(frozen=True)
class Chart:
    """The axis of a difference holds zero, and its figures have signs."""

    caption: str
    rows: Sequence[Row]
    is_difference: bool = False

    @cached_property
    def intervals(self) -> list[tuple[float, float]]:
        return [row.ends for row in self.rows if row.ends]

    @cached_property
    def extent(self) -> tuple[float, float]:
        ends = [end for each in self.intervals for end in each] + [0.0] * self.is_difference
        low, high = min(ends), max(ends)
        margin = 0.0 if high - low > 1e-9 * max(abs(low), abs(high)) else 0.5
        return low - margin, high + margin

    @cached_property
    def _decimals(self) -> int:
        return decimals_for(self.intervals)

    def number(self, value: float) -> str:
        """With the same decimals in every row. An end that rounds to zero keeps its sign, on which
        the verdict turns."""
        sign = "+" if self.is_difference and value else "z"
        return f"{value:{sign},.{self._decimals}f}"

    def texts(self, row: Row) -> tuple[str, str, str]:
        """The lower end, the upper end and the note."""
        if row.ends is None:
            return "", "", row.note
        lower, upper = map(self.number, row.ends)
        return ("", "", f"{row.note} {lower}") if row.kind == "logged" else (lower, upper, row.note)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
