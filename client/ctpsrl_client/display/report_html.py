"""Render a whole report or comparison as an HTML document."""

from ctpsrl_client.display.answer_html import comparison_html, lead_html
from ctpsrl_client.display.chart_html import chart_html
from ctpsrl_client.display.documents import Document, listed
from ctpsrl_client.display.markup import Content, Html, joined, tag
from ctpsrl_client.display.report_view import View, conflicts_in, standings_of, title_of
from ctpsrl_client.messages import render
from ctpsrl_client.spellings import Interface
from ctpsrl_client.types import Comparison, Report


def standings_html(report: Report, link: Content = None) -> Html:
    """List the best or the open actions at the most important observations."""
    rows = [
        tag(
            "li",
            tag("bdi", each.observation),
            ": ",
            tag("span", "best" if each.decided else "open", class_="flag"),
            " ",
            tag("bdi", each.actions),
            class_="is-better" if each.decided else "is-open",
        )
        for each in standings_of(report)
    ]
    summary = report["summary"]
    parts = [tag("h2", "Best and open actions"), tag("ul", rows)]
    if len(rows) < summary["observations"]:
        totals = f"In all, {summary['decided']:,} of {summary['observations']:,} are decided. "
        parts.append(tag("p", totals, link, class_="aside"))
    return tag("section", parts, class_="standings") if rows else joined()


def report_document(view: View, report: Report, interface: Interface) -> Document:
    left_out = view.left_out and tag("p", view.left_out, class_="aside")
    more = [tag("li", render(each, interface)) for each in report["more_advice"]]
    bars = chart_html(view.bars) if view.bars.rows else tag("p", "Nothing matches the search.")
    body = joined(
        lead_html(report, interface, standings_html(report)),
        tag("section", tag("h2", "Each action's bounds"), bars, left_out),
        listed("Conflicts", conflicts_in(report, None)),
        listed("Advice", [render(each, interface) for each in report["advice"]]),
        tag("details", tag("summary", "More advice"), tag("ul", more)) if more else "",
    )
    return Document(view.title, body)


def comparison_document(name: str, comparison: Comparison, interface: Interface) -> Document:
    return Document(comparison_title(name, comparison), comparison_html(comparison, interface))


def comparison_title(name: str, comparison: Comparison) -> str:
    title = title_of(name, comparison["datasets"], comparison["confidence"], comparison["gamma"])
    return title + ", allowing for repeated checks" * comparison["sequential"]
