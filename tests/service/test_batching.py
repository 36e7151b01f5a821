import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctpsrl.app.runtime import batcher as batching
from ctpsrl.domain.errors import Unavailable


def test_a_call_that_has_queued_too_long_is_refused_and_never_handled(monkeypatch):
    now, handled = [0.0], []
    monkeypatch.setattr(batching, "time", type("Clock", (), {"monotonic": lambda: now[0]}))

    def handle(problem, agent, calls):
        handled.extend(calls)
        now[0] += 6
        return ["done"] * len(calls)

    async def queue_up(workers):
        batcher = batching.Batcher(handle, workers)
        # The first call fills a turn, so the second waits for it.
        first, second = batcher.submit("p", "a", range(5000)), batcher.submit("p", "a", [0])
        assert await first == "done"
        with pytest.raises(Unavailable) as refusal:
            await second
        assert refusal.value.code == "overloaded"

    with ThreadPoolExecutor(1) as workers:
        asyncio.run(queue_up(workers))
    assert handled == [range(5000)]
