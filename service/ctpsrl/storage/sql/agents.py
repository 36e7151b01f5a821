"""Queries on agents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import sqlalchemy as sa

from ctpsrl.agent.records import Counters
from ctpsrl.agent.status import CHANGES_SHOWN_SECONDS
from ctpsrl.domain.errors import NotFound
from ctpsrl.storage.sql import problems as problem_store
from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.tables import agents, bounds, problems, releases, watches

_COUNTERS = (
    "revision",
    "finished",
    "returned",
    "returned_squares",
    *(field.name for field in fields(Counters)),
)


@dataclass(kw_only=True)
class AgentRow(Counters):
    id: int
    problem_id: int
    name: str
    settings: dict[str, Any]
    bounds_version: int | None
    revision: int
    created_at: float
    model: dict[str, Any] | None
    finished: int
    returned: float
    returned_squares: float
    problem_name: str
    problem_revision: int
    now: float


_ROWS = sa.select(
    agents,
    problems.c.name.label("problem_name"),
    problems.c.revision.label("problem_revision"),
    Now().label("now"),
).join_from(agents, problems)
_FIELDS = _ROWS.selected_columns.keys()
_BY_NAME = _ROWS.where(
    problems.c.name == sa.bindparam("problem"), agents.c.name == sa.bindparam("agent")
)
_LOCK_BY_NAME = _BY_NAME.with_for_update(of=agents, key_share=True)
_LOCK_BY_ID = _ROWS.where(
    agents.c.id == sa.bindparam("id"), agents.c.name.is_not(None)
).with_for_update(of=agents, key_share=True)
_UPDATE = agents.update().where(agents.c.id == sa.bindparam("agent"))


def _agent(row: Sequence[Any]) -> AgentRow:
    return AgentRow(**dict(zip(_FIELDS, row, strict=True)))


def find(
    connection: sa.Connection, problem: str, agent: str, *, lock: bool = False
) -> AgentRow | None:
    names = {"problem": problem, "agent": agent}
    row = connection.execute(_LOCK_BY_NAME if lock else _BY_NAME, names).first()
    return _agent(row) if row else None


def require(connection: sa.Connection, problem: str, agent: str, *, lock: bool = False) -> AgentRow:
    if found := find(connection, problem, agent, lock=lock):
        return found
    problem_store.require(connection, problem)
    raise _missing(problem, agent)


def lock(connection: sa.Connection, agent: AgentRow) -> AgentRow:
    """The same agent as it is now, locked until the transaction ends."""
    if row := connection.execute(_LOCK_BY_ID, {"id": agent.id}).first():
        return _agent(row)
    raise _missing(agent.problem_name, agent.name)


def _missing(problem: str, agent: str) -> NotFound:
    remedy = f"Create it with PUT /v1/problems/{problem}/agents/{agent}."
    return NotFound("agent_not_found", f"Problem {problem!r} has no agent {agent!r}. {remedy}")


def matching(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None
) -> list[AgentRow]:
    query = _ROWS.where(agents.c.name.is_not(None), *conditions).order_by(agents.c.id)
    return [_agent(row) for row in connection.execute(query.limit(limit))]


def of_problem(
    connection: sa.Connection, problem_id: int, after: int = 0, limit: int | None = None
) -> list[AgentRow]:
    return matching(connection, agents.c.problem_id == problem_id, agents.c.id > after, limit=limit)


def with_ids(connection: sa.Connection, ids: Sequence[int]) -> list[AgentRow]:
    return matching(connection, agents.c.id.in_(ids))


def create(
    connection: sa.Connection, problem_id: int, name: str, settings: Mapping[str, Any]
) -> None:
    insert = agents.insert().values(problem_id=problem_id, name=name, created_at=Now())
    connection.execute(insert, {"settings": settings, **dict.fromkeys(_COUNTERS, 0)})


def update(connection: sa.Connection, agent_id: int, **columns: Any) -> None:
    connection.execute(_UPDATE, {"agent": agent_id, **columns})


def save_counters(connection: sa.Connection, locked: AgentRow) -> None:
    update(connection, locked.id, **{name: getattr(locked, name) for name in _COUNTERS})


def gauges(connection: sa.Connection) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """For each agent: its problem, its name, and the figures of its gauges."""
    conflicts = sa.select(bounds.c.conflict_count).where(
        bounds.c.problem_id == agents.c.problem_id, bounds.c.version == agents.c.bounds_version
    )
    released = sa.select(sa.func.count()).where(
        releases.c.agent_id == agents.c.id,
        releases.c.bounds_version == agents.c.bounds_version,
        agents.c.settings["guard"].as_boolean(),
    )
    changed = sa.select(sa.func.count()).where(
        watches.c.agent_id == agents.c.id,
        watches.c.changed_at.is_not(None),
        watches.c.changed_at > Now() - CHANGES_SHOWN_SECONDS,
    )
    query = sa.select(
        problems.c.name.label("problem"),
        agents.c.name.label("agent"),
        agents.c.pending,
        (agents.c.learned + agents.c.observed).label("settled"),
        agents.c.late,
        agents.c.halted,
        agents.c.out_of_range,
        changed.scalar_subquery().label("changes"),
        sa.func.coalesce(conflicts.scalar_subquery(), 0).label("conflicts"),
        released.scalar_subquery().label("releases"),
    ).join_from(agents, problems)
    return connection.execute(query.where(agents.c.name.is_not(None))).all()
