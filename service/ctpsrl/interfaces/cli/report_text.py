"""Terminal output of a report or a comparison: the answer, its chart, and then the details."""

from collections.abc import Sequence

from rich.console import Console

from ctpsrl.interfaces.cli.chart_text import show_chart, show_list
from ctpsrl.interfaces.cli.terminal import for_command_line
from ctpsrl_client.display import comparison_view
from ctpsrl_client.display.report_html import comparison_title
from ctpsrl_client.display.report_view import View, conflicts_in
from ctpsrl_client.types import Comparison, Lead, Report


def show_report(console: Console, view: View, report: Report, all_advice: bool = False) -> None:
    _show_answer(console, view.title, report["answer"])
    picks = report["comparisons"]
    if picks and picks[0]["curve"]:
        show_chart(console, comparison_view.difference_chart(picks[0], with_curve=True))
    elif picks:
        show_chart(console, comparison_view.picks_chart(picks))
    _show_caveats(console, report)
    if picks[1:] and picks[0]["curve"]:
        show_chart(console, comparison_view.picks_chart(picks))
    _show_details(console, picks)
    show_chart(console, view.bars)
    if view.left_out:
        console.print(f"{view.left_out} See others with --observation, --top or --all.\n")
    show_list(console, "Conflicts", conflicts_in(report))
    more = report["more_advice"]
    show_list(console, "Advice", report["advice"] + more * all_advice)
    if more and not all_advice:
        console.print(f"See {len(more)} more with --all-advice.")


def show_comparison(console: Console, name: str, found: Comparison) -> None:
    _show_answer(console, comparison_title(name, found), found["statement"])
    show_chart(console, comparison_view.difference_chart(found, with_curve=True))
    _show_caveats(console, found)
    show_chart(console, comparison_view.sides_chart(found))
    if found["items"]:
        show_chart(console, comparison_view.items_chart(found))
    _show_details(console, [found])


def _show_answer(console: Console, title: str, answer: str) -> None:
    console.print(f"{title}\n")
    console.print(f"{for_command_line(answer)}\n", style="bold")


def _show_caveats(console: Console, found: Comparison | Lead) -> None:
    show_list(console, "Warnings", found["warnings"], "yellow")
    show_list(console, "This assumes", [each["text"] for each in found["assumptions"]])


def _show_details(console: Console, comparisons: Sequence[Comparison]) -> None:
    for title, lines in comparison_view.policies_in(comparisons):
        show_list(console, title, lines)
    known = [each.text for first in comparisons[:1] for each in comparison_view.yardsticks(first)]
    show_list(console, "To judge gamma by", known)
