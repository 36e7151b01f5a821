"""Render a comparison or a report's headline as HTML, with its charts and assumptions."""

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

# A full stop inside a quoted label does not end the sentence.
_FIRST_SENTENCE = re.compile(r"""(?:'[^']*'|"[^"]*"|[^.]|\.(?! ))*+\.""")


def comparison_html(result: Comparison, interface: Interface) -> Html:
    sides = f"{result['policy']['name']} against {result['against']['name']}"
    verdict = tag("b", result["verdict"].capitalize(), class_=f"verdict is-{result['verdict']}")
    difference, caveats = chart_html(view.difference_chart(result)), _caveats(result, interface)
    return joined(
        tag(
            "div",
            tag("p", verdict, " ", sides),
            _statement(render(result["statement"], interface)),
            data_told="",
        ),
        difference,
        _with_picture(result, caveats) if result["curve"] else (caveats, _yardsticks(result)),
        chart_html(view.sides_chart(result)),
        chart_html(view.items_chart(result)) if result["items"] else None,
        _policies([result]),
    )


def lead_html(lead: Lead, interface: Interface, links: Sequence[str | None] = ()) -> Html:
    """Render a report's headline. `links` has a URL, or None, for each of its comparisons."""
    answer, caveats = _statement(render(lead["answer"], interface), ""), _caveats(lead, interface)
    if not (picks := lead["comparisons"]):
        return joined(answer, caveats)
    chart = chart_html(view.picks_chart(picks, links))
    if picks[0]["curve"]:
        return joined(answer, _with_picture(picks[0], caveats), chart, _policies(picks))
    return joined(answer, chart, caveats, _policies(picks), _yardsticks(picks[0]))


def _statement(text: str, told: str | None = None) -> Html:
    first = match[0] if (match := _FIRST_SENTENCE.match(text)) else text
    return tag("p", tag("strong", first), text[len(first) :], class_="statement", data_told=told)


def _caveats(result: Comparison | Lead, interface: Interface) -> Html:
    return joined(
        listed("Warnings", [render(each, interface) for each in result["warnings"]], "warnings"),
        listed("This assumes", [render(each["text"], interface) for each in result["assumptions"]]),
    )


def _with_picture(result: Comparison, caveats: Html) -> Html:
    parts = gamma_picture(result), tag("div", caveats, class_="grounds"), _yardsticks(result)
    return tag("div", parts, class_="picture-and-grounds")


def _yardsticks(result: Comparison) -> Html:
    return listed("To judge gamma by", [each.text for each in view.yardsticks(result)])


def _policies(comparisons: Sequence[Comparison]) -> Html:
    return joined(listed(title, lines) for title, lines in view.policies_in(comparisons))
