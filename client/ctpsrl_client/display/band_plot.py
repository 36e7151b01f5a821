"""The parts of an inline SVG that plots a difference's interval as a band.

x is in percent and y is in pixels, so a picture fits any width while its text keeps its size.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ctpsrl_client.display.markup import Content, Html, tag
from ctpsrl_client.display.scales import Axis
from ctpsrl_client.types import Interval

TOP, _PLOT, _AXIS = 24, 200, 44
BOTTOM = TOP + _PLOT
HEIGHT = BOTTOM + _AXIS
_FIGURE_CHARACTERS = 8


class BandPlot(NamedTuple):
    axis: Axis

    @classmethod
    def over(cls, intervals: Iterable[Interval]) -> "BandPlot":
        return cls(Axis.over([0, *(end for at in intervals for end in (at["lower"], at["upper"]))]))

    def y(self, value: float) -> float:
        return round(BOTTOM - _PLOT * self.axis.place(value) / 100, 2)

    def grid(self, ticks: Iterable[tuple[float, str]], title: str) -> Iterator[Html]:
        """Draw both axes. `ticks` and `title` are those of the horizontal one."""
        for tick in self.axis.ticks:
            value = float(tick.label.replace(",", ""))
            label = tick.label if len(tick.label) < _FIGURE_CHARACTERS else f"{value:.1e}"
            label, y = "+" * (value > 0) + label if value else "0", self.y(value)
            yield tag("line", x2="100%", y1=y, y2=y, class_="rule")
            yield tag("text", label, x=-8, y=y + 4, class_="ending")
        for x, label in ticks:
            yield tag("line", x1=f"{x}%", x2=f"{x}%", y1=TOP, y2=BOTTOM + 4, class_="rule")
            yield tag("text", label, x=f"{x}%", y=BOTTOM + 17)
        yield tag("text", title, x="100%", y=BOTTOM + 35, class_="ending")

    def zero(self) -> Html:
        return tag("line", x2="100%", y1=self.y(0), y2=self.y(0), class_="zero")

    def band(self, points: Sequence[tuple[float, Interval]], kind: str) -> Html:
        """Draw the intervals at these values of x. The result belongs inside `stretched`."""
        upper = [f"{x},{self.y(at['upper'])}" for x, at in points]
        lower = [f"{x},{self.y(at['lower'])}" for x, at in points]
        outline = tag("polygon", points=" ".join(upper + lower[::-1]))
        edges = [tag("polyline", points=" ".join(edge)) for edge in (upper, lower)]
        return tag("g", outline, edges, class_=f"is-{kind}")


def stretched(shapes: Content) -> Html:
    """Make x a percentage for polygons and polylines, whose points cannot have units."""
    box = f"0 0 100 {BOTTOM}"
    return tag("svg", shapes, height=BOTTOM, viewBox=box, preserveAspectRatio="none")


def marker(x: float, label: str) -> Iterator[Html]:
    """Draw a dashed vertical line, with its label above the plot."""
    yield tag("line", x1=f"{x}%", x2=f"{x}%", y1=TOP - 6, y2=BOTTOM, class_="breakdown")
    anchor = "starting" if x < 25 else "ending" if x > 75 else ""
    yield tag("text", label, x=f"{x}%", y=TOP - 11, class_=f"strong {anchor}")
