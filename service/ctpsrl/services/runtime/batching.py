"""Group commit: calls for one agent wait in a queue, and each turn takes all that have gathered."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Generic, TypeVar

from ctpsrl.errors import Refusal, Unavailable

Item = TypeVar("Item")
Result = TypeVar("Result")

Handler = Callable[[str, str, Sequence[Sequence[Item]]], Sequence[Result | Refusal]]

# A call that has waited this long is refused: its caller has probably moved on.
_PATIENCE_SECONDS = 5.0
# Costly draws make turns smaller, so that the first caller does not wait for the last one's draw.
_TURN_SECONDS = 0.25
_LEAST_ITEMS, _MOST_ITEMS = 16, 2000


def overloaded() -> Unavailable:
    detail = "The service has more work than it can take on. Nothing changed; try again shortly."
    return Unavailable("overloaded", detail)


@dataclass
class _Call(Generic[Item, Result]):
    items: Sequence[Item]
    arrived: float
    result: asyncio.Future[Result]

    def resolve(self, outcome: Result | Exception) -> None:
        if self.result.cancelled():
            return
        if isinstance(outcome, Exception):
            self.result.set_exception(outcome)
        else:
            self.result.set_result(outcome)


class Batcher(Generic[Item, Result]):
    """A queue for each agent, so that one agent's slow draws do not hold up another's."""

    def __init__(self, handle: Handler[Item, Result], workers: Executor) -> None:
        self._handle = handle
        self._workers = workers
        self._queues: dict[tuple[str, str], deque[_Call[Item, Result]]] = {}
        self._running: set[asyncio.Task[None]] = set()

    def submit(self, problem: str, agent: str, items: Sequence[Item]) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        if (problem, agent) not in self._queues:
            self._queues[problem, agent] = deque()
            self._running.add(task := loop.create_task(self._run(problem, agent)))
            task.add_done_callback(self._running.discard)
        call: _Call[Item, Result] = _Call(items, time.monotonic(), loop.create_future())
        self._queues[problem, agent].append(call)
        return call.result

    async def _run(self, problem: str, agent: str) -> None:
        queue, loop = self._queues[problem, agent], asyncio.get_running_loop()
        room = _MOST_ITEMS
        try:
            while turn := _take(queue, room):
                began = time.monotonic()
                outcomes = await loop.run_in_executor(
                    self._workers, self._work, problem, agent, turn
                )
                for call, outcome in zip(turn, outcomes, strict=True):
                    call.resolve(outcome)
                pace = sum(len(call.items) for call in turn) / (time.monotonic() - began + 1e-6)
                room = min(max(int(pace * _TURN_SECONDS), _LEAST_ITEMS), _MOST_ITEMS)
        finally:
            del self._queues[problem, agent]

    def _work(
        self, problem: str, agent: str, turn: list[_Call[Item, Result]]
    ) -> Sequence[Result | Exception]:
        if time.monotonic() - turn[-1].arrived > _PATIENCE_SECONDS:
            return [overloaded() for _ in turn]
        try:
            return self._handle(problem, agent, [call.items for call in turn])
        except Exception as failure:
            if isinstance(failure, Refusal) or len(turn) == 1:
                return [failure] * len(turn)
            # The transaction was rolled back. Alone, only the call at fault will fail.
            return [self._work(problem, agent, [call])[0] for call in turn]


def _take(queue: deque[_Call[Item, Result]], room: int) -> list[_Call[Item, Result]]:
    too_old = time.monotonic() - _PATIENCE_SECONDS
    while queue and queue[0].arrived < too_old:
        queue.popleft().resolve(overloaded())
    turn: list[_Call[Item, Result]] = []
    while queue and (not turn or len(queue[0].items) <= room):
        room -= max(len(queue[0].items), 1)
        turn.append(queue.popleft())
    return turn
