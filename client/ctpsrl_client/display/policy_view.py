"""Choose what to show of a stored policy: its verdict, its settings and its charts."""

from collections.abc import Iterator
from typing import NamedTuple

from ctpsrl_client.display.charts import Chart, Kind, Row, counted
from ctpsrl_client.display.comparison_view import difference_row, robustness
from ctpsrl_client.display.report_view import direction, gamma_text
from ctpsrl_client.display.scales import gamma_figure, percent
from ctpsrl_client.messages import render
from ctpsrl_client.spellings import Interface
from ctpsrl_client.types import GainCurve, PolicyGain, PolicyInfo, PolicyRule


class Verdict(NamedTuple):
    title: str
    kind: Kind
    recommendation: str


def verdict_of(policy: PolicyInfo) -> Verdict:
    gain, best = policy["gain"]["against_logs"], _best_untargeted(policy)
    if is_robust(policy):
        if gain["verdict"] != "better":
            return Verdict("No change is shown to help", "open", "Keep deciding as today.")
        bias = f"hidden bias is within a gamma of {gamma_figure(policy['gamma'] or 1)}"
        return Verdict("Better than today", "better", f"Use this policy, if {bias}.")
    if best and policy["targeting"] == "helps":
        caveat = f" It is still worse than {gain['name']}." * (gain["verdict"] == "worse")
        advice = f"Use this policy rather than {best['name']}.{caveat}"
        return Verdict("Targeting helps", "better", advice)
    if policy["targeting"] == "helps_without_bias":
        advice = "Test this policy before you rely on it, or fit it with a gamma."
        return Verdict("Helps if there is no hidden bias", "open", advice)
    advice = f"Recommended: {best['name']}" if best else "No policy can be recommended"
    if best and not policy["recommended"]:
        advice = f"Use this policy rather than {best['name']}"
    condition = ", if there is no hidden bias" * bool(best and gain["without_bias"])
    return Verdict("Targeting is not shown to help", "open", f"{advice}{condition}.")


def split_statement(policy: PolicyInfo, interface: Interface) -> tuple[str, list[str]]:
    """Return the statement with only the first of its gains, and the sentences of the others."""
    text, gains = render(policy["statement"], interface), policy["gain"]
    told = {
        render(g["statement"], interface) for g in (gains["of_recommended"], *_own(policy)) if g
    }
    later = sorted((each for each in told if each in text), key=text.index)[1:]
    for each in later:
        text = text.replace(f" {each}", "")
    return text, later


def recommended_instead(policy: PolicyInfo) -> str | None:
    """Return the name of the untargeted policy that is recommended, unless the policy is that."""
    best = _best_untargeted(policy)
    targets = policy["form"] == "model" or any(rule["when"] for rule in policy["rules"])
    return (
        best["name"]
        if best and policy["recommended"] and targets and not _is_nothing(best)
        else None
    )


def about_rules(policy: PolicyInfo) -> str:
    """Say how to read the rules, if that needs saying."""
    text = "A case gets the action of the first rule that it meets. " * (len(policy["rules"]) > 1)
    if instead := recommended_instead(policy):
        text += f"These rules are not shown to beat {instead}, so they may only reflect chance. "
        text += "A depth of 0 gives a policy that does not target."
    return text.strip()


def _own(policy: PolicyInfo) -> list[PolicyGain | None]:
    gains = policy["gain"]
    return [gains["against_random"], gains["against_best_action"], gains["against_logs"]]


def _best_untargeted(policy: PolicyInfo) -> PolicyGain | None:
    return policy["gain"]["against_random"] or policy["gain"]["against_best_action"]


def _is_nothing(gain: PolicyGain) -> bool:
    return gain["lower"] == gain["upper"] == 0


def is_robust(policy: PolicyInfo) -> bool:
    """Return whether `gamma` shaped the policy. It has no effect without a confounded log."""
    is_confounded = policy["unchanged"] or policy["gain"]["against_logs"]["without_bias"]
    return bool(policy["gamma"] and is_confounded)


def basis_of(policy: PolicyInfo) -> str:
    """Describe the limit, and the rows behind the policy and its figures."""
    text = (
        f"The policy was learned from {counted(policy['training_rows'], 'row')}, and judged on "
        f"{policy['held_out_rows']:,} others."
    )
    if policy["costs"]:
        text += f" Its mean cost is {policy['mean_cost']:.3g} a case."
    limit = policy["limit"] or {}
    if "cost" in limit:
        text += f" The limit on that cost is {limit['cost']:g}."
    elif limit:
        actions = " or ".join(map(repr, limit["actions"]))
        text += f" At most {100 * limit['share']:g}% of the cases may get {actions}."
    return text


def gains_chart(policy: PolicyInfo) -> Chart | None:
    """Chart the gains. If none has a verdict under hidden bias, show them without it."""
    best, recommended = _best_untargeted(policy), policy["gain"]["of_recommended"]
    named = {"The policy": _own(policy)}
    if best and recommended:
        named = {best["name"]: [recommended], **named}
    groups = {name: [g for g in each if g and not _is_nothing(g)] for name, each in named.items()}
    listed = [gain for each in groups.values() for gain in each]
    confounded = [gain for gain in listed if gain["without_bias"]]
    is_unbiased = not is_robust(policy) and all(g["verdict"] == "open" for g in confounded)

    def rows() -> Iterator[Row]:
        for name, each in groups.items():
            yield from [Row(name, "heading")] if each else []
            for gain in each:
                shown = (is_unbiased and gain["without_bias"]) or gain
                yield difference_row(f"against {gain['name']}", shown, robustness(gain, shown))

    caption = f"Differences in {policy['quantity']} ({direction(policy['goal'])}; 95% intervals)"
    if confounded:
        asked = gamma_text(policy["gamma"]) if policy["gamma"] else "hidden bias as declared"
        caption += ", if there were no hidden bias" if is_unbiased else f", with {asked}"
    return Chart(f"{caption}:", [*rows()], is_difference=True) if listed else None


def rule_chart(policy: PolicyInfo, number: int, rule: PolicyRule) -> Chart:
    """Chart what each action earns in a rule's cases. The rule's own action comes first."""
    notes = {None: "the rule's choice", "better": "worse", "worse": "better", "open": "open"}
    rows = [
        Row(
            each["action"],
            "ruled-out" if each["verdict"] == "better" else "open",
            (each["lower"], each["upper"]),
            notes[each["verdict"]],
            each["estimate"],
        )
        for each in rule["values"]
    ]
    return Chart(f"Rule {number}: {policy['quantity']} with each action", rows)


def curve_chart(curve: GainCurve, goal: str) -> Chart:
    rows = [
        Row(percent(at["share"]), "open", (at["lower"], at["upper"]), "", at["estimate"])
        for at in curve["points"]
        if at["share"]
    ]
    return Chart(f"The change at each share ({direction(goal)}):", rows, is_difference=True)
