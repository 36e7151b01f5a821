"""One call at a time, whose outcome all who wait for it share."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


class SharedCall:
    """Calls begin at least `pause` seconds apart, so no number of callers makes them costly. It has
    a thread of its own, and waits behind no other work."""

    def __init__(self, work: Callable[[], None], pause: float = 0.0) -> None:
        self.succeeded_at = self._began_at = -math.inf
        self._work, self._pause = work, pause
        self._thread = ThreadPoolExecutor(1, "shared")
        self._running: asyncio.Future[None] | None = None

    def call(self) -> None:
        """In this thread."""
        time.sleep(max(self._began_at + self._pause - time.monotonic(), 0))
        self._began_at = time.monotonic()
        self._work()
        self.succeeded_at = self._began_at

    def begin(self) -> asyncio.Future[None]:
        if self._running is None or self._running.done():
            self._running = asyncio.get_running_loop().run_in_executor(self._thread, self.call)
            # A failure that nobody waits for is not one to be logged.
            self._running.add_done_callback(lambda done: done.cancelled() or done.exception())
        return self._running

    async def since(self, moment: float) -> None:
        """Waits for a call that began after this `time.monotonic()`, or for any that fails."""
        while self.succeeded_at < moment:
            await asyncio.shield(self.begin())
