"""The PostgreSQL engine, which any number of replicas can share by taking row locks.

Nothing is kept in a session, so a connection pooler may give each transaction to another one.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
import sqlalchemy as sa

from ctpsrl.storage.sql import tables
from ctpsrl.storage.sql.database import (
    CONNECTIONS,
    VERSION_TABLE,
    WAIT_SECONDS,
    Database,
    NotMigrated,
    T,
    Work,
    commit,
    outages_refused,
)
from ctpsrl.storage.sql.postgresql_watchdog import Watchdog

_MIGRATION_LOCK = int.from_bytes(b"ctpsrl")

# The URL may override these. The timeouts detect a host that has vanished.
_CONNECTION_DEFAULTS = {
    "application_name": "ctpsrl",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "15000",
}

_SETTINGS = (
    # A hung replica must not hold an agent's lock and block the others.
    "SET LOCAL idle_in_transaction_session_timeout = '30s';"
    # Plans are cached while tables are still tiny, and every query here has an index.
    "SET LOCAL enable_seqscan = off; SET LOCAL jit = off;"
    # At 0, numbers would be read back rounded.
    "SET LOCAL extra_float_digits = 3;"
)
_BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ;"
_BEGIN_WRITING = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    # Triggers refuse any write without this, which stops releases that do not check the schema.
    "SET LOCAL ctpsrl.checks_schema = on;"
    # A response promises that the write is on disk. Stricter settings are left as they are.
    "SELECT set_config('synchronous_commit', 'on', true)"
    " WHERE current_setting('synchronous_commit') = 'off';"
)
# A migration locks this table first. LOCK takes no snapshot, so a transaction that has waited for
# a migration sees its result.
_READ_REVISION = (
    f"LOCK {VERSION_TABLE} IN ACCESS SHARE MODE; SELECT version_num FROM {VERSION_TABLE}"
)
# A healthy server ends a slow statement itself, before the watchdog takes it for an outage.
_STATEMENT_SHARE = 0.8
# The other connections stay free for reading while writes wait for locks.
_WRITING_SHARE = 0.75


def create_engine(url: sa.URL, **options: Any) -> sa.Engine:
    """Return an engine that leaves it to the caller to begin transactions."""
    query = {**_CONNECTION_DEFAULTS, **url.query, "client_encoding": "UTF8"}
    return sa.create_engine(
        url.set(drivername="postgresql+psycopg", query=query),
        isolation_level="AUTOCOMMIT",
        use_native_hstore=False,
        hide_parameters=True,
        **options,
    )


def _prepare_only_if_direct(connection: psycopg.Connection[Any], _: object) -> None:
    """Prepared statements belong to a session. A pooler shows itself by making up a process id."""
    found = connection.execute("SELECT pg_backend_pid()").fetchone()
    if found != (connection.info.backend_pid,):
        connection.prepare_threshold = None


class PostgresqlDatabase(Database):
    def __init__(
        self, url: sa.URL, seconds: float = WAIT_SECONDS, connections: int = CONNECTIONS
    ) -> None:
        super().__init__(url, seconds)
        pool: dict[str, Any] = {"poolclass": sa.NullPool}
        if connections:
            pool = {"pool_size": connections, "max_overflow": 0, "pool_timeout": seconds}
        self._readers = self._writers = engine = create_engine(url, **pool)
        sa.event.listen(engine, "connect", _prepare_only_if_direct)
        self._watchdog = Watchdog(seconds)
        self._watchdog.watch(engine)
        self._writing = threading.Semaphore(int(_WRITING_SHARE * connections))
        milliseconds = max(round(seconds * _STATEMENT_SHARE * 1000), 1)
        self._settings = f"SET LOCAL statement_timeout = {milliseconds}; {_SETTINGS}"

    def _begin(self, connection: sa.Connection, begin: str) -> None:
        """Begin a transaction, configure it and check the schema, all in one round trip."""
        script = begin + self._settings + (_READ_REVISION if self.revision else "")
        if self._watchdog.run_script(connection, script) != self.revision:
            raise NotMigrated

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with super().read() as connection:
            self._begin(connection, _BEGIN_READING)
            yield connection
            # The driver forgets its prepared statements at a rollback.
            connection.commit()

    def _write(self, work: Work[T]) -> T:
        with outages_refused():
            if not self._writing.acquire(timeout=self._seconds):
                raise sa.exc.TimeoutError("earlier writes have not ended")
            try:
                with self._writers.connect() as connection:
                    self._begin(connection, _BEGIN_WRITING)
                    result = work(connection)
                    commit(connection)
            finally:
                self._writing.release()
        return result

    @contextmanager
    def migrating(self) -> Iterator[sa.Connection]:
        with (
            outages_refused(),
            self._writers.connect() as connection,
            self._watchdog.without_deadline(connection),
            connection.begin(),
        ):
            connection.exec_driver_sql(
                f"{_BEGIN_WRITING} {_SETTINGS} SET LOCAL enable_seqscan = on;"
                " SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0"
            )
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            yield connection

    def exclude_replicas(self, connection: sa.Connection) -> None:
        # Replicas of 0.2.0 do not lock the version table, and nearly always begin with these two.
        wanted = dict.fromkeys([VERSION_TABLE, "agents", "problems", *tables.metadata.tables])
        existing = sa.inspect(connection).get_table_names()
        names = ", ".join(name for name in wanted if name in existing)
        while True:
            try:
                with connection.begin_nested():
                    connection.exec_driver_sql(f"LOCK {names} IN ACCESS EXCLUSIVE MODE")
                return
            except sa.exc.OperationalError as fault:
                if not isinstance(fault.orig, psycopg.errors.DeadlockDetected):
                    raise

    def close(self) -> None:
        self._watchdog.close()
        super().close()
