"""Queries on uploads. An upload is `staged`, then `stored`, and perhaps `withdrawn`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ctpsrl.inference.counts import Counts
from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.tables import datasets, log_chunks, log_counts, log_parts, uploads

_DIGESTS_IN_A_QUERY = 10_000


@dataclass(frozen=True)
class UploadRow:
    id: int
    problem_id: int
    state: str
    idempotency_key: str | None
    digest: str
    options: dict[str, Any]
    format: str
    rows: int
    warnings: list[str]
    dataset_names: list[str]
    created_at: float
    file: str | None


def _stored(problem_id: int, *conditions: sa.ColumnElement[bool]) -> sa.Select[*tuple[Any, ...]]:
    visible = (uploads.c.problem_id == problem_id, uploads.c.state == "stored")
    return sa.select(uploads).where(*visible, *conditions).order_by(uploads.c.id)


def find(connection: sa.Connection, problem_id: int, **equal: object) -> UploadRow | None:
    query = _stored(problem_id, *(uploads.c[name] == value for name, value in equal.items()))
    row = connection.execute(query.limit(1)).first()
    return UploadRow(*row) if row else None


def with_digests(
    connection: sa.Connection, problem_id: int, digests: Collection[str]
) -> list[UploadRow]:
    found, sought = [], sorted(digests)
    for start in range(0, len(sought), _DIGESTS_IN_A_QUERY):
        among = uploads.c.digest.in_(sought[start : start + _DIGESTS_IN_A_QUERY])
        found += [UploadRow(*row) for row in connection.execute(_stored(problem_id, among))]
    return found


def latest(
    connection: sa.Connection, problem_id: int, limit: int, before: int | None = None
) -> list[UploadRow]:
    query = _stored(problem_id).order_by(None).order_by(uploads.c.id.desc()).limit(limit)
    if before is not None:
        query = query.where(uploads.c.id < before)
    return [UploadRow(*row) for row in connection.execute(query)]


def listed(
    connection: sa.Connection, problem_id: int, after: int, limit: int, dataset_id: int | None
) -> list[UploadRow]:
    query = _stored(problem_id, uploads.c.id > after).limit(limit)
    if dataset_id is not None:
        feeding = sa.select(log_parts.c.upload_id).where(log_parts.c.dataset_id == dataset_id)
        query = query.where(uploads.c.id.in_(feeding))
    return [UploadRow(*row) for row in connection.execute(query)]


def rows_by_dataset(
    connection: sa.Connection, upload_ids: Sequence[int]
) -> dict[int, dict[str, int]]:
    query = (
        sa.select(log_parts.c.upload_id, datasets.c.name, log_parts.c.rows)
        .join(datasets)
        .where(log_parts.c.upload_id.in_(upload_ids))
        .order_by(log_parts.c.id)
    )
    found: dict[int, dict[str, int]] = {upload_id: {} for upload_id in upload_ids}
    for upload_id, name, rows in connection.execute(query):
        found[upload_id][name] = rows
    return found


def stage(connection: sa.Connection, **columns: Any) -> int:
    insert = uploads.insert().values(state="staged", created_at=Now(), **columns)
    upload_id: int = connection.execute(insert.returning(uploads.c.id)).scalar_one()
    return upload_id


def keep_staging(connection: sa.Connection, upload_id: int) -> bool:
    """Shows that the upload is alive, and locks it. False if it has been given up meanwhile."""
    alive = uploads.update().where(uploads.c.id == upload_id, uploads.c.state == "staged")
    return connection.execute(alive.values(created_at=Now())).rowcount == 1


def stage_part(connection: sa.Connection, upload_id: int, rows: int, counts: Counts) -> int:
    insert = log_parts.insert().values(upload_id=upload_id, rows=rows)
    part_id: int = connection.execute(insert.returning(log_parts.c.id)).scalar_one()
    connection.execute(log_counts.insert(), {"part_id": part_id, "cells": counts.tobytes()})
    return part_id


def stage_chunk(connection: sa.Connection, part_id: int, position: int, parquet: bytes) -> None:
    row = {"part_id": part_id, "position": position, "parquet": parquet}
    connection.execute(log_chunks.insert(), row)


def publish(connection: sa.Connection, upload_id: int, idempotency_key: str | None) -> None:
    update = uploads.update().where(uploads.c.id == upload_id)
    connection.execute(update.values(state="stored", idempotency_key=idempotency_key))


def withdraw(connection: sa.Connection, upload_id: int, state: str) -> bool:
    """Withdraws the upload if it is in `state`, which frees its key."""
    update = uploads.update().where(uploads.c.id == upload_id, uploads.c.state == state)
    return connection.execute(update.values(state="withdrawn", idempotency_key=None)).rowcount == 1


def chunk_places(
    connection: sa.Connection, dataset_ids: Sequence[int], revisions: range | None = None
) -> list[tuple[int, str, int, int]]:
    """The upload, dataset name, part and position of each of these datasets' chunks, or of those
    that came with some of their `revisions`."""
    query = (
        sa.select(log_parts.c.upload_id, datasets.c.name, log_parts.c.id, log_chunks.c.position)
        .select_from(log_chunks.join(log_parts).join(datasets))
        .where(datasets.c.id.in_(dataset_ids))
        .order_by(log_parts.c.upload_id, log_parts.c.id, log_chunks.c.position)
    )
    if revisions is not None:
        query = query.where(
            log_parts.c.dataset_revision.between(revisions.start, revisions.stop - 1)
        )
    return [(row[0], row[1], row[2], row[3]) for row in connection.execute(query)]


def chunk(connection: sa.Connection, part_id: int, position: int) -> bytes | None:
    place = (log_chunks.c.part_id == part_id, log_chunks.c.position == position)
    parquet: bytes | None = connection.scalar(sa.select(log_chunks.c.parquet).where(*place))
    return parquet


def replace_chunk(connection: sa.Connection, part_id: int, position: int, parquet: bytes) -> None:
    place = (log_chunks.c.part_id == part_id, log_chunks.c.position == position)
    connection.execute(log_chunks.update().where(*place).values(parquet=parquet))


def replace_warnings(connection: sa.Connection, upload_id: int, warnings: list[str]) -> None:
    connection.execute(uploads.update().where(uploads.c.id == upload_id).values(warnings=warnings))
