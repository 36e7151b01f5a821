"""What the use cases of one process share."""

from concurrent.futures import ThreadPoolExecutor

from ctpsrl.report.findings import Findings
from ctpsrl.services.agents.syncing import Mind
from ctpsrl.services.catalog.cached import Catalog
from ctpsrl.services.runtime.caches import Cache
from ctpsrl.store.agents import AgentRow
from ctpsrl.store.database import Database
from ctpsrl.store.episodes import Policy

_AGENTS_CACHED = 512
_POLICY_BYTES_CACHED = 32 * 2**20
_BYTES_AROUND_A_POLICY = 1000


def _footprint(policy: Policy) -> int:
    return policy.ranking.nbytes + len(policy.packed) + _BYTES_AROUND_A_POLICY


class Context:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.catalog = Catalog(database)
        self.policies: Cache[int, Policy] = Cache(_POLICY_BYTES_CACHED, _footprint)
        self.findings: Cache[tuple[int, int, int], Findings] = Cache(8)
        self.background = ThreadPoolExecutor(1, "refresh")
        self._minds: Cache[int, Mind] = Cache(_AGENTS_CACHED)

    def mind(self, agent: AgentRow) -> Mind:
        return self._minds.get_or_make(agent.id, lambda: Mind(self.database, self.catalog))
