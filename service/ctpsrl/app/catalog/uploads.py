"""Uploading, listing, withdrawing and exporting logs.

An upload is staged in short transactions, so that it never holds up decisions. A last transaction
makes it count. `upload_plan` decides which of its rows are already stored.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ctpsrl.app.catalog.audits import audit_after_change, dataset_warnings
from ctpsrl.app.catalog.datasets import ensure_datasets, require_dataset
from ctpsrl.app.catalog.problems import problem_definition
from ctpsrl.app.catalog.repeats import DatasetEdit, DatasetUpdate
from ctpsrl.app.catalog.stored_rows import PartChunks, by_part, logs_changed
from ctpsrl.app.catalog.upload_plan import UploadPlan, plan_upload
from ctpsrl.app.context import Context
from ctpsrl.domain.declaration import require_datasets
from ctpsrl.domain.errors import Conflict, Invalid, NotFound, Unavailable
from ctpsrl.domain.pagination import Page, PageRequest, utc_datetime
from ctpsrl.domain.queries import UploadQuery
from ctpsrl.inference.audit.records import Audit
from ctpsrl.inference.reward_range import rescaled
from ctpsrl.ingest import (
    Format,
    LogPart,
    ParsedLog,
    ReadOptions,
    StoredChunk,
    export_lines,
    parse_mapping,
)
from ctpsrl.ingest.formats.unpack import Log
from ctpsrl.ingest.stored.anonymise import anonymised
from ctpsrl.ingest.stored.chunks import IDS_AND_TIMES, column_names
from ctpsrl.ingest.stored.text_index import Shards, index_of
from ctpsrl.ingest.uploads.incoming import IncomingUpload
from ctpsrl.ingest.uploads.records import DryRun, Receipt, UploadRecord, UploadView
from ctpsrl.storage.base import Storage, Transaction
from ctpsrl.storage.problem_data import Uploads
from ctpsrl.storage.records import DatasetRow, ProblemRow
from ctpsrl_client.messages import Message, Operation

# Of uploads that race for one dataset, one succeeds in each round and the others compare again.
_ATTEMPTS = 50


def read_options(query: UploadQuery, format: Format | None, charset: str | None) -> ReadOptions:
    """Return how to read a log, given the format and charset that came with its bytes."""
    return ReadOptions(
        format,
        query.dataset,
        parse_mapping(query.mapping or ()),
        last_row_terminates=query.last_row is not None,
        charset=query.charset or charset,
        skip_empty_labels=query.empty_labels == "skip",
        sheet=query.sheet,
        header_line=query.header_line,
        missing_reward=query.missing_reward,
        if_exists=query.if_exists,
    )


def ingest(
    context: Context,
    problem: str,
    log: Log,
    options: ReadOptions,
    key: str | None,
    scratch: Path,
    *,
    file: str | None = None,
    dry_run: bool = False,
    parsed: ParsedLog | None = None,
) -> Receipt | DryRun:
    """Store a log, whole or not at all. A dry run has a `Receipt` only if it is a duplicate.

    `file` is the name to list it under. A caller that has already read the log passes `parsed`.
    """
    row, spec = problem_definition(context, problem)
    incoming = context.offload(IncomingUpload, log, spec, options, scratch, key, file)
    if parsed and parsed.problem == spec:
        incoming.parsed = parsed
    staging = _Staging(context.storage, row)
    try:
        for _ in range(_ATTEMPTS):
            plan = context.offload(plan_upload, context, row, incoming)
            if dry_run or plan.result.duplicate:
                return plan.result
            if upload_id := staging.store(plan):
                # Events come often, so they are not each worth a pass over the dataset.
                audit_after_change(context, problem, may_lag=incoming.is_events)
                found = dataset_warnings(context, problem, [p.part.dataset for p in plan.parts])
                result = replace(plan.result, warnings=[*found, *plan.result.warnings])
                return Receipt(**vars(result), upload=upload_id)
            incoming = plan.incoming
        raise logs_changed()
    finally:
        staging.discard()


class _Staging:
    """The stored but unpublished rows of one upload, which outlast a plan that is out of date."""

    def __init__(self, storage: Storage, problem: ProblemRow) -> None:
        self._storage, self._problem = storage, problem
        self._upload_id, self._part_ids = 0, list[int]()
        self._columns: dict[str, set[str]] = {}

    def store(self, plan: UploadPlan) -> int | None:
        """Carry out a plan and return the upload's id, or None if the plan is out of date."""
        if not self._upload_id:
            self._upload_id = self._storage.write(partial(self._begin, plan.incoming.record()))
            self._part_ids = [self._stage(each.part, plan) for each in plan.parts]
        if not self._storage.write(partial(self._publish, plan)):
            return None
        upload_id, self._upload_id = self._upload_id, 0
        return upload_id

    def discard(self) -> None:
        if self._upload_id:
            # If this fails, the periodic cleanup removes the upload later.
            with suppress(Unavailable):
                self._storage.write(lambda tx: tx.uploads.withdraw(self._upload_id, "staged"))

    def _begin(self, record: UploadRecord, tx: Transaction) -> int:
        tx.problems.lock(self._problem.name, self._problem.id)
        return tx.uploads.stage(self._problem.id, record)

    def _still_staged(self, tx: Transaction) -> Uploads:
        if not tx.uploads.keep_staging(self._upload_id):
            detail = "The problem was deleted, or the upload stalled for an hour."
            raise Conflict("upload_abandoned", f"{detail} Nothing was stored.")
        return tx.uploads

    def _stage(self, part: LogPart, plan: UploadPlan) -> int:
        def stage_part(tx: Transaction) -> int:
            uploads = self._still_staged(tx)
            return uploads.stage_part(self._upload_id, part.rows, counts, part.sampling_rate)

        def stage_chunk(position: int, data: bytes, shards: Shards, tx: Transaction) -> None:
            # An erasure that comes later finds this chunk in the index.
            tx.problems.lock(self._problem.name, self._problem.id)
            erased = tx.erasures.since(self._problem.id, plan.last_tombstone)
            if erased and (new := anonymised(data, erased)):
                data, shards = new.data, index_of(new.data)
            self._still_staged(tx).stage_chunk(part_id, position, data)
            tx.erasures.index_chunk(self._problem.id, part_id, position, shards)

        problem = plan.incoming.problem
        counts = rescaled(part.counts, problem.reward, problem.stored_reward)
        part_id = self._storage.write(stage_part)
        for position, data in enumerate(map(Path.read_bytes, part.chunks)):
            self._columns.setdefault(part.dataset, set()).update(column_names(data))
            self._storage.write(partial(stage_chunk, position, data, index_of(data)))
        return part_id

    def _publish(self, plan: UploadPlan, tx: Transaction) -> bool:
        problem_id = self._problem.id
        tx.problems.lock(self._problem.name, problem_id)
        uploads = self._still_staged(tx)
        if not plan.is_current(tx, problem_id):
            return False
        ensure_datasets(tx, problem_id, [each.part.dataset for each in plan.parts])
        _apply(tx, list(filter(None, plan.updates.values())))
        datasets = tx.datasets.of_problem(problem_id)
        for each, part_id in zip(plan.parts, self._part_ids, strict=True):
            if each.origins:
                uploads.set_origins(part_id, each.origins)
            if each.recount:
                each.recount.store(tx, part_id)
            rows = (each.recount or each.part).rows
            tx.datasets.attach(datasets[each.part.dataset], part_id, rows, plan.learned_by)
            _mark_for_audit(
                tx, datasets[each.part.dataset], self._columns.get(each.part.dataset, set())
            )
        uploads.publish(self._upload_id, plan.key, plan.result.already_held)
        tx.problems.revise(problem_id)
        return True


