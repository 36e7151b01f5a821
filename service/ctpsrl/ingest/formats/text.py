"""Bytes to text."""

import codecs
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import chardet

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.validation_errors import malformed, shown

_SAMPLE_BYTES = 2**14
# Windows' other code pages must be stated: offered them, the detector takes "niño" for Polish.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(1, 32)), b" " * 31)
_NOT_UNICODE = (
    "The text is not Unicode, and was read as Windows-1252 (Western European). If labels look "
    "garbled, state its encoding, as in `charset=cp1251`. Garbled labels that are stored stay, "
    "so then use a new problem."
)


def as_utf8(path: Path, charset: str | None, copy: Path) -> tuple[Path, list[str]]:
    """The file in UTF-8 with no byte-order mark, as itself or as `copy`, and any warning."""
    sample = _sample(path)
    encoding = charset or _detected(sample)
    if encoding is None:
        raise malformed(
            "The log is not Unicode or Windows-1252 text. State any other encoding, as in "
            "`charset=cp1251`."
        )
    try:
        if codecs.lookup(encoding).name in ("ascii", "utf-8") and sample.isascii():
            return path, []
        guessed = charset is None and codecs.lookup(encoding).name == "cp1252"
        return _recoded(path, encoding, copy), [_NOT_UNICODE] if guessed else []
    except UnicodeError as error:
        raise _wrong_charset(path, encoding) from error
    except (LookupError, ValueError):
        raise Invalid("unknown_charset", f"{shown(encoding)} is not a known charset.") from None


def _detected(sample: bytes) -> str | None:
    if b"\0" not in sample:
        if sample.isascii():
            return "ascii"
        # The detector takes text with control characters, such as ESC, for no text at all.
        sample = sample.translate(_CONTROLS_TO_SPACES)
    return chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]


def _recoded(path: Path, encoding: str, copy: Path) -> Path:
    with (
        path.open(encoding=encoding, newline="") as source,
        copy.open("w", encoding="utf-8", newline="") as target,
    ):
        target.write(source.read(1).removeprefix("\ufeff"))
        shutil.copyfileobj(source, target)
    return copy


def _wrong_charset(path: Path, encoding: str) -> Invalid:
    line = 1
    with suppress(UnicodeError), path.open(encoding=encoding, errors="replace") as file:
        while block := file.read(_SAMPLE_BYTES):
            readable, mark, _ = block.partition("\ufffd")
            line += readable.count("\n")
            if mark:
                break
    return malformed(
        f"Line {line} is not {shown(encoding)} text. Save the log as UTF-8, or state its "
        "encoding, as in `charset=windows-1252`.",
        line,
    )


def _sample(path: Path) -> bytes:
    """The first block that says anything about the encoding: an accent may come late."""
    with path.open("rb") as file:
        first = file.read(_SAMPLE_BYTES)
        file.seek(0)
        blocks = iter(partial(file.read, _SAMPLE_BYTES), b"")
        telling = next((block for block in blocks if not block.isascii()), None)
        return first if telling is None else telling + file.read(_SAMPLE_BYTES)
