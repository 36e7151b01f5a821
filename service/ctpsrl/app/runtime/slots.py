"""How the requests in flight, and the threads that work for them, are shared among problems."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from weakref import WeakValueDictionary

from ctpsrl.domain.errors import Unavailable
from ctpsrl.pacing import current_job

# A problem may hold so many slots for each that is left, and so never takes the last ones.
_HELD_FOR_EACH_FREE = 8


def overloaded() -> Unavailable:
    detail = "The service has more work than it can take on. Nothing changed; try again shortly."
    return Unavailable("overloaded", detail)


class Slots:
    """One for each request in flight whose caller has shown a key."""

    def __init__(self, most: int) -> None:
        self._free = most
        self._held = Counter[str]()

    def take(self, problem: str) -> None:
        if self._held[problem] >= _HELD_FOR_EACH_FREE * self._free:
            raise overloaded()
        self._held[problem] += 1
        self._free -= 1

    def give_back(self, problem: str) -> None:
        self._held[problem] -= 1
        self._free += 1
        if not self._held[problem]:
            del self._held[problem]


class Lanes:
    """So many pieces of one problem's work run at once. The others wait, holding no thread."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._lanes: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def of(self, problem: str) -> asyncio.Semaphore:
        """It lasts for as long as someone refers to it."""
        if (lane := self._lanes.get(problem)) is None:
            lane = self._lanes[problem] = asyncio.Semaphore(self._width)
        return lane


@asynccontextmanager
async def within(seconds: float, lane: asyncio.Semaphore) -> AsyncIterator[None]:
    """Holds a place in `lane`, unless none comes free in time or the caller goes."""
    on_stop = job.on_stop if (job := current_job.get()) else []
    try:
        async with asyncio.timeout(seconds) as patience:
            on_stop.append(give_up := partial(patience.reschedule, 0))
            await lane.acquire()
    except TimeoutError:
        raise overloaded() from None
    finally:
        on_stop.remove(give_up)
    try:
        yield
    finally:
        lane.release()
