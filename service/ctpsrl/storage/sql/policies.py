"""Stored policies in SQL."""

from dataclasses import fields

import sqlalchemy as sa

from ctpsrl.storage.policy_data import Policies, PolicyRow
from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.repository import SqlRepository
from ctpsrl.storage.sql.tables import stored_policies

_OWN = stored_policies.c
_COLUMNS = [_OWN[each.name] for each in fields(PolicyRow)]


class SqlPolicies(SqlRepository, Policies):
    def find(self, problem_id: int, name: str) -> PolicyRow | None:
        query = sa.select(*_COLUMNS).filter_by(problem_id=problem_id, name=name)
        row = self._connection.execute(query).first()
        return PolicyRow(*row) if row else None

    def listed(self, problem_id: int, after: int, limit: int) -> list[PolicyRow]:
        query = sa.select(*_COLUMNS).where(_OWN.problem_id == problem_id, _OWN.id > after)
        return [
            PolicyRow(*row)
            for row in self._connection.execute(query.order_by(_OWN.id).limit(limit))
        ]

    def content(self, policy_id: int) -> bytes:
        return bytes(
            self._connection.scalars(sa.select(_OWN.content).filter_by(id=policy_id)).one()
        )

    def save(self, problem_id: int, name: str, description: bytes, content: bytes) -> PolicyRow:
        key = {"problem_id": problem_id, "name": name}
        update = stored_policies.update().filter_by(**key).values(revision=_OWN.revision + 1)
        insert = stored_policies.insert().values(**key, revision=1, created_at=Now())
        statement = update if self.find(problem_id, name) else insert
        written = statement.values(description=description, content=content).returning(*_COLUMNS)
        return PolicyRow(*self._connection.execute(written).one())

    def delete(self, policy_id: int) -> None:
        self._connection.execute(stored_policies.delete().filter_by(id=policy_id))
