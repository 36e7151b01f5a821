"""What the use cases of one process share."""

import threading
from concurrent.futures import ThreadPoolExecutor

from ctpsrl.agent.records import Policy
from ctpsrl.causal.segments.dividing import Division
from ctpsrl.report.findings import Findings
from ctpsrl.services.agents.syncing import CachedAgent
from ctpsrl.services.catalog.cached import Catalog
from ctpsrl.services.runtime.caches import Cache
from ctpsrl.services.runtime.jobs import Share
from ctpsrl.store.agents import AgentRow
from ctpsrl.store.database import Database

_AGENTS_CACHED = 512
_POLICY_BYTES_CACHED = 32 * 2**20
_BYTES_AROUND_A_POLICY = 1000


def _footprint(policy: Policy) -> int:
    return policy.ranking.nbytes + _BYTES_AROUND_A_POLICY


class Context:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.catalog = Catalog(database)
        self.policies: Cache[int, Policy] = Cache(_POLICY_BYTES_CACHED, _footprint)
        self.findings: Cache[tuple[object, ...], Findings] = Cache(8)
        self.divisions: Cache[tuple[object, ...], Division] = Cache(32)
        self.share = Share()
        self.dividing = threading.Lock()
        self.background = ThreadPoolExecutor(1, "refresh")
        self._agents: Cache[int, CachedAgent] = Cache(_AGENTS_CACHED)

    def agent(self, row: AgentRow) -> CachedAgent:
        return self._agents.get_or_make(row.id, lambda: CachedAgent(self.database, self.catalog))
