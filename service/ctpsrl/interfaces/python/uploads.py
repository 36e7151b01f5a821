"""A problem's uploads, in memory."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ctpsrl.agent.erasure import new_name, scrubbed
from ctpsrl.domain.declaration import dataset_not_found, require_datasets
from ctpsrl.domain.errors import Invalid, NotFound
from ctpsrl.inference.reward_range import rescaled
from ctpsrl.ingest import Format, ReadOptions, StoredChunk, export_lines, parse_mapping
from ctpsrl.ingest.stored.chunks import without_episodes
from ctpsrl.ingest.uploads.incoming import IncomingUpload
from ctpsrl.ingest.uploads.overlaps import views_of
from ctpsrl.ingest.uploads.records import DryRun, Receipt, UploadRecord, UploadView
from ctpsrl.interfaces.python.catalog import Catalog
from ctpsrl_client.sources import StagedLog
from ctpsrl_client.uploading import key_for_events, shown_name

# The part that holds a loaded agent's counts. A saved agent has no lines.
SAVED = 0


@dataclass(frozen=True)
class _Upload:
    record: UploadRecord
    chunks: dict[str, list[bytes]]


def read_options(log: StagedLog) -> ReadOptions:
    given = log.options
    return ReadOptions(
        dataset=given.dataset,
        mapping=parse_mapping(given.mapping),
        last_row_terminates=given.last_row is not None,
        skip_empty_labels=given.empty_labels == "skip",
        sheet=given.sheet,
        missing_reward=given.missing_reward,
        header_line=given.header_line,
        charset=given.charset,
        rewards=log.rewards,
        format={"table": Format.PARQUET, "lines": Format.JSON}.get(log.kind),
    )


class Uploads:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._uploads: dict[int, _Upload] = {}
        self._last = SAVED

    def add(
        self, log: StagedLog, key: str | None, file: str | None, dry_run: bool, scratch: Path
    ) -> Receipt | DryRun:
        """Agents share the lock, and so it is not held while the log is read."""
        catalog, key = self._catalog, key or key_for_events(log)
        incoming = IncomingUpload(log.paths, catalog.problem, read_options(log), key, scratch)
        with catalog.lock:
            if not dry_run and (repeated := incoming.repeated(self)):
                return repeated
        parsed = incoming.read()
        if dry_run:
            with catalog.lock:
                return incoming.dry_run(self, parsed)
        chunks = {p.dataset: [chunk.read_bytes() for chunk in p.chunks] for p in parsed.parts}
        with catalog.lock:
            # Again: another thread may have stored the log meanwhile.
            if repeated := incoming.repeated(self, parsed):
                return repeated
            record, answer = incoming.described(self, parsed, file or shown_name(log))
            catalog.ensure_datasets(record.dataset_names)
            if outdated := incoming.outdated(self, parsed):
                self.withdraw(outdated.id)
                record = replace(record, idempotency_key=outdated.idempotency_key)
            self._last += 1
            record = replace(record, id=self._last, created_at=time.time())
            self._uploads[record.id] = _Upload(record, chunks)
            for part in parsed.parts:
                own = chunks[part.dataset]
                counts = rescaled(part.counts, parsed.problem.reward, catalog.problem.reward)
                catalog.add_part(part.dataset, record.id, counts, part.rows, own)
        return answer.stored_as(record.id)

    @property
    def problem(self) -> str:
        return self._catalog.name

    def _records(self) -> list[UploadRecord]:
        return [each.record for each in self._uploads.values()]

    def with_key(self, key: str) -> UploadRecord | None:
        return next((each for each in self._records() if each.idempotency_key == key), None)

    def with_digests(self, digests: Collection[str]) -> list[UploadRecord]:
        return [each for each in self._records() if each.digest in digests]

    def latest(self, limit: int, before: int) -> list[UploadRecord]:
        return [each for each in self._records() if each.id < before][-limit:]

    def rows_by_dataset(self, uploads: Sequence[int]) -> dict[int, dict[str, int]]:
        datasets = self._catalog.datasets
        return {
            number: {name: datasets[name].parts[number][1] for name in self._uploads[number].chunks}
            for number in uploads
        }

    def dataset_names(self) -> Collection[str]:
        return self._catalog.datasets

    def listed(self, dataset: str | None) -> list[UploadView]:
        if dataset is not None and dataset not in self._catalog.datasets:
            raise dataset_not_found(dataset)
        chosen = (each for each in self._uploads.values() if dataset in (None, *each.chunks))
        return views_of(self, [each.record for each in chosen])

    def withdraw(self, number: int) -> None:
        if self._uploads.pop(number, None) is None:
            raise NotFound("upload_not_found", f"There is no upload {number} here.")
        self._catalog.remove_parts(number)

    def erase(self, ids: Collection[str]) -> int:
        """Returns the number of those episodes' lines."""
        catalog, rename, erased = self._catalog, cache(lambda _: new_name()), 0
        for number, upload in self._uploads.items():
            for name, chunks in upload.chunks.items():
                rewritten = [without_episodes(data, ids, rename) for data in chunks]
                if lines := sum(count for _, count in rewritten):
                    erased += lines
                    chunks[:] = [data for data, _ in rewritten]
                    upload.record.warnings[:] = scrubbed(upload.record.warnings, ids)
                    catalog.replace_chunks(name, number, chunks)
        return erased

    def delete_dataset(self, name: str) -> None:
        """Withdraws the uploads that gave lines to no other."""
        del self._catalog.datasets[name]
        self._catalog.revision += 1
        for number, each in list(self._uploads.items()):
            if each.chunks.pop(name, None) is not None and not each.chunks:
                del self._uploads[number]

    def export(self, names: Sequence[str], format: Format, scratch: Path) -> Path:
        datasets = self._catalog.datasets
        require_datasets(datasets, names)
        chosen = names or list(datasets)
        if saved := [name for name in chosen if SAVED in datasets[name].parts]:
            detail = f"The dataset {saved[0]!r} came with a saved agent, as counts without lines."
            raise Invalid("lines_not_kept", detail)
        chunks = (
            StoredChunk(number, name, data)
            for number, each in self._uploads.items()
            for name in chosen
            for data in each.chunks.get(name, ())
        )
        return export_lines(chunks, self._catalog.problem, format, scratch)
