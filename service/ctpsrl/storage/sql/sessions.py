"""Queries on the dashboard's sessions."""

import sqlalchemy as sa

from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.tables import sessions


def create(connection: sa.Connection, digest: str, key_id: int, seconds: float, most: int) -> None:
    """Create a session, and delete expired ones and all but the key's `most` newest."""
    connection.execute(
        sessions.insert().values(digest=digest, key_id=key_id, expires_at=Now() + seconds)
    )
    own = sa.select(sessions.c.digest).where(sessions.c.key_id == key_id)
    surplus = own.order_by(sessions.c.expires_at.desc()).offset(most)
    connection.execute(
        sessions.delete().where((sessions.c.expires_at <= Now()) | sessions.c.digest.in_(surplus))
    )


def is_open(connection: sa.Connection, digest: str) -> bool:
    query = sa.select(sessions.c.expires_at > Now()).where(sessions.c.digest == digest)
    return bool(connection.scalar(query))


def delete(connection: sa.Connection, digest: str) -> None:
    connection.execute(sessions.delete().where(sessions.c.digest == digest))
