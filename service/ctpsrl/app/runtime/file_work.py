"""Queues for uploads and exports, which take so much memory that only a few may run at once."""

import asyncio
import math
from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from ctpsrl.app.runtime.slots import holding, overloaded

T = TypeVar("T")

_SMALL_BYTES = 2**20
# Each waiting upload holds a file on disk.
_MAX_LARGE_WAITING = 16
_MAX_WAIT_SECONDS = 900


class _Queue:
    def __init__(self, at_once: int, max_waiting: float) -> None:
        self._running, self._threads = asyncio.Semaphore(at_once), CapacityLimiter(at_once)
        self._room = at_once + max_waiting

    async def run(self, work: Callable[[], T]) -> T:
        if self._room <= 0:
            raise overloaded()
        self._room -= 1
        try:
            async with holding(self._running, _MAX_WAIT_SECONDS):
                return await to_thread.run_sync(work, limiter=self._threads)
        finally:
            self._room += 1


class FileWork:
    """Three queues, so that single events and exports never wait behind a large upload."""

    def __init__(self) -> None:
        self._small = _Queue(2, math.inf)
        self._large = _Queue(1, _MAX_LARGE_WAITING)
        self._exports = _Queue(1, _MAX_LARGE_WAITING)

    async def run(self, size: int, work: Callable[[], T]) -> T:
        return await (self._small if size <= _SMALL_BYTES else self._large).run(work)

    async def export(self, work: Callable[[], T]) -> T:
        return await self._exports.run(work)
