"""Identify a file's type from its first bytes, with libmagic's database of signatures."""

import re
from enum import StrEnum, auto
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath

from pure_magic_rs import MagicDb

from ctpsrl.ingest.options import Format
from ctpsrl.ingest.validation_errors import malformed
from ctpsrl_client.messages import Message, give

START_BYTES = 1024
# Lines of JSON objects below other text are NDJSON with a stray line, and not broken CSV. A row of
# CSV that starts and ends with an object has a separator after the first.
_OBJECT_LINES = re.compile(rb'^\{"(?!.*\}[;\t|\x01]).*\}\r?\n\{"', re.MULTILINE)


class FileType(StrEnum):
    """A type of file that must be unpacked or converted before DuckDB can read it."""

    GZIP = auto()
    ZLIB = auto()
    BZIP2 = auto()
    XZ = auto()
    ZSTD = auto()
    LZ4 = auto()
    BROTLI = auto()
    ZIP = auto()
    TAR = auto()
    WORKBOOK = auto()
    FEATHER = auto()
    ARROW_STREAM = auto()
    ORC = auto()


COMPRESSIONS = frozenset(map(FileType, ("gzip", "zlib", "bzip2", "xz", "zstd", "lz4", "brotli")))

# In the next two tables, a `str` is a pattern for libmagic's description of the file. `bytes`
# are a pattern for the file's start, where libmagic has no rule or one that a table could match.
_PACKED_TYPES: dict[str | bytes, FileType] = {
    "gzip": FileType.GZIP,
    "bzip2": FileType.BZIP2,
    "XZ": FileType.XZ,
    "Zstandard": FileType.ZSTD,
    "LZ4": FileType.LZ4,
    ".*tar archive": FileType.TAR,
    "OLE 2|Composite Document": FileType.WORKBOOK,
    "Apache Arrow": FileType.FEATHER,
    "Apache ORC": FileType.ORC,
    rb"PK(\x03\x04|\x05\x06)": FileType.ZIP,
    rb"\x78[\x9c\xda]": FileType.ZLIB,
    rb"\xff{4}": FileType.ARROW_STREAM,
}
_CONVERT = "Export the table as CSV or Parquet."
_REPACK = "Unpack it, or pack it again with gzip, zstd or zip."
_UNSUPPORTED_TYPES: dict[str | bytes, tuple[str, str]] = {
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\0": (
        "a Stata file",
        "In Stata, run: export delimited log.csv",
    ),
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB": (
        "a SAS file",
        "Save it as CSV with PROC EXPORT, or read it with pandas.read_sas and upload the table.",
    ),
    "SPSS": ("an SPSS file", _CONVERT),
    "R RD": ("an RDS or RData file", 'In R, load it and run: write.csv(log, "log.csv")'),
    "Apache Avro": ("an Avro file", _CONVERT),
    "Apache Hadoop": ("a Hadoop SequenceFile", _CONVERT),
    "SQLite|DuckDB": ("a database", _CONVERT),
    "NumPy": ("a NumPy array", _CONVERT),
    "PDF": ("a PDF document", _CONVERT),
    "Hierarchical Data": ("an HDF5 file", f"{_CONVERT} For Minari, give the dataset's folder."),
    "7-zip": ("a 7z archive", _REPACK),
    "RAR": ("a RAR archive", _REPACK),
    "lzop": ("compressed with LZO", _REPACK),
    "compress'd": ("compressed with Unix compress", _REPACK),
    rb"\xff\x06\0\0sNaPpY|\x82SNAPPY\0": ("compressed with Snappy", _REPACK),
    rb"FEA1\0": ("a Feather file of version 1", _CONVERT),
    rb"\x80[\x02-\x05]": ("a Python pickle", _CONVERT),
    rb"PARE\x15|PARE.{0,3}\0": ("encrypted Parquet", "Export it with no encryption."),
    rb"version https://git-lfs": ("a Git LFS pointer", "Fetch the file with: git lfs pull"),
    rb"(\xef\xbb\xbf)?\s*<(\?xml|(?i:!doctype html|html))": (
        "XML or a web page",
        f"If a download failed, fetch the file again. {_CONVERT}",
    ),
    # A label such as `2:1:0.5` followed by a bar, or the shared features of several actions.
    rb"(\d+:-?[\d.e-]+:[\d.e-]+ +(\S*)\||shared +\|)": (
        "in Vowpal Wabbit's text format",
        Message(
            "Write it as CSV with the columns observation, action and reward. Its labels hold "
            "costs, so {fix}.",
            fix=give("goal", "min"),
        ),
    ),
}
# Hadoop's codecs write no signature, so only the file's name identifies them.
_UNSUPPORTED_SUFFIXES = {
    ".snappy": "Hadoop's Snappy",
    ".lz4": "Hadoop's LZ4",
    ".lzo_deflate": "LZO",
    ".raw_deflate": "raw Deflate",
    ".lzma": "LZMA",
}
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_magic_database = cache(MagicDb)


