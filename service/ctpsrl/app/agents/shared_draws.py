"""Draws that episodes may share, for agents with a `max_staleness`."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future

from ctpsrl.agent.records import Policy

# Several, so that episodes that begin together do not all explore the same way.
_POOL_SIZE = 8


class SharedDraws:
    def __init__(self) -> None:
        self._pool: deque[tuple[float, Policy]] = deque(maxlen=_POOL_SIZE)
        self._refreshing: Future[None] | None = None

    def fresh(
        self, max_age: float, known_at: float, draw: Callable[[], Policy], background: Executor
    ) -> list[Policy]:
        """Policies from knowledge no older than `max_age`. A caller waits only if there is none.

        `known_at` is the `time.monotonic()` at which the knowledge behind `draw` was read.
        """
        now = time.monotonic()
        young = [(born, policy) for born, policy in list(self._pool) if now - born <= max_age]
        if not young:
            policy = draw()
            self._pool.append((known_at, policy))
            return [policy]
        idle = self._refreshing is None or self._refreshing.done()
        if idle and now - max(born for born, _ in young) > max_age / _POOL_SIZE:
            self._refreshing = background.submit(lambda: self._pool.append((known_at, draw())))
        return [policy for _, policy in young]
