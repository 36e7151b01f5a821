"""Coalesce concurrent calls of a function into one, whose outcome all the callers share."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


class SharedCall:
    """Run `work` in a thread of its own, at most once in `pause` seconds however many ask."""

    def __init__(self, work: Callable[[], None], pause: float = 0.0) -> None:
        self.succeeded_at = self._began_at = -math.inf
        self._work, self._pause = work, pause
        self._thread = ThreadPoolExecutor(1, "shared")
        self._running: asyncio.Future[None] | None = None

    def call(self) -> None:
        """Make the call in the current thread."""
        time.sleep(max(self._began_at + self._pause - time.monotonic(), 0))
        self._began_at = time.monotonic()
        self._work()
        self.succeeded_at = self._began_at

    def begin(self) -> asyncio.Future[None]:
        """Start a call in the background, unless one is already running."""
        if self._running is None or self._running.done():
            self._running = asyncio.get_running_loop().run_in_executor(self._thread, self.call)
            # Retrieving the exception stops asyncio from logging a failure that nobody awaits.
            self._running.add_done_callback(lambda done: done.cancelled() or done.exception())
        return self._running

    async def since(self, moment: float) -> None:
        """Wait for a call that began after this `time.monotonic()`. Any failure is raised."""
        while self.succeeded_at < moment:
            await asyncio.shield(self.begin())
