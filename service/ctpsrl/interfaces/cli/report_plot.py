"""A report's chart as an image file."""

import textwrap
import warnings
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ctpsrl.domain.errors import OverLimit
from ctpsrl_client.display.charts import Chart, Kind, Row
from ctpsrl_client.display.report_view import View

_MOST_ROWS = 400
_LABEL_CHARACTERS = 40
_ROW_INCHES = 0.22
# The styles differ in width and shape as well as in colour.
_BAR = {"marker": "|", "markersize": 9, "markeredgewidth": 2, "solid_capstyle": "butt"}
_STYLES: dict[Kind, dict[str, object]] = {
    "safe": {**_BAR, "color": "#00795c", "linewidth": 9, "label": "safe: the best worst case"},
    "open": {**_BAR, "color": "#4a90c8", "linewidth": 4, "label": "open: may be the best"},
    "ruled-out": {**_BAR, "color": "#808080", "linestyle": ":", "label": "ruled out"},
    "logged": {"color": "#c85200", "marker": "D", "linestyle": "", "label": "a log's own policy"},
}


def save_plot(view: View, file: Path) -> None:
    rows = sum(len(_labels(row)) for row in view.bars.rows)
    if rows > _MOST_ROWS:
        raise OverLimit(
            f"The picture would have {rows:,} rows, over the limit of {_MOST_ROWS}. "
            "Choose fewer with --top or --observation."
        )
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        # A label in a script that the font lacks is drawn as boxes; an SVG keeps it as text.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        matplotlib.rcParams["svg.fonttype"] = "none"
        _figure(view, rows).savefig(file, dpi=130)


def _figure(view: View, rows: int) -> Figure:
    figure = Figure(figsize=(10, 2.2 + _ROW_INCHES * rows), layout="constrained")
    axes = figure.subplots()
    lines = [(label, row) for row in view.bars.rows for label in _labels(row)]
    line = 0
    for row in view.bars.rows:
        _draw(axes, view.bars, row, line)
        line += len(_labels(row))
    axes.set_yticks(range(rows), [label for label, _ in lines])
    for tick, (_, row) in zip(axes.get_yticklabels(), lines, strict=True):
        tick.set_fontweight("bold" if row.kind == "heading" else "normal")
    axes.set_ylim(rows - 0.4, -0.5)
    axes.set_xlabel("\n".join(textwrap.wrap(f"{view.bars.caption} {view.left_out}", 70)))
    axes.tick_params(axis="y", length=0)
    axes.tick_params(axis="x", labeltop=rows > 25)
    axes.grid(axis="x", color="#e6e6e6")
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.suptitle(view.title, wrap=True)
    handles = [Line2D([], [], **style) for style in _STYLES.values()]  # type: ignore[arg-type]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _draw(axes: Axes, chart: Chart, row: Row, line: int) -> None:
    place = axes.get_yaxis_transform()
    if row.ends:
        axes.plot(row.ends, [line] * 2, **_STYLES[row.kind])  # type: ignore[arg-type]
        lower, upper, note = chart.texts(row)
        figures = f"{lower} to {upper}  {note}" if lower else note
        axes.text(1.01, line, figures, transform=place, va="center", fontsize="small")
        return
    if row.kind == "heading":
        axes.axhspan(line - 0.5, line - 0.5 + len(_labels(row)), color="#f0f0f0")
    axes.text(0.01, line, row.note, transform=place, va="center", color="#555555")


def _labels(row: Row) -> list[str]:
    """Return a row's label lines. Headings wrap, since two rules may differ only at the end."""
    if row.kind == "heading":
        return textwrap.wrap(row.name, _LABEL_CHARACTERS)
    label = row.name
    return [label if len(label) <= _LABEL_CHARACTERS else label[: _LABEL_CHARACTERS - 1] + "…"]
