"""Agents, their launches and their feature models in memory."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ctpsrl.agent.feature_model import FitState
from ctpsrl.agent.journal import Journal
from ctpsrl.agent.records import Decision
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.inference.lift import UnitTotals
from ctpsrl.storage.agent_data import Agents, Launches, LaunchPart, Models, T, agent_not_found
from ctpsrl.storage.memory.catalog import MemoryProblems
from ctpsrl.storage.memory.learned import Learned
from ctpsrl.storage.memory.tables import AgentEntry, MemoryRepository
from ctpsrl.storage.records import AgentRow


class MemoryAgents(MemoryRepository, Agents):
    def find(self, problem: str, agent: str, *, lock: bool = False) -> AgentRow | None:
        exists = (problem, agent) in self._tables.agents_by_name
        return self.require(problem, agent) if exists else None

    def require(self, problem: str, agent: str, *, lock: bool = False) -> AgentRow:
        if (entry := self._tables.agents_by_name.get((problem, agent))) is None:
            MemoryProblems(self._tables).require(problem)
            raise agent_not_found(problem, agent)
        row = entry.row
        row.now, row.problem_revision = time.time(), entry.problem.row.revision
        return row

    def lock(self, agent: AgentRow) -> AgentRow:
        if agent.id not in self._agents:
            raise agent_not_found(agent.problem_name, agent.name)
        return agent

    def of_problem(
        self, problem_id: int, after: int = 0, limit: int | None = None
    ) -> list[AgentRow]:
        rows = (self.require(*names) for names in self._tables.agents_by_name)
        return [row for row in rows if row.problem_id == problem_id and row.id > after][:limit]

    def create(self, problem_id: int, name: str, settings: AgentSettings, salt: str) -> None:
        problem, now = self._tables.problems[problem_id], time.time()
        row = AgentRow(
            id=next(self._tables.ids["agents"]),
            problem_id=problem_id,
            name=name,
            settings=settings,
            created_at=now,
            problem_name=problem.row.name,
            problem_revision=problem.row.revision,
            now=now,
            salt=salt,
            erasure_salt=problem.erasure_salt,
        )
        journal = Journal(problem.spec, settings, row, now, salt)
        entry = self._agents[row.id] = AgentEntry(row, problem, journal, Learned(problem.spec))
        self._tables.agents_by_name[row.problem_name, name] = entry

    def update(self, agent_id: int, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(self._agents[agent_id].row, name, value)

    def save_counters(self, locked: AgentRow) -> None:
        """Do nothing: the row that was changed is the stored one."""

    def delete(self, agent: AgentRow) -> None:
        self._agents.pop(agent.id).problem.deleted_agents[agent.name] += 1
        del self._tables.agents_by_name[agent.problem_name, agent.name]

    def count_deleted(self, problem_id: int, name: str) -> int:
        return self._tables.problems[problem_id].deleted_agents[name]


class MemoryLaunches(MemoryRepository, Launches):
    def read(self, agent_id: int, part: LaunchPart[T]) -> T:
        value: T | None = self._agents[agent_id].launch.get(part.name)
        return part.form.validate_json(part.empty) if value is None else value

    def write(self, agent_id: int, part: LaunchPart[T], value: T) -> None:
        self._agents[agent_id].launch[part.name] = value

    def units(self, agent_id: int, keys: Collection[int] | None = None) -> dict[int, UnitTotals]:
        units = self._agents[agent_id].units
        return {key: units[key] for key in (units if keys is None else keys) if key in units}

    def save_units(self, agent_id: int, totals: Mapping[int, UnitTotals]) -> None:
        self._agents[agent_id].units.update(totals)

    def erase_units(self, agent_id: int, keys: Collection[int] | None) -> None:
        units = self._agents[agent_id].units
        for key in list(units) if keys is None else keys:
            units.pop(key, None)


class MemoryModels(MemoryRepository, Models):
    def load(self, agent_id: int) -> dict[str, bytes]:
        return dict(self._agents[agent_id].model_parts)

    def save(self, agent_id: int, state: FitState, parts: Mapping[str, bytes]) -> None:
        self._agents[agent_id].row.model = state
        self._agents[agent_id].model_parts.update(parts)

    def first_outcome(self, agent_id: int) -> int | None:
        return next(iter(self._agents[agent_id].outcomes), None)

    def outcomes(self, agent_id: int, numbers: range) -> Sequence[Decision]:
        outcomes = self._agents[agent_id].outcomes
        return [outcomes[number] for number in numbers if number in outcomes]

    def corrected_after(self, agent_id: int, serial: int) -> Sequence[Decision]:
        entry = self._agents[agent_id]
        later = ((n, entry.corrected.get(n)) for n in range(serial + 1, entry.row.corrected + 1))
        return [each for number, each in later if each and each.corrected_number == number]
