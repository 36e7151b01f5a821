"""Logs in and out. An upload is staged in short transactions, and one last one makes it count."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ctpsrl.declaration import require_datasets
from ctpsrl.errors import Conflict, Invalid, NotFound, Unavailable
from ctpsrl.logs import Format, ParsedLog, ReadOptions, StoredChunk, export_lines, read_log
from ctpsrl.logs.columns import meaning_of
from ctpsrl.paging import Page, PageRequest, moment
from ctpsrl.services.catalog.datasets import ensure_datasets, require_dataset
from ctpsrl.services.catalog.problems import problem_definition
from ctpsrl.services.context import Context
from ctpsrl.store import datasets as dataset_store
from ctpsrl.store import problems as problem_store
from ctpsrl.store import uploads as upload_store
from ctpsrl.store.database import T, Work
from ctpsrl.store.problems import ProblemHead
from ctpsrl.store.uploads import UploadRow

# Files. JSON and NDJSON may be single events, and two equal events are still two.
_SAME_BYTES_ARE_A_REPEAT = (Format.CSV, Format.PARQUET)
_MAPPINGS_RECALLED = 20


@dataclass(frozen=True)
class Receipt:
    """For a `duplicate`, the upload that holds these lines already."""

    upload: int
    rows: int
    duplicate: bool
    warnings: list[str]


@dataclass(frozen=True)
class UploadView:
    """`datasets` holds the rows that the upload gave to each."""

    upload: int
    rows: int
    datasets: dict[str, int]
    format: str
    warnings: list[str]
    idempotency_key: str | None
    created_at: datetime


def ingest(
    context: Context, problem: str, path: Path, options: ReadOptions, key: str | None, scratch: Path
) -> Receipt:
    head, definition = problem_definition(context, problem)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    assert options.format is not None
    upload = _Upload(context, head, options.format, digest, meaning_of(options), key)
    with context.database.read() as connection:
        if repeated := upload.repeated(connection):
            return repeated
    return upload.store(read_log(path, definition, options, scratch))


@dataclass
class _Upload:
    context: Context
    head: ProblemHead
    format: Format
    digest: str
    options: dict[str, Any]
    key: str | None

    def _same_files(self, connection: sa.Connection) -> list[UploadRow]:
        if self.format not in _SAME_BYTES_ARE_A_REPEAT:
            return []
        return upload_store.with_digest(connection, self.head.id, self.digest)

    def repeated(self, connection: sa.Connection) -> Receipt | None:
        if self.key is not None:
            earlier = upload_store.find(connection, self.head.id, idempotency_key=self.key)
        else:
            same = (each for each in self._same_files(connection) if each.options == self.options)
            earlier = next(same, None)
        if earlier is None:
            return None
        if (earlier.digest, earlier.options) != (self.digest, self.options):
            raise Invalid(
                "idempotency_key_reused",
                f"Upload {earlier.id} has this Idempotency-Key with another body or other "
                "options. Use a new key, or withdraw that upload.",
            )
        remaining = upload_store.rows_by_dataset(connection, [earlier.id])[earlier.id]
        deleted = [
            f"This upload's lines for {name!r} were deleted with that dataset. To bring them "
            f"back, withdraw upload {earlier.id} and send the file again."
            for name in earlier.dataset_names
            if name not in remaining
        ]
        return Receipt(earlier.id, earlier.rows, True, earlier.warnings + deleted)

    def store(self, log: ParsedLog) -> Receipt:
        with self.context.database.read() as connection:
            twice = [
                f"This file is also stored as upload {earlier.id}, so its lines now count twice. "
                "Unless you meant that, withdraw one: on the dashboard's Logs page, or with "
                f"DELETE /v1/problems/{self.head.name}/uploads/{earlier.id}."
                for earlier in self._same_files(connection)[:1]
            ]
        log = replace(log, warnings=[*twice, *log.warnings])
        upload_id = self.context.database.write(partial(self._begin, log))
        try:
            part_ids = []
            for part in log.parts:
                stage = partial(upload_store.stage_part, upload_id=upload_id, rows=part.rows)
                part_id = self._staging(upload_id, partial(stage, counts=part.counts))
                part_ids.append(part_id)
                for position, chunk in enumerate(part.chunks):
                    stage_chunk = partial(
                        upload_store.stage_chunk, part_id=part_id, position=position
                    )
                    self._staging(upload_id, partial(stage_chunk, parquet=chunk.read_bytes()))
            return self.context.database.write(partial(self._publish, log, upload_id, part_ids))
        except Exception:
            # If this fails too, the sweep finds the upload later.
            with suppress(Unavailable):
                give_up = partial(upload_store.withdraw, upload_id=upload_id, state="staged")
                self.context.database.write(give_up)
            raise

    def _begin(self, log: ParsedLog, connection: sa.Connection) -> int:
        problem_store.lock_same(connection, self.head.name, self.head.id)
        return upload_store.stage(
            connection,
            problem_id=self.head.id,
            digest=self.digest,
            options=self.options,
            format=self.format.value,
            rows=log.rows,
            warnings=log.warnings,
            dataset_names=[part.dataset for part in log.parts],
        )

    def _staging(self, upload_id: int, work: Work[T]) -> T:
        def step(connection: sa.Connection) -> T:
            _require_alive(connection, upload_id)
            return work(connection)

        return self.context.database.write(step)

    def _publish(
        self, log: ParsedLog, upload_id: int, part_ids: list[int], connection: sa.Connection
    ) -> Receipt:
        problem_store.lock_same(connection, self.head.name, self.head.id)
        _require_alive(connection, upload_id)
        # Again, under the lock: a retry may have overtaken its original.
        if repeated := self.repeated(connection):
            upload_store.withdraw(connection, upload_id, "staged")
            return repeated
        datasets = ensure_datasets(connection, self.head.id, [part.dataset for part in log.parts])
        for part, part_id in zip(log.parts, part_ids, strict=True):
            dataset_store.attach(connection, datasets[part.dataset], part_id, part.rows)
        upload_store.publish(connection, upload_id, self.key)
        problem_store.revise(connection, self.head.id)
        return Receipt(upload_id, log.rows, False, log.warnings)


def _require_alive(connection: sa.Connection, upload_id: int) -> None:
    if not upload_store.keep_staging(connection, upload_id):
        detail = "The problem was deleted, or the upload stalled for an hour. Nothing was stored."
        raise Conflict("upload_abandoned", detail)


def list_uploads(
    context: Context, problem: str, page: PageRequest, dataset: str | None = None
) -> Page[UploadView]:
    with context.database.read() as connection:
        head = problem_store.require(connection, problem)
        only = None if dataset is None else require_dataset(connection, head.id, dataset).id
        rows = upload_store.listed(connection, head.id, page.after, page.limit + 1, only)
        rows, cursor = page.of_rows(rows, lambda row: row.id)
        given = upload_store.rows_by_dataset(connection, [row.id for row in rows])
    views = [
        UploadView(
            row.id,
            row.rows,
            given[row.id],
            row.format,
            row.warnings,
            row.idempotency_key,
            moment(row.created_at),
        )
        for row in rows
    ]
    return Page(views, cursor)


def fields_last_read(context: Context, problem: str) -> dict[str, str]:
    """By folded column name, the field that recent uploads mapped it to."""
    with context.database.read() as connection:
        head = problem_store.require(connection, problem)
        recent = upload_store.latest(connection, head.id, _MAPPINGS_RECALLED)
    mapping: dict[str, list[str]] = next(filter(None, (u.options["mapping"] for u in recent)), {})
    return {column: field for field, columns in mapping.items() for column in columns}


def withdraw_upload(context: Context, problem: str, upload_id: int) -> None:
    def work(connection: sa.Connection) -> None:
        head = problem_store.require(connection, problem, lock=True)
        if upload_store.find(connection, head.id, id=upload_id) is None:
            detail = f"There is no upload {upload_id} here. GET .../uploads lists them."
            raise NotFound("upload_not_found", detail)
        upload_store.withdraw(connection, upload_id, "stored")
        dataset_store.detach_upload(connection, upload_id)
        problem_store.revise(connection, head.id)

    context.database.write(work)


def export_logs(
    context: Context, problem: str, names: Sequence[str], format: Format, scratch: Path
) -> Path:
    """The stored lines of some datasets, or of all, as one file in `scratch`."""
    with context.database.read() as connection:
        head = problem_store.require(connection, problem)
        definition = context.catalog.problem(connection, head.id, head.revision)
        datasets = dataset_store.of_problem(connection, head.id)
        require_datasets(datasets, names)
        places = upload_store.chunk_places(connection, [datasets[n].id for n in names or datasets])

    def chunks() -> Iterator[StoredChunk]:
        for upload_id, dataset, part_id, position in places:
            with context.database.read() as connection:
                data = upload_store.chunk(connection, part_id, position)
            if data is None:
                detail = f"Upload {upload_id} was withdrawn during the export. Export again."
                raise Conflict("export_overtaken", detail)
            yield StoredChunk(upload_id, dataset, data)

    return export_lines(chunks(), definition, format, scratch)
