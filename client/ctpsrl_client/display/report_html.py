"""A report or a comparison as a whole: in a notebook, or as a file."""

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


def comparison_document(name: str, found: Comparison, interface: Interface) -> Document:
    return Document(comparison_title(name, found), comparison_html(found, interface))


def comparison_title(name: str, found: Comparison) -> str:
    title = title_of(name, found["datasets"], found["confidence"], found["gamma"])
    return title + ", for any number of looks" * found["sequential"]
