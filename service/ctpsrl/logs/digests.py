"""How a log is known again: by its bytes and, failing that, by its counts. These are stored."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ctpsrl.logs.options import ReadOptions
from ctpsrl.logs.parsing.reading import ParsedLog


@dataclass(frozen=True)
class LogDigest:
    """A log in one file has that file's SHA-256, and no `parts`."""

    whole: str
    parts: list[str]


def digest_of(log: Path | Sequence[Path], options: ReadOptions, scratch: Path) -> LogDigest:
    """The names and the order of the files make no difference."""
    paths = [log] if isinstance(log, Path) else log
    files = [each for path in paths for each in (path, *path.rglob("*")) if each.is_file()]
    parts = sorted(map(_file_digest, files))
    if len(parts) == 1:
        return LogDigest(parts[0], [])
    return LogDigest(_joined(parts), parts)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _joined(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()


def counts_digest(log: ParsedLog) -> str:
    """The same for the same lines in any order and any format."""
    digest = hashlib.sha256()
    for part in sorted(log.parts, key=lambda part: part.dataset):
        counts = part.counts.copy()
        # A sum's last digits depend on the order of its terms.
        counts["weight"] = counts["weight"].astype("f4")
        digest.update(f"{part.dataset} {part.rows} {len(counts)}\n".encode() + counts.tobytes())
    return digest.hexdigest()
