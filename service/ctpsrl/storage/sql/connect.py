"""Open a database from its URL, and migrate it to the current schema."""

from functools import cache
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory

from ctpsrl.domain.errors import Conflict, Unavailable
from ctpsrl.storage.sql import diagnosis
from ctpsrl.storage.sql.database import WAIT_SECONDS, Database
from ctpsrl.storage.sql.postgresql import PostgresqlDatabase
from ctpsrl.storage.sql.sqlite import SqliteDatabase

_VERSION_TABLE = "alembic_version"


def open_database(location: str, seconds: float = WAIT_SECONDS) -> Database:
    """Open a PostgreSQL URL, a SQLite URL or a SQLite file. No wait will exceed `seconds`."""
    if "://" not in location:
        diagnosis.require_file_name(location)
        return _sqlite(location, seconds)
    unusable = diagnosis.mistake(
        f"The database's URL is not usable: write sqlite:///FILE or {diagnosis.URL_FORM}, "
        "with no quotes around it and special characters percent-encoded."
    )
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        raise unusable from None
    backend = url.get_backend_name()
    if backend in ("postgresql", "postgres"):
        diagnosis.require_usable_postgresql(url)
        return PostgresqlDatabase(url, seconds)
    if backend == "sqlite" and url.database and url.database != ":memory:":
        return _sqlite(url.database, seconds)
    raise unusable


def _sqlite(file: str, seconds: float) -> Database:
    path = Path(file).expanduser().resolve()
    diagnosis.require_usable_sqlite(path)
    return SqliteDatabase(path, seconds)


def open_migrated(location: str) -> Database:
    """Open a database for a command, and migrate it unless a service is running on it."""
    database = open_database(location)
    if not is_migrated(database):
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
    if not sa.inspect(connection).has_table(_VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(sa.text(f"SELECT version_num FROM {_VERSION_TABLE}"))
    return revision


def is_migrated(database: Database) -> bool:
    with database.read() as connection:
        return stored_revision(connection) == known_revisions()[0]


def try_writing(database: Database) -> None:
    """Make a write that changes nothing, which reveals a full disk or a commit that hangs."""
    same = sa.text(f"UPDATE {_VERSION_TABLE} SET version_num = version_num")
    database.write(lambda connection: connection.execute(same).close())


def migrate(database: Database) -> None:
    """Bring the schema up to date, atomically. Several processes may call this at once."""
    if is_migrated(database):
        return
    try:
        _upgrade(database)
    except (sa.exc.DBAPIError, Unavailable) as fault:
        if mistake := diagnosis.explain_failed_migration(fault):
            raise mistake from None
        raise


def _upgrade(database: Database) -> None:
    with database.migrating() as connection:
        if (revision := stored_revision(connection)) not in (None, *known_revisions()):
            raise Conflict(
                "unknown_schema",
                f"The database has schema {revision}, which this release does not know. "
                "It belongs to a later ctpsrl or to another program. Upgrade ctpsrl, or name "
                "another database.",
            )
        command.upgrade(_alembic(connection), "head")
