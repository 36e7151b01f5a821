"""Hashes of a log's files, by which the same files are recognised without being read."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ctpsrl.domain.problem import folded
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats.unpack import Part
from ctpsrl.ingest.options import Format, ReadOptions

_HEADER_BYTES = 2**16


@dataclass(frozen=True)
class LogDigest:
    """A log in one file has the SHA-256 of that file once unpacked, and no `parts`."""

    whole: str
    parts: list[str]

    @property
    def files(self) -> list[str]:
        return self.parts or [self.whole]


class Digests:
    """The digests of a log's files, which do not depend on their names, order or packing.

    They do include the value of a partition that is read as a field or as a feature.
    """

    def __init__(self, parts: Sequence[Part], options: ReadOptions) -> None:
        wanted = Wanted.of(options, needs_observation=False)
        self._fields = {folded(name) for names in wanted.names.values() for name in names}
        self._partitions = [[(folded(k), v) for k, v in p.partitions.items()] for p in parts]
        self._keys = {key for own in self._partitions for key, _ in own}
        self._files = [_file_digest(part.path) for part in parts]
        # Unrelated exports have the same empty parts.
        self._have_rows = list(_have_rows(parts)) if len(parts) > 1 else []
        self._known: dict[frozenset[str], LogDigest] = {}

    def given(self, features: Iterable[str]) -> LogDigest:
        """Return the digests for a problem with these features."""
        named = [*self._fields, *map(folded, features)] if self._keys else ()
        read = frozenset(self._keys.intersection(named))
        if read not in self._known:
            each = [
                _part_digest(digest, [pair for pair in own if pair[0] in read])
                for digest, own in zip(self._files, self._partitions, strict=True)
            ]
            whole = each[0] if len(each) == 1 else _joined(sorted(each))
            self._known[read] = LogDigest(whole, sorted(compress(each, self._have_rows)))
        return self._known[read]

    def ever(self, features: Sequence[str]) -> set[str]:
        """Return every digest that these files can have had, as features were appended."""
        ends = [end for end, name in enumerate(features) if folded(name) in self._keys]
        return {file for end in (*ends, len(features)) for file in self.given(features[:end]).files}


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _part_digest(of_file: str, partitions: Sequence[tuple[str, str | None]]) -> str:
    return _joined([of_file, *sorted(map(ascii, partitions))]) if partitions else of_file


def _joined(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()


def _have_rows(parts: Sequence[Part]) -> Iterable[bool]:
    with max((part.path for part in parts), key=lambda path: path.stat().st_size).open(
        "rb"
    ) as file:
        header = file.readline(_HEADER_BYTES)
    for part in parts:
        has_rows = True
        if part.format == Format.CSV and part.path.stat().st_size <= len(header):
            has_rows = part.path.read_bytes().strip() != header.strip()
        elif part.format == Format.PARQUET:
            # A damaged part is refused when it is read.
            with suppress(pa.ArrowException, OSError, ValueError):
                has_rows = pq.read_metadata(part.path).num_rows > 0
        yield has_rows
