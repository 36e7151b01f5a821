"""Interpret file names: which files hold no data, their order, and their Hive partitions."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

COMPRESSED_SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd|lz4|br|deflate|zz)$", re.IGNORECASE)

_FORMAT_SUFFIX = re.compile(
    r"\.(csv|tsv|txt|json|jsonl|ndjson|parquet|feather|arrow|orc|xlsx?|ods)$", re.IGNORECASE
)
_UUID = r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
_MARKER = re.compile(
    rf"""\._.* | \.DS_Store | __MACOSX | ~\$.* | Thumbs\.db | desktop\.ini | .*_\$folder\$
    | _SUCCESS.* | _(common_|spark_)?metadata | _(committed|started)_.*
    | .*\.(crc|metadata|md5|sha1|sha256) | (md5|sha1|sha256)sums(\.txt)?
    | [^=]*manifest | manifest(-files|-summary)?\.(json|checksum) | {_UUID}-manifest\.csv""",
    re.VERBOSE | re.IGNORECASE,
)
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|notice)([._-].*)?|.*\.(md|rst|pdf|html?|docx?|png|jpe?g|svg|sql|py|ipynb)",
    re.IGNORECASE,
)
_SERIAL = re.compile(rf"{_UUID}|[0-9a-f]*\d[0-9a-f]*", re.IGNORECASE)
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def is_marker(name: str | PurePath) -> bool:
    """Return whether a file is one that tools leave beside data, such as `_SUCCESS`."""
    return _MARKER.fullmatch(PurePath(name).name) is not None


def is_document_or_hidden(name: str) -> bool:
    """Return whether a file is a document, or is hidden by a leading `_` or `.` as in Spark."""
    steps = PurePosixPath(name).parts
    is_hidden = any(step[0] in "_." and not _is_partition(step) for step in steps)
    return is_hidden or _DOCUMENT.fullmatch(steps[-1]) is not None


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts `part-2` before `part-10`."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], name


def partitions_in(folders: Iterable[str]) -> dict[str, str | None]:
    """Return the columns and values that Hive's `column=value` folders stand for."""
    pairs = (folder.split("=", 1) for folder in folders if _is_partition(folder))
    return {unquote(key): None if text == NULL_PARTITION else unquote(text) for key, text in pairs}


def table_folder(folder: Path) -> Path:
    """Return the folder itself or, if it is a partition, the root folder of its table."""
    return next(each for each in (folder, *folder.parents) if not _is_partition(each.name))


def _is_partition(folder: str) -> bool:
    return "=" in folder[1:]


def dissimilar_names(names: Iterable[str]) -> list[str]:
    """Return one example of each naming pattern, or nothing if all names share one pattern."""
    series: dict[str, str] = {}
    for name in names:
        last = PurePath(without_format(name)).name
        series.setdefault(_SERIAL.sub("0", last), name)
    return list(series.values()) if len(series) > 1 else []


def without_format(name: str) -> str:
    """Remove the format's suffixes: both `log.parquet` and `log.csv.gz` become `log`."""
    return _FORMAT_SUFFIX.sub("", COMPRESSED_SUFFIX.sub("", name))
