"""A report in the terminal, with intervals drawn as bars on one axis."""

from collections.abc import Iterable
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from ctpsrl.logs.importing.option_names import for_command_line
from ctpsrl_client.report_view import View
from ctpsrl_client.types import Report

_CONFLICTS_SHOWN = 10
# Each with its stand-in for a terminal that has only ASCII.
_TRACK, _OPEN, _RULED_OUT, _POINT = "·.", "█#", "░-", "◆o"


@dataclass(frozen=True)
class _Bar:
    view: View
    lower: float
    upper: float
    glyphs: str
    style: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width, span = options.max_width, self.view.high - self.view.low
        first, last = (
            min(int((end - self.view.low) / span * width), width - 1)
            for end in (self.lower, self.upper)
        )
        track, fill = _TRACK[options.ascii_only], self.glyphs[options.ascii_only]
        yield Text.assemble(
            (track * first, "dim"),
            (fill * (last - first + 1), self.style),
            (track * (width - last - 1), "dim"),
        )

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(12, options.max_width)


def show_report(console: Console, view: View, report: Report) -> None:
    console.print(view.title, style="bold")
    console.print(f"{view.quantity}: each action's true value lies somewhere on its bar.\n")
    console.print(_intervals(view, console.width))
    if view.left_out:
        console.print(f"{view.left_out} See others with --observation, --top or --all.\n")
    _show_list(console, "Conflicts", _conflicts(report))
    _show_list(console, "Advice", [for_command_line(each) for each in report["advice"]])


def _intervals(view: View, width: int) -> Table:
    axis = Table.grid(expand=True)
    axis.add_column()
    axis.add_column(justify="right")
    axis.add_row(view.number(view.low), view.number(view.high))
    table = Table(box=None, expand=True, pad_edge=False, padding=(0, 1), header_style="none")
    table.add_column(max_width=max(width // 3, 10), overflow="fold")
    table.add_column("lower", justify="right", no_wrap=True)
    table.add_column("upper", justify="right", no_wrap=True)
    table.add_column(axis, ratio=1, min_width=12)
    table.add_column(no_wrap=True)
    for group in view.groups:
        table.add_row(Text(group.title, "bold"), "", "", Text(group.verdict, "bold"))
        for action, notes in group.actions:
            ends = action["lower"], action["upper"]
            glyphs = _RULED_OUT if action["ruled_out"] else _OPEN
            style = "green" if "safe" in notes else "none" if action["ruled_out"] else "blue"
            bar = _Bar(view, *ends, glyphs, style)
            table.add_row(f"  {action['action']}", *map(view.number, ends), bar, ", ".join(notes))
        for logged, value in group.earned:
            point = _Bar(view, value, value, _POINT, "yellow")
            table.add_row(
                f"  [{logged['dataset']}]", "", "", point, f"{view.verb} {view.number(value)}"
            )
        if group.left_out:
            table.add_row("", "", "", Text(group.left_out, "dim"))
        table.add_row()
    return table


def _conflicts(report: Report) -> list[str]:
    summary = report["summary"]
    lines = [
        f"{' and '.join(map(repr, each['datasets']))} disagree on the {each['table']} of "
        f"{each['action']!r} at {each['observation']!r}."
        for each in summary["conflicts"][:_CONFLICTS_SHOWN]
    ]
    if more := summary["conflict_count"] - len(lines):
        lines.append(f"And {more:,} more.")
    return lines


def _show_list(console: Console, title: str, lines: Iterable[str]) -> None:
    bullets = Table.grid(padding=(0, 1))
    bullets.add_column()
    bullets.add_column(overflow="fold")
    for line in lines:
        bullets.add_row("-", line)
    if bullets.row_count:
        console.print(title, style="bold")
        console.print(bullets)
        console.print()
