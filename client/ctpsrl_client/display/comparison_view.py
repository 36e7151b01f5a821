"""What is shown of a comparison. Its sentences are the service's, and these are their charts."""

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
    """A bias that is known to exist, by which to judge a gamma."""

    gamma: float
    is_recorded: bool
    name: str
    text: str


def difference_caption(found: Comparison) -> str:
    names = f"{found['policy']['name']} less {found['against']['name']}"
    return f"{_quantity(found)} of {names} ({direction(found['goal'])})"


def difference_chart(found: Comparison, *, with_curve: bool = False) -> Chart:
    """As it was asked for, among what it would be with other limits on the bias."""
    unbiased = found["without_bias"]
    rows = [_row(_asked_name(found), found)]
    if with_curve and found["curve"]:
        point = asked_point(found)
        by_gamma = dict(_curve_rows(found)) | {point["gamma"] if point else math.inf: rows[0]}
        rows = [by_gamma[gamma] for gamma in sorted(by_gamma)]
    elif unbiased and found["gamma"] != 1:
        rows.insert(0, _row(gamma_text(1), unbiased))
    return Chart(f"{difference_caption(found)}:", rows, is_difference=True)


def sides_chart(found: Comparison) -> Chart:
    sides = found["policy"], found["against"]
    rows = [Row(s["name"], "open", (s["lower"], s["upper"]), "", s["estimate"]) for s in sides]
    caption = f"{_quantity(found)} of each side. These may overlap where the difference is clear:"
    return Chart(caption, rows)


def items_chart(found: Comparison) -> Chart:
    unit = "line" if found["horizon"] == 1 else "episode"
    rows = [
        _row(each["observation"], each, f", {counted(each['rows'], unit)}")
        for each in found["items"]
    ]
    caption = "The difference for each kind of case. The margins are wider, to hold all together:"
    return Chart(caption, rows, is_difference=True)


def picks_chart(picks: Sequence[Comparison], links: Sequence[str | None] = ()) -> Chart:
    """A report's comparisons. If hidden bias leaves all of them open, they are drawn without it."""
    is_unbiased = all(each["verdict"] == "open" and each["without_bias"] for each in picks)
    by_policy: dict[str, list[Row]] = {}
    for found, link in zip(picks, links or [None] * len(picks), strict=True):
        shown = (is_unbiased and found["without_bias"]) or found
        note, unbiased, limit = "", found["without_bias"], found["breakdown_gamma"]
        if unbiased and limit:
            other = "" if unbiased["verdict"] == shown["verdict"] else f"; {unbiased['verdict']}"
            note = f"{other} up to gamma {limit:g}"
        row = _row(f"against {found['against']['name']}", shown, note, link)
        by_policy.setdefault(found["policy"]["name"], []).append(row)
    rows = [row for name, own in by_policy.items() for row in (Row(name, "heading"), *own)]
    caption = f"Differences in {_quantity(picks[0]).lower()} ({direction(picks[0]['goal'])})"
    caption += ", if there were no hidden bias:" if is_unbiased else ":"
    return Chart(caption, rows, is_difference=True)


def yardsticks(found: Comparison) -> list[Yardstick]:
    recorded = [
        Yardstick(
            each["gamma"],
            True,
            each["column"],
            f"The recorded column {each['column']!r} amounts to {each['gamma']:g}, in the odds "
            f"that {each['dataset']!r} gave {each['action']!r} where {each['where']}.",
        )
        for each in found["recorded_gammas"][:_RECORDED_SHOWN]
    ]
    least = [
        Yardstick(
            gamma,
            False,
            each["dataset"],
            f"The {each['source']} outcomes show a gamma of at least {gamma:g} in "
            f"{each['dataset']!r}.",
        )
        for each in found["least_gammas"]
        if (gamma := each["gamma"]) and gamma > 1
    ]
    return recorded + least


def policies_in(comparisons: Sequence[Comparison]) -> Iterator[tuple[str, list[str]]]:
    """Each policy whose name does not spell it out: its name, and where it takes each action."""
    sides = [side for each in comparisons for side in (each["policy"], each["against"])]
    for name, given in {side["name"]: side["side"] for side in sides}.items():
        places: dict[str, list[str]] = {}
        if isinstance(given, Mapping) and not name.endswith(")"):
            for observation, action in given.get("actions", {}).items():
                places.setdefault(action, []).append(observation)
        if places:
            yield f"What {name} does", list(_places(places))


def verdict_at(found: Comparison, point: GammaInterval) -> Kind:
    if point["lower"] <= 0 <= point["upper"]:
        return "open"
    return "better" if (point["lower"] > 0) == (found["goal"] == "max") else "worse"


def asked_point(found: Comparison) -> GammaInterval | None:
    """The curve's point for the gamma that was tried or declared, if it has one."""
    gamma, ends = found["gamma"], (found["lower"], found["upper"])
    if gamma:
        return next((each for each in found["curve"] if each["gamma"] == gamma), None)
    return next((each for each in found["curve"] if (each["lower"], each["upper"]) == ends), None)


def _asked_name(found: Comparison) -> str:
    unbiased = found["without_bias"]
    if not unbiased:
        return "difference"
    if found["gamma"]:
        return gamma_text(found["gamma"])
    is_limited = any(each["code"] == "limited_bias" for each in found["assumptions"])
    is_same = (unbiased["lower"], unbiased["upper"]) == (found["lower"], found["upper"])
    return "gamma as declared" if is_limited or is_same else gamma_text(math.inf)


def _places(observations_by_action: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for action, observations in observations_by_action.items():
        yield from (f"{each}: {action!r}" for each in observations[:_OBSERVATIONS_NAMED])
        if more := len(observations[_OBSERVATIONS_NAMED:]):
            yield f"and {more:,} more: {action!r}"


def _quantity(found: Comparison) -> str:
    return "Mean reward" if found["horizon"] == 1 else "Mean return"


def _row(name: str, difference: Difference, note: str = "", link: str | None = None) -> Row:
    verdict, ends = difference["verdict"], (difference["lower"], difference["upper"])
    return Row(name, verdict, ends, verdict + note, difference["estimate"], link)


def _curve_rows(found: Comparison) -> Iterator[tuple[float, Row]]:
    curve, breakdown = found["curve"], found["breakdown_gamma"]
    # Outcomes have shown more bias than this, so the datasets disagree below it.
    least = max((each["gamma"] or 1 for each in found["least_gammas"]), default=1)
    even = {round(k * (len(curve) - 1) / (_CURVE_ROWS - 1)) for k in range(_CURVE_ROWS)}
    for index, point in enumerate(curve):
        if (gamma := point["gamma"]) == breakdown or index in even:
            kind = verdict_at(found, point)
            note = kind + ", just" * (gamma == breakdown)
            name = gamma_text(gamma) + " (refuted)" * (gamma < least)
            yield gamma, Row(name, kind, (point["lower"], point["upper"]), note)