def _mark_for_audit(tx: Transaction, dataset: DatasetRow, columns: set[str]) -> None:
    """Record that a dataset has columns to audit, so that other datasets need not be read."""
    has_ids_or_times = not columns.isdisjoint(IDS_AND_TIMES)
    audit = dataset.audit or Audit()
    if (has_ids_or_times and not audit.has_ids_or_times) or (
        "propensity" in columns and not dataset.audit
    ):
        tx.datasets.set_audit(dataset.id, replace(audit, has_ids_or_times=has_ids_or_times))


def _apply(tx: Transaction, updates: Sequence[DatasetUpdate]) -> None:
    """Store the updates, and withdraw the uploads that they leave in no dataset."""
    for update in updates:
        update.apply(tx)
    for upload_id in {part.upload_id for update in updates for part in update.removed}:
        if not tx.uploads.rows_by_dataset([upload_id])[upload_id]:
            tx.uploads.withdraw(upload_id, "stored")


def list_uploads(
    context: Context, problem: str, page: PageRequest, dataset: str | None = None
) -> Page[UploadView]:
    with context.storage.read() as tx:
        row = tx.problems.require(problem)
        only = None if dataset is None else require_dataset(tx, row.id, dataset).id
        records = tx.uploads.listed(row.id, page.after, page.limit + 1, only)
        records, cursor = page.of_rows(records, lambda record: record.id)
        rows = tx.uploads.rows_by_dataset([record.id for record in records])
    return Page([_view(record, rows[record.id]) for record in records], cursor)


