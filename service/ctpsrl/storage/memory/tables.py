"""The data of a `MemoryStorage`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from ctpsrl.agent.journal import Journal
from ctpsrl.agent.records import Decision
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.domain.tombstones import Tombstone
from ctpsrl.inference.counts import Counts
from ctpsrl.inference.lift import UnitTotals
from ctpsrl.ingest.stored.text_index import Shards
from ctpsrl.ingest.uploads.records import UploadRecord
from ctpsrl.storage.memory.learned import Learned
from ctpsrl.storage.policy_data import PolicyRow
from ctpsrl.storage.records import AgentRow, BoundsRecord, DatasetRow, ProblemRow


@dataclass
class ProblemEntry:
    row: ProblemRow
    spec: ProblemSpec
    bounds: dict[int, BoundsRecord] = field(default_factory=dict)
    last_bounds_version: int = 0
    deleted_agents: Counter[str] = field(default_factory=Counter)
    erasure_salt: str | None = None
    tombstones: list[Tombstone] = field(default_factory=list)
    erased_digests: set[int] = field(default_factory=set)


@dataclass
class UploadEntry:
    problem_id: int
    record: UploadRecord
    is_published: bool = False


@dataclass
class PartEntry:
    """What one upload added to one dataset. It counts once it has a `dataset_id`."""

    upload_id: int
    rows: int
    counts: Counts
    sampling_rate: float | None
    chunks: dict[int, bytes] = field(default_factory=dict)
    index: dict[int, Shards] = field(default_factory=dict)
    dataset_id: int | None = None
    dataset_revision: int = 0
    states: bytes | None = None
    origins: bytes | None = None


@dataclass
class AgentEntry:
    """An agent's data. `outcomes` and `corrected` index the journal for a feature model."""

    row: AgentRow
    problem: ProblemEntry
    journal: Journal
    learned: Learned
    launch: dict[str, Any] = field(default_factory=dict)
    units: dict[int, UnitTotals] = field(default_factory=dict)
    model_parts: dict[str, bytes] = field(default_factory=dict)
    outcomes: dict[int, Decision] = field(default_factory=dict)
    corrected: dict[int, Decision] = field(default_factory=dict)


@dataclass
class PolicyEntry:
    problem_id: int
    row: PolicyRow
    content: bytes


@dataclass
class Tables:
    """Everything by id, oldest first. Ids count from 1 for each kind, and are never reused."""

    problems: dict[int, ProblemEntry] = field(default_factory=dict)
    datasets: dict[int, DatasetRow] = field(default_factory=dict)
    effective_counts: dict[int, Counts] = field(default_factory=dict)
    uploads: dict[int, UploadEntry] = field(default_factory=dict)
    parts: dict[int, PartEntry] = field(default_factory=dict)
    agents: dict[int, AgentEntry] = field(default_factory=dict)
    agents_by_name: dict[tuple[str, str], AgentEntry] = field(default_factory=dict)
    policies: dict[int, PolicyEntry] = field(default_factory=dict)
    ids: dict[str, Iterator[int]] = field(default_factory=lambda: defaultdict(partial(count, 1)))


class MemoryRepository:
    def __init__(self, tables: Tables) -> None:
        self._tables, self._agents = tables, tables.agents
