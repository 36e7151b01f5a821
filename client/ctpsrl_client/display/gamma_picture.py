"""Plot a difference's interval against gamma as inline SVG, with known biases below it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

from ctpsrl_client.display.band_plot import HEIGHT, BandPlot, marker, stretched
from ctpsrl_client.display.comparison_view import (
    Yardstick,
    asked_point,
    difference_caption,
    verdict_at,
    yardsticks,
)
from ctpsrl_client.display.markup import Html, tag
from ctpsrl_client.display.scales import gamma_figure
from ctpsrl_client.types import Comparison, GammaInterval

_YARDSTICK = 32
# Candidate ticks, in order of priority. Each is drawn if it is `_TICK_GAP` percent from the others.
_GAMMA_TICKS = (1, 10, 100, 10**4, 10**6, 10**3, 2, 5, 3, 20, 50, 1.5, 4, 7, 1.2, 2.5)
_TICK_GAP = 9
_NAME_CHARACTERS = 18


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
    return tag(
        "figure", tag("div", picture.svg()), tag("figcaption", caption), class_="plot by-gamma"
    )


def _yardstick_y(yardstick: int) -> int:
    return HEIGHT + _YARDSTICK * (yardstick + 1) - 8


@dataclass(frozen=True)
class _Picture:
    found: Comparison
    yardsticks: Sequence[Yardstick]

    @cached_property
    def _plot(self) -> BandPlot:
        return BandPlot.over(self.found["curve"])

    def _x(self, gamma: float) -> float:
        """Return x in percent, on a logarithmic scale that ends at the curve's last gamma."""
        return round(100 * min(math.log(gamma, self.found["curve"][-1]["gamma"]), 1), 3)

    def svg(self) -> Html:
        height = HEIGHT + _YARDSTICK * len(self.yardsticks)
        return tag(
            "svg",
            self._plot.grid(self._ticks(), "Hidden bias (gamma)"),
            self._band(),
            self._plot.zero(),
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

    def _ticks(self) -> Iterator[tuple[float, str]]:
        places: list[float] = []
        for gamma in _GAMMA_TICKS:
            x, is_within = self._x(gamma), gamma <= self.found["curve"][-1]["gamma"]
            if is_within and all(abs(x - other) >= _TICK_GAP for other in places):
                places.append(x)
                yield x, f"{gamma:,}"

    def _band(self) -> Html:
        """Draw the band. A piece has a verdict's colour only if both its ends have that verdict."""

        def verdict(piece: tuple[GammaInterval, GammaInterval]) -> str:
            first, second = (verdict_at(self.found, point) for point in piece)
            return first if first == second else "open"

        shapes = []
        for kind, pieces in groupby(pairwise(self.found["curve"]), verdict):
            run = list(pieces)
            points = [run[0][0], *(end for _, end in run)]
            shapes.append(self._plot.band([(self._x(p["gamma"]), p) for p in points], kind))
        return stretched(shapes)

    def _breakdown(self) -> Iterator[Html]:
        if not (gamma := self.found["breakdown_gamma"]):
            return
        x = self._x(gamma)
        yield from marker(x, f"Breakdown point: {gamma_figure(gamma)}")
        # The line continues across each yardstick, with gaps for the labels.
        for y in map(_yardstick_y, range(len(self.yardsticks))):
            yield tag("line", x1=f"{x}%", x2=f"{x}%", y1=y - 6, y2=y + 6, class_="breakdown")

    def _requested_gamma(self) -> Iterator[Html]:
        if point := asked_point(self.found):
            x, kind = f"{self._x(point['gamma'])}%", f"asked is-{self.found['verdict']}"
            top, bottom = self._plot.y(point["upper"]), self._plot.y(point["lower"])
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
