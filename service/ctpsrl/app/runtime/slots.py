"""Admission control: sharing the requests in flight among problems, and bounded waiting."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from ctpsrl.app.runtime.jobs import CallerGone, current_job
from ctpsrl.domain.errors import Unavailable

T = TypeVar("T")

# A problem may hold this many slots for each free one, so it can never take the last ninth.
_HELD_PER_FREE_SLOT = 8
_CHECK_SECONDS = 0.25


def overloaded() -> Unavailable:
    detail = "The service has more work than it can take on. Nothing changed; try again shortly."
    return Unavailable("overloaded", detail)


class Slots:
    """A limit on the authenticated requests in flight, each of which takes one slot."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._held = Counter[str]()

    def take(self, problem: str) -> None:
        if self._held[problem] >= _HELD_PER_FREE_SLOT * self._free:
            raise overloaded()
        self._held[problem] += 1
        self._free -= 1

    def give_back(self, problem: str) -> None:
        self._held[problem] -= 1
        self._free += 1
        if not self._held[problem]:
            del self._held[problem]


async def wait_and_check(awaitable: Awaitable[T], check: Callable[[], object]) -> T:
    """Await a result, calling `check` a few times a second until it arrives."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def tick() -> None:
        nonlocal timer
        timer = loop.call_later(_CHECK_SECONDS, tick)
        check()

    timer = loop.call_later(_CHECK_SECONDS, tick)
    try:
        return await awaitable
    finally:
        timer.cancel()


@asynccontextmanager
async def holding(semaphore: asyncio.Semaphore, max_wait: float) -> AsyncIterator[None]:
    """Hold `semaphore`. Give up waiting after `max_wait` seconds, or if the job is abandoned."""
    job = current_job.get()

    def expire_if_abandoned() -> None:
        if job.is_abandoned() and not timeout.expired():
            timeout.reschedule(0)

    try:
        async with asyncio.timeout(max_wait) as timeout:
            await wait_and_check(semaphore.acquire(), expire_if_abandoned)
    except TimeoutError:
        raise (CallerGone() if job.is_abandoned() else overloaded()) from None
    try:
        yield
    finally:
        semaphore.release()
