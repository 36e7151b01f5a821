"""Compressed bytes as a stream of plain ones, in bounded memory."""

import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import pyarrow as pa

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid, OverLimit
from ctpsrl.ingest.formats.signatures import Compression
from ctpsrl.ingest.validation_errors import malformed

BLOCK_BYTES = 2**20


class _Xz(io.RawIOBase):
    """`lzma.open` takes as much memory as a file asks for, and has no setting for it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._decoder = lzma.LZMADecompressor(memlimit=limits.XZ_MEMORY_BYTES)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        plain = b""
        while not plain:
            packed = b""
            if self._decoder.eof:
                # Another stream may follow, after padding.
                packed = self._decoder.unused_data.lstrip(b"\0")
                while not packed:
                    if not (more := self._file.read(BLOCK_BYTES)):
                        return 0
                    packed = more.lstrip(b"\0")
                self._decoder = lzma.LZMADecompressor(memlimit=limits.XZ_MEMORY_BYTES)
            elif self._decoder.needs_input and not (packed := self._file.read(BLOCK_BYTES)):
                raise EOFError
            plain = self._decoder.decompress(packed, len(buffer))
        buffer[: len(plain)] = plain
        return len(plain)


@contextmanager
def decompressed(path: Path, compression: Compression | None) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        try:
            yield _decoded(file, compression)
        except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowInvalid) as error:
            # The system's errors, such as a full disk, have a number, and the codecs' have none.
            if compression is None or getattr(error, "errno", None):
                raise
            raise _refusal(compression, error) from None


def _decoded(file: IO[bytes], compression: Compression | None) -> IO[bytes]:
    match compression:
        case None:
            return file
        case Compression.GZIP:
            return cast(IO[bytes], gzip.GzipFile(fileobj=file))
        case Compression.XZ:
            return io.BufferedReader(_Xz(file))
    codec = "gzip" if compression == Compression.ZLIB else compression.value
    return cast(IO[bytes], pa.CompressedInputStream(file, codec))


def _refusal(compression: Compression, error: Exception) -> Invalid:
    if "memory" in str(error).lower():
        return OverLimit(
            f"The {compression} data needs more memory to unpack than the limit allows. "
            "Compress it with the usual settings."
        )
    detail = f"The {compression} data is damaged or cut short."
    return Invalid("invalid_gzip", detail) if compression == Compression.GZIP else malformed(detail)
