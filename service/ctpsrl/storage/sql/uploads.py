"""Uploads in SQL. An upload's state is `staged`, then `stored`, and perhaps `withdrawn`."""

from collections.abc import Collection, Sequence
from dataclasses import fields
from typing import Any, Literal

import sqlalchemy as sa

from ctpsrl.inference.counts import Counts
from ctpsrl.ingest.uploads.records import UploadRecord
from ctpsrl.storage.problem_data import Uploads
from ctpsrl.storage.records import ChunkAddress, PartRow
from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.repository import SqlRepository
from ctpsrl.storage.sql.tables import (
    datasets,
    log_chunks,
    log_counts,
    log_origins,
    log_parts,
    log_states,
    uploads,
)

_DIGESTS_PER_QUERY = 10_000
_RECORDS = sa.select(*(uploads.c[field.name] for field in fields(UploadRecord)))


def _is_chunk(address: ChunkAddress) -> sa.ColumnElement[bool]:
    return (log_chunks.c.part_id == address.part_id) & (log_chunks.c.position == address.position)


class SqlUploads(SqlRepository, Uploads):
    def _stored(
        self,
        problem_id: int,
        *conditions: sa.ColumnElement[bool],
        limit: int | None = None,
        order: sa.ColumnElement[int] = uploads.c.id,
    ) -> list[UploadRecord]:
        visible = uploads.c.problem_id == problem_id, uploads.c.state == "stored"
        query = _RECORDS.where(*visible, *conditions).order_by(order).limit(limit)
        return [UploadRecord(*row) for row in self._connection.execute(query)]

    def _update(self, upload_id: int, *conditions: sa.ColumnElement[bool], **columns: Any) -> bool:
        update = uploads.update().where(uploads.c.id == upload_id, *conditions)
        return self._connection.execute(update.values(**columns)).rowcount == 1

    def find(self, problem_id: int, upload_id: int) -> UploadRecord | None:
        return next(iter(self._stored(problem_id, uploads.c.id == upload_id)), None)

    def with_key(self, problem_id: int, key: str) -> UploadRecord | None:
        return next(iter(self._stored(problem_id, uploads.c.idempotency_key == key)), None)

    def with_files(self, problem_id: int, digests: Collection[str]) -> list[UploadRecord]:
        found, wanted = self._stored(problem_id, uploads.c.parts.is_not(None)), sorted(digests)
        for start in range(0, len(wanted), _DIGESTS_PER_QUERY):
            some = wanted[start : start + _DIGESTS_PER_QUERY]
            found += self._stored(problem_id, uploads.c.digest.in_(some), uploads.c.parts.is_(None))
        return [upload for upload in found if any(file in digests for file in upload.files)]

    def latest(self, problem_id: int, limit: int) -> list[UploadRecord]:
        return self._stored(problem_id, limit=limit, order=uploads.c.id.desc())

    def listed(
        self, problem_id: int, after: int, limit: int, dataset_id: int | None
    ) -> list[UploadRecord]:
        of_dataset = sa.select(log_parts.c.upload_id).where(log_parts.c.dataset_id == dataset_id)
        only = [] if dataset_id is None else [uploads.c.id.in_(of_dataset)]
        return self._stored(problem_id, uploads.c.id > after, *only, limit=limit)

    def rows_by_dataset(self, upload_ids: Sequence[int]) -> dict[int, dict[str, int]]:
        query = (
            sa.select(log_parts.c.upload_id, datasets.c.name, log_parts.c.rows)
            .join(datasets)
            .where(log_parts.c.upload_id.in_(upload_ids))
            .order_by(log_parts.c.id)
        )
        found: dict[int, dict[str, int]] = {upload_id: {} for upload_id in upload_ids}
        for upload_id, name, rows in self._connection.execute(query):
            found[upload_id][name] = rows
        return found

    def parts(self, dataset_id: int, after: int = 0, limit: int | None = None) -> list[PartRow]:
        part, revision = log_parts.c, log_parts.c.dataset_revision
        query = (
            sa.select(part.id, part.upload_id, revision, part.rows)
            .add_columns(uploads.c.format, uploads.c.file, part.sampling_rate)
            .join(uploads)
            .where(part.dataset_id == dataset_id, revision > after)
            .order_by(revision.desc())
            .limit(limit)
        )
        return [PartRow(*row) for row in self._connection.execute(query)]

    def row_states(self, dataset_ids: Sequence[int]) -> dict[int, bytes]:
        query = sa.select(log_states).join(log_parts).where(log_parts.c.dataset_id.in_(dataset_ids))
        return {row.part_id: row.states for row in self._connection.execute(query)}

    def recount(self, part_id: int, rows: int, counts: Counts, states: bytes) -> None:
        execute = self._connection.execute
        execute(log_parts.update().filter_by(id=part_id).values(rows=rows))
        execute(log_counts.update().filter_by(part_id=part_id).values(cells=counts.tobytes()))
        execute(log_states.delete().filter_by(part_id=part_id))
        execute(log_states.insert(), {"part_id": part_id, "states": states})

    def origins(self, part_id: int) -> bytes | None:
        query = sa.select(log_origins.c.origins).filter_by(part_id=part_id)
        origins: bytes | None = self._connection.scalar(query)
        return origins

    def set_origins(self, part_id: int, origins: bytes) -> None:
        self._connection.execute(log_origins.insert(), {"part_id": part_id, "origins": origins})

    def stage(self, problem_id: int, record: UploadRecord) -> int:
        set_later = "id", "idempotency_key", "created_at"
        columns = {name: value for name, value in vars(record).items() if name not in set_later}
        insert = uploads.insert().values(
            problem_id=problem_id, state="staged", created_at=Now(), **columns
        )
        upload_id: int = self._connection.execute(insert.returning(uploads.c.id)).scalar_one()
        return upload_id

    def keep_staging(self, upload_id: int) -> bool:
        return self._update(upload_id, uploads.c.state == "staged", created_at=Now())

    def stage_part(
        self, upload_id: int, rows: int, counts: Counts, sampling_rate: float | None
    ) -> int:
        insert = log_parts.insert().values(
            upload_id=upload_id, rows=rows, sampling_rate=sampling_rate
        )
        part_id: int = self._connection.execute(insert.returning(log_parts.c.id)).scalar_one()
        row = {"part_id": part_id, "cells": counts.tobytes()}
        self._connection.execute(log_counts.insert(), row)
        return part_id

    def stage_chunk(self, part_id: int, position: int, parquet: bytes) -> None:
        row = {"part_id": part_id, "position": position, "parquet": parquet}
        self._connection.execute(log_chunks.insert(), row)

    def publish(self, upload_id: int, idempotency_key: str | None, already_held: int) -> None:
        self._update(
            upload_id, state="stored", idempotency_key=idempotency_key, already_held=already_held
        )

    def withdraw(self, upload_id: int, state: Literal["staged", "stored"]) -> None:
        self._update(upload_id, uploads.c.state == state, state="withdrawn", idempotency_key=None)

    def chunk_addresses(
        self, dataset_ids: Sequence[int], revisions: range | None = None
    ) -> list[ChunkAddress]:
        query = (
            sa.select(log_parts.c.upload_id, datasets.c.name, log_parts.c.id, log_chunks.c.position)
            .select_from(log_chunks.join(log_parts).join(datasets))
            .where(datasets.c.id.in_(dataset_ids))
            .order_by(log_parts.c.upload_id, log_parts.c.id, log_chunks.c.position)
        )
        if revisions is not None:
            added = log_parts.c.dataset_revision.between(revisions.start, revisions.stop - 1)
            query = query.where(added)
        return [ChunkAddress(*row) for row in self._connection.execute(query)]

    def chunk(self, address: ChunkAddress) -> bytes | None:
        query = sa.select(log_chunks.c.parquet).where(_is_chunk(address))
        parquet: bytes | None = self._connection.scalar(query)
        return parquet

    def set_warnings(self, upload_id: int, warnings: list[str]) -> None:
        self._update(upload_id, warnings=warnings)
