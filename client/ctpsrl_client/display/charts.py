"""Charts of intervals on one axis, independent of how they are rendered."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ctpsrl_client.display.scales import decimals_for

Kind = Literal["heading", "remark", "safe", "open", "ruled-out", "logged", "better", "worse"]


@dataclass(frozen=True)
class Row:
    """One row of a chart, whose `ends` are the two ends of its interval.

    A heading or a remark has no ends. For a logged policy both ends are its mean, and `note` is the
    verb to put before that, such as "earned".
    """

    name: str
    kind: Kind
    ends: tuple[float, float] | None = None
    note: str = ""
    estimate: float | None = None
    link: str | None = None


@dataclass(frozen=True)
class Chart:
    """A list of rows with a caption. For a difference, the axis includes 0 and has signs."""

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
        """Format a value with the same number of decimals as the rest of the chart.

        A difference that rounds to zero keeps its sign, because the verdict depends on it.
        """
        sign = "+" if self.is_difference and value else "z"
        return f"{value:{sign},.{self._decimals}f}"

    def texts(self, row: Row) -> tuple[str, str, str]:
        """Return the texts of a row's lower end, upper end and note."""
        if row.ends is None:
            return "", "", row.note
        lower, upper = map(self.number, row.ends)
        return ("", "", f"{row.note} {lower}") if row.kind == "logged" else (lower, upper, row.note)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
