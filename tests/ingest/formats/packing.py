"""Logs packed as users' tools pack them, and read with nothing said of their format."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from ctpsrl.ingest import ReadOptions
from ctpsrl.ingest.formats.open_source import with_source
from tests.ingest import reading

HEADER = "observation,action,reward\n"

read = partial(reading.Read, format=None)
refusal = partial(reading.refusal, format=None)


def _by_arrow(codec):
    return partial(pa.compress, codec=codec, asbytes=True)


COMPRESSIONS = {
    ".gz": partial(gzip.compress, mtime=0),
    ".bz2": partial(bz2.compress, compresslevel=1),
    ".xz": partial(lzma.compress, preset=0),
    ".zst": _by_arrow("zstd"),
    ".lz4": _by_arrow("lz4"),
    ".br": _by_arrow("brotli"),
    ".deflate": zlib.compress,
}


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(files):
    """A name may be a TarInfo, for what is no plain file."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name) if isinstance(name, str) else name
            member.size = len(as_bytes(content))
            archive.addfile(member, io.BytesIO(as_bytes(content)))
    return packed.getvalue()


def top(content, **options):
    """The columns and the first lines, as a preview has them."""
    with TemporaryDirectory() as folder:
        log = reading.saved(content, Path(folder) / "log")
        return with_source(
            lambda source: [source.columns, *source.top(10)],
            log,
            ReadOptions(**options),
            None,
            Path(folder),
        )
