"""Convert a text file to UTF-8."""

import codecs
from contextlib import suppress
from functools import partial
from pathlib import Path

import chardet

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.validation_errors import malformed, shown
from ctpsrl_client.messages import Message, Option

DETECTION_BYTES = 2**24
_BLOCK_CHARACTERS = 2**16
# Other code pages must be stated, because the detector would take "niño" for Polish.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_NOT_UNICODE = Message(
    "The text is not Unicode, and was read as Windows-1252 (Western European). If labels look "
    "garbled, state the encoding, as in {charset}. Garbled labels cannot be removed once they are "
    "stored, so use a new problem in that case.",
    code="not_unicode",
    charset=Option("charset", "cp1251"),
)


def to_utf8(path: Path, charset: str | None, copy: Path) -> tuple[Path, list[str]]:
    """Return the file, or `copy`, as UTF-8 with no byte-order mark, along with any warning."""
    encoding = charset or _detect_encoding(path)
    try:
        warnings: list[str] = [_NOT_UNICODE] if not charset and encoding == "cp1252" else []
        return _transcode(path, encoding, copy), warnings
    except UnicodeError as error:
        raise _wrong_encoding(path, encoding) from error
    except (LookupError, ValueError):
        raise Invalid("unknown_charset", f"{shown(encoding)} is not a known charset.") from None


def _detect_encoding(path: Path) -> str:
    with path.open("rb") as file:
        encoding = chardet.detect(
            file.read(DETECTION_BYTES),
            max_bytes=DETECTION_BYTES,
            include_encodings=_ENCODINGS,
            compat_names=False,
        )["encoding"]
    # chardet returns None for ASCII with control characters. ASCII is a subset of UTF-8.
    return "utf-8" if encoding in (None, "ascii") else str(encoding)


def _transcode(path: Path, encoding: str, copy: Path) -> Path:
    with path.open(encoding=encoding, newline="\n") as source:
        first = source.read(1)
        blocks = iter(partial(source.read, _BLOCK_CHARACTERS), "")
        if codecs.lookup(encoding).name == "utf-8" and first != "\ufeff":
            # No copy is needed, but decoding the whole file finds any invalid bytes.
            sum(map(len, blocks))
            return path
        with copy.open("w", encoding="utf-8", newline="") as target:
            target.write(first.removeprefix("\ufeff"))
            target.writelines(blocks)
    return copy


def _wrong_encoding(path: Path, encoding: str) -> Invalid:
    line = 1
    with suppress(UnicodeError), path.open(encoding=encoding, errors="replace") as file:
        while block := file.read(_BLOCK_CHARACTERS):
            readable, replacement, _ = block.partition("\ufffd")
            line += readable.count("\n")
            if replacement:
                break
    detail = f"Line {line} is not {shown(encoding)} text. " + Message(
        "Save the log as UTF-8, or state its encoding, as in {charset}.",
        charset=Option("charset", "windows-1252"),
    )
    return malformed(detail, line)
