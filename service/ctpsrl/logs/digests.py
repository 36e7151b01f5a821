"""How a log is known again: by its bytes and, failing that, by its counts. These are stored."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ctpsrl.causal.counts import without_propensities
from ctpsrl.logs.columns import Wanted, folded
from ctpsrl.logs.formats.unpacking import Log, Part, unpack
from ctpsrl.logs.options import Format, ReadOptions
from ctpsrl.logs.parsing.reading import ParsedLog

_HEADER_BYTES = 2**16


@dataclass(frozen=True)
class LogDigest:
    """A log in one file has the SHA-256 of that file once unpacked, and no `parts`."""

    whole: str
    parts: list[str]


def digest_of(log: Log, options: ReadOptions, scratch: Path) -> LogDigest:
    """The files' names, order and packing make no difference."""
    parts = unpack(log, options, scratch, Wanted.of(options, needs_observation=False)).parts
    digests = part_digests(parts, options)
    if len(parts) == 1:
        return LogDigest(digests[0], [])
    # Unrelated exports have the same empty parts.
    with_lines = zip(digests, _have_lines(parts), strict=True)
    return LogDigest(_joined(sorted(digests)), sorted(each for each, has in with_lines if has))


def part_digests(parts: Sequence[Part], options: ReadOptions) -> list[str]:
    wanted = Wanted.of(options, needs_observation=False)
    read = {folded(name) for names in wanted.names.values() for name in names}
    return [_part_digest(part, read) for part in parts]


def _part_digest(part: Part, read: Collection[str]) -> str:
    with part.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    values = sorted(ascii((folded(k), v)) for k, v in part.partitions.items() if folded(k) in read)
    return _joined([digest, *values]) if values else digest


def _joined(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()


def _have_lines(parts: Sequence[Part]) -> Iterable[bool]:
    with max((part.path for part in parts), key=lambda path: path.stat().st_size).open(
        "rb"
    ) as file:
        header = file.readline(_HEADER_BYTES)
    for part in parts:
        has_lines = True
        if part.format == Format.CSV and part.path.stat().st_size <= len(header):
            has_lines = part.path.read_bytes().strip() != header.strip()
        elif part.format == Format.PARQUET:
            # A damaged part is refused when it is read.
            with suppress(pa.ArrowException, OSError, ValueError):
                has_lines = pq.read_metadata(part.path).num_rows > 0
        yield has_lines


def counts_digest(log: ParsedLog) -> str:
    """The same for the same lines in any order and any format, with propensities or without."""
    digest = hashlib.sha256()
    for part in sorted(log.parts, key=lambda part: part.dataset):
        counts = without_propensities(part.counts)
        # A sum's last digits depend on the order of its terms.
        counts["weight"] = counts["weight"].astype("f4")
        digest.update(f"{part.dataset} {part.rows} {len(counts)}\n".encode() + counts.tobytes())
    return digest.hexdigest()
