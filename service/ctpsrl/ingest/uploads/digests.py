"""How a log is known again: by its bytes and, failing that, by its counts. These are stored."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ctpsrl.domain.problem import folded
from ctpsrl.inference.counts import without_propensities
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats.unpack import Part
from ctpsrl.ingest.options import Format, ReadOptions
from ctpsrl.ingest.parser.read_log import ParsedLog

_HEADER_BYTES = 2**16


@dataclass(frozen=True)
class LogDigest:
    """A log in one file has the SHA-256 of that file once unpacked, and no `parts`. `each` is of
    every part in order, also an empty one."""

    whole: str
    parts: list[str]
    each: list[str]

    @cached_property
    def files(self) -> set[str]:
        return {self.whole, *self.parts}


class Digests:
    """The files' names, order and packing make no difference. A partition's value does if it is
    read, and that depends on the features at the time of an upload."""

    def __init__(self, parts: Sequence[Part], options: ReadOptions) -> None:
        wanted = Wanted.of(options, needs_observation=False)
        self._fields = {folded(name) for names in wanted.names.values() for name in names}
        self._partitions = [[(folded(k), v) for k, v in p.partitions.items()] for p in parts]
        self._keys = {key for own in self._partitions for key, _ in own}
        self._files = [_file_digest(part.path) for part in parts]
        # Unrelated exports have the same empty parts.
        self._have_lines = list(_have_lines(parts)) if len(parts) > 1 else []
        self._known: dict[frozenset[str], LogDigest] = {}

    def given(self, features: Iterable[str]) -> LogDigest:
        named = [*self._fields, *map(folded, features)] if self._keys else ()
        read = frozenset(self._keys.intersection(named))
        if read not in self._known:
            each = [
                _part_digest(digest, [pair for pair in own if pair[0] in read])
                for digest, own in zip(self._files, self._partitions, strict=True)
            ]
            whole = each[0] if len(each) == 1 else _joined(sorted(each))
            self._known[read] = LogDigest(whole, sorted(compress(each, self._have_lines)), each)
        return self._known[read]

    def ever(self, features: Sequence[str]) -> set[str]:
        """The whole log's digests at any time, as features are only ever appended."""
        ends = [end for end, name in enumerate(features) if folded(name) in self._keys]
        return {self.given(features[:end]).whole for end in (*ends, len(features))}


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _part_digest(of_file: str, partitions: Sequence[tuple[str, str | None]]) -> str:
    return _joined([of_file, *sorted(map(ascii, partitions))]) if partitions else of_file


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
