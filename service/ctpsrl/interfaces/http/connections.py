"""Timeouts and limits for connections, which apply while no request is being handled.

uvicorn only times out a connection that is idle after a response, and has no public hook for more.
So this module, and no other, extends its private protocol class. A test lists the members that are
used, so that an incompatible upgrade fails loudly.
"""

import asyncio
import sys
import time
from contextlib import suppress
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ctpsrl.app.runtime.jobs import Caller
from ctpsrl.settings import Settings

# This is longer than proxies keep idle connections, so they never reuse one that is being closed.
KEEP_ALIVE_SECONDS = 95

_MAX_HEAD_BYTES, _MAX_HEADERS = 2**17, 256
_MIN_UNAUTHENTICATED = 2048
_MAX_FILES = 2**16
# The other file descriptors are for the database and for uploads.
_FILES_FOR_CONNECTIONS = 0.75
_CHECKS_PER_TIMEOUT = 4


def _raise_open_file_limit() -> int:
    """Raise the limit on open files, whose usual 1,024 is too low, and return the new limit."""
    if sys.platform == "win32":
        return _MAX_FILES
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MAX_FILES if hard == resource.RLIM_INFINITY else min(hard, _MAX_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class Admission:
    """Make room for a new connection by closing the oldest one that has shown no key."""

    def __init__(self, settings: Settings) -> None:
        self.seconds, self.transfer_seconds = settings.request_timeout, settings.transfer_timeout
        self.keyless: dict[Connection, None] = {}
        self._max_connections = int(_raise_open_file_limit() * _FILES_FOR_CONNECTIONS)
        self._max_keyless = max(_MIN_UNAUTHENTICATED, 2 * settings.max_requests)

    def admit(self, connection: "Connection") -> None:
        self.keyless[connection] = None
        has_room = len(connection.connections) <= self._max_connections
        if has_room and len(self.keyless) <= self._max_keyless:
            return
        oldest = next(each for each in self.keyless if not each.caller.is_authenticated)
        del self.keyless[oldest]
        oldest.transport.abort()

    def protocol(self) -> type[asyncio.Protocol]:
        return type("Connection", (Connection,), {"admission": self})


class Connection(HttpToolsProtocol):
    admission: Admission

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.caller = Caller()
        self._reading_head = self._reading_body = False
        self._head_bytes = self._unsent = 0
        self._sent_at = time.monotonic()
        self._deadline = self._sent_at + self.admission.seconds
        self._schedule_check()
        self.admission.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._timer.cancel()
        self.admission.keyless.pop(self, None)
        self.caller.disconnected_at = time.monotonic()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _MAX_HEAD_BYTES or len(self.headers or ()) > _MAX_HEADERS:
            self._refuse("431 Request Header Fields Too Large")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._reading_head, self._head_bytes = True, 0
        self._deadline = time.monotonic() + self.admission.seconds

    def on_headers_complete(self) -> None:
        self._reading_head, self._reading_body, self._head_bytes = False, True, 0
        cast(dict[str, Any], self.scope)["ctpsrl.caller"] = self.caller
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._reading_body, self._head_bytes = False, 0
        self._deadline = time.monotonic() + KEEP_ALIVE_SECONDS
        cast(dict[str, Any], self.scope)["ctpsrl.has_arrived"] = True
        super().on_message_complete()
        # uvicorn stops reading after a large piece of body, and would not see the caller hang up.
        if not self.pipeline:
            self.flow.resume_reading()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        seconds = self.admission.seconds if self._reading_head else KEEP_ALIVE_SECONDS
        if self._reading_body:
            # Many clients read an error response only once they have sent all of their body.
            seconds = (
                self.admission.transfer_seconds
                if self.caller.is_authenticated
                else self.admission.seconds
            )
        self._deadline = time.monotonic() + seconds
        if self.caller.is_authenticated:
            self.admission.keyless.pop(self, None)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._sent_at = time.monotonic()

    def _schedule_check(self) -> None:
        self._timer = self.loop.call_later(
            self.admission.seconds / _CHECKS_PER_TIMEOUT, self._check_deadlines
        )

    def _check_deadlines(self) -> None:
        self._schedule_check()
        now, unsent = time.monotonic(), self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._unsent, self._sent_at = unsent, now
        if now - self._sent_at > self.admission.transfer_seconds:
            self.transport.abort()
        elif now > self._deadline and not unsent and not self._is_responding():
            if self._reading_head:
                self._refuse("408 Request Timeout")
            self.transport.close()

    def _is_responding(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _refuse(self, status: str) -> None:
        if not self.transport.is_closing() and not self._is_responding():
            response = f"HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
            self.transport.write(response.encode())
        self.transport.close()
