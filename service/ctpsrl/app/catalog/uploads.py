"""Logs in and out. An upload is staged in short transactions, and one last one makes it count."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from ctpsrl.app.catalog.datasets import ensure_datasets, require_dataset
from ctpsrl.app.catalog.problems import problem_definition
from ctpsrl.app.context import Context
from ctpsrl.domain.declaration import require_datasets
from ctpsrl.domain.errors import Conflict, NotFound, Unavailable
from ctpsrl.domain.pagination import Page, PageRequest
from ctpsrl.inference.reward_range import rescaled
from ctpsrl.ingest import Format, ParsedLog, ReadOptions, StoredChunk, export_lines
from ctpsrl.ingest.formats.unpack import Log
from ctpsrl.ingest.uploads.incoming import IncomingUpload
from ctpsrl.ingest.uploads.overlaps import views_of
from ctpsrl.ingest.uploads.records import DryRun, Receipt, UploadRecord, UploadView
from ctpsrl.pacing import checkpoint
from ctpsrl.storage.sql import datasets as dataset_store
from ctpsrl.storage.sql import problems as problem_store
from ctpsrl.storage.sql import uploads as upload_store
from ctpsrl.storage.sql.database import T, Work
from ctpsrl.storage.sql.problems import ProblemHead
from ctpsrl.storage.sql.uploads import UploadRow


def ingest(
    context: Context,
    problem: str,
    log: Log,
    options: ReadOptions,
    key: str | None,
    scratch: Path,
    *,
    file: str | None = None,
    parsed: ParsedLog | None = None,
) -> Receipt:
    """`file` is the name to show. `parsed` spares reading a log that the caller has read."""
    head, definition = problem_definition(context, problem)
    incoming = IncomingUpload(log, definition, options, key, scratch)
    with context.database.read() as connection:
        if repeated := incoming.repeated(_InDatabase(connection, head)):
            return repeated
    if parsed is None or parsed.problem != definition:
        parsed = incoming.read()
    with context.database.read() as connection:
        stored = _InDatabase(connection, head)
        if definition.features and (repeated := incoming.repeated(stored, parsed)):
            return repeated
        record, answer = incoming.described(stored, parsed, file)
    return _Storing(context, head, incoming, record, parsed).store(answer)


def dry_run(
    context: Context, problem: str, log: Log, options: ReadOptions, key: str | None, scratch: Path
) -> Receipt | DryRun:
    """What `ingest` would answer."""
    head, definition = problem_definition(context, problem)
    incoming = IncomingUpload(log, definition, options, key, scratch)
    parsed = incoming.read()
    with context.database.read() as connection:
        return incoming.dry_run(_InDatabase(connection, head), parsed)


def record_of(row: UploadRow) -> UploadRecord:
    return UploadRecord(**{field.name: getattr(row, field.name) for field in fields(UploadRecord)})


@dataclass(frozen=True)
class _InDatabase:
    connection: sa.Connection
    head: ProblemHead

    @property
    def problem(self) -> str:
        return self.head.name

    def with_key(self, key: str) -> UploadRecord | None:
        row = upload_store.find(self.connection, self.head.id, idempotency_key=key)
        return record_of(row) if row else None

    def with_digests(self, digests: Collection[str]) -> list[UploadRecord]:
        return list(
            map(record_of, upload_store.with_digests(self.connection, self.head.id, digests))
        )

    def latest(self, limit: int, before: int) -> list[UploadRecord]:
        return list(
            map(record_of, upload_store.latest(self.connection, self.head.id, limit, before))
        )

    def rows_by_dataset(self, uploads: Sequence[int]) -> dict[int, dict[str, int]]:
        return upload_store.rows_by_dataset(self.connection, uploads)

    def dataset_names(self) -> Collection[str]:
        return dataset_store.of_problem(self.connection, self.head.id)


@dataclass(frozen=True)
class _Storing:
    context: Context
    head: ProblemHead
    incoming: IncomingUpload
    record: UploadRecord
    log: ParsedLog

    def store(self, answer: DryRun) -> Receipt:
        upload_id = self.context.database.write(self._begin)
        try:
            part_ids = []
            for part in self.log.parts:
                counts = rescaled(
                    part.counts, self.log.problem.reward, self.log.problem.stored_reward
                )
                stage = partial(upload_store.stage_part, upload_id=upload_id, rows=part.rows)
                part_id = self._staging(upload_id, partial(stage, counts=counts))
                part_ids.append(part_id)
                for position, chunk in enumerate(part.chunks):
                    stage_chunk = partial(
                        upload_store.stage_chunk, part_id=part_id, position=position
                    )
                    self._staging(upload_id, partial(stage_chunk, parquet=chunk.read_bytes()))
            repeated = self.context.database.write(partial(self._publish, upload_id, part_ids))
            return repeated or answer.stored_as(upload_id)
        except Exception:
            # If this fails too, the sweep finds the upload later.
            with suppress(Unavailable):
                give_up = partial(upload_store.withdraw, upload_id=upload_id, state="staged")
                self.context.database.write(give_up)
            raise

    def _begin(self, connection: sa.Connection) -> int:
        problem_store.lock_same(connection, self.head.name, self.head.id)
        given_later = ("id", "idempotency_key", "created_at")
        columns = {name: v for name, v in vars(self.record).items() if name not in given_later}
        return upload_store.stage(connection, problem_id=self.head.id, **columns)

    def _staging(self, upload_id: int, work: Work[T]) -> T:
        def step(connection: sa.Connection) -> T:
            _require_alive(connection, upload_id)
            return work(connection)

        checkpoint()
        return self.context.database.write(step)

    def _publish(
        self, upload_id: int, part_ids: list[int], connection: sa.Connection
    ) -> Receipt | None:
        """Returns the receipt of another upload, if this one turns out to repeat it."""
        problem_store.lock_same(connection, self.head.name, self.head.id)
        _require_alive(connection, upload_id)
        # Again, under the lock: a retry may have overtaken its original.
        stored, key = _InDatabase(connection, self.head), self.record.idempotency_key
        if repeated := self.incoming.repeated(stored, self.log):
            upload_store.withdraw(connection, upload_id, "staged")
            return repeated
        if outdated := self.incoming.outdated(stored, self.log):
            _withdraw(connection, outdated.id)
            key = outdated.idempotency_key
        datasets = ensure_datasets(connection, self.head.id, self.record.dataset_names)
        for part, part_id in zip(self.log.parts, part_ids, strict=True):
            dataset_store.attach(connection, datasets[part.dataset], part_id, part.rows)
        upload_store.publish(connection, upload_id, key)
        problem_store.revise(connection, self.head.id)
        return None


def _withdraw(connection: sa.Connection, upload_id: int) -> None:
    upload_store.withdraw(connection, upload_id, "stored")
    dataset_store.detach_upload(connection, upload_id)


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
        views = views_of(_InDatabase(connection, head), list(map(record_of, rows)))
    return Page(views, cursor)


def withdraw_upload(context: Context, problem: str, upload_id: int) -> None:
    def work(connection: sa.Connection) -> None:
        head = problem_store.require(connection, problem, lock=True)
        if upload_store.find(connection, head.id, id=upload_id) is None:
            detail = f"There is no upload {upload_id} here. GET .../uploads lists them."
            raise NotFound("upload_not_found", detail)
        _withdraw(connection, upload_id)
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
