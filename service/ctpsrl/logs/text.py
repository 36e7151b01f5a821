"""Bytes to text."""

import codecs
import shutil
from functools import partial
from pathlib import Path

import chardet

from ctpsrl.errors import Invalid
from ctpsrl.logs.faults import malformed, shown

_SAMPLE_BYTES = 2**14
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp932", "cp949", "gb18030"),
)


def as_utf8(path: Path, charset: str | None, scratch: Path) -> Path:
    """The file in UTF-8 with no byte-order mark: itself, or a copy in `scratch`."""
    sample = _sample(path)
    encoding = charset or chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise malformed(
            "The log is not text. Send Parquet under its own Content-Type and gzip with "
            "Content-Encoding: gzip, and a workbook through `ctpsrl import`."
        )
    copy = scratch / "utf8"
    try:
        if codecs.lookup(encoding).name in ("ascii", "utf-8") and sample.isascii():
            return path
        with (
            path.open(encoding=encoding, newline="") as source,
            copy.open("w", encoding="utf-8", newline="") as target,
        ):
            target.write(source.read(1).removeprefix("\ufeff"))
            shutil.copyfileobj(source, target)
    except UnicodeError as error:
        raise Invalid(
            "wrong_charset",
            f"The log is not {shown(encoding)} text throughout. Save it as UTF-8, or state its "
            "encoding, as in Content-Type: text/csv; charset=windows-1252.",
        ) from error
    except (LookupError, ValueError):
        raise Invalid("wrong_charset", f"{shown(encoding)} is not a known charset.") from None
    return copy


def _sample(path: Path) -> bytes:
    """The first block that says anything about the encoding: an accent may come late."""
    with path.open("rb") as file:
        first = file.read(_SAMPLE_BYTES)
        file.seek(0)
        blocks = iter(partial(file.read, _SAMPLE_BYTES), b"")
        telling = next((block for block in blocks if not block.isascii()), None)
        return first if telling is None else telling + file.read(_SAMPLE_BYTES)
