"""Uploading, listing, withdrawing and exporting logs.

An upload is staged in short transactions, so that it never holds up decisions. A last transaction
makes it count.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ctpsrl.app.catalog.datasets import ensure_datasets, require_dataset
from ctpsrl.app.catalog.problems import problem_definition
from ctpsrl.app.context import Context
from ctpsrl.domain.declaration import require_datasets
from ctpsrl.domain.errors import Conflict, Invalid, NotFound, Unavailable
from ctpsrl.domain.pagination import Page, PageRequest
from ctpsrl.domain.queries import UploadQuery
from ctpsrl.inference.reward_range import rescaled
from ctpsrl.ingest import Format, ParsedLog, ReadOptions, StoredChunk, export_lines, parse_mapping
from ctpsrl.ingest.formats.unpack import Log
from ctpsrl.ingest.parser.read_log import LogPart
from ctpsrl.ingest.uploads.incoming import IncomingUpload
from ctpsrl.ingest.uploads.overlaps import views_of
from ctpsrl.ingest.uploads.records import DryRun, Receipt, UploadRecord, UploadView
from ctpsrl.storage.base import Storage, T, Transaction
from ctpsrl.storage.records import ProblemRow
from ctpsrl_client.messages import Message, Operation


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
    parsed: ParsedLog | None = None,
) -> Receipt:
    """Store a log, whole or not at all.

    `file` is the name to list it under. A caller that has already read the log passes `parsed`.
    """
    row, spec = problem_definition(context, problem)
    incoming = context.offload(IncomingUpload, log, spec, options, key, scratch)
    with context.storage.read() as tx:
        if repeated := incoming.repeated(_StoredUploads(tx, row)):
            return repeated
    if parsed is None or parsed.problem != spec:
        parsed = context.offload(incoming.read)
    with context.storage.read() as tx:
        stored = _StoredUploads(tx, row)
        if spec.features and (repeated := incoming.repeated(stored, parsed)):
            return repeated
        record, result = incoming.described(stored, parsed, file)
    return _Staging(context.storage, row, incoming, record, parsed).store(result)


def dry_run(
    context: Context, problem: str, log: Log, options: ReadOptions, key: str | None, scratch: Path
) -> Receipt | DryRun:
    """Return what `ingest` would, and store nothing."""
    row, spec = problem_definition(context, problem)
    incoming = context.offload(IncomingUpload, log, spec, options, key, scratch)
    parsed = context.offload(incoming.read)
    with context.storage.read() as tx:
        return incoming.dry_run(_StoredUploads(tx, row), parsed)


@dataclass(frozen=True)
class _StoredUploads:
    """One problem's uploads, as the rule for repeated uploads reads them."""

    tx: Transaction
    row: ProblemRow

    @property
    def problem(self) -> str:
        return self.row.name

    def with_key(self, key: str) -> UploadRecord | None:
        return self.tx.uploads.with_key(self.row.id, key)

    def with_digests(self, digests: Collection[str]) -> list[UploadRecord]:
        return self.tx.uploads.with_digests(self.row.id, digests)

    def latest(self, limit: int, before: int) -> list[UploadRecord]:
        return self.tx.uploads.latest(self.row.id, limit, before)

    def rows_by_dataset(self, uploads: Sequence[int]) -> dict[int, dict[str, int]]:
        return self.tx.uploads.rows_by_dataset(uploads)

    def dataset_names(self) -> Collection[str]:
        return self.tx.datasets.of_problem(self.row.id)


