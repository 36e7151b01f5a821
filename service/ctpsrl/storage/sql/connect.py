"""Open a database from its URL, and migrate it to the current schema."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import psycopg
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from psycopg.conninfo import conninfo_to_dict

from ctpsrl.domain.errors import Conflict, Unavailable
from ctpsrl.storage.sql import diagnosis
from ctpsrl.storage.sql.database import (
    CONNECTIONS,
    VERSION_TABLE,
    WAIT_SECONDS,
    Database,
    NotMigrated,
)
from ctpsrl.storage.sql.postgresql import PostgresqlDatabase
from ctpsrl.storage.sql.sqlite import SqliteDatabase

_HOST_LIST = re.compile(r"(postgres[\w+]*://(?:[^/?]*@)?)([^/?@]*,[^/?@]*)([/?].*)?")


def open_database(
    location: str, seconds: float = WAIT_SECONDS, connections: int = CONNECTIONS
) -> Database:
    """Open a PostgreSQL URL, a SQLite URL or a SQLite file. No wait will exceed `seconds`."""
    if "://" not in location:
        diagnosis.require_file_name(location)
        return _sqlite(location, seconds)
    unusable = diagnosis.mistake(
        f"The database's URL is not usable: write sqlite:///FILE or {diagnosis.URL_FORM}, "
        "with no quotes around it and special characters percent-encoded."
    )
    try:
        url = _parse_url(location)
    except (sa.exc.ArgumentError, psycopg.ProgrammingError, ValueError):
        raise unusable from None
    backend = url.get_backend_name()
    if backend in ("postgresql", "postgres"):
        diagnosis.require_usable_postgresql(url)
        return PostgresqlDatabase(url, seconds, connections)
    if backend == "sqlite" and url.database and url.database != ":memory:":
        return _sqlite(url.database, seconds)
    raise unusable


def _parse_url(location: str) -> sa.URL:
    """Parse a URL. SQLAlchemy takes libpq's list of hosts only as parameters."""
    if not (parts := _HOST_LIST.fullmatch(location)):
        return sa.make_url(location)
    url, hosts = (
        sa.make_url(parts[1] + (parts[3] or "")),
        conninfo_to_dict(f"postgres://{parts[2]}"),
    )
    # Otherwise libpq would settle for a standby that comes first in the list.
    listed = {name: str(value) for name, value in hosts.items()}
    return url.set(query={"target_session_attrs": "read-write", **listed, **url.query})


def _sqlite(file: str, seconds: float) -> Database:
    path = Path(file).expanduser().resolve()
    diagnosis.require_usable_sqlite(path)
    return SqliteDatabase(path, seconds)


def open_migrated(location: str) -> Database:
    """Open a database for a command, and migrate it unless a service is running on it."""
    database = open_database(location)
    if not _adopt_if_migrated(database):
        with database.claim():
            migrate(database)
    return database


def _alembic(connection: sa.Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "ctpsrl_migrations:")
    return config


@cache
def known_revisions() -> list[str]:
    """Return the schema's revisions, newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_alembic()).walk_revisions()]


def stored_revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    return revision


def is_migrated(database: Database) -> bool:
    with suppress(NotMigrated), database.read() as connection:
        return stored_revision(connection) == known_revisions()[0]
    return False


def _adopt_if_migrated(database: Database) -> bool:
    # The read times out during another process's long migration, which `_upgrade` waits for.
    with suppress(Unavailable):
        if is_migrated(database):
            database.revision = known_revisions()[0]
            return True
    return False


def try_writing(database: Database) -> None:
    """Make a write that changes nothing, which reveals a full disk or a commit that hangs."""
    same = sa.text(f"UPDATE {VERSION_TABLE} SET version_num = version_num")
    database.write(lambda connection: connection.execute(same).close())


def migrate(database: Database) -> None:
    """Bring the schema up to date, atomically. Several processes may call this at once."""
    if _adopt_if_migrated(database):
        return
    try:
        _upgrade(database)
    except (sa.exc.DBAPIError, Unavailable) as fault:
        if mistake := diagnosis.explain_failed_migration(fault):
            raise mistake from None
        raise
    database.revision = known_revisions()[0]


def _upgrade(database: Database) -> None:
    with database.migrating() as connection:
        if (revision := stored_revision(connection)) not in (None, *known_revisions()):
            raise Conflict(
                "unknown_schema",
                f"The database has schema {revision}, which this release does not know. "
                "It belongs to a later ctpsrl or to another program. Upgrade ctpsrl, or name "
                "another database.",
            )
        if revision not in (None, known_revisions()[0]):
            database.exclude_replicas(connection)
        command.upgrade(_alembic(connection), "head")
