"""Position values on a chart's axis, and choose how many of their digits to show.

Positions are in percent, so that an SVG fits any width without a script.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_MOST_DECIMALS = 12
_MOST_INTERVALS = 6
# The number of characters of tick labels that fit side by side on a phone.
_LABEL_CHARACTERS = 45
# A span below this share of its values' magnitude is rounding error.
_LEAST_RELATIVE_SPAN = 1e-9


@dataclass(frozen=True)
class Tick:
    place: float
    label: str


@dataclass(frozen=True)
class Axis:
    """An axis from `first * step` to `last * step`. `step` is 1, 2 or 5 times a power of 10."""

    first: int
    last: int
    step: float

    @classmethod
    def over(cls, values: Iterable[float], least_step: float = 0) -> "Axis":
        """Return the axis with the most ticks that covers the values and fits its labels."""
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
        """Return a value's position, from 0 at the axis's start to 100 at its end."""
        return round(100 * (value / self.step - self.first) / (self.last - self.first), 3)

    @property
    def ticks(self) -> list[Tick]:
        decimals = max(-math.floor(math.log10(self.step) + 1e-9), 0)
        values = (index * self.step for index in range(self.first, self.last + 1))
        return [Tick(self.place(value), f"{value:z,.{decimals}f}") for value in values]


def percent(share: float) -> str:
    """Format a share, without rounding a little to 0% or nearly all to 100%."""
    if 0 < share <= 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def gamma_figure(gamma: float) -> str:
    return f"{gamma:,.10g}"


def decimals_showing(size: float, digits: int) -> int:
    """Return the number of decimals that shows `digits` significant digits of `size`."""
    needed = digits - 1 - math.floor(math.log10(abs(size) * 0.999)) if size else 0
    return min(max(needed, 0), _MOST_DECIMALS)


def decimals_for(intervals: Sequence[tuple[float, float]]) -> int:
    """Return the number of decimals with which to show these intervals.

    That is enough for three digits of the axis's span, and two of each interval's width and larger
    end. A small click rate then keeps its digits beside an interval that spans the whole range.
    """
    low, high = min(lower for lower, _ in intervals), max(upper for _, upper in intervals)
    rounding = _LEAST_RELATIVE_SPAN * max(abs(low), abs(high))
    sizes = [size for lower, upper in intervals for size in (upper - lower, max(-lower, upper))]
    least = min((size for size in sizes if size > rounding), default=0)
    span = high - low if high - low > rounding else high
    return max(decimals_showing(span, 3), decimals_showing(least, 2))
