"""What an agent has learned live: counts, the masks it has met, and the guard's releases.

Each row carries the agent's revision at its last change, so a replica reads only what is new.
Writers hold the agent's lock and have raised `revision`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from ctpsrl.agent.masks import MaskCount
from ctpsrl.causal.counts import CELL, Counts, Table
from ctpsrl.learning import Release
from ctpsrl.store.agents import AgentRow
from ctpsrl.store.dialect import BulkWrite
from ctpsrl.store.tables import agents, live_counts, masks, releases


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


def _changed(table: sa.Table) -> sa.ColumnElement[bool]:
    return (table.c.agent_id == sa.bindparam("agent")) & (table.c.revision > sa.bindparam("since"))


_ADD_COUNTS = BulkWrite(live_counts, replace=["revision"], add=["weight"])
_ADD_MASKS = BulkWrite(masks, replace=["allowed", "revision"], add=["seen"])
_ADD_RELEASES = BulkWrite(releases, replace=["revision"])
_COUNTS = sa.select(*live_counts.c["kind", "observation", "action", "outcome", "weight"]).where(
    _changed(live_counts)
)
_MASKS = sa.select(*masks.c["observation", "slot", "allowed", "seen"]).where(_changed(masks))
_RELEASES = sa.select(releases).where(_changed(releases))


def add_counts(connection: sa.Connection, agent: AgentRow, counts: Counts) -> None:
    cells = counts.tolist()
    rows = [_CountRow(kind, o, a, y, w, agent.revision) for kind, o, a, y, w in cells]
    _ADD_COUNTS(connection, agent.id, rows)


def counts_since(connection: sa.Connection, agent_id: int, revision: int) -> Counts:
    """The totals of the cells that changed after `revision`, sorted."""
    rows = connection.execute(_COUNTS, {"agent": agent_id, "since": revision})
    return np.array(sorted(map(tuple, rows)), CELL)


def rewards_of_problem(connection: sa.Connection, problem_id: int) -> Counts:
    """What all its agents have learned of the rewards, together."""
    cell = live_counts.c["kind", "observation", "action", "outcome"]
    query = (
        sa.select(*cell, sa.func.sum(live_counts.c.weight))
        .join(agents)
        .where(agents.c.problem_id == problem_id, agents.c.name.is_not(None))
        .where(live_counts.c.kind == int(Table.REWARDS))
        .group_by(*cell)
    )
    return np.array(sorted(map(tuple, connection.execute(query))), CELL)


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
