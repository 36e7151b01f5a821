"""The state of change detection. Writers hold the agent's lock and have raised `revision`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import orjson
import sqlalchemy as sa

from ctpsrl.learning.changes import Change, Watch, WatchKey, changes_among
from ctpsrl.store.agents import AgentRow
from ctpsrl.store.dialect import BulkLookup, BulkWrite
from ctpsrl.store.tables import watches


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


def _found(rows: Iterable[Any]) -> dict[WatchKey, Watch]:
    found = {}
    for observation, action, pick, text, *_ in rows:
        state = orjson.loads(text)
        state["change"] = state["change"] and Change(**state["change"])
        found[observation, action, pick] = Watch(**state)
    return found


def by_key(
    connection: sa.Connection, agent_id: int, keys: Iterable[WatchKey]
) -> dict[WatchKey, Watch]:
    return _found(_BY_KEY(connection, agent_id, keys))


def since(connection: sa.Connection, agent_id: int, revision: int) -> dict[WatchKey, Watch]:
    return _found(connection.execute(_SINCE, {"agent": agent_id, "since": revision}))


def changes(connection: sa.Connection, agent_id: int) -> dict[tuple[int, int], Change]:
    return changes_among(_found(connection.execute(_CHANGED, {"agent": agent_id})))


def save(connection: sa.Connection, agent: AgentRow, changed: Mapping[WatchKey, Watch]) -> None:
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
