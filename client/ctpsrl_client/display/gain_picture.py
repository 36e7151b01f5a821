"""Plot a stored policy's gain against the share of the cases that is treated, as inline SVG."""

from collections.abc import Iterator

from ctpsrl_client.display.band_plot import HEIGHT, BandPlot, marker, stretched
from ctpsrl_client.display.chart_html import chart_html
from ctpsrl_client.display.markup import Html, tag
from ctpsrl_client.display.policy_view import curve_chart
from ctpsrl_client.display.scales import percent
from ctpsrl_client.types import GainCurve

_TICKS = [(x, f"{x}%") for x in range(0, 101, 20)]


def gain_picture(curve: GainCurve, goal: str, is_robust: bool) -> Html:
    """For a policy that `is_robust` to hidden bias, to treat a case is to overrule its decision."""
    treats, treated = ("overrules", "overruled") if is_robust else ("treats", "treated")
    points, chart = curve["points"], curve_chart(curve, goal)
    plot, own = BandPlot.over(points), percent(curve["share"])
    lower, upper, _ = chart.texts(chart.rows[-1])
    svg = tag(
        "svg",
        plot.grid(_TICKS, f"Share of the cases that is {treated}"),
        stretched(
            [plot.band([(_x(at["share"]), at) for at in points], "open"), _lines(curve, plot)]
        ),
        plot.zero(),
        marker(_x(curve["share"]), f"The policy {treats} {own}"),
        width="100%",
        height=HEIGHT,
        role="img",
        aria_label=f"The policy {treats} {own} of the cases. With all of them {treated}, the "
        f"change is {lower} to {upper}. The table below has the other shares.",
    )
    caption = f"{curve['caption']} The band holds each share's 95% interval."
    if _has_estimates(curve):
        side = "above" if goal == "max" else "below"
        caption += (
            " The solid line is the estimate, and the dotted line is treating cases at random."
            f" The further the band lies {side} that, the more it pays to choose the cases."
        )
    figure = tag("figure", tag("div", svg), tag("figcaption", caption), class_="plot by-share")
    table = tag(
        "details", tag("summary", "The figures in this picture"), chart_html(chart), class_="more"
    )
    return tag("section", tag("h2", f"Gain against the share {treated}"), figure, table)


def _x(share: float) -> float:
    return round(100 * share, 3)


def _has_estimates(curve: GainCurve) -> bool:
    """Under hidden bias a gain is known only as an interval."""
    return all(at["estimate"] is not None for at in curve["points"])


def _lines(curve: GainCurve, plot: BandPlot) -> Iterator[Html]:
    if _has_estimates(curve):
        places = [f"{_x(at['share'])},{plot.y(at['estimate'] or 0)}" for at in curve["points"]]
        yield tag("polyline", points=f"{places[0]} {places[-1]}", class_="at-random")
        yield tag("polyline", points=" ".join(places), class_="estimated")
