"""A problem's uploads, in memory."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ctpsrl.declaration import dataset_not_found, require_datasets
from ctpsrl.errors import Invalid, NotFound
from ctpsrl.library.catalog import Catalog
from ctpsrl.logs import Format, ReadOptions, StoredChunk, export_lines, parse_mapping, read_log
from ctpsrl.logs.columns import Wanted, meaning_of
from ctpsrl.logs.digests import digest_of
from ctpsrl.logs.formats.unpacking import unpack
from ctpsrl.paging import moment
from ctpsrl_client.sources import StagedLog

# The part that holds a loaded agent's counts. A saved agent has no lines.
SAVED = 0


@dataclass
class _Upload:
    identity: tuple[object, ...]
    key: str | None
    rows: int
    warnings: list[str]
    chunks: dict[str, list[bytes]]
    created_at: float = field(default_factory=time.time)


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
        rewards=log.rewards,
        format={"table": Format.PARQUET, "lines": Format.JSON}.get(log.kind),
    )


class Uploads:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._uploads: dict[int, _Upload] = {}
        self._last = SAVED

    def add(self, log: StagedLog, key: str | None, scratch: Path) -> dict[str, Any]:
        options = read_options(log)
        wanted = Wanted.of(options, needs_observation=len(self._catalog.problem.observations) > 1)
        unpacked = unpack(log.paths, options, scratch, wanted)
        identity = digest_of(unpacked, options, scratch).whole, meaning_of(options)
        for number, each in self._uploads.items():
            if each.key == key if key else log.kind != "lines" and each.identity == identity:
                return {
                    "upload": number,
                    "rows": each.rows,
                    "duplicate": True,
                    "warnings": each.warnings,
                }
        parsed = read_log(unpacked, self._catalog.problem, options, scratch)
        self._catalog.ensure_datasets([part.dataset for part in parsed.parts])
        self._last += 1
        chunks = {p.dataset: [chunk.read_bytes() for chunk in p.chunks] for p in parsed.parts}
        self._uploads[self._last] = _Upload(identity, key, parsed.rows, parsed.warnings, chunks)
        for part in parsed.parts:
            self._catalog.add_part(part.dataset, self._last, part.counts, part.rows)
        return {
            "upload": self._last,
            "rows": parsed.rows,
            "duplicate": False,
            "warnings": parsed.warnings,
        }

    def listed(self, dataset: str | None) -> list[dict[str, Any]]:
        datasets = self._catalog.datasets
        if dataset is not None and dataset not in datasets:
            raise dataset_not_found(dataset)
        return [
            {
                "upload": number,
                "rows": each.rows,
                "datasets": {name: datasets[name].parts[number][1] for name in each.chunks},
                "warnings": each.warnings,
                "idempotency_key": each.key,
                "created_at": moment(each.created_at),
            }
            for number, each in self._uploads.items()
            if dataset is None or dataset in each.chunks
        ]

    def withdraw(self, number: int) -> None:
        if self._uploads.pop(number, None) is None:
            raise NotFound("upload_not_found", f"There is no upload {number} here.")
        self._catalog.remove_parts(number)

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
