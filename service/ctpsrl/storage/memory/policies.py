"""Stored policies in memory."""

import time
from dataclasses import replace

from ctpsrl.storage.memory.tables import MemoryRepository, PolicyEntry
from ctpsrl.storage.policy_data import Policies, PolicyRow


class MemoryPolicies(MemoryRepository, Policies):
    def _rows(self, problem_id: int) -> list[PolicyRow]:
        return [
            each.row for each in self._tables.policies.values() if each.problem_id == problem_id
        ]

    def find(self, problem_id: int, name: str) -> PolicyRow | None:
        return next((row for row in self._rows(problem_id) if row.name == name), None)

    def listed(self, problem_id: int, after: int, limit: int) -> list[PolicyRow]:
        return [row for row in self._rows(problem_id) if row.id > after][:limit]

    def content(self, policy_id: int) -> bytes:
        return self._tables.policies[policy_id].content

    def save(self, problem_id: int, name: str, description: bytes, content: bytes) -> PolicyRow:
        if old := self.find(problem_id, name):
            row = replace(old, revision=old.revision + 1, description=description)
        else:
            row = PolicyRow(next(self._tables.ids["policies"]), name, 1, description, time.time())
        self._tables.policies[row.id] = PolicyEntry(problem_id, row, content)
        return row

    def delete(self, policy_id: int) -> None:
        del self._tables.policies[policy_id]
