"""Render a whole report or comparison as an HTML document."""

from ctpsrl_client.display.answer_html import comparison_html, lead_html
from ctpsrl_client.display.chart_html import chart_html
from ctpsrl_client.display.documents import Document, listed
from ctpsrl_client.display.markup import joined, tag
from ctpsrl_client.display.report_view import View, conflicts_in, title_of
from ctpsrl_client.messages import render
from ctpsrl_client.spellings import Interface
from ctpsrl_client.types import Comparison, Report


def report_document(view: View, report: Report, interface: Interface) -> Document:
    left_out = view.left_out and tag("p", view.left_out, class_="aside")
    more = [tag("li", render(each, interface)) for each in report["more_advice"]]
    body = joined(
        lead_html(report, interface),
        tag("section", tag("h2", "Each action's bounds"), chart_html(view.bars), left_out),
        listed("Conflicts", conflicts_in(report)),
        listed("Advice", [render(each, interface) for each in report["advice"]]),
        tag("details", tag("summary", "More advice"), tag("ul", more)) if more else "",
    )
    return Document(view.title, body)


def comparison_document(name: str, comparison: Comparison, interface: Interface) -> Document:
    return Document(comparison_title(name, comparison), comparison_html(comparison, interface))


def comparison_title(name: str, comparison: Comparison) -> str:
    title = title_of(name, comparison["datasets"], comparison["confidence"], comparison["gamma"])
    return title + ", allowing for repeated checks" * comparison["sequential"]
