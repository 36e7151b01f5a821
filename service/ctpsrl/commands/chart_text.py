"""Charts and lists in the terminal, with intervals drawn as bars on one axis."""

from collections.abc import Iterable
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from ctpsrl.logs.importing.option_names import for_command_line
from ctpsrl_client.display.charts import Chart, Kind

# Each glyph with its stand-in for a terminal that has only ASCII.
_TRACK, _ZERO = "·.", "│|"
_BARS: dict[Kind, tuple[str, str]] = {
    "safe": ("█#", "green"),
    "better": ("█#", "green"),
    "worse": ("█#", "red"),
    "open": ("█#", "blue"),
    "ruled-out": ("░-", "none"),
    "logged": ("◆o", "yellow"),
}


@dataclass(frozen=True)
class _Bar:
    chart: Chart
    kind: Kind
    ends: tuple[float, float]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width, (glyphs, style) = options.max_width, _BARS[self.kind]
        first, last = (self._cell(end, width) for end in self.ends)
        cells = [(_TRACK[options.ascii_only], "dim")] * width
        cells[first : last + 1] = [(glyphs[options.ascii_only], style)] * (last - first + 1)
        if self.chart.is_difference:
            cells[self._cell(0, width)] = (_ZERO[options.ascii_only], "none")
        yield Text.assemble(*cells)

    def _cell(self, value: float, width: int) -> int:
        """Zero has a cell to itself, so a bar crosses it only if its interval does."""
        low, high = self.chart.extent
        share = (value - low) / (high - low)
        if not self.chart.is_difference:
            return min(int(share * width), width - 1)
        return int(share * (width - 3)) + (low < 0) + (value > 0) - (value < 0)

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(12, options.max_width)


def show_chart(console: Console, chart: Chart) -> None:
    axis = Table.grid(expand=True)
    axis.add_column()
    axis.add_column(justify="right")
    axis.add_row(*map(chart.number, chart.extent))
    table = Table(box=None, expand=True, pad_edge=False, padding=(0, 1), header_style="none")
    table.add_column(max_width=max(console.width // 3, 10), overflow="fold")
    table.add_column("lower", justify="right", no_wrap=True)
    table.add_column("upper", justify="right", no_wrap=True)
    table.add_column(axis, ratio=1, min_width=12)
    table.add_column(no_wrap=True)
    for row in chart.rows:
        if row.ends:
            lower, upper, note = chart.texts(row)
            table.add_row(f"  {row.name}", lower, upper, _Bar(chart, row.kind, row.ends), note)
            continue
        style = "bold" if row.kind == "heading" else "dim"
        if row.kind == "heading" and table.row_count:
            table.add_row()
        table.add_row(Text(row.name, style), "", "", Text(row.note, style))
    console.print(chart.caption)
    console.print(table)
    console.print()


def show_list(console: Console, title: str, lines: Iterable[str], style: str = "none") -> None:
    bullets = Table.grid(padding=(0, 1))
    bullets.add_column()
    bullets.add_column(overflow="fold")
    for line in lines:
        bullets.add_row("-", for_command_line(line), style=style)
    if bullets.row_count:
        console.print(title, style="bold")
        console.print(bullets)
        console.print()
