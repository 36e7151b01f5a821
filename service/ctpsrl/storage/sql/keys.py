"""Queries on API keys. Only a key's digest is stored."""

from dataclasses import dataclass

import sqlalchemy as sa

from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.tables import api_keys


@dataclass(frozen=True)
class KeyRow:
    id: int
    digest: str
    role: str
    problem: str | None
    label: str
    created_at: float
    revoked_at: float | None


def listed(connection: sa.Connection) -> list[KeyRow]:
    return [KeyRow(*row) for row in connection.execute(sa.select(api_keys).order_by(api_keys.c.id))]


def create(
    connection: sa.Connection, digest: str, role: str, problem: str | None, label: str
) -> KeyRow:
    insert = api_keys.insert().values(
        digest=digest, role=role, problem=problem, label=label, created_at=Now()
    )
    return KeyRow(**connection.execute(insert.returning(api_keys)).one()._asdict())


def revoke(connection: sa.Connection, key_id: int) -> bool:
    first_revoked = sa.func.coalesce(api_keys.c.revoked_at, Now())
    update = api_keys.update().where(api_keys.c.id == key_id).values(revoked_at=first_revoked)
    return connection.execute(update).rowcount == 1
