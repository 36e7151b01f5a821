"""Build the charts that accompany the service's statement of a comparison."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ctpsrl_client.display.charts import Chart, Kind, Row, counted
from ctpsrl_client.display.naming import Naming, net_of_costs
from ctpsrl_client.display.report_view import direction, gamma_text
from ctpsrl_client.display.scales import gamma_figure, percent
from ctpsrl_client.types import Comparison, Difference, GammaInterval, Lead, PolicyGain, PolicyInfo

_CURVE_ROWS = 5
_RECORDED_SHOWN = 3
OBSERVATIONS_NAMED = 6


@dataclass(frozen=True)
class Yardstick:
    """A bias that is known to exist, which helps the user to judge whether a gamma is plausible."""

    gamma: float
    is_recorded: bool
    name: str
    text: str


def difference_caption(comparison: Comparison) -> str:
    names = f"{comparison['policy']['name']} minus {comparison['against']['name']}"
    names += cases_of(comparison)
    return f"{_quantity(comparison)}, {names} ({direction(comparison['goal'])})"


def cases_of(comparison: Comparison) -> str:
    """Return a clause that says which cases a comparison is about, or "" for all of them."""
    among = comparison["among"]
    if isinstance(among, Mapping):
        return f", among the cases that got {Naming.of(comparison).action(str(among['action']))}"
    return ", where both options were tried" * (among == "overlap")


def difference_chart(comparison: Comparison, *, with_curve: bool = False) -> Chart:
    """Chart the difference at the requested gamma, and at other gammas for comparison."""
    rows = _asked_rows(comparison, comparison, comparison["without_bias"])
    if with_curve and comparison["curve"]:
        point = asked_point(comparison)
        by_gamma = dict(_curve_rows(comparison)) | {point["gamma"] if point else math.inf: rows[-1]}
        rows = [by_gamma[gamma] for gamma in sorted(by_gamma)]
    overlap = comparison["overlap"]
    if overlap and overlap["difference"] and comparison["among"] != "overlap":
        heading = f"The {percent(overlap['share'])} of cases where both options were tried"
        own = _asked_rows(comparison, overlap["difference"], overlap["without_bias"])
        rows = [Row(heading, "heading"), *own, Row("Overall", "heading"), *rows]
    return Chart(f"{difference_caption(comparison)}:", rows, is_difference=True)


def sides_chart(comparison: Comparison) -> Chart:
    sides = comparison["policy"], comparison["against"]
    rows = [Row(s["name"], "open", (s["lower"], s["upper"]), "", s["estimate"]) for s in sides]
    caption = f"{_quantity(comparison)}, for each side{_under_bias(comparison)}"
    (_, highest_start), (lowest_end, _) = (
        sorted(s[end] for s in sides) for end in ("lower", "upper")
    )
    is_puzzling = comparison["verdict"] != "open" and highest_start <= lowest_end
    caption += (
        ". These overlap, but their difference is known more precisely:" if is_puzzling else ":"
    )
    return Chart(caption, rows)


def items_chart(comparison: Comparison) -> Chart:
    naming, unit = Naming.of(comparison), "row" if comparison["horizon"] == 1 else "episode"
    rows = [
        difference_row(naming.short(each["observation"]), each, f", {counted(each['rows'], unit)}")
        for each in comparison["items"]
    ]
    caption = (
        f"The difference in the largest groups{_under_bias(comparison)}. These all hold at once:"
    )
    return Chart(caption, rows, is_difference=True)


def picks_chart(picks: Sequence[Comparison], links: Sequence[str | None] = ()) -> Chart:
    """Chart a report's comparisons. If none has a verdict, show them without hidden bias."""
    is_unbiased = all(each["verdict"] == "open" and each["without_bias"] for each in picks)
    by_policy: dict[str, list[Row]] = {}
    for comparison, link in zip(picks, links or [None] * len(picks), strict=True):
        shown = (is_unbiased and comparison["without_bias"]) or comparison
        note = robustness(comparison, shown)
        own = by_policy.setdefault(comparison["policy"]["name"], [])
        own.append(difference_row(f"against {comparison['against']['name']}", shown, note, link))
        if shown["verdict"] == "open" and (overlap := comparison["overlap"]):
            name = f"in the {percent(overlap['share'])} where both were tried"
            part = overlap["without_bias"] if is_unbiased else overlap["difference"]
            own += [difference_row(name, part)] if part else []
    rows = [row for name, own in by_policy.items() for row in (Row(name, "heading"), *own)]
    caption = f"Differences in {_quantity(picks[0], 'mean')} ({direction(picks[0]['goal'])})"
    caption += ", if there were no hidden bias:" if is_unbiased else ":"
    return Chart(caption, rows, is_difference=True)


def robustness(found: Comparison | PolicyGain, shown: Difference) -> str:
    """Return the words after a verdict that say how much hidden bias it survives."""
    unbiased, limit = found["without_bias"], found["breakdown_gamma"]
    if not (unbiased and limit):
        return ""
    other = "" if unbiased["verdict"] == shown["verdict"] else f"; {unbiased['verdict']}"
    return f"{other} up to gamma {limit:g}"


def warnings_beside(result: Comparison | Lead | PolicyInfo) -> list[str]:
    """Return the warnings that the statement or the answer does not already give."""
    told = result.get("statement") or result.get("answer")
    return [each for each in result["warnings"] if each not in str(told)]


