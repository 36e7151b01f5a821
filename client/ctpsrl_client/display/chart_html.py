"""Render a chart as an HTML table, with each interval drawn as a bar and written beside it."""

from ctpsrl_client.display.charts import Chart, Row
from ctpsrl_client.display.markup import Content, Html, tag
from ctpsrl_client.display.scales import Axis


def chart_html(chart: Chart) -> Html:
    axis = Axis.over(chart.extent)
    ticks = [tag("text", tick.label, x=f"{tick.place}%", y="70%") for tick in axis.ticks]
    head = [tag("td"), tag("td", _svg(ticks), class_="drawn"), tag("td"), tag("td")]
    # Each heading starts a `tbody`, so that an observation's rows stay on one printed page.
    groups: list[list[Html]] = []
    for row in chart.rows:
        if row.kind == "heading" or not groups:
            groups.append([])
        groups[-1].append(_row(chart, axis, row))
    return tag(
        "table",
        tag("caption", chart.caption),
        tag("thead", tag("tr", head), aria_hidden="true"),
        [tag("tbody", group) for group in groups],
        class_="chart",
    )


def _row(chart: Chart, axis: Axis, row: Row) -> Html:
    lower, upper, note = chart.texts(row)
    label = tag("bdi", row.name)
    if row.ends is None:
        cell = tag("th" if row.name else "td", label, " ", tag("span", note), colspan=4)
        return tag("tr", cell, class_=f"is-{row.kind}")
    return tag(
        "tr",
        tag("th", tag("a", label, href=row.link) if row.link else label, scope="row"),
        tag("td", _svg(_bar(chart, axis, row, *row.ends)), class_="drawn"),
        tag("td", lower and f"{lower} to {upper}", class_="ends"),
        tag("td", note, class_="note"),
        class_=f"is-{row.kind}",
    )


def _bar(chart: Chart, axis: Axis, row: Row, lower: float, upper: float) -> list[Html]:
    def upright(place: float, kind: str, top: int = 0) -> Html:
        x = f"{place}%"
        return tag("line", x1=x, x2=x, y1=f"{top}%", y2=f"{100 - top}%", class_=kind)

    def dot(value: float, kind: str) -> Html:
        return tag("circle", cx=f"{axis.place(value)}%", cy="50%", r=4, class_=kind)

    marks = [upright(tick.place, "rule") for tick in axis.ticks]
    marks += [upright(axis.place(0), "zero")] if chart.is_difference else []
    if row.kind == "logged":
        return [*marks, dot(lower, "mean")]
    start, end = axis.place(lower), axis.place(upper)
    marks.append(tag("line", x1=f"{start}%", x2=f"{end}%", y1="50%", y2="50%", class_="span"))
    # The end caps keep an interval of zero width visible.
    marks += [upright(place, "cap", 25) for place in (start, end)]
    return marks + ([] if row.estimate is None else [dot(row.estimate, "estimate")])


def _svg(marks: Content) -> Html:
    return tag("svg", marks, width="100%", height=26, aria_hidden="true")
