"""Write the log from a background thread, so that a full disk or a stuck pipe only loses lines.

`logging.handlers.QueueListener` would wake a thread for each line, which costs more than a request.
"""

import atexit
import os
import threading
import time
from collections import deque
from contextlib import suppress

_STANDARD_ERROR = 2
_MAX_BUFFERED_BYTES = 2**23
_FLUSH_SECONDS = 0.02
_SECONDS_AT_EXIT = 1.0


class LogLines:
    """A buffer before standard error that is a logger for structlog and a stream for `logging`."""

    def __init__(self) -> None:
        self._waiting: deque[bytes] = deque()
        self._bytes = 0
        self._has_lines, self._is_ending = threading.Event(), False
        self._thread = threading.Thread(target=self._keep_writing, name="log", daemon=True)
        self._thread.start()
        atexit.register(self._end)

    def msg(self, line: bytes) -> None:
        if self._bytes < _MAX_BUFFERED_BYTES:
            self._bytes += len(line)
            self._waiting.append(line)
        if not self._has_lines.is_set():
            self._has_lines.set()

    debug = info = warning = error = exception = critical = msg

    def write(self, text: str) -> None:
        self.msg(text.removesuffix("\n").encode(errors="replace"))

    def _keep_writing(self) -> None:
        while self._waiting or not self._is_ending:
            self._has_lines.wait()
            time.sleep(0 if self._is_ending else _FLUSH_SECONDS)
            self._has_lines.clear()
            self._bytes = 0
            text = b"".join(self._waiting.popleft() + b"\n" for _ in range(len(self._waiting)))
            with suppress(OSError):
                while text:
                    text = text[os.write(_STANDARD_ERROR, text) :]

    def _end(self) -> None:
        self._is_ending = True
        self._has_lines.set()
        self._thread.join(_SECONDS_AT_EXIT)
