"""Agents in SQL."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

import sqlalchemy as sa

from ctpsrl.agent.feature_model import FitState
from ctpsrl.agent.records import Counters
from ctpsrl.agent.status import CHANGES_SHOWN_SECONDS
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.storage.agent_data import Agents, agent_not_found
from ctpsrl.storage.records import AgentRow
from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.problems import SqlProblems
from ctpsrl.storage.sql.repository import SqlRepository
from ctpsrl.storage.sql.tables import agents, bounds, problems, releases, watches

_COUNTERS = (
    "revision",
    "finished",
    "returned",
    "returned_squares",
    *(field.name for field in fields(Counters)),
)
_ROWS = sa.select(
    agents,
    problems.c.name.label("problem_name"),
    problems.c.revision.label("problem_revision"),
    problems.c.erasure_salt,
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
_UNFITTED = FitState()


def _agent(row: Sequence[Any]) -> AgentRow:
    values = dict(zip(_FIELDS, row, strict=True))
    values["settings"] = AgentSettings(**values["settings"])
    values["model"] = FitState(**values["model"]) if values["model"] else _UNFITTED
    return AgentRow(**values)


def agents_where(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None
) -> list[AgentRow]:
    """Return the agents that meet the conditions, oldest first."""
    query = _ROWS.where(agents.c.name.is_not(None), *conditions).order_by(agents.c.id)
    return [_agent(row) for row in connection.execute(query.limit(limit))]


class SqlAgents(SqlRepository, Agents):
    def find(self, problem: str, agent: str, *, lock: bool = False) -> AgentRow | None:
        names = {"problem": problem, "agent": agent}
        row = self._connection.execute(_LOCK_BY_NAME if lock else _BY_NAME, names).first()
        return _agent(row) if row else None

    def require(self, problem: str, agent: str, *, lock: bool = False) -> AgentRow:
        if found := self.find(problem, agent, lock=lock):
            return found
        SqlProblems(self._connection).require(problem)
        raise agent_not_found(problem, agent)

    def lock(self, agent: AgentRow) -> AgentRow:
        if row := self._connection.execute(_LOCK_BY_ID, {"id": agent.id}).first():
            return _agent(row)
        raise agent_not_found(agent.problem_name, agent.name)

    def of_problem(
        self, problem_id: int, after: int = 0, limit: int | None = None
    ) -> list[AgentRow]:
        own = agents.c.problem_id == problem_id, agents.c.id > after
        return agents_where(self._connection, *own, limit=limit)

    def create(self, problem_id: int, name: str, settings: AgentSettings, salt: str) -> None:
        insert = agents.insert().values(problem_id=problem_id, name=name, created_at=Now())
        row = {"settings": asdict(settings), "salt": salt, **dict.fromkeys(_COUNTERS, 0)}
        self._connection.execute(insert, row)

    def update(self, agent_id: int, **fields: Any) -> None:
        as_json: dict[str, Any] = {
            name: asdict(fields[name]) for name in ("settings", "model") if name in fields
        }
        self._connection.execute(_UPDATE, {"agent": agent_id, **fields, **as_json})

    def save_counters(self, locked: AgentRow) -> None:
        self.update(locked.id, **{name: getattr(locked, name) for name in _COUNTERS})

    def delete(self, agent: AgentRow) -> None:
        """Hide the agent at once. `cleanup` frees the space later."""
        self.update(agent.id, name=None)
        deleted = self._deleted(agent.problem_id) + Counter([agent.name])
        update = problems.update().filter_by(id=agent.problem_id)
        self._connection.execute(update.values(deleted_agents=deleted))

    def count_deleted(self, problem_id: int, name: str) -> int:
        return self._deleted(problem_id)[name]

    def _deleted(self, problem_id: int) -> Counter[str]:
        query = sa.select(problems.c.deleted_agents).filter_by(id=problem_id)
        return Counter(self._connection.scalar(query))


def gauges(connection: sa.Connection) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """Return each agent's problem, its name and the values of its Prometheus gauges."""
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
        agents.c.settings["guardrails"].label("guardrails"),
        agents.c.out_of_range,
        changed.scalar_subquery().label("changes"),
        sa.func.coalesce(conflicts.scalar_subquery(), 0).label("conflicts"),
        released.scalar_subquery().label("releases"),
    ).join_from(agents, problems)
    return connection.execute(query.where(agents.c.name.is_not(None))).all()
