"""Problems, datasets, uploads and bounds in memory."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.audit.records import Audit
from ctpsrl.inference.counts import CELL, Counts
from ctpsrl.ingest.uploads.records import UploadRecord
from ctpsrl.storage.memory.tables import (
    MemoryRepository,
    PartEntry,
    ProblemEntry,
    Tables,
    UploadEntry,
)
from ctpsrl.storage.problem_data import BoundsVersions, Datasets, Problems, Uploads
from ctpsrl.storage.records import (
    UNUSED_VERSIONS_KEPT,
    BoundsRecord,
    ChunkAddress,
    DatasetRow,
    PartRow,
    ProblemRow,
)


def _remove_uploads(tables: Tables, upload_ids: Collection[int]) -> None:
    tables.uploads = {id: each for id, each in tables.uploads.items() if id not in upload_ids}
    tables.parts = {id: p for id, p in tables.parts.items() if p.upload_id not in upload_ids}


class MemoryProblems(MemoryRepository, Problems):
    def find(self, name: str, *, lock: bool = False) -> ProblemRow | None:
        return next(iter(self.listed(0, 1, name)), None)

    def listed(self, after: int, limit: int, only: str | None) -> list[ProblemRow]:
        rows = (entry.row for entry in self._tables.problems.values())
        return [row for row in rows if row.id > after and only in (None, row.name)][:limit]

    def spec(self, problem_id: int) -> ProblemSpec:
        return self._tables.problems[problem_id].spec

    def create(self, name: str, problem: ProblemSpec) -> bool:
        row = ProblemRow(next(self._tables.ids["problems"]), name, 1, time.time())
        self._tables.problems[row.id] = ProblemEntry(row, problem)
        return True

    def revise(self, problem_id: int, problem: ProblemSpec | None = None) -> None:
        entry = self._tables.problems[problem_id]
        entry.row = replace(entry.row, revision=entry.row.revision + 1)
        entry.spec = problem or entry.spec

    def delete(self, problem_id: int) -> None:
        tables = self._tables
        problem = tables.problems.pop(problem_id)
        for name, agent in list(tables.agents_by_name.items()):
            if agent.problem is problem:
                del tables.agents_by_name[name], tables.agents[agent.row.id]
        tables.datasets = {id: d for id, d in tables.datasets.items() if d.problem_id != problem_id}
        tables.policies = {id: p for id, p in tables.policies.items() if p.problem_id != problem_id}
        for deleted in tables.effective_counts.keys() - tables.datasets.keys():
            del tables.effective_counts[deleted]
        _remove_uploads(
            tables, {i for i, u in tables.uploads.items() if u.problem_id == problem_id}
        )


class MemoryDatasets(MemoryRepository, Datasets):
    def of_problem(self, problem_id: int) -> dict[str, DatasetRow]:
        rows = self._tables.datasets.values()
        return {row.name: row for row in rows if row.problem_id == problem_id}

    def create(self, problem_id: int, name: str) -> DatasetRow:
        id = next(self._tables.ids["datasets"])
        row = DatasetRow(id, problem_id, name, True, 0, 0, 0, 0, time.time(), None)
        return self._tables.datasets.setdefault(id, row)

    def _change(self, dataset_id: int, **fields: Any) -> DatasetRow:
        datasets = self._tables.datasets
        datasets[dataset_id] = replace(datasets[dataset_id], **fields)
        return datasets[dataset_id]

    def declare(self, dataset_id: int, confounded: bool, gamma: float | None) -> DatasetRow:
        return self._change(dataset_id, confounded=confounded, gamma=gamma)

    def set_audit(self, dataset_id: int, audit: Audit) -> None:
        self._change(dataset_id, audit=audit)

    def set_effective_counts(self, dataset_id: int, counts: Counts | None) -> None:
        self._tables.effective_counts.pop(dataset_id, None)
        if counts is not None:
            self._tables.effective_counts[dataset_id] = counts

    def effective_counts(self, dataset_id: int) -> Counts:
        return self._tables.effective_counts[dataset_id]

    def attach(self, dataset: DatasetRow, part_id: int, rows: int, learned_by: str | None) -> None:
        part, revision = self._tables.parts[part_id], dataset.revision + 1
        part.dataset_id, part.dataset_revision = dataset.id, revision
        uploads = dataset.uploads + 1
        self._change(
            dataset.id,
            rows=dataset.rows + rows,
            uploads=uploads,
            revision=revision,
            learned_by=learned_by,
            sampling_rate=min(dataset.sampling_rate, part.sampling_rate or 1.0),
        )

    def _shrink(self, dataset: DatasetRow, **fields: int) -> None:
        revision = dataset.revision + 1
        self._change(dataset.id, revision=revision, shrunk_revision=revision, **fields)

    def detach(self, dataset_id: int, part: PartRow) -> None:
        dataset = self._tables.datasets[dataset_id]
        del self._tables.parts[part.id]
        self._shrink(dataset, rows=dataset.rows - part.rows, uploads=dataset.uploads - 1)
        rates = (p.sampling_rate for p in self._tables.parts.values() if p.dataset_id == dataset_id)
        self._change(dataset_id, sampling_rate=min(filter(None, rates), default=1.0))

    def resize(self, dataset_id: int, change: int) -> None:
        dataset = self._tables.datasets[dataset_id]
        self._shrink(dataset, rows=dataset.rows + change)

    def mark_features_erased(self, dataset_id: int) -> None:
        revision = self._tables.datasets[dataset_id].revision + 1
        self._change(dataset_id, revision=revision, erased_revision=revision)

    def delete(self, dataset_id: int) -> None:
        tables = self._tables
        del tables.datasets[dataset_id]
        self.set_effective_counts(dataset_id, None)
        own = [id for id, part in tables.parts.items() if part.dataset_id == dataset_id]
        uploads = {tables.parts.pop(id).upload_id for id in own}
        _remove_uploads(tables, uploads - {part.upload_id for part in tables.parts.values()})

    def counts_since(self, dataset_id: int, revision: int) -> Counts:
        parts = self._tables.parts.values()
        own = [p for p in parts if p.dataset_id == dataset_id and p.dataset_revision > revision]
        own.sort(key=lambda part: part.dataset_revision)
        return np.concatenate([np.empty(0, CELL), *(part.counts for part in own)])


class MemoryUploads(MemoryRepository, Uploads):
    def _published(self, problem_id: int) -> Iterator[UploadRecord]:
        entries = self._tables.uploads.values()
        return (e.record for e in entries if e.problem_id == problem_id and e.is_published)

    def find(self, problem_id: int, upload_id: int) -> UploadRecord | None:
        return next((each for each in self._published(problem_id) if each.id == upload_id), None)

    def with_key(self, problem_id: int, key: str) -> UploadRecord | None:
        return next((u for u in self._published(problem_id) if u.idempotency_key == key), None)

    def with_files(self, problem_id: int, digests: Collection[str]) -> list[UploadRecord]:
        return [u for u in self._published(problem_id) if any(f in digests for f in u.files)]

    def latest(self, problem_id: int, limit: int) -> list[UploadRecord]:
        return list(self._published(problem_id))[::-1][:limit]

    def listed(
        self, problem_id: int, after: int, limit: int, dataset_id: int | None
    ) -> list[UploadRecord]:
        parts = self._tables.parts.values()
        in_dataset = {part.upload_id for part in parts if part.dataset_id == dataset_id}
        later = (each for each in self._published(problem_id) if each.id > after)
        return list(islice((u for u in later if not dataset_id or u.id in in_dataset), limit))

    def rows_by_dataset(self, upload_ids: Sequence[int]) -> dict[int, dict[str, int]]:
        found: dict[int, dict[str, int]] = {id: {} for id in upload_ids}
        for part in self._tables.parts.values():
            if part.upload_id in found and part.dataset_id:
                found[part.upload_id][self._tables.datasets[part.dataset_id].name] = part.rows
        return found

    def parts(self, dataset_id: int, after: int = 0, limit: int | None = None) -> list[PartRow]:
        found = [
            PartRow(
                id,
                upload.id,
                part.dataset_revision,
                part.rows,
                upload.format,
                upload.file,
                part.sampling_rate,
            )
            for id, part in self._tables.parts.items()
            if part.dataset_id == dataset_id and part.dataset_revision > after
            for upload in [self._tables.uploads[part.upload_id].record]
        ]
        return sorted(found, key=lambda part: -part.revision)[:limit]

    def row_states(self, dataset_ids: Sequence[int]) -> dict[int, bytes]:
        parts = self._tables.parts.items()
        return {
            id: part.states for id, part in parts if part.states and part.dataset_id in dataset_ids
        }

    def recount(self, part_id: int, rows: int, counts: Counts, states: bytes) -> None:
        part = self._tables.parts[part_id]
        part.rows, part.counts, part.states = rows, counts, states

    def origins(self, part_id: int) -> bytes | None:
        part = self._tables.parts.get(part_id)
        return part.origins if part else None

    def set_origins(self, part_id: int, origins: bytes) -> None:
        self._tables.parts[part_id].origins = origins

    def stage(self, problem_id: int, record: UploadRecord) -> int:
        record = replace(record, id=next(self._tables.ids["uploads"]), created_at=time.time())
        self._tables.uploads[record.id] = UploadEntry(problem_id, record)
        return record.id

    def keep_staging(self, upload_id: int) -> bool:
        return upload_id in self._tables.uploads

    def stage_part(
        self, upload_id: int, rows: int, counts: Counts, sampling_rate: float | None
    ) -> int:
        part_id = next(self._tables.ids["parts"])
        self._tables.parts[part_id] = PartEntry(upload_id, rows, counts, sampling_rate)
        return part_id

    def stage_chunk(self, part_id: int, position: int, parquet: bytes) -> None:
        self._tables.parts[part_id].chunks[position] = parquet

    def publish(self, upload_id: int, idempotency_key: str | None, already_held: int) -> None:
        entry = self._tables.uploads[upload_id]
        entry.record = replace(
            entry.record, idempotency_key=idempotency_key, already_held=already_held
        )
        entry.is_published = True

    def withdraw(self, upload_id: int, state: Literal["staged", "stored"]) -> None:
        entry = self._tables.uploads.get(upload_id)
        if entry and entry.is_published == (state == "stored"):
            _remove_uploads(self._tables, {upload_id})

    def chunk_addresses(
        self, dataset_ids: Sequence[int], revisions: range | None = None
    ) -> list[ChunkAddress]:
        return sorted(
            (
                ChunkAddress(part.upload_id, self._tables.datasets[part.dataset_id].name, id, at)
                for id, part in self._tables.parts.items()
                if part.dataset_id and part.dataset_id in dataset_ids
                if revisions is None or part.dataset_revision in revisions
                for at in part.chunks
            ),
            key=lambda address: address.upload_id,
        )

    def chunk(self, address: ChunkAddress) -> bytes | None:
        part = self._tables.parts.get(address.part_id)
        return part.chunks[address.position] if part else None

    def set_warnings(self, upload_id: int, warnings: list[str]) -> None:
        entry = self._tables.uploads[upload_id]
        entry.record = replace(entry.record, warnings=warnings)


class MemoryBounds(MemoryRepository, BoundsVersions):
    def find(self, problem_id: int, fingerprint: str) -> BoundsRecord | None:
        versions = self._tables.problems[problem_id].bounds.values()
        return next((each for each in versions if each.fingerprint == fingerprint), None)

    def get(self, problem_id: int, version: int) -> BoundsRecord | None:
        return self._tables.problems[problem_id].bounds.get(version)

    def add(self, problem_id: int, record: BoundsRecord) -> int:
        problem = self._tables.problems[problem_id]
        if known := self.find(problem_id, record.fingerprint):
            problem.bounds[known.version] = replace(known, served=known.served or record.served)
            return known.version
        problem.last_bounds_version = version = problem.last_bounds_version + 1
        problem.bounds[version] = replace(record, version=version)
        outdated = problem.bounds.get(version - UNUSED_VERSIONS_KEPT)
        if outdated and not outdated.served:
            del problem.bounds[outdated.version]
        return version

    def mark_in_use(self, problem_id: int, version: int) -> bool:
        return self.get(problem_id, version) is not None
