"""Recognise mistakes in setting up a database, and explain each with its remedy.

No message repeats the URL, which may hold a password.
"""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import sqlalchemy as sa

from ctpsrl.domain.errors import Invalid
from ctpsrl.storage.sql.postgresql import create_engine
from ctpsrl_client.messages import Message, Option

URL_FORM = "postgresql://USER:PASSWORD@HOST:PORT/NAME"
# This version added RETURNING.
_OLDEST_SQLITE = (3, 35)

# Each of these tables pairs a regular expression with the message for text that matches it.
_NOT_A_FILE = (
    (
        r"(^|\s)(host|hostaddr|dbname|user|password|service)\s*=|;\s*(Database|Server)=",
        f"The database is given as keywords: write it as {URL_FORM}.",
    ),
    (
        r"^\$(\{\w+\}|\(\w+\)|\w+)$",
        "The database is given as a variable that was not expanded: give its value.",
    ),
    (
        r"^(postgres(ql)?|sqlite3?)(\+\w+)?:|^:memory:$|^[^/\\]+:[^\\]*@|^[\w.-]{2,}:\d+(/|$)",
        f"The database is neither a file nor a whole URL: write sqlite:///FILE or {URL_FORM}.",
    ),
)

# libpq gives a failed connection no error code, so its message has to be matched.
_POSTGRESQL = (
    (
        "password authentication failed",
        "PostgreSQL at {place} refused the user or the password: correct them in the URL, or the "
        "password in PGPASSWORD.",
    ),
    (
        "no password supplied",
        "PostgreSQL at {place} asks for a password: set PGPASSWORD, or put it in the URL.",
    ),
    (
        'role ".*" does not exist',
        "PostgreSQL at {place} has no such user: name another in the URL, or make it with "
        "`createuser`.",
    ),
    (
        'database ".*" does not exist',
        "PostgreSQL at {place} has no such database: name another in the URL, or make it with "
        "`createdb`.",
    ),
    (
        "pg_hba.conf",
        "PostgreSQL at {place} does not admit this user from here: allow it in pg_hba.conf, or add "
        "?sslmode=require to the URL if only TLS is allowed.",
    ),
    (
        "does not support SSL",
        "PostgreSQL at {place} offers no TLS: turn it on there, or take `sslmode` out of the URL.",
    ),
    (
        "Connection refused|No such file or directory|timeout expired",
        "PostgreSQL does not answer at {place}: start it, or correct the host and the port in the "
        "URL.",
    ),
    (
        "resolve host|translate host name",
        "The database's host cannot be found: correct its name in the URL.",
    ),
    (
        "invalid connection option|invalid .* value|bad value",
        "A parameter of the database's URL is not one that libpq takes ({reason}): correct it.",
    ),
)

_WHILE_MIGRATING = (
    (
        "permission denied|must be owner|no schema has been selected",
        "The database's user may not create or change its tables ({reason}): make that user the "
        "database's owner.",
    ),
    (
        "read-?only",
        "The database is read-only, and its tables need creating or changing: name the primary, "
        "and a user who may write.",
    ),
    (
        "already exists",
        "The database has another program's tables ({reason}): give ctpsrl one of its own.",
    ),
)


def mistake(detail: str) -> Invalid:
    return Invalid("invalid_database", detail)


def _unusable_file(cause: str, remedy: str) -> Invalid:
    template = "{cause}: {remedy}, or name another with {option}."
    return mistake(Message(template, cause=cause, remedy=remedy, option=Option("database")))


def _reason(fault: BaseException) -> str:
    return str(fault).strip().partition("\n")[0].rstrip(".")


def _explain(table: tuple[tuple[str, str], ...], text: str) -> str | None:
    return next((message for pattern, message in table if re.search(pattern, text, re.I)), None)


def require_file_name(location: str) -> None:
    """Refuse a malformed URL, which would otherwise name a new and empty SQLite file."""
    if message := _explain(_NOT_A_FILE, location):
        raise mistake(message)


def require_usable_sqlite(path: Path) -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise mistake(
            f"This Python has SQLite {sqlite3.sqlite_version}, and ctpsrl needs 3.35 or later: "
            "use a newer Python, or PostgreSQL."
        )
    folder = path.parent
    # Unlike pathlib's methods, these do not raise if a parent folder cannot be entered.
    exists, is_folder = os.path.exists, os.path.isdir
    if not is_folder(folder):
        cause = f"The folder {folder} does not exist or is closed to this user"
        raise _unusable_file(cause, "create it")
    if is_folder(path):
        raise mistake(f"{path} is a folder: name a file, such as {path / 'ctpsrl.db'}.")
    # SQLite keeps its log beside the file.
    for place in filter(exists, (folder, path)):
        if not os.access(place, os.R_OK | os.W_OK):
            remedy = "give this user permission or mount a volume there"
            raise _unusable_file(f"{place} cannot be written", remedy)
    if not exists(path):
        return
    try:
        with closing(sqlite3.connect(path, timeout=0)) as connection:
            connection.execute("SELECT 1 FROM sqlite_master")
    except sqlite3.DatabaseError as fault:
        if fault.sqlite_errorname in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            cause = f"{path} is not a SQLite database, or is damaged"
            raise _unusable_file(cause, "restore a backup") from None


def require_usable_postgresql(url: sa.URL) -> None:
    if "@" in (url.host or "") or re.search("@.*/", url.database or ""):
        raise mistake("The database's password has an @ in it: write that as %40.")
    host, port = url.host or url.query.get("host"), url.port or url.query.get("port")
    place = f"{host or 'its default address'}{f':{port}' if port else ''}"
    try:
        with create_engine(url, poolclass=sa.NullPool).connect() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
    except (sa.exc.DBAPIError, psycopg.Error) as fault:
        cause = getattr(fault, "orig", fault)
        message = (
            _explain(_POSTGRESQL, str(cause)) or "PostgreSQL at {place} cannot be used: {reason}."
        )
        raise mistake(message.format(place=place, reason=_reason(cause))) from None
    if encoding != "UTF8":
        raise mistake(
            f"The database's encoding, {encoding}, cannot hold all text: make one with "
            "`createdb --encoding UTF8 --template template0`, and restore any backup into it."
        )


def explain_failed_migration(fault: BaseException) -> Invalid | None:
    """Return the mistake in the set-up that made a migration fail, if there is one."""
    cause = getattr(fault, "orig", None) or getattr(fault.__cause__, "orig", None)
    message = _explain(_WHILE_MIGRATING, str(cause))
    return mistake(message.format(reason=_reason(cause))) if cause and message else None
