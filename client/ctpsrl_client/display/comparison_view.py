"""Build the charts that accompany the service's statement of a comparison."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ctpsrl_client.display.charts import Chart, Kind, Row, counted
from ctpsrl_client.display.report_view import direction, gamma_text
from ctpsrl_client.types import Comparison, Difference, GammaInterval

_CURVE_ROWS = 5
_RECORDED_SHOWN = 3
_OBSERVATIONS_NAMED = 6


@dataclass(frozen=True)
class Yardstick:
    """A bias that is known to exist, which helps the user to judge whether a gamma is plausible."""

    gamma: float
    is_recorded: bool
    name: str
    text: str


def difference_caption(comparison: Comparison) -> str:
    names = f"{comparison['policy']['name']} minus {comparison['against']['name']}"
    return f"{_quantity(comparison)} of {names} ({direction(comparison['goal'])})"


def difference_chart(comparison: Comparison, *, with_curve: bool = False) -> Chart:
    """Chart the difference at the requested gamma, and at other gammas for comparison."""
    unbiased = comparison["without_bias"]
    rows = [_row(_asked_name(comparison), comparison)]
    if with_curve and comparison["curve"]:
        point = asked_point(comparison)
        by_gamma = dict(_curve_rows(comparison)) | {point["gamma"] if point else math.inf: rows[0]}
        rows = [by_gamma[gamma] for gamma in sorted(by_gamma)]
    elif unbiased and comparison["gamma"] != 1:
        rows.insert(0, _row(gamma_text(1), unbiased))
    return Chart(f"{difference_caption(comparison)}:", rows, is_difference=True)


def sides_chart(comparison: Comparison) -> Chart:
    sides = comparison["policy"], comparison["against"]
    rows = [Row(s["name"], "open", (s["lower"], s["upper"]), "", s["estimate"]) for s in sides]
    caption = (
        f"{_quantity(comparison)} of each side. These may overlap where the difference is clear:"
    )
    return Chart(caption, rows)


def items_chart(comparison: Comparison) -> Chart:
    unit = "row" if comparison["horizon"] == 1 else "episode"
    rows = [
        _row(each["observation"], each, f", {counted(each['rows'], unit)}")
        for each in comparison["items"]
    ]
    caption = "The difference in each group. These intervals are wider, so that all hold together:"
    return Chart(caption, rows, is_difference=True)


def picks_chart(picks: Sequence[Comparison], links: Sequence[str | None] = ()) -> Chart:
    """Chart a report's comparisons. If none has a verdict, show them without hidden bias."""
    is_unbiased = all(each["verdict"] == "open" and each["without_bias"] for each in picks)
    by_policy: dict[str, list[Row]] = {}
    for comparison, link in zip(picks, links or [None] * len(picks), strict=True):
        shown = (is_unbiased and comparison["without_bias"]) or comparison
        note, unbiased, limit = "", comparison["without_bias"], comparison["breakdown_gamma"]
        if unbiased and limit:
            other = "" if unbiased["verdict"] == shown["verdict"] else f"; {unbiased['verdict']}"
            note = f"{other} up to gamma {limit:g}"
        row = _row(f"against {comparison['against']['name']}", shown, note, link)
        by_policy.setdefault(comparison["policy"]["name"], []).append(row)
    rows = [row for name, own in by_policy.items() for row in (Row(name, "heading"), *own)]
    caption = f"Differences in {_quantity(picks[0]).lower()} ({direction(picks[0]['goal'])})"
    caption += ", if there were no hidden bias:" if is_unbiased else ":"
    return Chart(caption, rows, is_difference=True)


def yardsticks(comparison: Comparison) -> list[Yardstick]:
    recorded = [
        Yardstick(
            each["gamma"],
            True,
            each["column"],
            f"The recorded column {each['column']!r} amounts to {each['gamma']:g}, in the odds "
            f"that {each['dataset']!r} gave {each['action']!r} where {each['where']}.",
        )
        for each in comparison["recorded_gammas"][:_RECORDED_SHOWN]
    ]
    least = [
        Yardstick(
            gamma,
            False,
            each["dataset"],
            f"The {each['source']} outcomes show a gamma of at least {gamma:g} in "
            f"{each['dataset']!r}.",
        )
        for each in comparison["least_gammas"]
        if (gamma := each["gamma"]) and gamma > 1
    ]
    return recorded + least


def policies_in(comparisons: Sequence[Comparison]) -> Iterator[tuple[str, list[str]]]:
    """Yield a title and the action at each observation, for each policy whose name lacks them."""
    sides = [side for each in comparisons for side in (each["policy"], each["against"])]
    for name, given in {side["name"]: side["side"] for side in sides}.items():
        places: dict[str, list[str]] = {}
        if isinstance(given, Mapping) and not name.endswith(")"):
            for observation, action in given.get("actions", {}).items():
                places.setdefault(action, []).append(observation)
        if places:
            yield f"What {name} does", list(_action_lines(places))


def verdict_at(comparison: Comparison, point: GammaInterval) -> Kind:
    if point["lower"] <= 0 <= point["upper"]:
        return "open"
    return "better" if (point["lower"] > 0) == (comparison["goal"] == "max") else "worse"


def asked_point(comparison: Comparison) -> GammaInterval | None:
    """Return the curve's point at the requested or declared gamma, if there is one."""
    gamma, ends = comparison["gamma"], (comparison["lower"], comparison["upper"])
    if gamma:
        return next((each for each in comparison["curve"] if each["gamma"] == gamma), None)
    return next(
        (each for each in comparison["curve"] if (each["lower"], each["upper"]) == ends), None
    )


def _asked_name(comparison: Comparison) -> str:
    unbiased = comparison["without_bias"]
    if not unbiased:
        return "difference"
    if comparison["gamma"]:
        return gamma_text(comparison["gamma"])
    is_limited = any(each["code"] == "limited_bias" for each in comparison["assumptions"])
    is_same = (unbiased["lower"], unbiased["upper"]) == (comparison["lower"], comparison["upper"])
    return "gamma as declared" if is_limited or is_same else gamma_text(math.inf)


def _action_lines(observations_by_action: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for action, observations in observations_by_action.items():
        yield from (f"{each}: {action!r}" for each in observations[:_OBSERVATIONS_NAMED])
        if more := len(observations[_OBSERVATIONS_NAMED:]):
            yield f"and {more:,} more: {action!r}"


def _quantity(comparison: Comparison) -> str:
    return "Mean reward" if comparison["horizon"] == 1 else "Mean return"


def _row(name: str, difference: Difference, note: str = "", link: str | None = None) -> Row:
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
