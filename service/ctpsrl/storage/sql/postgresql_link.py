"""A deadline on every wait for PostgreSQL, and one verdict on it for all connections.

A frozen server's kernel still acknowledges every packet, so no timeout of TCP's or of the server's
ever passes. Once one wait has run out, all others fail at once, until a connection succeeds again.
"""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar, cast

import psycopg
import sqlalchemy as sa

T = TypeVar("T")

_PROBE_SECONDS = 0.25
_SILENT = "the server has stopped answering"


class _Connection(psycopg.Connection[Any]):
    link: "Link"
    seconds: float
    opened_at: float
    is_used = False

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **options: Any) -> T:
        return super().wait(self._until_deadline(gen), *args, **options)

    def _until_deadline(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """The driver resumes `steps` ten times a second, with 0 if the socket is not ready."""
        heard_at = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard_at = time.monotonic()
                elif self.link.is_silent or time.monotonic() - heard_at > self.seconds:
                    self.link.fall_silent()
                    self.pgconn.finish()
                    raise psycopg.OperationalError(_SILENT)
                wanted = steps.send(ready)
        except StopIteration as end:
            return cast(T, end.value)


class Link:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.is_silent = False
        self._broken_at = -math.inf
        self._dial: Callable[[], _Connection] | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def watch(self, engine: sa.Engine) -> None:
        sa.event.listen(engine, "do_connect", self._connect)
        sa.event.listen(engine, "checkout", self._check_out)
        sa.event.listen(engine, "handle_error", self._note_failure)

    def _connect(self, _: object, __: object, args: Any, options: dict[str, Any]) -> _Connection:
        if self.is_silent:
            raise psycopg.OperationalError(_SILENT)
        self._dial = dial = partial(_Connection.connect, *args, **options)
        try:
            connection = dial()
        except psycopg.errors.ConnectionTimeout:
            self.fall_silent()
            raise
        connection.link, connection.seconds = self, self.seconds
        connection.opened_at = time.monotonic()
        return connection

    def _check_out(self, connection: _Connection, *_: object) -> None:
        was_used, connection.is_used = connection.is_used, True
        if was_used and connection.opened_at < self._broken_at:
            # The pool opens another, so one failure stands for all the connections of its time.
            raise sa.exc.DisconnectionError

    def _note_failure(self, context: sa.engine.ExceptionContext) -> None:
        # A session may stay read-only, or stay with a standby, after writing is possible again.
        if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
            context.is_disconnect = True
        if context.is_disconnect:
            self._broken_at = time.monotonic()

    def fall_silent(self) -> None:
        with self._lock:
            if not self.is_silent:
                self.is_silent, self._broken_at = True, time.monotonic()
                threading.Thread(target=self._await_answer, name="database", daemon=True).start()

    def _await_answer(self) -> None:
        """In a thread of its own, so that no caller waits for an attempt."""
        assert self._dial is not None
        while not self._closed.wait(_PROBE_SECONDS):
            with suppress(psycopg.Error):
                self._dial().close()
                self.is_silent = False
                return

    @contextmanager
    def without_deadline(self, connection: sa.Connection) -> Iterator[None]:
        own = cast(_Connection, connection.connection.driver_connection)
        own.seconds = math.inf
        try:
            yield
        finally:
            own.seconds = self.seconds

    def close(self) -> None:
        self._closed.set()
