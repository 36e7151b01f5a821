"""What an agent has learned live: counts, the masks it has met, and the guard's releases.

Each row carries the agent's revision at its last change, so a replica reads only what is new.
Writers hold the agent's lock and have raised `revision`.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from ctpsrl.causal.counts import CELL, Counts, Table
from ctpsrl.store.agents import AgentRow
from ctpsrl.store.dialect import BulkWrite
from ctpsrl.store.tables import live_counts, masks, releases

# Masks are hashed to slots, and a slot keeps its latest mask with the count of all. That bounds
# the storage however many masks occur, and leaves each slot's mask a fair sample of its own.
_MASK_SLOTS = 64

ReleasedRow = tuple[Table, int, int]


@dataclass
class _CountRow:
    agent_id: int
    kind: int
    observation: int
    action: int
    outcome: int
    weight: float
    revision: int


@dataclass
class MaskRow:
    agent_id: int
    observation: int
    slot: int
    allowed: str | None
    seen: int
    revision: int


@dataclass
class _ReleaseRow:
    agent_id: int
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
_MASKS = sa.select(masks).where(_changed(masks))
_RELEASES = sa.select(releases).where(_changed(releases))


def add_counts(connection: sa.Connection, agent: AgentRow, counts: Counts) -> None:
    cells = counts.tolist()
    rows = [_CountRow(agent.id, kind, o, a, y, w, agent.revision) for kind, o, a, y, w in cells]
    _ADD_COUNTS(connection, rows)


def counts_since(connection: sa.Connection, agent_id: int, revision: int) -> Counts:
    """The totals of the cells that changed after `revision`, sorted."""
    rows = connection.execute(_COUNTS, {"agent": agent_id, "since": revision})
    return np.array(sorted(map(tuple, rows)), CELL)


def add_masks(
    connection: sa.Connection, agent: AgentRow, met: Iterable[tuple[int, str | None]]
) -> None:
    rows: dict[tuple[int, int], MaskRow] = {}
    for observation, allowed in met:
        slot = _MASK_SLOTS if allowed is None else zlib.crc32(allowed.encode()) % _MASK_SLOTS
        seen = rows[observation, slot].seen if (observation, slot) in rows else 0
        rows[observation, slot] = MaskRow(
            agent.id, observation, slot, allowed, seen + 1, agent.revision
        )
    _ADD_MASKS(connection, list(rows.values()))


def masks_since(connection: sa.Connection, agent_id: int, revision: int) -> list[MaskRow]:
    rows = connection.execute(_MASKS, {"agent": agent_id, "since": revision})
    return [MaskRow(*row) for row in rows]


def add_releases(
    connection: sa.Connection, agent: AgentRow, version: int, released: Iterable[ReleasedRow]
) -> None:
    rows = [_ReleaseRow(agent.id, version, int(t), o, a, agent.revision) for t, o, a in released]
    _ADD_RELEASES(connection, rows)


def releases_since(
    connection: sa.Connection, agent_id: int, revision: int
) -> list[tuple[int, ReleasedRow]]:
    """Each release with the version of the bounds that it was judged against."""
    rows = connection.execute(_RELEASES, {"agent": agent_id, "since": revision})
    return [(row.bounds_version, (Table(row.kind), row.observation, row.action)) for row in rows]


def drop_releases(connection: sa.Connection, agent_id: int, except_version: int) -> None:
    others = (releases.c.agent_id == agent_id, releases.c.bounds_version != except_version)
    connection.execute(releases.delete().where(*others))
