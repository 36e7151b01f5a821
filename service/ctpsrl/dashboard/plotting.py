"""Where figures lie in a chart: in percent, so that the SVG fits any width with no script."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ctpsrl.services.agents.history import Stretch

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


@dataclass(frozen=True)
class Curve:
    """Places from the top left: the means, and the outline of two standard errors each way."""

    x: Axis
    y: Axis
    line: list[tuple[float, float]]
    band: list[tuple[float, float]]


def curve_of(stretches: Sequence[Stretch]) -> Curve:
    def shifted(errors: int) -> list[tuple[float, float]]:
        return [(each.last, each.mean + errors * (each.error or 0)) for each in stretches]

    def places(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
        return [(x.place(last), round(100 - y.place(mean), 3)) for last, mean in points]

    band = shifted(2) + shifted(-2)[::-1]
    x = Axis.over([stretches[0].first - 1, stretches[-1].last], least_step=1)
    y = Axis.over(mean for _, mean in band)
    return Curve(x, y, places(shifted(0)), places(band))
