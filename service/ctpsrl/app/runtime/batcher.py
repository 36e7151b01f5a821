"""Group commit: the calls for one agent wait in a queue, and are handled together as a batch."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from ctpsrl.app.runtime.jobs import Caller, CallerGone, Job, PerKey, current_job
from ctpsrl.app.runtime.slots import overloaded, wait_and_check
from ctpsrl.domain.errors import Refusal, Unavailable

Item = TypeVar("Item")
Result = TypeVar("Result")

Handler = Callable[[str, str, Sequence[Sequence[Item]]], Sequence[list[Result] | Refusal]]
"""Takes a problem, an agent and the items of several calls. Returns an outcome for each call."""

TURN_ITEMS = 500
"""The most items in one transaction, which on SQLite holds up every other write."""
_MIN_ITEMS = 16
# Batches shrink when draws are slow, so that the first caller does not wait for the last's draw.
_BATCH_SECONDS = 0.25
# A call that has waited this long is refused, since its caller has probably moved on.
_MAX_WAIT_SECONDS = 5.0
_BATCHES_PER_PROBLEM = 8


class TooMuch(Exception):
    """Raised by a handler that has stored nothing, and wants at most `items` at a time."""

    def __init__(self, items: int) -> None:
        self.items = items


@dataclass(slots=True)
class _Call(Generic[Item, Result]):
    items: Sequence[Item]
    caller: Caller | None
    arrived_at: float
    result: asyncio.Future[list[Result]]

    def resolve(self, outcome: list[Result] | Exception) -> None:
        if self.result.done():
            return
        if isinstance(outcome, Exception):
            self.result.set_exception(outcome)
        else:
            self.result.set_result(outcome)

    def is_abandoned(self) -> bool:
        return self.caller is not None and self.caller.is_gone()


class Batcher(Generic[Item, Result]):
    """Keep a queue for each agent, so that one agent's slow draws do not hold up another's."""

    def __init__(self, handle: Handler[Item, Result], threads: Executor) -> None:
        self._handle = handle
        self._threads = threads
        self._problem_limits = PerKey(partial(asyncio.Semaphore, _BATCHES_PER_PROBLEM))
        self._queues: dict[tuple[str, str], deque[_Call[Item, Result]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(
        self, problem: str, agent: str, items: Sequence[Item], caller: Caller | None = None
    ) -> asyncio.Future[list[Result]]:
        """Queue the items of one call. If a `caller` is given, they are dropped once it is gone."""
        loop = asyncio.get_running_loop()
        if (queue := self._queues.get((problem, agent))) is None:
            queue = self._queues[problem, agent] = deque()
            self._tasks.add(task := loop.create_task(self._drain(problem, agent)))
            task.add_done_callback(self._tasks.discard)
        call: _Call[Item, Result] = _Call(items, caller, time.monotonic(), loop.create_future())
        queue.append(call)
        return call.result

    async def _drain(self, problem: str, agent: str) -> None:
        queue, limit = self._queues[problem, agent], self._problem_limits[problem]

        async def run_batches() -> None:
            size = TURN_ITEMS
            try:
                while queue:
                    async with limit:
                        if batch := _take(queue, size):
                            size = await self._run_batch(problem, agent, batch)
            finally:
                del self._queues[problem, agent]

        await wait_and_check(run_batches(), partial(_refuse_overdue, queue))

    async def _run_batch(self, problem: str, agent: str, batch: list[_Call[Item, Result]]) -> int:
        """Handle one batch, and return the number of items that the next may have."""
        began, loop = time.monotonic(), asyncio.get_running_loop()
        outcomes = await loop.run_in_executor(self._threads, self._as_job, problem, agent, batch)
        for call, outcome in zip(batch, outcomes, strict=True):
            call.resolve(outcome)
        rate = sum(len(call.items) for call in batch) / (time.monotonic() - began + 1e-6)
        return min(max(int(rate * _BATCH_SECONDS), _MIN_ITEMS), TURN_ITEMS)

    def _as_job(
        self, problem: str, agent: str, batch: list[_Call[Item, Result]]
    ) -> Sequence[list[Result] | Exception]:
        if time.monotonic() - batch[-1].arrived_at > _MAX_WAIT_SECONDS:
            return [overloaded() for _ in batch]
        current_job.set(Job(problem, lambda: all(call.is_abandoned() for call in batch)))
        return self._handle_or_split(problem, agent, [call.items for call in batch])

    def _handle_or_split(
        self, problem: str, agent: str, calls: Sequence[Sequence[Item]]
    ) -> Sequence[list[Result] | Exception]:
        try:
            return self._handle(problem, agent, calls)
        except TooMuch as limit:
            if len(calls) == 1:
                return [self._handle_in_parts(problem, agent, calls[0], limit.items)]
        except Exception as failure:
            if isinstance(failure, Refusal) or len(calls) == 1:
                return [failure] * len(calls)
        # Nothing was stored. Halving again and again isolates the call that is at fault.
        half = len(calls) // 2
        return [
            *self._handle_or_split(problem, agent, calls[:half]),
            *self._handle_or_split(problem, agent, calls[half:]),
        ]

    def _handle_in_parts(
        self, problem: str, agent: str, items: Sequence[Item], size: int
    ) -> list[Result] | Exception:
        results: list[Result] = []
        for start in range(0, len(items), size):
            if current_job.get().is_abandoned():
                return CallerGone()
            [outcome] = self._handle_or_split(problem, agent, [items[start : start + size]])
            if isinstance(outcome, Exception):
                return _partly_stored() if results and isinstance(outcome, Unavailable) else outcome
            results += outcome
        return results


def _partly_stored() -> Unavailable:
    detail = (
        "The database failed when only a part of the batch was stored. "
        "Send all of it again with the same episode ids, and each item will count once."
    )
    return Unavailable("outcome_unknown", detail)


def _refuse_overdue(queue: deque[_Call[Item, Result]]) -> None:
    cutoff = time.monotonic() - _MAX_WAIT_SECONDS
    while queue and queue[0].arrived_at < cutoff:
        queue.popleft().resolve(overloaded())


def _take(queue: deque[_Call[Item, Result]], size: int) -> list[_Call[Item, Result]]:
    """Take calls that have up to `size` items in all, or a single larger one."""
    _refuse_overdue(queue)
    batch: list[_Call[Item, Result]] = []
    while queue and (not batch or len(queue[0].items) <= size):
        if (call := queue.popleft()).is_abandoned():
            call.resolve(CallerGone())
        else:
            size -= max(len(call.items), 1)
            batch.append(call)
    return batch
