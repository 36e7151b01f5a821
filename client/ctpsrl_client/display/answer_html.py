"""Render a comparison or a report's headline as HTML, with its charts and assumptions."""

import re
from collections.abc import Mapping, Sequence

from ctpsrl_client.display import comparison_view as view
from ctpsrl_client.display.chart_html import chart_html
from ctpsrl_client.display.diagnostics_html import diagnostics_html
from ctpsrl_client.display.documents import listed
from ctpsrl_client.display.gamma_picture import gamma_picture
from ctpsrl_client.display.markup import Content, Html, joined, tag
from ctpsrl_client.messages import render
from ctpsrl_client.spellings import Interface
from ctpsrl_client.types import Comparison, Lead, PolicyInfo

# A full stop inside a quoted label does not end the sentence.
_FIRST_SENTENCE = re.compile(r"""(?:'(?:\\.|[^'\\])*'|"[^"]*"|[^.]|\.(?! ))*+\.""")


def comparison_html(result: Comparison, interface: Interface) -> Html:
    sides = f"{result['policy']['name']} against {result['against']['name']}{view.cases_of(result)}"
    statement = _statement(result["statement"], [result], interface)
    difference, caveats = chart_html(view.difference_chart(result)), caveats_html(result, interface)
    return joined(
        tag("div", tag("p", _badges(result), sides), statement, data_told=""),
        difference,
        _with_picture(result, caveats) if result["curve"] else (caveats, _yardsticks(result)),
        diagnostics_html(result),
        chart_html(view.sides_chart(result)),
        chart_html(view.items_chart(result)) if result["items"] else None,
        _policies([result]),
    )


def lead_html(
    lead: Lead, interface: Interface, standings: Content, links: Sequence[str | None] = ()
) -> Html:
    """Render a report's headline, with the `standings` of its actions directly below it.

    `links` has a URL, or None, for each of its comparisons.
    """
    picks, caveats = lead["comparisons"], caveats_html(lead, interface)
    answer = _statement(lead["answer"], picks[:1], interface, told=""), standings
    if not picks:
        return joined(answer, caveats)
    chart = chart_html(view.picks_chart(picks, links))
    if picks[0]["curve"]:
        return joined(answer, chart, _with_picture(picks[0], caveats), _policies(picks))
    return joined(answer, chart, caveats, _policies(picks), _yardsticks(picks[0]))


def _badges(result: Comparison) -> list[Content]:
    verdict, overlap = result["verdict"], result["overlap"]
    badges = [tag("b", verdict.capitalize(), class_=f"verdict is-{verdict}")]
    part = overlap["difference"]["verdict"] if overlap and overlap["difference"] else "open"
    if verdict == "open" and part != "open":
        text = f"{part.capitalize()} where both were tried"
        badges.append(tag("b", text, class_=f"flag is-{part}"))
    if any(each["code"] == "conflict" for each in result["causes"]):
        badges.append(tag("b", "Conflict", class_="flag is-conflict"))
    return [(badge, " ") for badge in badges]


def _statement(
    text: str, stated: Sequence[Comparison], interface: Interface, told: str | None = None
) -> Html:
    """Set the first sentence in bold, and mark each flaw of the logs that changed the answer."""
    causes = [render(cause["text"], interface) for each in stated for cause in each["causes"]]
    text = render(text, interface)
    pieces = re.split(f"({'|'.join(map(re.escape, causes))})", text) if causes else [text]
    parts: list[Content] = [tag("mark", each) if each in causes else each for each in pieces]
    for place, piece in enumerate(pieces):
        if piece.strip() and piece not in causes:
            parts[place] = first_sentence_bold(piece)
            break
    return tag("p", parts, class_="statement", data_told=told)


def first_sentence_bold(text: str) -> Html:
    first = match[0] if (match := _FIRST_SENTENCE.match(text)) else text
    return joined(tag("strong", first), text[len(first) :])


def caveats_html(result: Comparison | Lead | PolicyInfo, interface: Interface) -> Html:
    return joined(
        listed(
            "Warnings",
            [render(each, interface) for each in view.warnings_beside(result)],
            "warnings",
        ),
        listed("This assumes", [render(each["text"], interface) for each in result["assumptions"]]),
    )


def _with_picture(result: Comparison, caveats: Html) -> Html:
    parts = gamma_picture(result), tag("div", caveats, _yardsticks(result), class_="grounds")
    return tag("div", parts, class_="picture-and-grounds")


def _yardsticks(result: Comparison) -> Html:
    return listed("To judge gamma by", [each.text for each in view.yardsticks(result)])


def _policies(comparisons: Sequence[Comparison]) -> Html:
    return joined(_policy(title, places) for title, places in view.policies_in(comparisons))


def _policy(title: str, observations_by_action: Mapping[str, Sequence[str]]) -> Html:
    """List the action at every observation. An action with many of them is folded."""
    lines: list[Content] = []
    for action, observations in observations_by_action.items():
        if len(observations) <= view.OBSERVATIONS_NAMED:
            lines += [f"{each}: {action}" for each in observations]
            continue
        summary = tag("summary", f"In {len(observations):,} places: {action}")
        names = tag("ul", [tag("li", tag("bdi", each)) for each in observations], class_="places")
        lines.append(tag("details", summary, names))
    return listed(title, lines)
