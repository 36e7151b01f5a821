"""What users have on disk, turned into a table that the service reads."""

import gzip
import hashlib
import re
import shutil
import unicodedata
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

from ctpsrl.errors import Invalid
from ctpsrl.logs.columns import meaning_of
from ctpsrl.logs.formats.converters import minari_to_parquet, workbook_to_csv
from ctpsrl.logs.importing.previews import fields_of
from ctpsrl.logs.options import Field, Format, ReadOptions

_GZIP = b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_SUFFIXES = re.compile(r"(\.[a-z]{2,7})?(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True)
class LocalLog:
    """`table` is `given` itself or a copy in scratch, to be read with `options`."""

    given: Path
    table: Path
    options: ReadOptions
    fields: frozenset[Field]


def prepare(given: Path, options: ReadOptions, sheet: str | None, scratch: Path) -> LocalLog:
    """The format comes from the file, and so does the dataset's name if nothing else gives one."""
    try:
        table, format, is_converted = _table(given, options, sheet, scratch)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise Invalid("invalid_gzip", "The gzip data is damaged or cut short.") from None
    except OSError as error:
        raise Invalid("unreadable_file", f"{error.strerror or error}.") from None
    options = replace(options, format=format, charset="utf-8" if is_converted else options.charset)
    fields = fields_of(table, options)
    if Field.DATASET not in fields and options.dataset is None:
        options = replace(options, dataset=dataset_name(given))
    return LocalLog(given, table, options, fields)


def _table(
    path: Path, options: ReadOptions, sheet: str | None, scratch: Path
) -> tuple[Path, Format, bool]:
    if path.is_dir():
        return minari_to_parquet(path, scratch), Format.PARQUET, True
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if not path.is_file():
        # A pipe can be read only once.
        path = _copied(path, scratch / "piped", packed=False)
    if _start(path).startswith(_GZIP):
        path = _copied(path, scratch / "unpacked", packed=True)
    elif path.suffix.lower() == ".gz":
        # Browsers unpack a download and keep its name, which would have it sent as gzip.
        path = _copied(path, scratch / "unpacked", packed=False)
    if (format := format_of(path, suffixes)) is None:
        return workbook_to_csv(path, options, sheet, scratch), Format.CSV, True
    return path, format, False


def format_of(path: Path, suffixes: set[str]) -> Format | None:
    """By an unpacked file's first bytes and its name's suffixes. None is a workbook."""
    start = _start(path)
    if start.startswith(_WORKBOOKS):
        return None
    if start.startswith(b"PAR1"):
        return Format.PARQUET
    # Warehouses write one object a line into files named .json.
    opening = start.translate(None, b" \t\r\n\0\xef\xbb\xbf\xfe\xff")
    if opening.startswith(b"[{") or (opening.startswith(b"[") and suffixes & _JSON_SUFFIXES):
        return Format.JSON
    is_ndjson = opening.startswith(b"{") or suffixes & _JSON_SUFFIXES
    return Format.NDJSON if is_ndjson else Format.CSV


def file_key(table: Path, options: ReadOptions) -> str | None:
    """The service takes equal JSON for a second event. In a file, it is the same log again."""
    if options.format not in (Format.JSON, Format.NDJSON):
        return None
    meaning = meaning_of(options)
    with table.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(ascii(meaning).encode()))
    return f"import-{digest.hexdigest()}"


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def _copied(path: Path, copy: Path, *, packed: bool) -> Path:
    with gzip.open(path) if packed else path.open("rb") as source, copy.open("wb") as target:
        shutil.copyfileobj(source, target)
    return copy


def dataset_name(path: Path) -> str:
    """`Old rule (été).csv.gz` gives `Old-rule-ete`."""
    stem = _SUFFIXES.sub("", path.absolute().name)
    plain = unicodedata.normalize("NFKD", stem)
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", re.sub("[\u0300-\u036f]", "", plain)).strip("._-")
    if not name:
        raise Invalid("missing_dataset", "The file's name makes no dataset name. Give --dataset.")
    return name[:64]
