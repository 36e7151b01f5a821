"""Where figures lie in a chart, and how many of their digits are shown.

Places are in percent, so that an SVG fits any width with no script.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_MOST_DECIMALS = 12
_MOST_INTERVALS = 6
# So many characters of tick labels fit side by side on a phone.
_LABEL_CHARACTERS = 45
# A narrower span, for its size, is rounding error.
_LEAST_RELATIVE_SPAN = 1e-9


@dataclass(frozen=True)
class Tick:
    place: float
    label: str


@dataclass(frozen=True)
class Axis:
    """From `first * step` to `last * step`, where `step` is 1, 2 or 5 times a power of 10."""

    first: int
    last: int
    step: float

    @classmethod
    def over(cls, values: Iterable[float], least_step: float = 0) -> "Axis":
        """The axis with the most ticks that holds the values and has room for its labels."""
        low, *_, high = sorted([*values] * 2)
        if high - low <= _LEAST_RELATIVE_SPAN * max(abs(low), abs(high)):
            low, high = min(low, 0), max(high, 0) or float(low == 0)
        exponent = math.floor(math.log10(max((high - low) / _MOST_INTERVALS, least_step)))
        for multiple in (1, 2, 5, 10, 20, 50, 100):
            step = multiple * 10.0**exponent
            axis = cls(math.floor(round(low / step, 9)), math.ceil(round(high / step, 9)), step)
            if axis._has_room():
                break
        return axis

    def _has_room(self) -> bool:
        intervals = self.last - self.first
        if intervals > _MOST_INTERVALS:
            return False
        widest = max(len(tick.label) for tick in self.ticks)
        return intervals <= 2 or (intervals + 1) * (widest + 1) <= _LABEL_CHARACTERS

    def place(self, value: float) -> float:
        """From 0 at the axis's start to 100 at its end."""
        return round(100 * (value / self.step - self.first) / (self.last - self.first), 3)

    @property
    def ticks(self) -> list[Tick]:
        decimals = max(-math.floor(math.log10(self.step) + 1e-9), 0)
        values = (index * self.step for index in range(self.first, self.last + 1))
        return [Tick(self.place(value), f"{value:z,.{decimals}f}") for value in values]


def decimals_showing(size: float, digits: int) -> int:
    """So many decimals show `digits` significant digits of `size`."""
    needed = digits - 1 - math.floor(math.log10(abs(size) * 0.999)) if size else 0
    return min(max(needed, 0), _MOST_DECIMALS)


def decimals_for(intervals: Sequence[tuple[float, float]]) -> int:
    """Three digits of the axis, and two of each interval's width and of its larger end. So a click
    rate keeps its digits beside an interval that spans the whole range."""
    low, high = min(lower for lower, _ in intervals), max(upper for _, upper in intervals)
    rounding = _LEAST_RELATIVE_SPAN * max(abs(low), abs(high))
    sizes = [size for lower, upper in intervals for size in (upper - lower, max(-lower, upper))]
    least = min((size for size in sizes if size > rounding), default=0)
    span = high - low if high - low > rounding else high
    return max(decimals_showing(span, 3), decimals_showing(least, 2))
