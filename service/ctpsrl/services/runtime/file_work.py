"""Reading and writing log files takes much memory, so only a few are worked on at once."""

from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from ctpsrl.services.runtime.batching import overloaded

T = TypeVar("T")

_SMALL_BYTES = 2**20
# Each waiting upload holds a file on disk.
_MOST_LARGE_WAITING = 16


class FileWork:
    """Three queues, so that single events and exports never wait behind a large upload."""

    def __init__(self) -> None:
        self._small = CapacityLimiter(2)
        self._large = CapacityLimiter(1)
        self._exports = CapacityLimiter(1)

    async def run(self, size: int, work: Callable[[], T]) -> T:
        if size <= _SMALL_BYTES:
            return await to_thread.run_sync(work, limiter=self._small)
        return await _unless_crowded(self._large, work)

    async def export(self, work: Callable[[], T]) -> T:
        return await _unless_crowded(self._exports, work)


async def _unless_crowded(limiter: CapacityLimiter, work: Callable[[], T]) -> T:
    if limiter.statistics().tasks_waiting >= _MOST_LARGE_WAITING:
        raise overloaded()
    return await to_thread.run_sync(work, limiter=limiter)
