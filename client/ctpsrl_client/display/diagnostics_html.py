"""Draw a comparison's overlap as a mirrored histogram, and its balance as a dot plot.

x is in percent and y is in pixels, so the pictures fit any width while their text keeps its size.
"""

import math
from collections.abc import Iterator, Sequence

from ctpsrl_client.display import diagnostics_view as view
from ctpsrl_client.display.charts import counted
from ctpsrl_client.display.diagnostics_view import BALANCED, Histogram, Imbalance
from ctpsrl_client.display.markup import Content, Html, joined, tag
from ctpsrl_client.display.scales import Axis
from ctpsrl_client.types import Comparison

_SIDE, _AXIS = 84, 22
# A bar of a few rows stays visible, because a few rows and none mean different things.
_LEAST_BAR = 3
_MOST_TICKS = 5
_COLUMNS_SHOWN = 10


def diagnostics_html(comparison: Comparison) -> Html:
    sections = [each for each in (_overlap(comparison), _balance(comparison)) if each]
    return tag("div", sections, class_="diagnostics") if sections else joined()


def _overlap(comparison: Comparison) -> Html | None:
    if not (summary := view.overlap_summary(comparison)):
        return None
    histogram = view.histogram_of(comparison)
    parts = tag("h2", "Overlap"), tag("p", summary), _histogram(histogram) if histogram else None
    return tag("section", parts, class_="overlap")


def _histogram(histogram: Histogram) -> Html:
    (above, _), (below, _) = histogram.sides
    described = zip(histogram.descriptions(), histogram.bins, strict=True)
    filled = " ".join(text for text, each in described if each["taken"] or each["others"])
    picture = tag(
        "svg",
        _ticks(histogram),
        _bars(histogram),
        tag("line", x2="100%", y1=_SIDE, y2=_SIDE, class_="zero"),
        width="100%",
        height=2 * _SIDE + _AXIS,
        role="img",
        aria_label=f"Rows by their probability of getting {histogram.action}. {filled}",
    )
    keys = [
        tag("p", tag("span", mark, aria_hidden="true"), name, class_=f"key {kind}")
        for mark, name, kind in (("▲ ", above, "is-taken"), ("▼ ", below, "is-other"))
    ]
    caption = (
        f"{histogram.axis_title}, given the recorded columns. Each side has its own scale. The "
        "options can be compared where both sides have rows."
    )
    return tag("figure", keys, tag("div", picture), tag("figcaption", caption))


def _ticks(histogram: Histogram) -> Iterator[Html]:
    bins, edges = len(histogram.bins), histogram.edges
    for edge in range(0, bins + 1, math.ceil(bins / _MOST_TICKS)):
        x = f"{100 * edge / bins:.3f}%"
        yield tag("line", x1=x, x2=x, y2=2 * _SIDE + 4, class_="rule")
        yield tag("text", edges[edge], x=x, y=2 * _SIDE + 17)


def _bars(histogram: Histogram) -> Iterator[Html]:
    width, titles = 100 / len(histogram.bins), histogram.descriptions()
    for kind, (_, counts) in zip(("is-taken", "is-other"), histogram.sides, strict=True):
        for place, count in enumerate(counts):
            if count:
                height = round(max(_SIDE * count / max(counts), _LEAST_BAR), 2)
                yield tag(
                    "rect",
                    tag("title", titles[place]),
                    x=f"{(place + 0.05) * width:.3f}%",
                    y=round(_SIDE - height, 2) if kind == "is-taken" else _SIDE,
                    width=f"{0.9 * width:.3f}%",
                    height=height,
                    class_=kind,
                )


def _balance(comparison: Comparison) -> Html | None:
    if not (rows := view.imbalances(comparison)):
        return None
    axis = Axis.over([0, 2 * BALANCED, *(end for r in rows for end in (r.before, r.after))])
    more = None
    if rest := rows[_COLUMNS_SHOWN:]:
        summary = tag("summary", counted(len(rest), "more column"))
        more = tag("details", summary, _dot_plot(rest, axis))
    return tag(
        "section",
        tag("h2", "Balance"),
        tag("p", view.balance_summary(rows)),
        _dot_plot(rows[:_COLUMNS_SHOWN], axis),
        more,
        class_="balance",
    )


def _dot_plot(rows: Sequence[Imbalance], axis: Axis) -> Html:
    # The plot is narrow, so only the ends of the axis are labelled.
    ends = axis.ticks[0], axis.ticks[-1]
    labels = [tag("text", tick.label, x=f"{tick.place}%", y="70%") for tick in ends]
    head = (
        tag("th", "Column", scope="col"),
        tag("td", _svg(labels), class_="dots"),
        tag("th", tag("span", "○ ", aria_hidden="true", class_="is-before"), "Before", scope="col"),
        tag("th", tag("span", "● ", aria_hidden="true", class_="is-after"), "After", scope="col"),
    )
    body = [
        tag(
            "tr",
            tag("th", tag("bdi", row.name), scope="row"),
            tag("td", _svg(_dots(row, axis)), class_="dots"),
            tag("td", f"{row.before:.2f}"),
            tag("td", f"{row.after:.2f}"),
            class_="is-left" if row.is_left else None,
        )
        for row in rows
    ]
    return tag("table", tag("thead", tag("tr", head)), tag("tbody", body))


def _dots(row: Imbalance, axis: Axis) -> list[Html]:
    before, after = (f"{axis.place(each)}%" for each in (row.before, row.after))
    return [
        tag("rect", width=f"{axis.place(BALANCED)}%", height="100%", class_="balanced"),
        tag("line", y2="100%", class_="zero"),
        tag("line", x1="100%", x2="100%", y2="100%", class_="rule"),
        tag("line", x1=before, x2=after, y1="50%", y2="50%", class_="moved"),
        tag("circle", cx=before, cy="50%", r=4, class_="is-before"),
        tag("circle", cx=after, cy="50%", r=4, class_="is-after"),
    ]


def _svg(marks: Content) -> Html:
    return tag("svg", marks, width="100%", height=22, aria_hidden="true")
