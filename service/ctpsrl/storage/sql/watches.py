"""The state of change detection. Writers hold the agent's lock and have raised `revision`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import orjson
import sqlalchemy as sa

from ctpsrl.learners.change_detection import Change, ChangeDetector, DetectorKey, changes_among
from ctpsrl.storage.sql.agents import AgentRow
from ctpsrl.storage.sql.dialect import BulkLookup, BulkWrite
from ctpsrl.storage.sql.tables import watches


@dataclass
class _Row:
    observation: int
    action: int
    pick: int
    state: str
    changed_at: float | None
    revision: int


_BY_KEY = BulkLookup(watches, "observation", "action", "pick")
_SAVE = BulkWrite(watches, replace=["state", "changed_at", "revision"])
_OWN = sa.select(*watches.c[1:]).where(watches.c.agent_id == sa.bindparam("agent"))
_SINCE = _OWN.where(watches.c.revision > sa.bindparam("since"))
_CHANGED = _OWN.where(watches.c.changed_at.is_not(None))


def _found(rows: Iterable[Any]) -> dict[DetectorKey, ChangeDetector]:
    found = {}
    for observation, action, pick, text, *_ in rows:
        state = orjson.loads(text)
        state["change"] = state["change"] and Change(**state["change"])
        found[observation, action, pick] = ChangeDetector(**state)
    return found


def by_key(
    connection: sa.Connection, agent_id: int, keys: Iterable[DetectorKey]
) -> dict[DetectorKey, ChangeDetector]:
    return _found(_BY_KEY(connection, agent_id, keys))


def since(
    connection: sa.Connection, agent_id: int, revision: int
) -> dict[DetectorKey, ChangeDetector]:
    return _found(connection.execute(_SINCE, {"agent": agent_id, "since": revision}))


def changes(connection: sa.Connection, agent_id: int) -> dict[tuple[int, int], Change]:
    return changes_among(_found(connection.execute(_CHANGED, {"agent": agent_id})))


def save(
    connection: sa.Connection, agent: AgentRow, changed: Mapping[DetectorKey, ChangeDetector]
) -> None:
    rows = [
        _Row(
            *key,
            orjson.dumps(each).decode(),
            each.change.at if each.change else None,
            agent.revision,
        )
        for key, each in changed.items()
    ]
    _SAVE(connection, agent.id, rows)
