"""A deadline on every wait for PostgreSQL, and a circuit breaker that all connections share.

The kernel of a frozen server still acknowledges every packet, so neither TCP nor the server ever
times out. If a wait times out and the server has answered on no other connection meanwhile, all
waits fail at once until a new connection succeeds. Otherwise only that one fails, since it may just
be queued in a connection pooler.
"""

import math
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self, cast

import psycopg
import sqlalchemy as sa

_TICK_SECONDS = 0.1
_UNRESPONSIVE = "the server has stopped answering"


class _Cursor(psycopg.Cursor[Any]):
    def execute(self, *args: Any, **options: Any) -> Self:
        with cast(_Connection, self.connection).waiting():
            return super().execute(*args, **options)

    def executemany(self, *args: Any, **options: Any) -> None:
        with cast(_Connection, self.connection).waiting():
            super().executemany(*args, **options)


class _Connection(psycopg.Connection[Any]):
    watchdog: "Watchdog"
    timeout: float
    opened_at: float
    is_used = False
    # A duplicate of libpq's descriptor, since libpq may close its own at any time.
    spare_socket: socket.socket | None = None

    @contextmanager
    def waiting(self) -> Iterator[None]:
        if self.watchdog.is_tripped:
            self.close()
            raise psycopg.OperationalError(_UNRESPONSIVE)
        self.watchdog.deadlines[self] = self.watchdog.clock + self.timeout
        try:
            yield
        finally:
            del self.watchdog.deadlines[self]
            if not self.closed:
                self.watchdog.answered_at = self.watchdog.clock

    def commit(self) -> None:
        with self.waiting():
            super().commit()

    def rollback(self) -> None:
        with self.waiting():
            super().rollback()

    def interrupt(self) -> None:
        """Make the current wait fail. Any thread may call this."""
        if self.spare_socket:
            with suppress(OSError):
                self.spare_socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        super().close()
        if self.spare_socket:
            self.spare_socket.close()


class Watchdog:
    """Interrupt waits that exceed `timeout`. While it `is_tripped`, all attempts fail at once."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.is_tripped = False
        # It counts ticks, so that a pause of this process is not blamed on the server.
        self.clock = self.answered_at = 0.0
        self.deadlines: dict[_Connection, float] = {}
        self._broken_at = -math.inf
        self._dial: Callable[[], _Connection] | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="database", daemon=True).start()

    def watch(self, engine: sa.Engine) -> None:
        sa.event.listen(engine, "do_connect", self._connect)
        sa.event.listen(engine, "checkout", self._check_out)
        sa.event.listen(engine, "handle_error", self._note_failure)

    @contextmanager
    def without_deadline(self, connection: sa.Connection) -> Iterator[None]:
        driver = cast(_Connection, connection.connection.driver_connection)
        driver.timeout = math.inf
        try:
            yield
        finally:
            driver.timeout = self.timeout

    def run_script(self, connection: sa.Connection, script: str) -> str | None:
        """Run several statements, and return the first value of the last one's result, if any.

        Every transaction does this, so it goes straight to libpq, which saves about 0.2 ms.
        """
        driver = cast(_Connection, connection.connection.driver_connection)
        try:
            with driver.waiting():
                result = driver.pgconn.exec_(script.encode())
            if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
                raise psycopg.OperationalError(result.get_error_message())
        except psycopg.Error as fault:
            self._broken_at = time.monotonic()
            connection.invalidate()
            raise sa.exc.OperationalError(None, None, fault) from fault
        return (result.get_value(0, 0) or b"").decode() if result.ntuples else None

    def close(self) -> None:
        self._closed.set()

    def _connect(self, _: object, __: object, args: Any, options: dict[str, Any]) -> _Connection:
        if self.is_tripped:
            raise psycopg.OperationalError(_UNRESPONSIVE)
        self._dial = partial(_Connection.connect, *args, cursor_factory=_Cursor, **options)
        try:
            connection = self._dial()
        except psycopg.errors.ConnectionTimeout:
            self.is_tripped = True
            raise
        connection.watchdog, connection.timeout = self, self.timeout
        connection.opened_at = time.monotonic()
        connection.spare_socket = socket.fromfd(
            connection.fileno(), socket.AF_INET, socket.SOCK_STREAM
        )
        return connection

    def _check_out(self, connection: _Connection, *_: object) -> None:
        was_used, connection.is_used = connection.is_used, True
        if was_used and (self.is_tripped or connection.opened_at < self._broken_at):
            # After a failure, all older connections are suspect, so make the pool open a new one.
            raise sa.exc.DisconnectionError

    def _note_failure(self, context: sa.engine.ExceptionContext) -> None:
        # A session may stay read-only, or stay with a standby, after writing is possible again.
        if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
            context.is_disconnect = True
        if context.is_disconnect:
            self._broken_at = time.monotonic()

    def _run(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            self.clock += _TICK_SECONDS
            waits = self.deadlines.copy()
            overdue = [connection for connection, at in waits.items() if self.clock > at]
            if overdue and self.clock > self.answered_at + self.timeout:
                self.is_tripped = True
            for connection in waits if self.is_tripped else overdue:
                connection.interrupt()
            if self.is_tripped:
                self._broken_at = time.monotonic()
                assert self._dial is not None
                with suppress(psycopg.Error):
                    self._dial().close()
                    self.is_tripped = False
