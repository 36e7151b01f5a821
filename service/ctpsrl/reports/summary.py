"""Summarise a report: its totals, its conflicts, and where another log would help most."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ctpsrl.inference.bounds import CONFLICT_TOLERANCE, Evidence
from ctpsrl.inference.counts import Table
from ctpsrl.inference.values import Interval
from ctpsrl.jit import Floats
from ctpsrl.reports.facts import Facts

_CONFLICTS_LISTED = 100
_WANTED_LISTED = 10
_Kind = Literal["reward", "transitions"]


@dataclass(frozen=True)
class ConflictingRow:
    """An observation and action at which `datasets` contradict each other."""

    observation: str
    action: str
    table: _Kind
    datasets: list[str]


@dataclass(frozen=True)
class WantedLog:
    """An observation and action for which more rows would help.

    The action has `share` of the observation's rows so far, and its interval is `width` wide.
    """

    observation: str
    action: str
    share: float
    width: float


@dataclass(frozen=True)
class Summary:
    """The totals of a report. At most 100 `conflicts` are listed.

    `decided` and `safe_below_logged` count observations, and `ruled_out` counts actions at them.
    `median_width` is that of the value intervals.
    """

    observations: int
    decided: int
    ruled_out: int
    median_width: float
    safe_below_logged: int
    conflict_count: int
    conflicts: list[ConflictingRow]
    wanted_logs: list[WantedLog]


def summarise(facts: Facts) -> Summary:
    return Summary(
        len(facts.problem.observations),
        int(facts.decided.sum()),
        int(facts.ruled_out.sum()),
        float(np.median((facts.values.upper - facts.values.lower)[facts.available])),
        int(facts.safe_below_logged.sum()),
        sum(int(bounds.conflict.sum()) for bounds in facts.evidence.bounds.values()),
        _conflicts(facts),
        _wanted_logs(facts),
    )


def _conflicts(facts: Facts) -> list[ConflictingRow]:
    problem, evidence = facts.problem, facts.evidence
    names = [dataset.name for dataset in evidence.datasets]
    listed: list[ConflictingRow] = []
    for table, bounds in evidence.bounds.items():
        pairs = np.flatnonzero(bounds.conflict)[: _CONFLICTS_LISTED - len(listed)]
        if not pairs.size or not names:
            continue
        for pair, own in zip(pairs.tolist(), _own_bounds(evidence, table, pairs), strict=True):
            observation, action = divmod(pair, len(problem.actions))
            labels = problem.observations[observation], problem.actions[action]
            datasets = [names[index] for index in _disagreeing(*own)]
            kind: _Kind = "reward" if table == Table.REWARDS else "transitions"
            listed.append(ConflictingRow(*labels, kind, datasets))
    return listed


def _own_bounds(evidence: Evidence, table: Table, pairs: NDArray[np.intp]) -> Iterator[Interval]:
    """Yield each pair's bounds from each dataset alone, with shape (datasets, outcomes)."""
    observations = pairs // evidence.shape.actions
    own = [evidence.bounds_from(each.at(observations))[table] for each in evidence.datasets]
    for pair in pairs[:, None]:
        lower = np.vstack([each.lower[pair].toarray() for each in own])
        yield Interval(lower, np.vstack([each.upper(pair) for each in own]))


def _disagreeing(lower: Floats, upper: Floats) -> list[int]:
    """Find datasets that conflict, but would not if any one of them were left out.

    A conflict that shows only in several outcomes together is attributed to all that have bounds.
    """
    kept: list[int] = np.flatnonzero(lower.any(axis=1)).tolist()
    for index in np.argsort(lower.sum(axis=1), kind="stable"):
        others = [other for other in kept if other != index]
        least, most = lower[others].max(axis=0, initial=0), upper[others].min(axis=0, initial=1)
        if max(least.sum() - 1, 1 - most.sum(), (least - most).max()) > CONFLICT_TOLERANCE:
            kept = others
    return kept


def _wanted_logs(facts: Facts) -> list[WantedLog]:
    """Rank the undecided actions by the product of their visits, possible gain and slack."""
    problem, (lower, upper) = facts.problem, facts.gains
    visits = facts.rows.sum(axis=1, keepdims=True)
    slack = np.max([bounds.slack for bounds in facts.evidence.bounds.values()], axis=0)
    at_stake = np.where(facts.available, upper - lower.max(axis=1, keepdims=True), 0.0)
    is_open = ~facts.ruled_out & ~facts.decided[:, None]
    if facts.whole_episodes:
        # More rows cannot help at an observation that episodes do not have at this step.
        is_open &= np.any(~np.isnan(facts.earned), axis=0, keepdims=True).T
    priority = (is_open * (visits + 1) * at_stake).ravel() * slack
    best = np.argsort(-priority, kind="stable")[:_WANTED_LISTED]
    return [
        WantedLog(
            problem.observations[o],
            problem.actions[a],
            float(facts.rows[o, a] / max(visits[o, 0], 1)),
            float(upper[o, a] - lower[o, a]),
        )
        for o, a in (divmod(int(pair), len(problem.actions)) for pair in best[priority[best] > 0])
    ]
