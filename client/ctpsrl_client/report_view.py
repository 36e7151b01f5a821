"""Which parts of a report are drawn, and how: shared by the terminal, picture and notebook."""

import math
from dataclasses import dataclass

from ctpsrl_client.types import ActionValue, LoggedValue, ObservationReport, Report

OBSERVATIONS_SHOWN = 10
ACTIONS_SHOWN = 6
_DATASETS_NAMED = 5


@dataclass(frozen=True)
class Group:
    """One observation: its best actions, and what its largest datasets earned."""

    title: str
    verdict: str
    actions: list[tuple[ActionValue, list[str]]]
    earned: list[tuple[LoggedValue, float]]
    left_out: str


@dataclass(frozen=True)
class View:
    title: str
    quantity: str
    # What a logged policy did with its mean: earned it or, where lower is better, cost it.
    verb: str
    groups: list[Group]
    low: float
    high: float
    left_out: str

    def number(self, value: float) -> str:
        """With the same decimals everywhere: enough to tell a thousandth of the axis."""
        decimals = max(0, 3 - math.ceil(math.log10(self.high - self.low)))
        return f"{value:z,.{decimals}f}"


def view_of(name: str, report: Report, observations: int | None, actions: int | None) -> View:
    """At most so many `observations`, with so many `actions` each: those that matter most."""
    items = report["items"]
    chosen = sorted(range(len(items)), key=lambda index: _weight(items[index]), reverse=True)
    is_gain, horizon = report["goal"] == "max", report["horizon"]
    groups = [_group(items[index], actions, is_gain) for index in sorted(chosen[:observations])]
    ends = [value for group in groups for _, value in group.earned]
    ends += [end for g in groups for each, _ in g.actions for end in (each["lower"], each["upper"])]
    low, high = min(ends), max(ends)
    margin = 0.0 if high - low > 1e-9 * max(abs(high), 1) else 0.5
    left_out = ""
    if len(groups) < len(items):
        left_out = (
            f"These are {len(groups):,} of {len(items):,} observations: those with a conflict, "
            "then those with the most lines."
        )
    datasets = ", ".join(map(repr, report["datasets"][:_DATASETS_NAMED])) or "no logs"
    if (more := len(report["datasets"]) - _DATASETS_NAMED) > 0:
        datasets += f" and {more:,} more"
    steps = f"return from step {report['step']} of horizon {horizon}"
    better = "higher" if is_gain else "lower"
    return View(
        f"{name}: {datasets}, at confidence {report['confidence']:g}",
        f"Mean {'reward' if horizon == 1 else steps} ({better} is better)",
        "earned" if is_gain else "cost",
        groups,
        low - margin,
        high + margin,
        left_out,
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _lines(item: ObservationReport) -> int:
    return sum(action["rows"] for action in item["actions"])


def _weight(item: ObservationReport) -> tuple[bool, int]:
    return any(action["conflict"] for action in item["actions"]), _lines(item)


def _group(item: ObservationReport, most: int | None, is_gain: bool) -> Group:
    def notes(action: ActionValue) -> list[str]:
        holds = {
            "safe": action["action"] == item["safe_action"],
            "ruled out": action["ruled_out"],
            "conflict": action["conflict"],
        }
        return [note for note in holds if holds[note]]

    def rank(action: ActionValue) -> tuple[bool, bool, float, float]:
        is_safe = action["action"] == item["safe_action"]
        lower, upper = action["lower"], action["upper"]
        return is_safe, action["conflict"], *((lower, upper) if is_gain else (-upper, -lower))

    ranked = sorted(item["actions"], key=rank, reverse=True)
    shown, rest = ranked[:most], ranked[most or len(ranked) :]
    largest = sorted(item["logged"], key=lambda each: each["rows"], reverse=True)
    earned = [(each, each["earned"]) for each in largest if each["earned"] is not None]
    left_out = []
    if rest:
        gone = sum(action["ruled_out"] for action in rest)
        left_out.append(_counted(len(rest), "more action") + f", {gone:,} ruled out" * (gone > 0))
    if most and len(earned) > most:
        left_out.append(_counted(len(earned) - most, "more dataset"))
    verdict = "decided" if item["decided"] else "open"
    return Group(
        item["observation"],
        f"{verdict}, {_counted(_lines(item), 'line')}",
        [(action, notes(action)) for action in shown],
        sorted(earned[:most], key=lambda pair: pair[0]["dataset"]),
        "and " + " and ".join(left_out) if left_out else "",
    )
