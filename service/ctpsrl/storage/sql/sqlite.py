"""The SQLite engine: one file, which one process serves through one writing connection."""

import math
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, cast

import filelock
import sqlalchemy as sa

from ctpsrl.storage.sql.database import (
    OUTAGES,
    WAIT_SECONDS,
    Database,
    DatabaseInUse,
    T,
    Work,
    commit,
    outages_refused,
    outcome_unknown,
)

_PRAGMAS = (
    "secure_delete = ON",  # what is erased does not linger in free space
    "journal_mode = WAL",  # readers and the writer do not wait for each other
    "synchronous = FULL",  # a commit survives a power cut
    "fullfsync = ON",  # on macOS too
    "foreign_keys = ON",
    "journal_size_limit = 67108864",  # the log shrinks again after a large upload
    "wal_autocheckpoint = 8000",  # pages that change often are copied to the file less often
)
# SQLite calls the progress handler after this many steps, or about every 10 ms.
_PROGRESS_STEPS = 10**6
# A longer gap between two such calls means that a new statement has begun.
_MAX_GAP_SECONDS = 0.5
_CHECKPOINT_MILLISECONDS = 200


class _StatementTimer:
    """A progress handler that ends a statement which has run without a pause for too long."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._began = self._seen = -math.inf

    def reset(self) -> None:
        self._seen = -math.inf

    def __call__(self) -> bool:
        if (now := time.monotonic()) - self._seen > _MAX_GAP_SECONDS:
            self._began = now
        self._seen = now
        return now - self._began > self._seconds


def _engine(path: Path, begin: str, connections: int, cache_mib: int, seconds: float) -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        # The driver begins no transactions of its own: `begin` below does.
        connect_args={"isolation_level": None, "timeout": seconds},
        pool_size=connections,
        max_overflow=0,
        pool_timeout=seconds,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, record: sa.pool.ConnectionPoolEntry) -> None:
        record.info["timer"] = timer = _StatementTimer(seconds)
        connection.set_progress_handler(timer, _PROGRESS_STEPS)
        for pragma in (*_PRAGMAS, f"cache_size = -{cache_mib * 1024}"):
            connection.execute(f"PRAGMA {pragma}")

    @sa.event.listens_for(engine, "begin")
    def begin_transaction(connection: sa.Connection) -> None:
        connection.info["timer"].reset()
        connection.exec_driver_sql(begin)

    return engine


class SqliteDatabase(Database):
    def __init__(self, path: Path, seconds: float = WAIT_SECONDS, connections: int = 16) -> None:
        super().__init__(path, seconds)
        self._address_file = Path(f"{path}.url")
        self._readers = _engine(
            path, "BEGIN", connections=connections, cache_mib=2, seconds=seconds
        )
        # Without IMMEDIATE, a transaction that starts to write would fail instead of waiting.
        self._writers = _engine(
            path, "BEGIN IMMEDIATE", connections=1, cache_mib=32, seconds=seconds
        )
        self._waiting: deque[tuple[Work[Any], Future[Any]]] = deque()
        self._write_lock = threading.Lock()

    def _write(self, work: Work[T]) -> T:
        # Group commit: the thread that gets the lock writes for all that wait, with one sync.
        result: Future[T] = Future()
        self._waiting.append((work, result))
        if self._write_lock.acquire(timeout=self._seconds):
            try:
                if not result.done():
                    taken = [self._waiting.popleft() for _ in range(len(self._waiting))]
                    self._write_together([w for w in taken if w[1].set_running_or_notify_cancel()])
            finally:
                self._write_lock.release()
        elif result.cancel():
            with outages_refused():
                raise sa.exc.TimeoutError("an earlier write has not ended")
        try:
            return result.result(0)
        except TimeoutError:
            raise outcome_unknown(sa.exc.TimeoutError("the write has not ended")) from None

    def _write_together(self, group: list[tuple[Work[Any], Future[Any]]]) -> None:
        written = []
        try:
            with outages_refused(), self._writers.connect() as connection:
                for work, result in group:
                    try:
                        with connection.begin_nested() if len(group) > 1 else nullcontext():
                            written.append((result, work(connection)))
                    except OUTAGES:
                        raise
                    except Exception as refusal:
                        result.set_exception(refusal)
                if written:
                    commit(connection)
        except BaseException as failure:
            for _, result in group:
                if not result.done():
                    result.set_exception(failure)
        else:
            for result, value in written:
                result.set_result(value)

    @contextmanager
    def migrating(self) -> Iterator[sa.Connection]:
        with outages_refused(), self._writers.connect() as connection:
            # SQLite alters a table by copying it, and its children must outlive the old copy.
            # The setting holds only outside a transaction, so it goes straight to the driver.
            driver = cast(sqlite3.Connection, connection.connection.driver_connection)
            driver.execute("PRAGMA foreign_keys = OFF")
            driver.set_progress_handler(None, 0)
            try:
                with connection.begin():
                    yield connection
                    if broken := connection.exec_driver_sql("PRAGMA foreign_key_check").first():
                        raise RuntimeError(f"The migration would orphan rows of {broken[0]}.")
            finally:
                connection.invalidate()

    @contextmanager
    def claim(self) -> Iterator[None]:
        lock = filelock.FileLock(f"{self._location}.lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            url = self._address_file.read_text() if self._address_file.exists() else None
            raise DatabaseInUse(self._location, url) from None
        try:
            self._address_file.unlink(missing_ok=True)
            yield
        finally:
            self._address_file.unlink(missing_ok=True)
            lock.release()

    def drop_old_copies(self) -> None:
        """Empty the write-ahead log. If readers are using it, a later checkpoint does so."""
        with outages_refused(), self._writers.connect() as connection:
            driver = cast(sqlite3.Connection, connection.connection.driver_connection)
            driver.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_MILLISECONDS}")
            try:
                driver.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                driver.execute(f"PRAGMA busy_timeout = {round(self._seconds * 1000)}")

    def announce(self, url: str) -> None:
        self._address_file.write_text(url)
