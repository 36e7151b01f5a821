"""What the use cases of one process share."""

import threading
from concurrent.futures import ThreadPoolExecutor

from ctpsrl.agent.records import Policy
from ctpsrl.app.agents.cache import CachedAgent
from ctpsrl.app.catalog.cache import Catalog
from ctpsrl.app.runtime.caches import Cache
from ctpsrl.app.runtime.jobs import Share
from ctpsrl.inference.segments.partition import Partition
from ctpsrl.reports.findings import Findings
from ctpsrl.storage.sql.agents import AgentRow
from ctpsrl.storage.sql.database import Database

# Shares of the memory for caches. Apart, so that reading reports cannot push out a serving agent.
_AGENTS, _CATALOG, _FINDINGS, _DIVISIONS, _POLICIES = 0.55, 0.28, 0.08, 0.05, 0.04
_BYTES_AROUND_A_POLICY = 1000


def _footprint(policy: Policy) -> int:
    return policy.ranking.nbytes + _BYTES_AROUND_A_POLICY


class Context:
    def __init__(self, database: Database, cache_bytes: int) -> None:
        self.database = database
        self.catalog = Catalog(database, _CATALOG * cache_bytes)
        self.policies: Cache[int, Policy] = Cache(_POLICIES * cache_bytes, _footprint)
        self.findings: Cache[tuple[object, ...], Findings] = Cache(_FINDINGS * cache_bytes)
        self.divisions: Cache[tuple[object, ...], Partition] = Cache(_DIVISIONS * cache_bytes)
        self.share = Share()
        self.dividing = threading.Lock()
        self.background = ThreadPoolExecutor(1, "refresh")
        self.agents: Cache[tuple[int, int], CachedAgent] = Cache(
            _AGENTS * cache_bytes, CachedAgent.footprint
        )

    def agent(self, row: AgentRow) -> CachedAgent:
        def make() -> CachedAgent:
            return CachedAgent(
                self.database, self.catalog, lambda grown: self.agents.put(key, grown)
            )

        key = row.problem_id, row.id
        return self.agents.get_or_make(key, make)
