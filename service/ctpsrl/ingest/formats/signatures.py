"""What a file is, told from its first bytes, and from its name only where they do not tell."""

import re
from enum import StrEnum
from pathlib import Path, PurePosixPath

from ctpsrl.ingest.options import Format
from ctpsrl.ingest.validation_errors import malformed

START_BYTES = 1024


class Compression(StrEnum):
    GZIP = "gzip"
    ZLIB = "zlib"
    BZIP2 = "bz2"
    XZ = "xz"
    ZSTD = "zstd"
    LZ4 = "lz4"
    BROTLI = "brotli"


class Container(StrEnum):
    """What is unpacked or converted before it is read."""

    ZIP = "zip"
    TAR = "tar"
    WORKBOOK = "workbook"
    FEATHER = "feather"
    ARROW_STREAM = "arrow_stream"
    ORC = "orc"


_COMPRESSIONS = {
    rb"\x1f\x8b": Compression.GZIP,
    rb"\x78[\x9c\xda]": Compression.ZLIB,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": Compression.BZIP2,
    rb"\xfd7zXZ\0": Compression.XZ,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": Compression.ZSTD,
    rb"\x04\x22\x4d\x18": Compression.LZ4,
}
_CONTAINERS = {
    rb"PK(\x03\x04|\x05\x06)": Container.ZIP,
    rb".{257}ustar(\0| {2}\0)": Container.TAR,
    rb"\xd0\xcf\x11\xe0": Container.WORKBOOK,
    rb"ARROW1\0": Container.FEATHER,
    rb"\xff{4}": Container.ARROW_STREAM,
    rb"ORC.{0,40}[\0\x02-\x08]": Container.ORC,
}
_REPACK = "Unpack it, or pack it again with gzip, zstd or zip."
_UNREAD = {
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\0": (
        "a Stata file",
        "In Stata, run: export delimited log.csv",
    ),
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB": (
        "a SAS file",
        "Save it as CSV with PROC EXPORT, or read it with pandas.read_sas and upload the table.",
    ),
    rb"\$FL[23]@": ("an SPSS file", "In SPSS, export it as CSV."),
    rb"(RD[XAB][23]\n)?[XB]\n\0\0\0[\x02\x03]": (
        "R's own format (RDS or RData)",
        'In R, load it and run: write.csv(log, "log.csv")',
    ),
    rb"Obj\x01": ("Avro", "Export it as Parquet."),
    rb"FEA1\0": ("Feather of version 1", "Write it again as Parquet, or with a newer Arrow."),
    rb"SQLite format 3\0|.{8}DUCK[\0-\x7f]\0": ("a database", "Export the table as CSV."),
    rb"\x89HDF\r\n": ("HDF5", "Save the table as Parquet. For Minari, give the dataset's folder."),
    rb"\x80[\x02-\x05]": ("a Python pickle", "Load it, and save the table as Parquet."),
    rb"\x93NUMPY": ("a NumPy array", "Save it as CSV, with a header."),
    rb"SEQ\x06": ("a Hadoop SequenceFile", "Export it as Parquet."),
    rb"PARE\x15|PARE.{0,3}\0": ("encrypted Parquet", "Export it with no encryption."),
    rb"%PDF-": ("a PDF document", "Export the table as CSV."),
    rb"7z\xbc\xaf\x27\x1c": ("a 7z archive", _REPACK),
    rb"Rar!\x1a\x07": ("a RAR archive", _REPACK),
    rb"\xff\x06\0\0sNaPpY|\x82SNAPPY\0": ("compressed with Snappy", _REPACK),
    rb"\x89LZO\0": ("compressed with LZO", _REPACK),
    rb"\x1f\x9d": ("compressed with Unix compress", _REPACK),
    # A label such as `2:1:0.5` and a bar, or the shared features of several actions.
    rb"(\d+:-?[\d.e-]+:[\d.e-]+ +(\S*)\||shared +\|)": (
        "Vowpal Wabbit's text format",
        "Write it as CSV with the columns observation, action and reward. Its labels hold costs, "
        "so give `goal=min`.",
    ),
    rb"(\xef\xbb\xbf)?\s*<(\?xml|(?i:!doctype html|html))": (
        "XML or a web page",
        "If a download failed, fetch it again. Otherwise save the table as CSV.",
    ),
    rb"version https://git-lfs": ("a Git LFS pointer", "Fetch the file with: git lfs pull"),
}
# Hadoop's codecs write no signature, but begin with a length.
_UNREAD_SUFFIXES = {
    ".snappy": "Hadoop's Snappy",
    ".lz4": "Hadoop's LZ4",
    ".lzo_deflate": "LZO",
    ".raw_deflate": "raw Deflate",
    ".lzma": "LZMA",
}
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}


def start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(START_BYTES)


def _begins(start: bytes, pattern: bytes) -> bool:
    return re.match(pattern, start, re.DOTALL) is not None


def compression_of(start: bytes, name: str) -> Compression | None:
    # Brotli has no signature, and that of zlib at its fastest could begin a text.
    if start and name.lower().endswith(".br"):
        return Compression.BROTLI
    if name.lower().endswith((".deflate", ".zz")) and _begins(start, rb"\x78[\x01\x5e]"):
        return Compression.ZLIB
    return next((kind for sign, kind in _COMPRESSIONS.items() if _begins(start, sign)), None)


def container_of(start: bytes) -> Container | None:
    return next((kind for sign, kind in _CONTAINERS.items() if _begins(start, sign)), None)


def format_of(start: bytes, name: str, stated: Format | None) -> Format:
    """The format of a file that needs no more unpacking. One that is not read is named."""
    if _begins(start, rb"PAR1[^ -~\t\x01]"):
        if stated not in (None, Format.PARQUET):
            raise malformed(f"The log is not text, but Parquet. Send it as {Format.PARQUET}.")
        return Format.PARQUET
    for sign, (what, remedy) in _UNREAD.items():
        if _begins(start, sign):
            raise malformed(f"The file is {what}, which is not read. {remedy}")
    path = PurePosixPath(name.lower())
    if start and path.suffix in _UNREAD_SUFFIXES:
        raise malformed(
            f"The file is compressed with {_UNREAD_SUFFIXES[path.suffix]}, which is not read. "
            "Export it with gzip, or as Parquet."
        )
    if stated is not None:
        return stated
    # Warehouses write one object a line into files named .json.
    opening = start.translate(None, b" \t\r\n\0\xef\xbb\xbf\xfe\xff")
    named_json = not _JSON_SUFFIXES.isdisjoint(path.suffixes)
    if opening.startswith((b"[{", b"[]")) or (opening.startswith(b"[") and named_json):
        return Format.JSON
    return Format.NDJSON if opening.startswith(b"{") or named_json else Format.CSV
