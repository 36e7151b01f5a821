"""A pool of posterior draws that episodes share, for agents with a `max_staleness`."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future

from ctpsrl.learners.base import Policy

# With several draws, episodes that begin together do not all explore in the same way.
_POOL_SIZE = 8


class SharedDraws:
    """A pool of draws, each with the `time.monotonic()` at which its posterior was read."""

    def __init__(self) -> None:
        self._pool: deque[tuple[float, Policy]] = deque(maxlen=_POOL_SIZE)
        self._refreshing: Future[Policy] | None = None

    def add(self, read_at: float, policy: Policy) -> Policy:
        self._pool.append((read_at, policy))
        return policy

    def fresh(
        self, max_age: float, read_at: float, draw: Callable[[], Policy], background: Executor
    ) -> list[Policy]:
        """Return the draws no older than `max_age`, and start another if they are getting old."""
        now = time.monotonic()
        recent = [(at, policy) for at, policy in list(self._pool) if now - at <= max_age]
        is_idle = self._refreshing is None or self._refreshing.done()
        if recent and is_idle and now - max(at for at, _ in recent) > max_age / _POOL_SIZE:
            self._refreshing = background.submit(lambda: self.add(read_at, draw()))
        return [policy for _, policy in recent]
