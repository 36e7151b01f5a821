"""The interface that the SQLite and PostgreSQL engines share, and their errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import sqlalchemy as sa
import structlog

from ctpsrl.domain.errors import Conflict, Unavailable

T = TypeVar("T")
Work = Callable[[sa.Connection], T]

WAIT_SECONDS = 10.0
"""The default for the longest wait for a connection, a lock or a statement."""
CONNECTIONS = 8
"""The default size of a process's pool of PostgreSQL connections."""
VERSION_TABLE = "alembic_version"

# Failures of the database or of the network, as opposed to mistakes in a statement.
OUTAGES = (
    sa.exc.OperationalError,
    sa.exc.InterfaceError,
    sa.exc.InternalError,
    sa.exc.TimeoutError,
)

log = structlog.get_logger()


class DatabaseUnavailable(Unavailable):
    def __init__(self, code: str, detail: str, fault: sa.exc.SQLAlchemyError) -> None:
        super().__init__(code, detail)
        # The reason may name hosts and files, so only the operator sees it.
        reason = str(getattr(fault, "orig", fault)).partition("\n")[0]
        self.add_note(f"({reason})")
        log.warning(code, reason=reason)


class NotMigrated(Unavailable):
    def __init__(self) -> None:
        detail = "The database's schema is not this release's. Run `ctpsrl migrate`, or upgrade."
        super().__init__("not_migrated", detail)


class DatabaseInUse(Conflict):
    def __init__(self, path: object, url: str | None) -> None:
        super().__init__(
            "database_in_use",
            f"Another ctpsrl process is serving {path}{f' at {url}' if url else ''}. SQLite "
            "serves one process: stop that one, or use PostgreSQL to run several.",
        )
        self.url = url


@contextmanager
def outages_refused() -> Iterator[None]:
    """Turn an outage within the block into `DatabaseUnavailable`."""
    try:
        yield
    except OUTAGES as fault:
        detail = "The database is down or refused the write. Nothing changed; try again shortly."
        raise DatabaseUnavailable("database_unavailable", detail, fault) from fault


def outcome_unknown(fault: sa.exc.SQLAlchemyError) -> DatabaseUnavailable:
    detail = (
        "The database failed while committing, so the request may or may not be stored. "
        "Send it again with the same episode id or idempotency key, and it will count once."
    )
    return DatabaseUnavailable("outcome_unknown", detail, fault)


def commit(connection: sa.Connection) -> None:
    try:
        connection.commit()
    except OUTAGES as fault:
        raise outcome_unknown(fault) from fault


class Database(ABC):
    """Pools of connections. Unpickling one gives read-only access to the same database.

    Once `revision` is set, a transaction raises `NotMigrated` if another process has changed the
    schema. SQLite needs no such check, because its claim keeps other processes from migrating.
    """

    revision: str | None = None
    _readers: sa.Engine
    _writers: sa.Engine

    def __init__(self, location: object, seconds: float) -> None:
        self._location, self._seconds, self._is_read_only = location, seconds, False

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_read_only, (type(self), self._location, self._seconds, self.revision)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Open a consistent snapshot. Do not write inside it, as that could exhaust the pool."""
        with outages_refused(), self._readers.connect() as connection:
            yield connection

    def write(self, work: Work[T]) -> T:
        """Run `work` atomically, and return its result once the changes are on disk."""
        if self._is_read_only:
            raise RuntimeError("A worker process must leave writing to the serving process.")
        return self._write(work)

    @abstractmethod
    def _write(self, work: Work[T]) -> T: ...

    @abstractmethod
    def migrating(self) -> AbstractContextManager[sa.Connection]:
        """Open a transaction for changing the schema, which excludes every other such one."""

    def exclude_replicas(self, connection: sa.Connection) -> None:  # noqa: B027 (SQLite has none)
        """Within `migrating`, wait for all other transactions to end, and let no new one begin."""

    def claim(self) -> AbstractContextManager[object]:
        """Hold the right to serve from this database, or raise `DatabaseInUse` if it is taken."""
        return nullcontext()

    def announce(self, url: str) -> None:  # noqa: B027 (only SQLite has a place for it)
        """Record the address of the process that holds the claim."""

    def drop_old_copies(self) -> None:  # noqa: B027 (PostgreSQL's vacuum does it)
        """Remove old versions of rows that were overwritten or erased."""

    def close(self) -> None:
        self._readers.dispose()
        self._writers.dispose()


@cache
def _open_read_only(
    engine: Callable[..., Database], location: object, seconds: float, revision: str | None
) -> Database:
    # With no pool, an idle worker takes up none of the server's connections.
    database = engine(location, seconds, connections=0)
    database._is_read_only, database.revision = True, revision
    return database
