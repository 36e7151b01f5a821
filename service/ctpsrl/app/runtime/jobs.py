"""Work in a thread, for callers who may leave. Long work gives way to quick decisions."""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ctpsrl.domain.errors import Refusal
from ctpsrl.pacing import current_job

T = TypeVar("T")

# A job is long once it has taken this much of a core, and is charged in portions of it.
_QUICK_SECONDS = 0.02
# For so long after a quick decision, another is expected.
_EXPECTED_SECONDS = 1.0
_LONGEST_SLEEP_SECONDS = 0.1
GRACE_SECONDS = 0.5
"""Work goes on for so long after a hang-up, for callers who send and do not wait."""


class CallerGone(Refusal):
    """Only the log sees it. The status is nginx's for the same event."""

    status = 499

    def __init__(self) -> None:
        super().__init__("caller_gone", "The caller hung up, so the work was stopped.")


class Caller:
    """The other end of one connection. It `is_known` once it has shown a key."""

    def __init__(self) -> None:
        self.is_known = False
        self.left_at = math.inf
        self.job: Job | None = None

    def is_gone(self) -> bool:
        return time.monotonic() - self.left_at >= GRACE_SECONDS


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Share:
    """While quick decisions come, long jobs have half of the cores between them, in turns.

    A job books the time that it has used, and sleeps until that booking ends. It holds nothing
    that others wait for, so a job that blocks, or passes no checkpoint, stalls no other.
    """

    def __init__(self) -> None:
        self.quick_at = -math.inf
        self._cores = _cores() / 2
        self._booked_until = 0.0
        self._lock = threading.Lock()

    def book(self, seconds: float) -> float:
        """The `time.monotonic()` at which a job that has just used `seconds` may go on."""
        with self._lock:
            now = time.monotonic()
            if now - self.quick_at > _EXPECTED_SECONDS:
                return now
            self._booked_until = max(self._booked_until, now - seconds) + seconds / self._cores
            return self._booked_until


class Job:
    def __init__(self, share: Share, is_unwanted: Callable[[], bool]) -> None:
        self.on_stop: list[Callable[[], object]] = []
        self.is_long = False
        self._share = share
        self._is_unwanted = is_unwanted
        self._next_look = 0.0
        self._charged: dict[int, float] = {}

    def checkpoint(self) -> None:
        if self._is_unwanted():
            raise CallerGone
        # A thread's own clock takes a system call, and this one does not.
        if time.monotonic() < self._next_look:
            return
        thread, clock = threading.get_ident(), time.thread_time()
        used = clock - self._charged.setdefault(thread, clock)
        if used >= _QUICK_SECONDS:
            self.is_long, self._charged[thread] = True, clock
            resume_at, used = self._share.book(used), 0
            while (left := resume_at - time.monotonic()) > 0:
                time.sleep(min(left, _LONGEST_SLEEP_SECONDS))
                if self._is_unwanted():
                    raise CallerGone
        self._next_look = time.monotonic() + _QUICK_SECONDS - used

    def interrupt(self) -> None:
        """From another thread, once the job is unwanted."""
        for stop in list(self.on_stop):
            # What it would stop may have just ended.
            with suppress(Exception):
                stop()

    def run(self, work: Callable[..., T], *arguments: object) -> T:
        token = current_job.set(self)
        try:
            return work(*arguments)
        finally:
            current_job.reset(token)
