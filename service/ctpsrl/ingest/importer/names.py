"""Derive the default name of a dataset from the name of its file."""

import hashlib
import re
import unicodedata

from anyascii import anyascii

_NAME_LENGTH = 64
_HASH_DIGITS = 6
_PACKING = r"(\.tar)?(\.(gz|bz2|xz|zst|zstd|lz4|zip|tgz))?"
_SUFFIXES = re.compile(rf"(\.(snappy|gz|zstd|lz4))?(\.[a-z]{{2,7}})?{_PACKING}$", re.IGNORECASE)


def stem_of(file_name: str) -> str:
    """Remove the suffixes: `log.csv.gz` and `log.snappy.parquet` both give `log`."""
    return _SUFFIXES.sub("", file_name)


def dataset_name(stem: str) -> str:
    """Make a valid name: `Old rule (été)` gives `Old-rule-ete`, and `клиенты` gives `klienty`."""
    stem = unicodedata.normalize("NFKC", stem)
    name = _joined(anyascii(stem))
    # In scripts with no letter case, different words often have one spelling in Latin letters.
    is_lossy = any(unicodedata.category(char) == "Lo" for char in stem)
    if name and not is_lossy:
        return name
    mark = hashlib.sha256(stem.encode(errors="replace")).hexdigest()[:_HASH_DIGITS]
    return f"{name[: _NAME_LENGTH - _HASH_DIGITS - 1] or 'log'}-{mark}"


def _joined(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("._-")[:_NAME_LENGTH]