@dataclass(frozen=True)
class _Staging:
    storage: Storage
    problem: ProblemRow
    incoming: IncomingUpload
    record: UploadRecord
    log: ParsedLog

    def store(self, result: DryRun) -> Receipt:
        upload_id = self.storage.write(self._begin)
        try:
            part_ids = [self._stage_part(upload_id, part) for part in self.log.parts]
            repeated = self.storage.write(partial(self._publish, upload_id, part_ids))
            return repeated or result.stored_as(upload_id)
        except BaseException:
            # If this fails too, the periodic cleanup removes the upload later.
            with suppress(Unavailable):
                self.storage.write(lambda tx: tx.uploads.withdraw(upload_id, "staged"))
            raise

    def _begin(self, tx: Transaction) -> int:
        tx.problems.lock(self.problem.name, self.problem.id)
        return tx.uploads.stage(self.problem.id, self.record)

    def _stage_part(self, upload_id: int, part: LogPart) -> int:
        def step(work: Callable[[Transaction], T]) -> T:
            return self.storage.write(lambda tx: work(_still_staged(tx, upload_id)))

        def stage_chunk(position: int, data: bytes) -> None:
            step(lambda tx: tx.uploads.stage_chunk(part_id, position, data))

        counts = rescaled(part.counts, self.log.problem.reward, self.log.problem.stored_reward)
        part_id = step(lambda tx: tx.uploads.stage_part(upload_id, part.rows, counts))
        for position, chunk in enumerate(part.chunks):
            stage_chunk(position, chunk.read_bytes())
        return part_id

    def _publish(self, upload_id: int, part_ids: list[int], tx: Transaction) -> Receipt | None:
        """Make the upload count, or else return the receipt of the upload that it repeats."""
        tx.problems.lock(self.problem.name, self.problem.id)
        stored = _StoredUploads(_still_staged(tx, upload_id), self.problem)
        # Check again under the lock, because a retry may have overtaken the original request.
        if repeated := self.incoming.repeated(stored, self.log):
            tx.uploads.withdraw(upload_id, "staged")
            return repeated
        key, outdated = self.record.idempotency_key, self.incoming.outdated(stored, self.log)
        ensure_datasets(tx, self.problem.id, self.record.dataset_names)
        if outdated:
            _withdraw(tx, outdated.id)
            key = outdated.idempotency_key
        datasets = tx.datasets.of_problem(self.problem.id)
        for part, part_id in zip(self.log.parts, part_ids, strict=True):
            tx.datasets.attach(datasets[part.dataset], part_id, part.rows)
        tx.uploads.publish(upload_id, key)
        tx.problems.revise(self.problem.id)
        return None


def _withdraw(tx: Transaction, upload_id: int) -> None:
    tx.datasets.detach_upload(upload_id)
    tx.uploads.withdraw(upload_id, "stored")


def _still_staged(tx: Transaction, upload_id: int) -> Transaction:
    if not tx.uploads.keep_staging(upload_id):
        detail = "The problem was deleted, or the upload stalled for an hour. Nothing was stored."
        raise Conflict("upload_abandoned", detail)
    return tx


def list_uploads(
    context: Context, problem: str, page: PageRequest, dataset: str | None = None
) -> Page[UploadView]:
    with context.storage.read() as tx:
        row = tx.problems.require(problem)
        only = None if dataset is None else require_dataset(tx, row.id, dataset).id
        records = tx.uploads.listed(row.id, page.after, page.limit + 1, only)
        records, cursor = page.of_rows(records, lambda record: record.id)
        return Page(views_of(_StoredUploads(tx, row), records), cursor)


def withdraw_upload(context: Context, problem: str, upload_id: int) -> None:
    """Remove an upload's rows from their datasets."""

    def work(tx: Transaction) -> None:
        problem_id = tx.problems.require(problem, lock=True).id
        if tx.uploads.find(problem_id, upload_id) is None:
            template = "This problem has no upload {upload}. List its uploads {how}."
            how = Operation("list_uploads", problem=problem)
            raise NotFound("upload_not_found", Message(template, upload=upload_id, how=how))
        _withdraw(tx, upload_id)
        tx.problems.revise(problem_id)

    context.storage.write(work)


def export_logs(
    context: Context, problem: str, names: Sequence[str] | None, format: Format, scratch: Path
) -> Path:
    """Write the stored rows of some datasets, or of all, to one file in `scratch`."""
    with context.storage.read() as tx:
        row = tx.problems.require(problem)
        spec, datasets = (
            context.catalog.problem(tx, row.id, row.revision),
            tx.datasets.of_problem(row.id),
        )
        require_datasets(datasets, names or ())
        chosen = [datasets[name] for name in names or datasets]
        addresses = tx.uploads.chunk_addresses([dataset.id for dataset in chosen])
    if restored := [dataset.name for dataset in chosen if dataset.restored is not None]:
        detail = f"The dataset {restored[0]!r} came from a saved agent, which has only its counts."
        raise Invalid("lines_not_kept", detail)

    def chunks() -> Iterator[StoredChunk]:
        for address in addresses:
            with context.storage.read() as tx:
                data = tx.uploads.chunk(address)
            if data is None:
                detail = (
                    f"Upload {address.upload_id} was withdrawn during the export. Export again."
                )
                raise Conflict("export_overtaken", detail)
            yield StoredChunk(address.upload_id, address.dataset, data)

    return export_lines(chunks(), spec, format, scratch)
