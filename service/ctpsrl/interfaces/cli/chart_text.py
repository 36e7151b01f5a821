"""Charts and lists in the terminal, with intervals drawn as bars on one axis."""

from collections.abc import Iterable
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.measure import Measurement
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ctpsrl.interfaces.cli.terminal import for_command_line
from ctpsrl_client.display.charts import Chart, Kind

# Each glyph is followed by its replacement for terminals that have only ASCII.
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
        """Return a value's column. In a difference, 0 has its own, so a bar's sign is visible."""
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
    drawn = [row for row in chart.rows if row.ends]
    texts = [(f"  {row.name}", *chart.texts(row)) for row in drawn]
    titles = "", "lower", "upper", ""
    names, lower, upper, notes = (
        max(map(cell_len, each)) for each in zip(titles, *texts, strict=True)
    )
    names, notes = min(names, max(console.width // 3, 10)), min(notes, max(console.width // 4, 10))

    def table() -> Table:
        """Start a group's table. Headings span the page, so one table cannot hold all groups."""
        made = Table.grid(expand=True, padding=(0, 2))
        made.add_column(width=names, overflow="fold")
        made.add_column(width=lower, justify="right")
        made.add_column(width=upper, justify="right")
        made.add_column(ratio=1, min_width=12)
        made.add_column(width=notes)
        return made

    parts: list[Table | Text] = [group := table()]
    group.add_row(*titles[:3], axis, "")
    cells = iter(texts)
    for row in chart.rows:
        if row.ends:
            _, *figures, note = next(cells)
            name = Padding(row.name, (0, 0, 0, 2))
            group.add_row(name, *figures, _Bar(chart, row.kind, row.ends), note)
            continue
        style, gap = ("bold", "\n" * (len(parts) > 1)) if row.kind == "heading" else ("dim", "")
        parts += [Text(f"{gap}{row.name}  {row.note}".rstrip(), style), group := table()]
    console.print(chart.caption)
    console.print(Group(*parts))
    console.print()


def show_list(console: Console, title: str, lines: Iterable[str], style: str = "none") -> None:
    """Print a title, its bullets and an empty line, or nothing if there are no bullets."""
    bullets = Table.grid(padding=(0, 1))
    bullets.add_column()
    bullets.add_column(overflow="fold")
    for line in lines:
        bullets.add_row("-", for_command_line(line), style=style)
    if bullets.row_count:
        console.print(title, style="bold")
        console.print(bullets)
        console.print()
