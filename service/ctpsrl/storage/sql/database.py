"""What the rest of the service may assume of a database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

import sqlalchemy as sa
import structlog

from ctpsrl.domain.errors import Conflict, Unavailable
from ctpsrl.pacing import checkpoint

T = TypeVar("T")
Work = Callable[[sa.Connection], T]

WAIT_SECONDS = 10.0
"""The longest wait for a connection, a lock or a statement, unless another is given."""

# Faults of the database or of the way to it, as opposed to faults in a statement.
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
        # For the operator only: it may name hosts and files.
        reason = str(getattr(fault, "orig", fault)).partition("\n")[0]
        self.add_note(f"({reason})")
        log.warning(code, reason=reason)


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
    try:
        yield
    except OUTAGES as fault:
        detail = "The database is away or refused the write. Nothing changed; try again shortly."
        raise DatabaseUnavailable("database_unavailable", detail, fault) from fault


def outcome_unknown(fault: sa.exc.SQLAlchemyError) -> DatabaseUnavailable:
    detail = (
        "The database failed while committing, so the request may or may not be stored. "
        "Send it again with the same episode id or Idempotency-Key: it will count once."
    )
    return DatabaseUnavailable("outcome_unknown", detail, fault)


def commit(connection: sa.Connection) -> None:
    try:
        connection.commit()
    except OUTAGES as fault:
        raise outcome_unknown(fault) from fault


class Database(ABC):
    _readers: sa.Engine
    _writers: sa.Engine

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """One consistent snapshot. Do not write from inside it: that could exhaust the pool."""
        checkpoint()
        with outages_refused(), self._readers.connect() as connection:
            yield connection

    @abstractmethod
    def write(self, work: Work[T]) -> T:
        """Runs `work` atomically, and returns its result once that is on disk."""

    @abstractmethod
    def migrating(self) -> AbstractContextManager[sa.Connection]:
        """A transaction for changing the schema, which excludes every other such transaction."""

    @abstractmethod
    def claim(self) -> AbstractContextManager[object]:
        """The right to serve from this database. Raises `DatabaseInUse` if it is taken."""

    def announce(self, url: str) -> None:  # noqa: B027 (only SQLite has a place for it)
        """Records where the process that holds the claim answers."""

    def drop_old_copies(self) -> None:  # noqa: B027 (PostgreSQL's vacuum does it)
        """Of rows that were overwritten."""

    def close(self) -> None:
        self._readers.dispose()
        self._writers.dispose()
