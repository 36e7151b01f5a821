"""Tombstones and the index of the texts in logs, in memory."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from ctpsrl.agent.features import values_of
from ctpsrl.domain.tombstones import Tombstone, Tombstones, new_salt
from ctpsrl.ingest.stored.text_index import IndexEntry, Shards
from ctpsrl.storage.erasure_data import Erasures
from ctpsrl.storage.memory.tables import MemoryRepository
from ctpsrl.storage.records import StoredPart


class MemoryErasures(MemoryRepository, Erasures):
    def ensure_salt(self, problem_id: int) -> str:
        entry = self._tables.problems[problem_id]
        entry.erasure_salt = entry.erasure_salt or new_salt()
        for agent in self._agents.values():
            agent.row.erasure_salt = agent.problem.erasure_salt
        return entry.erasure_salt

    def add(self, problem_id: int, tombstones: Iterable[Tombstone]) -> None:
        entry = self._tables.problems[problem_id]
        for each in tombstones:
            if each.hint is not None or each.digest not in entry.erased_digests:
                entry.tombstones.append(each)
                entry.erased_digests.add(each.digest)

    def among(self, problem_id: int, digests: Collection[int]) -> set[int]:
        return self._tables.problems[problem_id].erased_digests.intersection(digests)

    def last(self, problem_id: int) -> int:
        return len(self._tables.problems[problem_id].tombstones)

    def since(self, problem_id: int, last: int = 0, *, for_logs: bool = True) -> Tombstones:
        entry = self._tables.problems[problem_id]
        items = [each for each in entry.tombstones[last:] if each.hint is not None or not for_logs]
        return Tombstones(entry.erasure_salt or "", items, len(entry.tombstones))

    def index_chunk(self, problem_id: int, part_id: int, position: int, shards: Shards) -> None:
        self._tables.parts[part_id].index[position] = shards

    def index_entries(
        self, problem_id: int, shards: Sequence[int], limit: int | None = None
    ) -> list[IndexEntry]:
        sought = set(shards)
        entries = (
            IndexEntry(part_id, position, shard, own[shard])
            for part_id, part in self._tables.parts.items()
            if self._tables.uploads[part.upload_id].problem_id == problem_id
            for position, own in part.index.items()
            for shard in own.keys() & sought
        )
        return list(islice(entries, limit))

    def lock_part(self, part_id: int) -> StoredPart | None:
        part = self._tables.parts.get(part_id)
        return StoredPart(part_id, part.upload_id, part.dataset_id, part.states) if part else None

    def chunk(self, part_id: int, position: int) -> bytes | None:
        part = self._tables.parts.get(part_id)
        return part.chunks.get(position) if part else None

    def rewrite_chunk(self, part_id: int, position: int, parquet: bytes) -> None:
        self._tables.parts[part_id].chunks[position] = parquet

    def has_category(self, agent_id: int, category: str, after: int) -> bool:
        decisions = self._agents[agent_id].journal.decisions.values()
        return any(
            category in values_of(d.features).values() for d in decisions if d.number > after
        )

    def rewrite_segments(self, problem_id: int, change: Callable[[object], object]) -> None:
        versions = self._tables.problems[problem_id].bounds
        for version, record in versions.items():
            versions[version] = replace(record, segments=change(record.segments))
