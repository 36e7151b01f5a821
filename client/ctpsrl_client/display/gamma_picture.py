"""Plot a difference's interval against gamma as inline SVG, with known biases below it.

x is in percent and y is in pixels, so the picture fits any width while its text keeps its size.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

from ctpsrl_client.display.comparison_view import (
    Yardstick,
    asked_point,
    difference_caption,
    verdict_at,
    yardsticks,
)
from ctpsrl_client.display.markup import Html, tag
from ctpsrl_client.display.scales import Axis, gamma_figure
from ctpsrl_client.types import Comparison, GammaInterval

_TOP, _PLOT, _AXIS, _YARDSTICK = 24, 200, 44, 32
_BOTTOM = _TOP + _PLOT
# Candidate ticks, in order of priority. Each is drawn if it is `_TICK_GAP` percent from the others.
_GAMMA_TICKS = (1, 10, 100, 10**4, 10**6, 10**3, 2, 5, 3, 20, 50, 1.5, 4, 7, 1.2, 2.5)
_TICK_GAP = 9
_NAME_CHARACTERS, _FIGURE_CHARACTERS = 18, 8


def gamma_picture(found: Comparison) -> Html:
    picture = _Picture(found, yardsticks(found))
    caption = (
        f"{difference_caption(found)}. It lies in the band, if nothing unrecorded multiplied the "
        "odds of an action by more than gamma. Where the band includes zero, the verdict is open."
    )
    if found["overlap"] and found["overlap"]["difference"]:
        caption += " The band includes the cases where an option was almost never tried."
    if point := asked_point(found):
        caption += f" The thick line is at gamma {gamma_figure(point['gamma'])}."
    return tag("figure", tag("div", picture.svg()), tag("figcaption", caption), class_="by-gamma")


def _yardstick_y(yardstick: int) -> int:
    return _BOTTOM + _AXIS + _YARDSTICK * (yardstick + 1) - 8


@dataclass(frozen=True)
class _Picture:
    found: Comparison
    yardsticks: Sequence[Yardstick]

    @cached_property
    def _axis(self) -> Axis:
        curve = self.found["curve"]
        return Axis.over([0, *(end for each in curve for end in (each["lower"], each["upper"]))])

    def _x(self, gamma: float) -> float:
        """Return x in percent, on a logarithmic scale that ends at the curve's last gamma."""
        return round(100 * min(math.log(gamma, self.found["curve"][-1]["gamma"]), 1), 3)

    def _y(self, value: float) -> float:
        return round(_BOTTOM - _PLOT * self._axis.place(value) / 100, 2)

    def svg(self) -> Html:
        height = _BOTTOM + _AXIS + _YARDSTICK * len(self.yardsticks)
        zero = self._y(0)
        return tag(
            "svg",
            self._axes(),
            self._band(),
            tag("line", x2="100%", y1=zero, y2=zero, class_="zero"),
            self._breakdown(),
            self._requested_gamma(),
            [self._yardstick(row, each) for row, each in enumerate(self.yardsticks)],
            width="100%",
            height=height,
            role="img",
            aria_label=self._description(),
        )

    def _description(self) -> str:
        curve, breakdown = self.found["curve"], self.found["breakdown_gamma"]
        points = [each for each in curve if each["gamma"] in (1, breakdown, curve[-1]["gamma"])]
        ends = [f"{p['lower']:.2g} to {p['upper']:.2g} at gamma {p['gamma']:g}" for p in points]
        biases = " ".join(each.text for each in self.yardsticks)
        return f"The difference is {', '.join(ends)}. {biases}".strip()

    def _axes(self) -> Iterator[Html]:
        for tick in self._axis.ticks:
            value = float(tick.label.replace(",", ""))
            label = tick.label if len(tick.label) < _FIGURE_CHARACTERS else f"{value:.1e}"
            label, y = "+" * (value > 0) + label if value else "0", self._y(value)
            yield tag("line", x2="100%", y1=y, y2=y, class_="rule")
            yield tag("text", label, x=-8, y=y + 4, class_="ending")
        places: list[float] = []
        for gamma in _GAMMA_TICKS:
            x, is_within = self._x(gamma), gamma <= self.found["curve"][-1]["gamma"]
            if is_within and all(abs(x - other) >= _TICK_GAP for other in places):
                places.append(x)
                yield tag("line", x1=f"{x}%", x2=f"{x}%", y1=_TOP, y2=_BOTTOM + 4, class_="rule")
                yield tag("text", f"{gamma:,}", x=f"{x}%", y=_BOTTOM + 17)
        yield tag("text", "Hidden bias (gamma)", x="100%", y=_BOTTOM + 35, class_="ending")

    def _band(self) -> Html:
        """Draw the band. A piece has a verdict's colour only if both its ends have that verdict."""

        def verdict(piece: tuple[GammaInterval, GammaInterval]) -> str:
            first, second = (verdict_at(self.found, point) for point in piece)
            return first if first == second else "open"

        shapes = []
        for kind, pieces in groupby(pairwise(self.found["curve"]), verdict):
            run = list(pieces)
            points = [run[0][0], *(end for _, end in run)]
            upper = [f"{self._x(p['gamma'])},{self._y(p['upper'])}" for p in points]
            lower = [f"{self._x(p['gamma'])},{self._y(p['lower'])}" for p in points]
            outline = tag("polygon", points=" ".join(upper + lower[::-1]))
            edges = [tag("polyline", points=" ".join(edge)) for edge in (upper, lower)]
            shapes.append(tag("g", outline, edges, class_=f"is-{kind}"))
        box = f"0 0 100 {_BOTTOM}"
        return tag("svg", shapes, height=_BOTTOM, viewBox=box, preserveAspectRatio="none")

    def _breakdown(self) -> Iterator[Html]:
        if not (gamma := self.found["breakdown_gamma"]):
            return
        x = self._x(gamma)
        # The line continues across each yardstick, with gaps for the labels.
        crossings = [
            (_yardstick_y(row) - 6, _yardstick_y(row) + 6) for row in range(len(self.yardsticks))
        ]
        for top, bottom in ((_TOP - 6, _BOTTOM), *crossings):
            yield tag("line", x1=f"{x}%", x2=f"{x}%", y1=top, y2=bottom, class_="breakdown")
        anchor = "starting" if x < 25 else "ending" if x > 75 else ""
        label = f"Breakdown point: {gamma_figure(gamma)}"
        yield tag("text", label, x=f"{x}%", y=_TOP - 11, class_=f"strong {anchor}")

    def _requested_gamma(self) -> Iterator[Html]:
        if point := asked_point(self.found):
            x, kind = f"{self._x(point['gamma'])}%", f"asked is-{self.found['verdict']}"
            top, bottom = self._y(point["upper"]), self._y(point["lower"])
            yield tag("line", x1=x, x2=x, y1=top, y2=bottom, class_=kind)

    def _yardstick(self, row: int, each: Yardstick) -> Html:
        x, y = f"{self._x(each.gamma)}%", _yardstick_y(row)
        name = each.name
        if len(name) > _NAME_CHARACTERS:
            name = name[: _NAME_CHARACTERS - 1] + "…"
        # Unicode isolates stop a name in a right-to-left script from moving the number.
        name = f"\u2068{name}\u2069"
        label = f"If {name} were hidden: " if each.is_recorded else f"Found in {name}: at least "
        is_within = each.gamma <= self.found["curve"][-1]["gamma"]
        return tag(
            "g",
            tag("title", each.text),
            tag("text", f"{label}{gamma_figure(each.gamma)}", y=y - 9, class_="starting"),
            tag("line", x2=x, y1=y, y2=y),
            tag("circle", cx=x, cy=y, r=4) if is_within else tag("text", "→", x=x, dx=9, y=y + 4),
            class_="recorded" if each.is_recorded else "least",
        )
