"""A comparison, or what a report leads with: the answer, its picture, and what it rests on."""

import re
from collections.abc import Sequence

from ctpsrl_client.display import comparison_view as view
from ctpsrl_client.display.chart_html import chart_html
from ctpsrl_client.display.documents import listed
from ctpsrl_client.display.gamma_picture import gamma_picture
from ctpsrl_client.display.markup import Html, joined, tag
from ctpsrl_client.messages import render
from ctpsrl_client.spellings import Interface
from ctpsrl_client.types import Comparison, Lead

# A full stop within a quoted label ends nothing.
_FIRST_SENTENCE = re.compile(r"""(?:'[^']*'|"[^"]*"|[^.]|\.(?! ))*+\.""")


def comparison_html(found: Comparison, interface: Interface) -> Html:
    sides = f"{found['policy']['name']} against {found['against']['name']}"
    verdict = tag("b", found["verdict"].capitalize(), class_=f"verdict is-{found['verdict']}")
    difference, grounds = chart_html(view.difference_chart(found)), _grounds(found, interface)
    return joined(
        tag(
            "div",
            tag("p", verdict, " ", sides),
            _statement(render(found["statement"], interface)),
            data_told="",
        ),
        difference,
        _beside(found, grounds) if found["curve"] else (grounds, _yardsticks(found)),
        chart_html(view.sides_chart(found)),
        chart_html(view.items_chart(found)) if found["items"] else None,
        _policies([found]),
    )


def lead_html(lead: Lead, interface: Interface, links: Sequence[str | None] = ()) -> Html:
    """`links` has an address, or None, for each of the comparisons."""
    answer, grounds = _statement(render(lead["answer"], interface), ""), _grounds(lead, interface)
    if not (picks := lead["comparisons"]):
        return joined(answer, grounds)
    chart = chart_html(view.picks_chart(picks, links))
    if picks[0]["curve"]:
        return joined(answer, _beside(picks[0], grounds), chart, _policies(picks))
    return joined(answer, chart, grounds, _policies(picks), _yardsticks(picks[0]))


def _statement(text: str, told: str | None = None) -> Html:
    first = found[0] if (found := _FIRST_SENTENCE.match(text)) else text
    return tag("p", tag("strong", first), text[len(first) :], class_="statement", data_told=told)


def _grounds(found: Comparison | Lead, interface: Interface) -> Html:
    return joined(
        listed("Warnings", [render(each, interface) for each in found["warnings"]], "warnings"),
        listed("This assumes", [render(each["text"], interface) for each in found["assumptions"]]),
    )


def _beside(found: Comparison, grounds: Html) -> Html:
    parts = gamma_picture(found), tag("div", grounds, class_="grounds"), _yardsticks(found)
    return tag("div", parts, class_="picture-and-grounds")


def _yardsticks(found: Comparison) -> Html:
    return listed("To judge gamma by", [each.text for each in view.yardsticks(found)])


def _policies(comparisons: Sequence[Comparison]) -> Html:
    return joined(listed(title, lines) for title, lines in view.policies_in(comparisons))
