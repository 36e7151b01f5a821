"""A report as a table with bars, for a notebook. Styles are inline: some viewers drop the rest."""

from html import escape

from ctpsrl_client.report_view import ACTIONS_SHOWN, OBSERVATIONS_SHOWN, Group, View, view_of
from ctpsrl_client.types import Report

# Each stands out on a white page and on a dark one.
_SAFE, _OPEN, _RULED_OUT, _LOGGED = "#009670", "#4a90c8", "#999999", "#dd6b1a"
_TABLE = "border-collapse:collapse;table-layout:auto;margin-left:0"
_CELL = "padding:2px 8px;white-space:nowrap;border:0;background:none"


def report_html(problem: str, report: Report) -> str:
    view = view_of(problem, report, OBSERVATIONS_SHOWN, ACTIONS_SHOWN)
    ends = "".join(f"<span>{view.number(end)}</span>" for end in (view.low, view.high))
    axis = f'<div style="display:flex;justify-content:space-between">{ends}</div>'
    rows = [_row("", "lower", "upper", axis, "")]
    rows += [row for group in view.groups for row in _rows(view, group)]
    more = view.left_out and f"<p>{view.left_out} <code>to_frame()</code> has them all.</p>"
    advice = "".join(f"<li>{escape(each)}</li>" for each in report["advice"])
    # Jupyter would take the text between two dollar signs for mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(view.title)}</b><br>'
        f"{view.quantity}: each action's true value lies somewhere on its bar.</p>"
        f'<table style="{_TABLE}">{"".join(rows)}</table>'
        f"{more}<ul>{advice}</ul></div>"
    )


def _rows(view: View, group: Group) -> list[str]:
    # A segment's rule can be long.
    title = f'<b style="display:block;max-width:26em;white-space:normal">{escape(group.title)}</b>'
    rows = [_row(title, "", "", "", f"<b>{group.verdict}</b>")]
    for action, notes in group.actions:
        ends = action["lower"], action["upper"]
        colour = _SAFE if "safe" in notes else _RULED_OUT if action["ruled_out"] else _OPEN
        name, bar = f"&emsp;{escape(action['action'])}", _bar(view, *ends, colour)
        rows.append(_row(name, view.number(ends[0]), view.number(ends[1]), bar, ", ".join(notes)))
    for logged, value in group.earned:
        name, point = f"&emsp;[{escape(logged['dataset'])}]", _bar(view, value, value, _LOGGED)
        rows.append(_row(name, "", "", point, f"{view.verb} {view.number(value)}"))
    return rows + [_row("", "", "", group.left_out, "")] * bool(group.left_out)


def _row(name: str, lower: str, upper: str, bar: str, notes: str) -> str:
    cells = zip(
        (name, lower, upper, bar, notes), ("left", "right", "right", "left", "left"), strict=True
    )
    return (
        "<tr>"
        + "".join(f'<td style="{_CELL};text-align:{side}">{cell}</td>' for cell, side in cells)
        + "</tr>"
    )


def _bar(view: View, lower: float, upper: float, colour: str) -> str:
    span = view.high - view.low
    place = f"margin-left:{(lower - view.low) / span:.2%};width:{(upper - lower) / span:.2%}"
    return (
        '<div style="width:280px;background:#8882">'
        f'<div style="{place};min-width:3px;height:12px;background:{colour}"></div></div>'
    )
