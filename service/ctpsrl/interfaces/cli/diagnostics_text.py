"""A comparison's overlap and balance in the terminal."""

import math
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from ctpsrl_client.display import diagnostics_view as view
from ctpsrl_client.display.charts import counted
from ctpsrl_client.types import Comparison

# The second set is for terminals that have only ASCII. Only an empty bin gets the first glyph.
_LEVELS = "·▁▂▃▄▅▆▇█", ".12345678"
_HISTOGRAM_WIDTH = 40
_COLUMNS_SHOWN = 5


def show_diagnostics(console: Console, comparison: Comparison) -> None:
    if summary := view.overlap_summary(comparison):
        console.print("Overlap", style="bold")
        console.print(summary)
        if histogram := view.histogram_of(comparison):
            console.print(_histogram(histogram, _LEVELS[console.options.ascii_only]))
        console.print()
    if rows := view.imbalances(comparison):
        console.print("Balance", style="bold")
        console.print(view.balance_summary(rows))
        console.print(_balance(rows))
        console.print()


def _histogram(histogram: view.Histogram, levels: str) -> Table:
    each_bin = max(_HISTOGRAM_WIDTH // len(histogram.bins), 1)
    table = Table.grid(padding=(0, 2))
    table.add_column(overflow="fold")
    table.add_column(no_wrap=True)
    low, *_, high = histogram.edges
    table.add_row(histogram.axis_title, low + high.rjust(each_bin * len(histogram.bins) - len(low)))
    for name, counts in histogram.sides:
        heights = (math.ceil((len(levels) - 1) * count / max(*counts, 1)) for count in counts)
        table.add_row(name, "".join(levels[height] * each_bin for height in heights))
    return table


def _balance(rows: Sequence[view.Imbalance]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(overflow="fold")
    table.add_column(justify="right")
    table.add_column(justify="right")
    table.add_row("", "before", "after")
    for row in rows[:_COLUMNS_SHOWN]:
        style = "yellow" if row.is_left else "none"
        table.add_row(f"  {row.name}", f"{row.before:.2f}", f"{row.after:.2f}", style=style)
    if rest := rows[_COLUMNS_SHOWN:]:
        before, after = max(each.before for each in rest), max(each.after for each in rest)
        name = f"  {counted(len(rest), 'more column')}, at most"
        table.add_row(name, f"{before:.2f}", f"{after:.2f}")
    return table
