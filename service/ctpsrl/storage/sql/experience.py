"""What an agent has learned live: counts, the masks it has met, and the guard's releases.

Each row carries the agent's revision at its last change, so a replica reads only what is new.
Writers hold the agent's lock and have raised `revision`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from ctpsrl.agent.masks import MaskCount
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import CELL, Counts, Table
from ctpsrl.inference.reward_range import not_below_zero, rescaled
from ctpsrl.learners.tabular import Release
from ctpsrl.storage.sql.agents import AgentRow
from ctpsrl.storage.sql.dialect import BulkWrite
from ctpsrl.storage.sql.tables import agents, live_counts, masks, releases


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


def _changed(table: sa.FromClause) -> sa.ColumnElement[bool]:
    return (table.c.agent_id == sa.bindparam("agent")) & (table.c.revision > sa.bindparam("since"))


_ADD_COUNTS = BulkWrite(live_counts, replace=["revision"], add=["weight"])
_ADD_MASKS = BulkWrite(masks, replace=["allowed", "revision"], add=["seen"])
_ADD_RELEASES = BulkWrite(releases, replace=["revision"])
_NEGLIGIBLE = 1e-30
# Naming every kind lets the key's index find a pair.
_ANY_KIND = live_counts.c.kind.in_([sa.literal_column(str(int(table))) for table in Table])
_CELLS = sa.select(*live_counts.c["kind", "observation", "action", "outcome", "weight"])
_COUNTS = _CELLS.where(_changed(live_counts))
_changed_cells = live_counts.alias()
_OF_CHANGED_PAIRS = _CELLS.where(
    live_counts.c.agent_id == sa.bindparam("agent"),
    _ANY_KIND,
    sa.tuple_(*live_counts.c["observation", "action"]).in_(
        sa.select(*_changed_cells.c["observation", "action"]).where(_changed(_changed_cells))
    ),
)
_MASKS = sa.select(*masks.c["observation", "slot", "allowed", "seen"]).where(_changed(masks))
_RELEASES = sa.select(releases).where(_changed(releases))


def add_counts(
    connection: sa.Connection, agent: AgentRow, problem: ProblemSpec, counts: Counts
) -> None:
    cells = rescaled(counts, problem.reward, problem.stored_reward).tolist()
    rows = [_CountRow(kind, o, a, y, w, agent.revision) for kind, o, a, y, w in cells]
    _ADD_COUNTS(connection, agent.id, rows)


def age(connection: sa.Connection, agent: AgentRow, factor: float) -> None:
    weight = live_counts.c.weight
    # PostgreSQL takes an underflow for an error.
    aged = sa.case((sa.func.abs(weight) < _NEGLIGIBLE, 0.0), else_=weight * factor)
    own = live_counts.update().where(live_counts.c.agent_id == agent.id, weight != 0)
    connection.execute(own.values(weight=aged, revision=agent.revision))


def forget(connection: sa.Connection, agent: AgentRow, pairs: Iterable[tuple[int, int]]) -> None:
    """The rows stay, for replicas to see."""
    pair = live_counts.c.observation == sa.bindparam("o"), live_counts.c.action == sa.bindparam("a")
    own = live_counts.c.agent_id == agent.id, _ANY_KIND
    clear = live_counts.update().where(*own, *pair).values(weight=0, revision=agent.revision)
    connection.execute(clear, [{"o": o, "a": a} for o, a in pairs])


def counts_since(
    connection: sa.Connection, agent_id: int, problem: ProblemSpec, revision: int
) -> Counts:
    """The totals of the cells that changed after `revision`, sorted."""
    query = _OF_CHANGED_PAIRS if problem.first_reward else _COUNTS
    return _counts(problem, connection.execute(query, {"agent": agent_id, "since": revision}))


def _counts(problem: ProblemSpec, rows: Iterable[Any]) -> Counts:
    stored = np.array(sorted(map(tuple, rows)), CELL)
    return not_below_zero(rescaled(stored, problem.stored_reward, problem.reward))


def rewards_of_problem(connection: sa.Connection, problem_id: int, problem: ProblemSpec) -> Counts:
    """What all its agents have learned of the rewards, together."""
    cell = live_counts.c["kind", "observation", "action", "outcome"]
    query = (
        sa.select(*cell, sa.func.sum(live_counts.c.weight))
        .join(agents)
        .where(agents.c.problem_id == problem_id, agents.c.name.is_not(None))
        .where(live_counts.c.kind == int(Table.REWARDS))
        .group_by(*cell)
    )
    counts = _counts(problem, connection.execute(query))
    return np.compress(counts["table"] == Table.REWARDS, counts)


def add_masks(connection: sa.Connection, agent: AgentRow, met: Iterable[MaskCount]) -> None:
    rows = [_MaskRow(**vars(each), revision=agent.revision) for each in met]
    _ADD_MASKS(connection, agent.id, rows)


def masks_since(connection: sa.Connection, agent_id: int, revision: int) -> list[MaskCount]:
    rows = connection.execute(_MASKS, {"agent": agent_id, "since": revision})
    return [MaskCount(*row) for row in rows]


def add_releases(
    connection: sa.Connection, agent: AgentRow, version: int, released: Iterable[Release]
) -> None:
    rows = [_ReleaseRow(version, int(table), o, a, agent.revision) for table, o, a in released]
    _ADD_RELEASES(connection, agent.id, rows)


def releases_since(
    connection: sa.Connection, agent_id: int, revision: int
) -> dict[int, set[Release]]:
    """By the version of the bounds that they were judged against."""
    found: dict[int, set[Release]] = {}
    for row in connection.execute(_RELEASES, {"agent": agent_id, "since": revision}):
        release = Release(Table(row.kind), row.observation, row.action)
        found.setdefault(row.bounds_version, set()).add(release)
    return found


def drop_releases(connection: sa.Connection, agent_id: int, except_version: int) -> None:
    others = (releases.c.agent_id == agent_id, releases.c.bounds_version != except_version)
    connection.execute(releases.delete().where(*others))
