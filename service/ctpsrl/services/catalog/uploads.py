"""Logs in and out. An upload is staged in short transactions, and one last one makes it count."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from ctpsrl import limits
from ctpsrl.declaration import require_datasets
from ctpsrl.errors import Conflict, Invalid, NotFound, Unavailable
from ctpsrl.logs import Format, ParsedLog, ReadOptions, StoredChunk, export_lines, read_log
from ctpsrl.logs.columns import Wanted, meaning_of
from ctpsrl.logs.digests import counts_digest, digest_of
from ctpsrl.logs.formats.unpacking import Log, unpack
from ctpsrl.logs.importing.summary import Summary, summarize
from ctpsrl.paging import Page, PageRequest, moment
from ctpsrl.problem import UNPRINTABLE
from ctpsrl.schemas import LARGEST_ID
from ctpsrl.services.catalog.datasets import ensure_datasets, require_dataset
from ctpsrl.services.catalog.overlaps import EVENT_FORMATS, warnings_of
from ctpsrl.services.catalog.problems import problem_definition
from ctpsrl.services.context import Context
from ctpsrl.store import datasets as dataset_store
from ctpsrl.store import problems as problem_store
from ctpsrl.store import uploads as upload_store
from ctpsrl.store.database import T, Work
from ctpsrl.store.uploads import UploadRow

# A summary is kept so that a retry gets the same receipt, unless it would slow the list of uploads.
_ACTIONS_IN_A_KEPT_SUMMARY = 1_000


@dataclass(frozen=True)
class LogSummary(Summary):
    """What was understood of a log."""


_SUMMARY = TypeAdapter(LogSummary)


@dataclass(frozen=True)
class Receipt:
    """For a `duplicate`, the upload that holds these lines already, and its `summary` if it was
    kept."""

    upload: int
    rows: int
    duplicate: bool
    warnings: list[str]
    summary: LogSummary | None = None


@dataclass(frozen=True)
class DryRun:
    """The receipt of an upload that was not stored."""

    rows: int
    duplicate: bool
    warnings: list[str]
    summary: LogSummary


@dataclass(frozen=True)
class UploadView:
    """`datasets` holds the rows that the upload gave to each. `digest` is of its bytes, `parts`
    are those of its files if it had several, and `options` are what it was read by."""

    upload: int
    rows: int
    datasets: dict[str, int]
    format: str
    warnings: list[str]
    idempotency_key: str | None
    created_at: datetime
    file: str | None
    digest: str
    parts: list[str]
    options: dict[str, Any]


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
    upload = _Upload(context, problem, log, options, key, scratch)
    with context.database.read() as connection:
        if repeated := upload.repeated(connection):
            return repeated
    return upload.store(parsed or upload.read(), file)


def dry_run(
    context: Context, problem: str, log: Log, options: ReadOptions, key: str | None, scratch: Path
) -> Receipt | DryRun:
    """What `ingest` would answer. A duplicate has its receipt."""
    upload = _Upload(context, problem, log, options, key, scratch)
    parsed = upload.read()
    with context.database.read() as connection:
        warnings = upload.warnings(connection, parsed)
        summary = upload.summary(parsed, warnings)
        if repeated := upload.repeated(connection):
            return replace(repeated, summary=replace(summary, warnings=repeated.warnings))
        names = {*dataset_store.of_problem(connection, upload.head.id), *_dataset_names(parsed)}
    limits.require_within("The number of datasets", len(names), limits.DATASETS, "Delete some.")
    return DryRun(parsed.rows, False, warnings, summary)


def _dataset_names(log: ParsedLog) -> list[str]:
    return [part.dataset for part in log.parts]


class _Upload:
    def __init__(
        self,
        context: Context,
        problem: str,
        log: Log,
        options: ReadOptions,
        key: str | None,
        scratch: Path,
    ) -> None:
        self.context, self.key = context, key
        self.head, self.definition = problem_definition(context, problem)
        wanted = Wanted.of(options, needs_observation=len(self.definition.observations) > 1)
        unpacked = unpack(log, options, scratch, wanted)
        self.format = unpacked.format
        # Only the sender can say so: JSON that came as a file is a log like any other.
        self.is_events = options.format in EVENT_FORMATS
        self.digest, self.meaning = digest_of(unpacked, options, scratch), meaning_of(options)
        self.read = partial(read_log, unpacked, self.definition, options, scratch)

    def repeated(self, connection: sa.Connection) -> Receipt | None:
        earlier = None
        if self.key is not None:
            earlier = upload_store.find(connection, self.head.id, idempotency_key=self.key)
        elif not self.is_events:
            same = upload_store.with_digests(connection, self.head.id, [self.digest.whole])
            earlier = next((each for each in same if each.meaning == self.meaning), None)
        if earlier is None:
            return None
        if (earlier.digest, earlier.meaning) != (self.digest.whole, self.meaning):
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
        [warnings] = warnings_of(connection, self.head.name, [earlier])
        warnings += deleted
        kept = earlier.options.get("summary")
        summary = _SUMMARY.validate_python(kept | {"warnings": warnings}) if kept else None
        return Receipt(earlier.id, earlier.rows, True, warnings, summary)

    def _columns(self, log: ParsedLog) -> dict[str, Any]:
        return {
            "problem_id": self.head.id,
            "digest": self.digest.whole,
            "options": self.meaning | {"parts": self.digest.parts, "counts": counts_digest(log)},
            "format": self.format.value,
            "rows": log.rows,
            "warnings": log.warnings,
            "dataset_names": _dataset_names(log),
        }

    def warnings(self, connection: sa.Connection, log: ParsedLog) -> list[str]:
        """As the newest upload, which has every stored one before it."""
        row = UploadRow(
            id=LARGEST_ID,
            state="staged",
            idempotency_key=None,
            created_at=0,
            file=None,
            **self._columns(log),
        )
        return warnings_of(connection, self.head.name, [row])[0]

    def summary(self, log: ParsedLog, warnings: list[str]) -> LogSummary:
        return LogSummary(**vars(replace(summarize(log, self.definition), warnings=warnings)))

    def store(self, log: ParsedLog, file: str | None) -> Receipt:
        with self.context.database.read() as connection:
            warnings = self.warnings(connection, log)
        summary = self.summary(log, warnings)
        columns = self._columns(log)
        columns["file"] = file and _shown(file)
        if sum(len(dataset.actions) for dataset in summary.datasets) <= _ACTIONS_IN_A_KEPT_SUMMARY:
            columns["options"]["summary"] = _SUMMARY.dump_python(summary, exclude={"warnings"})
        upload_id = self.context.database.write(partial(self._begin, columns))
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
            repeated = self.context.database.write(partial(self._publish, log, upload_id, part_ids))
            return repeated or Receipt(upload_id, log.rows, False, warnings, summary)
        except Exception:
            # If this fails too, the sweep finds the upload later.
            with suppress(Unavailable):
                give_up = partial(upload_store.withdraw, upload_id=upload_id, state="staged")
                self.context.database.write(give_up)
            raise

    def _begin(self, columns: dict[str, Any], connection: sa.Connection) -> int:
        problem_store.lock_same(connection, self.head.name, self.head.id)
        return upload_store.stage(connection, **columns)

    def _staging(self, upload_id: int, work: Work[T]) -> T:
        def step(connection: sa.Connection) -> T:
            _require_alive(connection, upload_id)
            return work(connection)

        return self.context.database.write(step)

    def _publish(
        self, log: ParsedLog, upload_id: int, part_ids: list[int], connection: sa.Connection
    ) -> Receipt | None:
        """Returns the receipt of another upload, if this one turns out to repeat it."""
        problem_store.lock_same(connection, self.head.name, self.head.id)
        _require_alive(connection, upload_id)
        # Again, under the lock: a retry may have overtaken its original.
        if repeated := self.repeated(connection):
            upload_store.withdraw(connection, upload_id, "staged")
            return repeated
        datasets = ensure_datasets(connection, self.head.id, _dataset_names(log))
        for part, part_id in zip(log.parts, part_ids, strict=True):
            dataset_store.attach(connection, datasets[part.dataset], part_id, part.rows)
        upload_store.publish(connection, upload_id, self.key)
        problem_store.revise(connection, self.head.id)
        return None


def _shown(file: str) -> str:
    name = UNPRINTABLE.sub("\ufffd", file)
    return name if len(name) <= limits.LABEL_LENGTH else f"…{name[1 - limits.LABEL_LENGTH :]}"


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
        warnings = warnings_of(connection, problem, rows)
    views = [
        UploadView(
            row.id,
            row.rows,
            given[row.id],
            row.format,
            its_warnings,
            row.idempotency_key,
            moment(row.created_at),
            row.file,
            row.digest,
            row.parts,
            row.meaning,
        )
        for row, its_warnings in zip(rows, warnings, strict=True)
    ]
    return Page(views, cursor)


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
