"""The storage and the caches that the use cases of one process share."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Literal

from ctpsrl.app.agents.cache import CachedAgent
from ctpsrl.app.catalog.cache import Catalog
from ctpsrl.app.runtime.jobs import Offload, PerKey, in_this_thread
from ctpsrl.cache import Cache
from ctpsrl.inference.segments.partition import Partition
from ctpsrl.reports.findings import Findings
from ctpsrl.storage.base import Storage
from ctpsrl.storage.records import AgentRow

# Each cache has its own share of the memory, so that reading reports cannot evict an agent.
_AGENTS, _CATALOG, _FINDINGS, _PARTITIONS, _FITS = 0.46, 0.22, 0.06, 0.04, 0.18

Metric = Literal["draws", "decisions", "learned", "fallbacks"]


class Context:
    """The first argument of every use case.

    Args:
        storage: Where the data is kept.
        cache_bytes: The memory that the caches may use together.
        is_embedded: Whether this is the library, which does no work between calls. It fits models
            during a call, and refuses the settings that need a running clock.
        count: Adds to one of the process's metrics.
        offload: Runs a long computation. The server's runs it in a worker process.
    """

    def __init__(
        self,
        storage: Storage,
        cache_bytes: int,
        *,
        is_embedded: bool = False,
        count: Callable[[Metric, int], object] | None = None,
        offload: Offload = in_this_thread,
    ) -> None:
        self.storage, self.is_embedded, self.count = storage, is_embedded, count
        self.offload, self._cache_bytes = offload, cache_bytes
        self.catalog = Catalog(storage, _CATALOG * cache_bytes, offload)
        self.findings: Cache[tuple[object, ...], Findings] = Cache(_FINDINGS * cache_bytes)
        self.partitions: Cache[tuple[object, ...], Partition] = Cache(_PARTITIONS * cache_bytes)
        self.fits: Cache[tuple[object, ...], Any] = Cache(_FITS * cache_bytes)
        self.agents: Cache[tuple[int, int], CachedAgent] = Cache(
            _AGENTS * cache_bytes, CachedAgent.footprint
        )
        self.partitioning = threading.Lock()
        self.auditing = PerKey(threading.Lock)
        self.fitting = PerKey(threading.Lock)
        self.fitting_policies = PerKey(threading.Lock)
        self.background = ThreadPoolExecutor(1, "refresh")

    def __reduce__(self) -> tuple[type, tuple[Storage, int]]:
        """A worker process gets a context on the same storage, with empty caches."""
        return Context, (self.storage, self._cache_bytes)

    def agent(self, row: AgentRow) -> CachedAgent:
        """Return this process's cached posterior of an agent."""
        key = row.problem_id, row.id
        return self.agents.get(key) or self.agents.get_or_make(
            key, partial(CachedAgent, self.storage, self.catalog, partial(self.agents.put, key))
        )
