"""The PostgreSQL engine, which any number of replicas can share by taking row locks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from ctpsrl.storage.sql.database import WAIT_SECONDS, Database, T, Work, commit, outages_refused
from ctpsrl.storage.sql.postgresql_watchdog import Watchdog

_MIGRATION_LOCK = int.from_bytes(b"ctpsrl")

# These detect a host that has vanished. The URL may override them.
_CONNECTION_DEFAULTS = {
    "application_name": "ctpsrl",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "15000",
}

_SESSION = (
    # A hung replica must not hold an agent's lock and block the others.
    "SET idle_in_transaction_session_timeout = '30s'",
    # Plans are cached while tables are still tiny, and every query here has an index.
    "SET enable_seqscan = off",
    "SET jit = off",
    # A response promises that the write is on disk. Stricter settings are left as they are.
    "SELECT set_config('synchronous_commit', 'on', false)"
    " WHERE current_setting('synchronous_commit') = 'off'",
)
# A healthy server ends a slow statement itself, before the watchdog takes it for an outage.
_STATEMENT_SHARE = 0.8


def _engine(url: sa.URL, isolation_level: str, watchdog: Watchdog) -> sa.Engine:
    engine = sa.create_engine(
        url.set(drivername="postgresql+psycopg", query={**_CONNECTION_DEFAULTS, **url.query}),
        isolation_level=isolation_level,
        pool_size=8,
        max_overflow=0,
        pool_timeout=watchdog.timeout,
        hide_parameters=True,
    )
    watchdog.watch(engine)
    milliseconds = max(round(watchdog.timeout * _STATEMENT_SHARE * 1000), 1)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("; ".join([f"SET statement_timeout = {milliseconds}", *_SESSION]))
        connection.commit()

    return engine


class PostgresqlDatabase(Database):
    def __init__(self, url: sa.URL, seconds: float = WAIT_SECONDS) -> None:
        super().__init__(url, seconds)
        self._watchdog = Watchdog(seconds)
        self._readers = _engine(url, "REPEATABLE READ", self._watchdog)
        self._writers = _engine(url, "READ COMMITTED", self._watchdog)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with super().read() as connection:
            yield connection
            # The driver forgets its prepared statements at a rollback.
            connection.commit()

    def _write(self, work: Work[T]) -> T:
        with outages_refused(), self._writers.connect() as connection:
            result = work(connection)
            commit(connection)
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
                "SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0;"
                " SET LOCAL enable_seqscan = on"
            )
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            yield connection

    def close(self) -> None:
        self._watchdog.close()
        super().close()
