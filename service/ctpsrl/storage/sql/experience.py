"""What agents have learned, in SQL. Each row has the agent's revision at its last change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
import sqlalchemy as sa

from ctpsrl.agent.count_updates import CountDelta, detectors_needed
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.masks import MaskCount
from ctpsrl.agent.outcomes import counts_of
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import CELL, Counts, Table
from ctpsrl.inference.reward_range import not_below_zero, rescaled
from ctpsrl.learners.base import Release
from ctpsrl.learners.change_detection import (
    Change,
    ChangeDetector,
    ChangeDetectors,
    DetectorKey,
    changes_among,
)
from ctpsrl.storage.agent_data import Experiences
from ctpsrl.storage.records import AgentRow, Experience
from ctpsrl.storage.sql.dialect import BulkLookup, BulkWrite
from ctpsrl.storage.sql.repository import SqlRepository
from ctpsrl.storage.sql.tables import agents, live_counts, masks, releases, watches


@dataclass
class _CountRow:
    kind: int
    observation: int
    action: int
    outcome: int
    weight: float
    revision: int


@dataclass
class _MaskRow(MaskCount):
    revision: int


@dataclass
class _ReleaseRow:
    bounds_version: int
    kind: int
    observation: int
    action: int
    revision: int


@dataclass
class _DetectorRow:
    observation: int
    action: int
    pick: int
    state: str
    changed_at: float | None
    revision: int


def _changed(table: sa.FromClause) -> sa.ColumnElement[bool]:
    return (table.c.agent_id == sa.bindparam("agent")) & (table.c.revision > sa.bindparam("since"))


_ADD_COUNTS = BulkWrite(live_counts, replace=["revision"], add=["weight"])
_ADD_MASKS = BulkWrite(masks, replace=["allowed", "revision"], add=["seen"])
_ADD_RELEASES = BulkWrite(releases, replace=["revision"])
_SAVE_DETECTORS = BulkWrite(watches, replace=["state", "changed_at", "revision"])
_DETECTORS_BY_KEY = BulkLookup(watches, "observation", "action", "pick")

# Smaller weights are set to 0 when they age, because PostgreSQL treats an underflow as an error.
_NEGLIGIBLE = 1e-30
# Listing every kind lets the primary key's index find a pair.
_ANY_KIND = live_counts.c.kind.in_([sa.literal_column(str(int(table))) for table in Table])
_CELLS = sa.select(*live_counts.c["kind", "observation", "action", "outcome", "weight"])
_CHANGED_CELLS = _CELLS.where(_changed(live_counts))
_other_cells = live_counts.alias()
_CELLS_OF_CHANGED_PAIRS = _CELLS.where(
    live_counts.c.agent_id == sa.bindparam("agent"),
    _ANY_KIND,
    sa.tuple_(*live_counts.c["observation", "action"]).in_(
        sa.select(*_other_cells.c["observation", "action"]).where(_changed(_other_cells))
    ),
)
_MASKS = sa.select(*masks.c["observation", "slot", "allowed", "seen"]).where(_changed(masks))
_RELEASES = sa.select(releases).where(_changed(releases))
_DETECTORS = sa.select(*watches.c[1:]).where(_changed(watches))
_DETECTED = sa.select(*watches.c[1:]).where(
    watches.c.agent_id == sa.bindparam("agent"), watches.c.changed_at.is_not(None)
)


def _counts(problem: ProblemSpec, rows: Iterable[Any]) -> Counts:
    stored = np.array(sorted(map(tuple, rows)), CELL)
    return not_below_zero(rescaled(stored, problem.stored_reward, problem.reward))


def _detectors(rows: Iterable[Any]) -> dict[DetectorKey, ChangeDetector]:
    found = {}
    for observation, action, baseline, text, *_ in rows:
        state = orjson.loads(text)
        state.pop("rise", None)  # Release 0.2.0 stored this.
        state["change"] = state["change"] and Change(**state["change"])
        found[observation, action, baseline] = ChangeDetector(**state)
    return found


class SqlExperiences(SqlRepository, Experiences):
    def since(self, agent: AgentRow, problem: ProblemSpec, revision: int) -> Sequence[Experience]:
        execute, since = self._connection.execute, {"agent": agent.id, "since": revision}
        released: dict[int, set[Release]] = {}
        for row in execute(_RELEASES, since):
            release = Release(Table(row.kind), row.observation, row.action)
            released.setdefault(row.bounds_version, set()).add(release)
        # Converting counts to a widened reward range needs all the cells of a pair.
        cells = _CELLS_OF_CHANGED_PAIRS if problem.first_reward else _CHANGED_CELLS
        totals = _counts(problem, execute(cells, since))
        allowed = [MaskCount(*row) for row in execute(_MASKS, since)] if problem.horizon > 1 else []
        detectors = _detectors(execute(_DETECTORS, since))
        return [Experience(detectors, totals=totals, masks=allowed, releases=released)]

    def detectors_for(
        self, agent: AgentRow, journal: Journal, changes: JournalChanges
    ) -> ChangeDetectors | None:
        detectors = ChangeDetectors(journal.problem.shape).configure(journal.problem)
        if not (keys := detectors_needed(journal, changes, detectors)):
            return None
        detectors.by_key = _detectors(_DETECTORS_BY_KEY(self._connection, agent.id, keys))
        return detectors

    def add(
        self, agent: AgentRow, problem: ProblemSpec, delta: CountDelta, detectors: ChangeDetectors
    ) -> None:
        changed = ((key, detectors.by_key[key]) for key in delta.watched)
        states = [
            _DetectorRow(
                *key, orjson.dumps(d).decode(), d.change.at if d.change else None, agent.revision
            )
            for key, d in changed
        ]
        _SAVE_DETECTORS(self._connection, agent.id, states)
        self._reduce(agent, delta)
        counts = counts_of(problem, delta.steps) if delta.steps else delta.counts
        if counts is not None:
            cells = rescaled(counts, problem.reward, problem.stored_reward).tolist()
            rows = [_CountRow(kind, o, a, y, w, agent.revision) for kind, o, a, y, w in cells]
            _ADD_COUNTS(self._connection, agent.id, rows)

    def _reduce(self, agent: AgentRow, delta: CountDelta) -> None:
        """Age and clear counts as `delta` says. Cleared rows stay, so that replicas see them."""
        if delta.ageing == 1 and not delta.forgotten:
            return
        cell = live_counts.c
        update = (
            live_counts.update().where(cell.agent_id == agent.id).values(revision=agent.revision)
        )
        if delta.ageing < 1:
            is_negligible = sa.func.abs(cell.weight) < _NEGLIGIBLE
            aged = sa.case((is_negligible, 0.0), else_=cell.weight * delta.ageing)
            self._connection.execute(update.where(cell.weight != 0).values(weight=aged))
        if delta.forgotten:
            pair = cell.observation == sa.bindparam("o"), cell.action == sa.bindparam("a")
            clear = update.where(_ANY_KIND, *pair).values(weight=0)
            self._connection.execute(clear, [{"o": o, "a": a} for o, a in delta.forgotten])

    def add_masks(self, agent: AgentRow, counts: Iterable[MaskCount]) -> None:
        rows = [_MaskRow(**vars(each), revision=agent.revision) for each in counts]
        _ADD_MASKS(self._connection, agent.id, rows)

    def add_releases(self, agent: AgentRow, version: int, releases: Iterable[Release]) -> None:
        rows = [_ReleaseRow(version, int(table), o, a, agent.revision) for table, o, a in releases]
        _ADD_RELEASES(self._connection, agent.id, rows)

    def drop_releases(self, agent_id: int, except_version: int) -> None:
        others = releases.c.agent_id == agent_id, releases.c.bounds_version != except_version
        self._connection.execute(releases.delete().where(*others))

    def detected_changes(self, agent_id: int) -> dict[tuple[int, int], Change]:
        return changes_among(_detectors(self._connection.execute(_DETECTED, {"agent": agent_id})))

    def counts_of_problem(self, problem_id: int, problem: ProblemSpec) -> Counts:
        cell = live_counts.c["kind", "observation", "action", "outcome"]
        query = (
            sa.select(*cell, sa.func.sum(live_counts.c.weight))
            .join(agents)
            .where(agents.c.problem_id == problem_id, agents.c.name.is_not(None))
            .where(live_counts.c.kind == int(Table.REWARDS))
            .group_by(*cell)
        )
        counts = _counts(problem, self._connection.execute(query))
        return np.compress(counts["table"] == Table.REWARDS, counts)
