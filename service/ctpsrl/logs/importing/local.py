"""What users have on disk, turned into a table that the service reads."""

import hashlib
import re
import shutil
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

from ctpsrl.errors import Invalid
from ctpsrl.logs.columns import meaning_of
from ctpsrl.logs.formats.unpacking import unpack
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
    part, *others = unpack(given, replace(options, format=None, sheet=sheet), scratch).parts
    if others:
        raise Invalid("unreadable_file", "This holds several files. To import them, name them.")
    table = part.path
    if table.suffix.lower() == ".gz":
        # Browsers unpack a download and keep its name, which would have it sent as gzip.
        table = Path(shutil.copyfile(table, scratch / "unpacked"))
    options = replace(options, format=part.format, charset=part.charset or options.charset)
    fields = fields_of(table, options)
    if Field.DATASET not in fields and options.dataset is None:
        options = replace(options, dataset=dataset_name(given))
    return LocalLog(given, table, options, fields)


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


def dataset_name(path: Path) -> str:
    """`Old rule (été).csv.gz` gives `Old-rule-ete`."""
    stem = _SUFFIXES.sub("", path.absolute().name)
    plain = unicodedata.normalize("NFKD", stem)
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", re.sub("[\u0300-\u036f]", "", plain)).strip("._-")
    if not name:
        raise Invalid("missing_dataset", "The file's name makes no dataset name. Give --dataset.")
    return name[:64]