def _view(record: UploadRecord, datasets: dict[str, int]) -> UploadView:
    fields: dict[str, Any] = vars(record) | {
        "parts": record.parts or [],
        "upload": record.id,
        "datasets": datasets,
    }
    fields["created_at"] = utc_datetime(record.created_at)
    return UploadView(**{name: fields[name] for name in UploadView.__annotations__})


def withdraw_upload(context: Context, problem: str, upload_id: int) -> None:
    """Remove an upload. Its rows stop counting, except those that another upload has too."""

    def work(row: ProblemRow, updates: list[DatasetUpdate], tx: Transaction) -> bool:
        tx.problems.lock(problem, row.id)
        if not all(update.is_current(tx) for update in updates):
            return False
        _apply(tx, updates)
        tx.problems.revise(row.id)
        return True

    for _ in range(_ATTEMPTS):
        row, updates = context.offload(_plan_withdrawal, context, problem, upload_id)
        if context.storage.write(partial(work, row, updates)):
            return audit_after_change(context, problem)
    raise logs_changed()


def _plan_withdrawal(
    context: Context, problem: str, upload_id: int
) -> tuple[ProblemRow, list[DatasetUpdate]]:
    with context.storage.read() as tx:
        row = tx.problems.require(problem)
        if tx.uploads.find(row.id, upload_id) is None:
            template = "This problem has no upload {upload}. List its uploads {how}."
            how = Operation("list_uploads", problem=problem)
            raise NotFound("upload_not_found", Message(template, upload=upload_id, how=how))
        spec = context.catalog.problem(tx, row.id, row.revision)
        datasets, names = tx.datasets.of_problem(row.id), tx.uploads.rows_by_dataset([upload_id])
        edits = [DatasetEdit(context.storage, tx, datasets[name]) for name in names[upload_id]]
    for edit in edits:
        edit.remove([upload_id])
    return row, [edit.finish(spec) for edit in edits]


def export_logs(
    context: Context, problem: str, names: Sequence[str] | None, format: Format, scratch: Path
) -> Path:
    """Write the stored rows of some datasets, or of all, to one file in `scratch`."""
    with context.storage.read() as tx:
        row = tx.problems.require(problem)
        spec = context.catalog.problem(tx, row.id, row.revision)
        datasets = tx.datasets.of_problem(row.id)
        require_datasets(datasets, names or ())
        chosen = [datasets[name] for name in names or datasets]
        ids = [dataset.id for dataset in chosen]
        parts, states = by_part(tx.uploads.chunk_addresses(ids)), tx.uploads.row_states(ids)
    if restored := [dataset.name for dataset in chosen if dataset.restored is not None]:
        detail = f"The dataset {restored[0]!r} came from a saved agent, which has only its counts."
        raise Invalid("lines_not_kept", detail)

    def chunks() -> Iterator[StoredChunk]:
        for part_id, addresses in parts.items():
            upload_id, dataset, *_ = addresses[0]
            try:
                for data in PartChunks(context.storage, addresses, states.get(part_id)):
                    yield StoredChunk(upload_id, dataset, data)
            except Unavailable as error:
                if error.code != "logs_changed":
                    raise
                detail = f"Upload {upload_id} was withdrawn during the export. Export again."
                raise Conflict("export_overtaken", detail) from None

    return export_lines(chunks(), spec, format, scratch)