def read_start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(START_BYTES)


def is_packed(path: Path) -> bool:
    """Return whether a file may unpack to many times its size."""
    return packed_type(read_start(path), path.name) is not None


def packed_type(start: bytes, name: str = "") -> FileType | None:
    """Return the type of a file that needs unpacking or conversion, or None for any other."""
    # Brotli has no signature, and that of zlib's fastest levels could also begin a text.
    if start and name.lower().endswith(".br"):
        return FileType.BROTLI
    if name.lower().endswith((".deflate", ".zz")) and start.startswith((b"\x78\x01", b"\x78\x5e")):
        return FileType.ZLIB
    return next((kind for pattern, kind in _PACKED_TYPES.items() if _matches(start, pattern)), None)


def table_format(start: bytes, name: str, stated: Format | None) -> Format:
    """Return the format of an unpacked file, or refuse a format that is not supported."""
    if _matches(start, "Apache Parquet"):
        if stated not in (None, Format.PARQUET):
            raise malformed(f"The log is not text, but Parquet. Send it as {Format.PARQUET}.")
        return Format.PARQUET
    for pattern, (description, remedy) in _UNSUPPORTED_TYPES.items():
        if _matches(start, pattern):
            raise malformed(f"The file is {description}, which is not supported. " + remedy)
    path = PurePosixPath(name.lower())
    if start and (codec := _UNSUPPORTED_SUFFIXES.get(path.suffix)):
        raise malformed(f"The file is compressed with {codec}, which is not supported. {_REPACK}")
    if stated is not None:
        return stated
    # Warehouses write one object per line into files that are named .json.
    opening = start.translate(None, b" \t\r\n\0\xef\xbb\xbf\xfe\xff")
    named_json = not _JSON_SUFFIXES.isdisjoint(path.suffixes)
    if opening.startswith((b"[{", b"[]")) or (opening.startswith(b"[") and named_json):
        return Format.JSON
    is_ndjson = opening.startswith(b"{") or named_json or _OBJECT_LINES.search(start)
    return Format.NDJSON if is_ndjson else Format.CSV


def _matches(start: bytes, pattern: str | bytes) -> bool:
    if isinstance(pattern, bytes):
        return re.match(pattern, start, re.DOTALL) is not None
    return re.match(pattern, _describe(start)) is not None


@lru_cache(maxsize=1)
def _describe(start: bytes) -> str:
    # A table's first column may be called `ORC` or `PAR1`. Real files of such types have control
    # characters near their start, other than the separators and line ends of CSV.
    if not re.search(rb"[\0\x02-\x08\x0e-\x1a\x1c-\x1f]|^%PDF", start):
        return ""
    try:
        return _magic_database().first_magic_buffer(start).message
    except ValueError:
        return ""
