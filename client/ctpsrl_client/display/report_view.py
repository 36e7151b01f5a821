"""Choose which of a report's intervals to show, and build their chart."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctpsrl_client.display.charts import Chart, Kind, Row, counted
from ctpsrl_client.types import ActionValue, ObservationReport, Report

OBSERVATIONS_SHOWN = 10
ACTIONS_SHOWN = 6
_DATASETS_NAMED = 5


@dataclass(frozen=True)
class View:
    title: str
    bars: Chart
    left_out: str


def view_of(
    name: str,
    report: Report,
    observations: int | None = OBSERVATIONS_SHOWN,
    actions: int | None = ACTIONS_SHOWN,
    out_of: int = 0,
) -> View:
    """Chart the most important `observations`, with at most `actions` actions for each.

    If the report holds only some of the problem's observations, `out_of` is their total number.
    """
    items = report["items"]
    chosen = sorted(range(len(items)), key=lambda index: _importance(items[index]), reverse=True)
    shown = [items[index] for index in sorted(chosen[:observations])]
    rows = [row for item in shown for row in _rows(report, item, actions)]
    left_out = ""
    if len(shown) < (total := out_of or len(items)):
        left_out = (
            f"These are {len(shown):,} of {total:,} observations: those with a conflict, "
            "then those with the most rows."
        )
    horizon = report["horizon"]
    steps = f"return from step {report['step']} of horizon {horizon}"
    quantity = f"Mean {'reward' if horizon == 1 else steps} ({direction(report['goal'])})"
    caption = f"{quantity}: each action's true value lies somewhere on its bar"
    if not report["confidence"]:
        caption = f"{quantity}: each action's bounds, ignoring sampling error"
    caption += "."
    if report["confidence"] and report["comparisons"]:
        caption += " All the bars hold at once, so they decide less than one comparison can."
    if any(map(_has_conflict, shown)):
        caption += " In a conflict the bar spans the datasets, and holds if any one is right."
    title = title_of(name, report["datasets"], report["confidence"], report["gamma"])
    return View(title, Chart(caption, rows), left_out)


def title_of(name: str, datasets: Sequence[str], confidence: float, gamma: float | None) -> str:
    named = ", ".join(map(repr, datasets[:_DATASETS_NAMED])) or "no logs"
    if (more := len(datasets) - _DATASETS_NAMED) > 0:
        named += f" and {more:,} more"
    tried = f", with {gamma_text(gamma)}" if gamma else ""
    return f"{name}: {named}, at confidence {confidence:g}{tried}"


def gamma_text(gamma: float) -> str:
    return {1: "no hidden bias", math.inf: "any hidden bias"}.get(gamma, f"gamma {gamma:g}")


def direction(goal: str) -> str:
    return f"{'higher' if goal == 'max' else 'lower'} is better"


def conflicts_in(report: Report, most: int = 10) -> list[str]:
    summary = report["summary"]
    lines = [
        f"{' and '.join(map(repr, each['datasets']))} disagree on the {each['table']} of "
        f"{each['action']!r} at {each['observation']!r}."
        for each in summary["conflicts"][:most]
    ]
    if more := summary["conflict_count"] - len(lines):
        lines.append(f"And {more:,} more.")
    return lines


def _logged_rows(item: ObservationReport) -> int:
    return sum(action["rows"] for action in item["actions"])


def _has_conflict(item: ObservationReport) -> bool:
    return any(action["conflict"] for action in item["actions"])


def _importance(item: ObservationReport) -> tuple[bool, int]:
    return _has_conflict(item), _logged_rows(item)


def _rows(report: Report, item: ObservationReport, most: int | None) -> Iterator[Row]:
    """Yield an observation's actions, with those ruled out last, and what each dataset earned."""
    is_gain, lines = report["goal"] == "max", _logged_rows(item)

    def is_safe(action: ActionValue) -> bool:
        # With no logged rows, the first action is "safe" only because it is first in the list.
        return action["action"] == item["safe_action"] and lines > 0

    def rank(action: ActionValue) -> tuple[float, ...]:
        lower, upper = action["lower"], action["upper"]
        gains = (lower, upper) if is_gain else (-upper, -lower)
        return is_safe(action), not action["ruled_out"], action["conflict"], *gains

    verdict = "decided" if item["decided"] else "open"
    yield Row(item["observation"], "heading", note=f"{verdict}, {counted(lines, 'row')}")
    ranked = sorted(item["actions"], key=rank, reverse=True)
    for action in ranked[:most]:
        kind: Kind = "safe" if is_safe(action) else "ruled-out" if action["ruled_out"] else "open"
        state = "ruled out" if action["ruled_out"] else "best" if item["decided"] else "open"
        notes = ["safe"] * is_safe(action) + [state] + ["conflict"] * action["conflict"]
        yield Row(action["action"], kind, (action["lower"], action["upper"]), ", ".join(notes))

    conflicts = report["summary"]["conflicts"]
    here = [each for each in conflicts if each["observation"] == item["observation"]]
    disagreeing = {name for each in here for name in each["datasets"]}
    logged = sorted(item["logged"], key=lambda e: (e["dataset"] not in disagreeing, -e["rows"]))
    earned = [(each["dataset"], each["earned"]) for each in logged if each["earned"] is not None]
    for dataset, mean in sorted(earned[:most]):
        yield Row(f"[{dataset}]", "logged", (mean, mean), "earned" if is_gain else "cost")

    left_out = []
    if most and (rest := ranked[most:]):
        ruled_out = sum(action["ruled_out"] for action in rest)
        states = {"open": len(rest) - ruled_out, "ruled out": ruled_out}
        breakdown = ", ".join(f"{count:,} {state}" for state, count in states.items() if count)
        left_out.append(f"{counted(len(rest), 'more action')} ({breakdown})")
    if most and len(earned) > most:
        left_out.append(counted(len(earned) - most, "more dataset"))
    if left_out:
        yield Row("", "remark", note="and " + " and ".join(left_out))