def yardsticks(comparison: Comparison) -> list[Yardstick]:
    naming, recorded = Naming.of(comparison), []
    for column in comparison["recorded_gammas"][:_RECORDED_SHOWN]:
        name = naming.columns.get(column["column"], column["column"])
        text = (
            f"If {name!r} had not been recorded, it would amount to a gamma of "
            f"{gamma_figure(column['gamma'])}: it changes the odds that {column['dataset']!r} gave "
            f"{naming.action(column['action'])} by that factor where {column['where']}."
        )
        recorded.append(Yardstick(column["gamma"], True, name, text))
    least = [
        Yardstick(
            gamma,
            False,
            each["dataset"],
            f"The {each['source']} outcomes show a gamma of at least {gamma_figure(gamma)} in "
            f"{each['dataset']!r}.",
        )
        for each in comparison["least_gammas"]
        if (gamma := each["gamma"]) and gamma > 1
    ]
    return recorded + least


def policies_in(comparisons: Sequence[Comparison]) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """Yield a title and each action's observations, for each policy whose name lacks them."""
    sides = [side for each in comparisons for side in (each["policy"], each["against"])]
    for name, given in {side["name"]: side["side"] for side in sides}.items():
        naming, places = Naming.of(comparisons[0]), dict[str, list[str]]()
        if isinstance(given, Mapping) and not name.endswith(")"):
            for observation, action in given.get("actions", {}).items():
                places.setdefault(naming.action(action), []).append(naming.short(observation))
            last = [{"action": given["otherwise"]}] if "otherwise" in given else []
            for number, rule in enumerate([*given["rules"], *last] if "rules" in given else (), 1):
                action = naming.action(rule["action"]) if rule["action"] else "as today"
                places.setdefault(action, []).append(f"{number}. {rule.get('when') or 'otherwise'}")
        if places:
            yield f"What {name} does", places


def verdict_at(comparison: Comparison, point: GammaInterval) -> Kind:
    if point["lower"] <= 0 <= point["upper"]:
        return "open"
    return "better" if (point["lower"] > 0) == (comparison["goal"] == "max") else "worse"


def asked_point(comparison: Comparison) -> GammaInterval | None:
    """Return the curve's point at the requested or declared gamma, if there is one."""
    gamma, ends = comparison["gamma"], (comparison["lower"], comparison["upper"])
    if gamma:
        return next((each for each in comparison["curve"] if each["gamma"] == gamma), None)
    # A declared gamma is known by its interval. Where the curve is flat, that does not tell which
    # gamma it is, and with no limit on the bias there is none to find.
    same = [each for each in comparison["curve"] if (each["lower"], each["upper"]) == ends]
    return (
        same[0] if len(same) == 1 and (same[0]["gamma"] == 1 or _is_limited(comparison)) else None
    )


def _is_limited(comparison: Comparison) -> bool:
    return any(each["code"] == "limited_bias" for each in comparison["assumptions"])


def _asked_rows(
    comparison: Comparison, asked: Difference, unbiased: Difference | None
) -> list[Row]:
    first = (
        [difference_row(gamma_text(1), unbiased)] if unbiased and comparison["gamma"] != 1 else []
    )
    return [*first, difference_row(_asked_name(comparison), asked)]


def _under_bias(comparison: Comparison) -> str:
    return f", with {_asked_name(comparison)}" if comparison["without_bias"] else ""


def _asked_name(comparison: Comparison) -> str:
    unbiased = comparison["without_bias"]
    if not unbiased:
        return "difference"
    if comparison["gamma"]:
        return gamma_text(comparison["gamma"])
    is_same = (unbiased["lower"], unbiased["upper"]) == (comparison["lower"], comparison["upper"])
    return "gamma as declared" if _is_limited(comparison) or is_same else gamma_text(math.inf)


def _quantity(comparison: Comparison, mean: str = "Mean") -> str:
    reward = Naming.of(comparison).column("reward")
    net = net_of_costs(comparison["goal"], comparison["costs"])
    if comparison["horizon"] > 1:
        reward = f"{reward} per episode" if comparison["metric"] else "return"
    return f"{mean} {reward}{net}"


def difference_row(
    name: str, difference: Difference, note: str = "", link: str | None = None
) -> Row:
    verdict, ends = difference["verdict"], (difference["lower"], difference["upper"])
    return Row(name, verdict, ends, verdict + note, difference["estimate"], link)


def _curve_rows(comparison: Comparison) -> Iterator[tuple[float, Row]]:
    curve, breakdown = comparison["curve"], comparison["breakdown_gamma"]
    # Randomised outcomes show at least this much bias, so a lower gamma is refuted.
    least = max((each["gamma"] or 1 for each in comparison["least_gammas"]), default=1)
    even = {round(k * (len(curve) - 1) / (_CURVE_ROWS - 1)) for k in range(_CURVE_ROWS)}
    for index, point in enumerate(curve):
        if (gamma := point["gamma"]) == breakdown or index in even:
            kind = verdict_at(comparison, point)
            note = kind + ", just" * (gamma == breakdown)
            name = gamma_text(gamma) + " (refuted)" * (gamma < least)
            yield gamma, Row(name, kind, (point["lower"], point["upper"]), note)
