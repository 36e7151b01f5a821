"""Reading and writing log files takes much memory, so only a few are worked on at once."""

import asyncio
import math
from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from ctpsrl.app.runtime.slots import overloaded, within

T = TypeVar("T")

_SMALL_BYTES = 2**20
# Each waiting upload holds a file on disk.
_MOST_LARGE_WAITING = 16
_PATIENCE_SECONDS = 900


class _Queue:
    def __init__(self, at_once: int, most_waiting: float) -> None:
        self._places, self._threads = asyncio.Semaphore(at_once), CapacityLimiter(at_once)
        self._room = at_once + most_waiting

    async def run(self, work: Callable[[], T]) -> T:
        if self._room <= 0:
            raise overloaded()
        self._room -= 1
        try:
            async with within(_PATIENCE_SECONDS, self._places):
                return await to_thread.run_sync(work, limiter=self._threads)
        finally:
            self._room += 1


class FileWork:
    """Three queues, so that single events and exports never wait behind a large upload."""

    def __init__(self) -> None:
        self._small = _Queue(2, math.inf)
        self._large = _Queue(1, _MOST_LARGE_WAITING)
        self._exports = _Queue(1, _MOST_LARGE_WAITING)

    async def run(self, size: int, work: Callable[[], T]) -> T:
        return await (self._small if size <= _SMALL_BYTES else self._large).run(work)

    async def export(self, work: Callable[[], T]) -> T:
        return await self._exports.run(work)
