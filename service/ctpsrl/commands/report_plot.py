"""A report as a picture."""

import textwrap
import warnings
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ctpsrl.errors import Invalid, OverLimit
from ctpsrl_client.report_view import Group, View

_MOST_ROWS = 400
_LABEL_CHARACTERS = 40
_ROW_INCHES = 0.22
# Told apart by width and shape as well as by colour.
_BAR = {"marker": "|", "markeredgewidth": 2, "solid_capstyle": "butt"}
_STYLES: dict[str, dict[str, object]] = {
    "safe: the best worst case": {**_BAR, "color": "#00795c", "linewidth": 9, "markersize": 9},
    "may be the best": {**_BAR, "color": "#4a90c8", "linewidth": 4, "markersize": 9},
    "ruled out": {**_BAR, "color": "#808080", "linewidth": 1.5, "markersize": 9, "linestyle": ":"},
    "a logged policy's mean": {"color": "#c85200", "marker": "D", "linestyle": ""},
}
_SAFE, _OPEN, _RULED_OUT, _EARNED = _STYLES


def save_plot(view: View, file: Path) -> None:
    rows = sum(
        len(_heading(g)) + len(g.actions) + len(g.earned) + bool(g.left_out) for g in view.groups
    )
    if rows > _MOST_ROWS:
        raise OverLimit(
            f"The picture would have {rows:,} rows, over the limit of {_MOST_ROWS}. "
            "Choose fewer with --top or --observation."
        )
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        # A label in a script that the font lacks is drawn as boxes; an SVG keeps it as text.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        matplotlib.rcParams["svg.fonttype"] = "none"
        try:
            _figure(view, rows).savefig(file, dpi=130)
        except OSError as error:
            raise Invalid("unwritable_file", f"{str(file)!r}: {error.strerror}.") from None


def _figure(view: View, rows: int) -> Figure:
    figure = Figure(figsize=(9, 1.9 + _ROW_INCHES * rows), layout="constrained")
    axes = figure.subplots()
    labels: list[str] = []
    headings = [row for group in view.groups for row in _draw(axes, group, labels)]
    axes.set_yticks(range(len(labels)), map(_short, labels))
    ticks = axes.get_yticklabels()
    for row in headings:
        ticks[row].set_fontweight("bold")
    axes.set_ylim(len(labels) - 0.4, -0.5)
    axes.set_xlabel("\n".join(filter(None, [view.quantity, view.left_out])))
    axes.tick_params(axis="y", length=0)
    axes.tick_params(axis="x", labeltop=len(labels) > 25)
    axes.grid(axis="x", color="#e6e6e6")
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.suptitle(view.title, wrap=True)
    handles = [Line2D([], [], label=kind, **style) for kind, style in _STYLES.items()]  # type: ignore[arg-type]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _draw(axes: Axes, group: Group, labels: list[str]) -> range:
    """Adds a label for each row that it draws, and returns the rows of its heading."""

    def note(label: str, text: str) -> None:
        place = axes.get_yaxis_transform()
        axes.text(0.01, len(labels), text, transform=place, va="center", color="#555555")
        labels.append(label)

    def mark(label: str, kind: str, *values: float) -> None:
        axes.plot(values, [len(labels)] * len(values), **_STYLES[kind])  # type: ignore[arg-type]
        labels.append(label)

    first, *rest = _heading(group)
    heading = range(len(labels), len(labels) + 1 + len(rest))
    axes.axhspan(heading.start - 0.5, heading.stop - 0.5, color="#f0f0f0")
    note(first, group.verdict)
    labels += rest
    for action, notes in group.actions:
        kind = _SAFE if "safe" in notes else _RULED_OUT if action["ruled_out"] else _OPEN
        label = "(conflict) " * action["conflict"] + action["action"]
        mark(label, kind, action["lower"], action["upper"])
    for logged, value in group.earned:
        mark(f"[{logged['dataset']}]", _EARNED, value)
    if group.left_out:
        note("", group.left_out)
    return heading


def _heading(group: Group) -> list[str]:
    """Wrapped and not cut, as the rules of two segments may differ only at their ends."""
    return textwrap.wrap(group.title, _LABEL_CHARACTERS)


def _short(label: str) -> str:
    return label if len(label) <= _LABEL_CHARACTERS else label[: _LABEL_CHARACTERS - 1] + "…"
