"""Group commit: calls for one agent wait in a queue, and each turn takes all that have gathered."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Generic, TypeVar

from ctpsrl.app.runtime.jobs import Caller, CallerGone, Job, Share
from ctpsrl.app.runtime.slots import Lanes, overloaded
from ctpsrl.domain.errors import Refusal, Unavailable
from ctpsrl.pacing import checkpoint

Item = TypeVar("Item")
Result = TypeVar("Result")
T = TypeVar("T")

Handler = Callable[[str, str, Sequence[Sequence[Item]]], Sequence[list[Result] | Refusal]]

TURN_ITEMS = 500
"""The most in one transaction, which on SQLite holds up every other write."""
# A call that has waited this long is refused: its caller has probably moved on.
_PATIENCE_SECONDS = 5.0
# Costly draws make turns smaller, so that the first caller does not wait for the last one's draw.
_TURN_SECONDS = 0.25
_LEAST_ITEMS = 16
_TURNS_OF_A_PROBLEM = 8


class TooMuch(Exception):
    """From a handler that has stored nothing, and wants at most `items` at a time."""

    def __init__(self, items: int) -> None:
        self.items = items


@dataclass(slots=True)
class _Call(Generic[Item, Result]):
    items: Sequence[Item]
    caller: Caller | None
    arrived: float
    result: asyncio.Future[list[Result]]

    def resolve(self, outcome: list[Result] | Exception) -> None:
        if self.result.done():
            return
        if isinstance(outcome, Exception):
            self.result.set_exception(outcome)
        else:
            self.result.set_result(outcome)

    def is_unwanted(self) -> bool:
        return self.caller is not None and self.caller.is_gone()


class Batcher(Generic[Item, Result]):
    """A queue for each agent, so that one agent's slow draws do not hold up another's."""

    def __init__(self, handle: Handler[Item, Result], workers: Executor, share: Share) -> None:
        self._handle = handle
        self._workers = workers
        self._share = share
        self._lanes = Lanes(_TURNS_OF_A_PROBLEM)
        self._queues: dict[tuple[str, str], deque[_Call[Item, Result]]] = {}
        self._running: set[asyncio.Task[None]] = set()

    def submit(
        self, problem: str, agent: str, items: Sequence[Item], caller: Caller | None = None
    ) -> asyncio.Future[list[Result]]:
        """With a `caller`, the items are dropped once it has gone."""
        loop = asyncio.get_running_loop()
        if (queue := self._queues.get((problem, agent))) is None:
            queue = self._queues[problem, agent] = deque()
            self._running.add(task := loop.create_task(self._run(problem, agent)))
            task.add_done_callback(self._running.discard)
        call: _Call[Item, Result] = _Call(items, caller, time.monotonic(), loop.create_future())
        queue.append(call)
        return call.result

    async def _run(self, problem: str, agent: str) -> None:
        queue, lane, room = self._queues[problem, agent], self._lanes.of(problem), TURN_ITEMS
        try:
            while queue:
                if lane.locked():
                    await _patiently(queue, asyncio.ensure_future(lane.acquire()))
                else:
                    await lane.acquire()
                try:
                    if turn := _take(queue, room):
                        room = await self._turn(problem, agent, turn)
                finally:
                    lane.release()
        finally:
            del self._queues[problem, agent]

    async def _turn(self, problem: str, agent: str, turn: list[_Call[Item, Result]]) -> int:
        """Returns the room in the next one."""
        began, loop = time.monotonic(), asyncio.get_running_loop()
        working = loop.run_in_executor(self._workers, self._as_job, problem, agent, turn)
        outcomes = await _patiently(self._queues[problem, agent], working)
        for call, outcome in zip(turn, outcomes, strict=True):
            call.resolve(outcome)
        pace = sum(len(call.items) for call in turn) / (time.monotonic() - began + 1e-6)
        return min(max(int(pace * _TURN_SECONDS), _LEAST_ITEMS), TURN_ITEMS)

    def _as_job(
        self, problem: str, agent: str, turn: list[_Call[Item, Result]]
    ) -> Sequence[list[Result] | Exception]:
        if time.monotonic() - turn[-1].arrived > _PATIENCE_SECONDS:
            return [overloaded() for _ in turn]
        job = Job(self._share, lambda: all(call.is_unwanted() for call in turn))
        outcomes = job.run(self._work, problem, agent, [call.items for call in turn])
        if not job.is_long:
            self._share.quick_at = time.monotonic()
        return outcomes

    def _work(
        self, problem: str, agent: str, calls: Sequence[Sequence[Item]]
    ) -> Sequence[list[Result] | Exception]:
        try:
            return self._handle(problem, agent, calls)
        except TooMuch as wish:
            if len(calls) == 1:
                return [self._in_parts(problem, agent, calls[0], wish.items)]
        except Exception as failure:
            if isinstance(failure, Refusal) or len(calls) == 1:
                return [failure] * len(calls)
        # Nothing was stored. In the end, only a call that is at fault will fail.
        half = len(calls) // 2
        return [
            *self._work(problem, agent, calls[:half]),
            *self._work(problem, agent, calls[half:]),
        ]

    def _in_parts(
        self, problem: str, agent: str, items: Sequence[Item], size: int
    ) -> list[Result] | Exception:
        results: list[Result] = []
        for start in range(0, len(items), size):
            try:
                checkpoint()
            except CallerGone as gone:
                return gone
            [outcome] = self._work(problem, agent, [items[start : start + size]])
            if isinstance(outcome, Exception):
                return _partly_stored() if results and isinstance(outcome, Unavailable) else outcome
            results += outcome
        return results


def _partly_stored() -> Unavailable:
    detail = (
        "The database failed when only a part of the batch was stored. "
        "Send all of it again with the same episode ids: each item will count once."
    )
    return Unavailable("outcome_unknown", detail)


async def _patiently(queue: deque[_Call[Item, Result]], awaited: asyncio.Future[T]) -> T:
    """Meanwhile, refuses the calls in `queue` whose patience runs out."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        _refuse_overdue(queue)
        timer = loop.call_later(_TURN_SECONDS, look)

    timer = loop.call_later(_TURN_SECONDS, look)
    try:
        return await awaited
    finally:
        timer.cancel()


def _refuse_overdue(queue: deque[_Call[Item, Result]]) -> None:
    too_old = time.monotonic() - _PATIENCE_SECONDS
    while queue and queue[0].arrived < too_old:
        queue.popleft().resolve(overloaded())


def _take(queue: deque[_Call[Item, Result]], room: int) -> list[_Call[Item, Result]]:
    _refuse_overdue(queue)
    turn: list[_Call[Item, Result]] = []
    while queue and (not turn or len(queue[0].items) <= room):
        if (call := queue.popleft()).is_unwanted():
            call.resolve(CallerGone())
        else:
            room -= max(len(call.items), 1)
            turn.append(call)
    return turn
