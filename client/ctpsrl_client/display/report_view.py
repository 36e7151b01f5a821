"""Choose which of a report's intervals to show, and build their chart."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctpsrl_client.display.charts import Chart, Kind, Row, counted
from ctpsrl_client.display.naming import Naming, net_of_costs
from ctpsrl_client.display.scales import gamma_figure
from ctpsrl_client.types import ActionValue, ObservationReport, Report

OBSERVATIONS_SHOWN = 10
ACTIONS_SHOWN = 6
STANDINGS_SHOWN = 5
_DATASETS_NAMED = 5
_OPEN_ACTIONS_NAMED = 4
# A browser is slow to open a file with more bars than this.
_MOST_BARS_SAVED = 10_000


@dataclass(frozen=True)
class View:
    title: str
    bars: Chart
    left_out: str


@dataclass(frozen=True)
class Standing:
    """The best action at an observation if it is `decided`, and otherwise those that are open."""

    observation: str
    decided: bool
    actions: str


def most_saved(actions: int) -> int:
    """Return the number of observations that a saved report can hold."""
    return max(_MOST_BARS_SAVED // actions, OBSERVATIONS_SHOWN)


def whole_view(name: str, report: Report, out_of: int = 0) -> View:
    """Chart every action at every observation, as far as one file can hold them."""
    actions = max((len(item["actions"]) for item in report["items"]), default=1)
    return view_of(name, report, most_saved(actions), None, out_of)


def standings_of(report: Report) -> list[Standing]:
    """Return the standings at the most important observations, or one for all if all are open."""
    if not (summary := report["summary"])["ruled_out"]:
        return [Standing("Everywhere", False, "every action")] * (summary["observations"] > 1)
    naming, found = Naming.of(report), []
    for item in sorted(report["items"], key=_importance, reverse=True)[:STANDINGS_SHOWN]:
        left = [each["action"] for each in _ranked(report, item) if not each["ruled_out"]]
        names = [naming.action_label(each) for each in left[:_OPEN_ACTIONS_NAMED]]
        more = f" and {len(left) - len(names):,} more" * (len(left) > len(names))
        text = "every action" if len(left) == len(item["actions"]) > 1 else ", ".join(names) + more
        found.append(Standing(naming.short(item["observation"]), item["decided"], text))
    return found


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
    measure = Naming.of(report).column("reward") if horizon == 1 else steps
    measure += net_of_costs(report["goal"], report["costs"])
    quantity = f"Mean {measure} ({direction(report['goal'])})"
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
    return {1: "no hidden bias", math.inf: "any hidden bias"}.get(
        gamma, f"gamma {gamma_figure(gamma)}"
    )


def direction(goal: str) -> str:
    return f"{'higher' if goal == 'max' else 'lower'} is better"


def conflicts_in(report: Report, most: int | None = 10) -> list[str]:
    summary, naming = report["summary"], Naming.of(report)
    lines = [
        f"{' and '.join(map(repr, each['datasets']))} disagree on the {each['table']} of "
        f"{naming.action(each['action'])} at {naming.observation(each['observation'])}."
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


def _is_safe(item: ObservationReport, action: ActionValue) -> bool:
    # With no logged rows, the first action is "safe" only because it is first in the list.
    return action["action"] == item["safe_action"] and _logged_rows(item) > 0


def _ranked(report: Report, item: ObservationReport) -> list[ActionValue]:
    """Return an observation's actions, with the safe one first and those ruled out last."""

    def rank(action: ActionValue) -> tuple[float, ...]:
        lower, upper = action["lower"], action["upper"]
        gains = (lower, upper) if report["goal"] == "max" else (-upper, -lower)
        return _is_safe(item, action), not action["ruled_out"], action["conflict"], *gains

    return sorted(item["actions"], key=rank, reverse=True)


def _rows(report: Report, item: ObservationReport, most: int | None) -> Iterator[Row]:
    """Yield an observation's actions, and what each dataset earned."""
    is_gain, naming, ranked = report["goal"] == "max", Naming.of(report), _ranked(report, item)
    note = f"{'decided' if item['decided'] else 'open'}, {counted(_logged_rows(item), 'row')}"
    yield Row(naming.short(item["observation"]), "heading", note=note)
    for action in ranked[:most]:
        is_safe = _is_safe(item, action)
        kind: Kind = "safe" if is_safe else "ruled-out" if action["ruled_out"] else "open"
        state = "ruled out" if action["ruled_out"] else "best" if item["decided"] else "open"
        notes = ["safe"] * is_safe + [state] + ["conflict"] * action["conflict"]
        yield Row(
            naming.action_label(action["action"]),
            kind,
            (action["lower"], action["upper"]),
            ", ".join(notes),
        )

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
