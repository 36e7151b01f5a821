"""Render a stored policy as HTML: its verdict, gains, rules and assumptions."""

from ctpsrl_client.display import policy_view as view
from ctpsrl_client.display.answer_html import caveats_html, first_sentence_bold
from ctpsrl_client.display.chart_html import chart_html
from ctpsrl_client.display.documents import Document
from ctpsrl_client.display.gain_picture import gain_picture
from ctpsrl_client.display.markup import Html, joined, tag
from ctpsrl_client.messages import render
from ctpsrl_client.spellings import Interface
from ctpsrl_client.types import PolicyInfo, PolicyRule

_OUT_OF_DATE = "The logs or the problem have changed since this policy was fitted."


def policy_document(problem: str, policy: PolicyInfo, interface: Interface) -> Document:
    notice = tag("p", _OUT_OF_DATE, class_="warnings") if policy["out_of_date"] else None
    body = joined(notice, policy_html(policy, interface))
    return Document(f"{problem}: the policy {policy['name']!r}", body)


def policy_html(policy: PolicyInfo, interface: Interface) -> Html:
    verdict, gains, curve = view.verdict_of(policy), view.gains_chart(policy), policy["curve"]
    badge = tag("b", verdict.title, class_=f"verdict is-{verdict.kind}")
    text, later = view.split_statement(policy, interface)
    statement = tag("strong", verdict.recommendation), " ", text
    more = tag("summary", "The other gains in words"), tag("ul", [tag("li", s) for s in later])
    folded = tag("details", more, class_="more") if later else None
    return joined(
        tag("div", tag("p", badge), tag("p", statement, class_="statement")),
        tag("div", chart_html(gains), folded) if gains else None,
        _rules(policy, interface) if policy["rules"] else _model(policy),
        curve and gain_picture(curve, policy["goal"], view.is_robust(policy)),
        caveats_html({**policy, "statement": text}, interface),
        tag("p", view.basis_of(policy), class_="aside"),
    )


def _rules(policy: PolicyInfo, interface: Interface) -> Html:
    rules = policy["rules"]
    order = view.about_rules(policy)
    charts = [
        chart_html(view.rule_chart(policy, number, rule))
        for number, rule in enumerate(rules, 1)
        if rule["values"]
    ]
    return tag(
        "section",
        tag("h2", "Rules"),
        order and tag("p", order, class_="aside"),
        tag("ol", [_rule(rule, interface) for rule in rules]),
        charts
        and tag("details", tag("summary", "The intervals of these figures"), charts, class_="more"),
        class_="rules",
    )


def _rule(rule: PolicyRule, interface: Interface) -> Html:
    bars = [
        tag("rect", width=f"{share:.2%}", height="100%", class_=kind)
        for share, kind in ((1, "all"), (rule["share"], "share"))
    ]
    sentences = first_sentence_bold(render(rule["statement"], interface))
    return tag("li", sentences, tag("svg", bars, width="100%", height=4, aria_hidden="true"))


def _model(policy: PolicyInfo) -> Html:
    text = "This policy is a model, which has no rules to read. It chooses an action for each case"
    columns = [(", " if k else " from ", tag("bdi", c)) for k, c in enumerate(policy["columns"])]
    return tag("section", tag("h2", "Model"), tag("p", text, columns, "."))
