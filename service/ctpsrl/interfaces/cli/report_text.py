"""Terminal output of a report or a comparison: the answer, its chart, and then the details."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import Console

from ctpsrl.interfaces.cli.chart_text import show_chart, show_list
from ctpsrl.interfaces.cli.diagnostics_text import show_diagnostics
from ctpsrl.interfaces.cli.terminal import for_command_line
from ctpsrl_client.display import comparison_view
from ctpsrl_client.display.report_html import comparison_title
from ctpsrl_client.display.report_view import View, conflicts_in
from ctpsrl_client.types import Comparison, Lead, Report


def show_report(
    console: Console, view: View, report: Report, all_advice: bool = False, show_all: bool = False
) -> None:
    _show_answer(console, view.title, report["answer"])
    picks = report["comparisons"]
    if picks and picks[0]["curve"]:
        show_chart(console, comparison_view.difference_chart(picks[0], with_curve=True))
    elif picks:
        show_chart(console, comparison_view.picks_chart(picks))
    _show_caveats(console, report)
    if picks[1:] and picks[0]["curve"]:
        show_chart(console, comparison_view.picks_chart(picks))
    _show_details(console, picks, show_all)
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
    show_diagnostics(console, found)
    show_chart(console, comparison_view.sides_chart(found))
    if found["items"]:
        show_chart(console, comparison_view.items_chart(found))
    _show_details(console, [found], show_all=True)


def _show_answer(console: Console, title: str, answer: str) -> None:
    console.print(f"{title}\n")
    console.print(f"{for_command_line(answer)}\n", style="bold")


def _show_caveats(console: Console, found: Comparison | Lead) -> None:
    show_list(console, "Warnings", comparison_view.warnings_beside(found), "yellow")
    show_list(console, "This assumes", [each["text"] for each in found["assumptions"]])


def _policy_lines(places: Mapping[str, Sequence[str]], most: int | None) -> Iterator[str]:
    for action, observations in places.items():
        yield from (f"{each}: {action}" for each in observations[:most])
        if most and (more := len(observations[most:])):
            yield f"and {more:,} more, which --all lists: {action}"


def _show_details(console: Console, comparisons: Sequence[Comparison], show_all: bool) -> None:
    most = None if show_all else comparison_view.OBSERVATIONS_NAMED
    for title, places in comparison_view.policies_in(comparisons):
        show_list(console, title, _policy_lines(places, most))
    known = [each.text for first in comparisons[:1] for each in comparison_view.yardsticks(first)]
    show_list(console, "To judge gamma by", known)
