"""The files in a zip or tar archive."""

import io
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid, OverLimit
from ctpsrl.ingest.formats.compression import BLOCK_BYTES
from ctpsrl.ingest.formats.workspace import Workspace
from ctpsrl.ingest.validation_errors import malformed, shown_file

# Both libraries hold an archive's list of files in memory, however long it says it is.
_ZIP_INDEX_BYTES = 400 * limits.LOG_FILES
_TAR_HEADER_BYTES = 2**15
_WORKBOOK_FILES = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}
_ZIP_ENCRYPTED, _ZIP_UNICODE = 0x1, 0x800


class _ZipBytes(io.BufferedReader):
    def read(self, size: int | None = -1) -> bytes:
        if size is not None and size > _ZIP_INDEX_BYTES:
            raise OverLimit(
                f"The archive's list of files is over the limit of {_ZIP_INDEX_BYTES:,} bytes, "
                f"which is room for {limits.LOG_FILES:,} files. Export fewer parts."
            )
        return super().read(size)


class _TarBytes:
    """A stream that is read forwards only, and no further than `end`."""

    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._start, self._rest = io.BytesIO(start), rest
        self._position = 0
        self.end = _TAR_HEADER_BYTES

    def read(self, size: int) -> bytes:
        if size < 0 or self._position + size > self.end:
            raise tarfile.ReadError
        data = self._start.read(size)
        data += self._rest.read(size - len(data))
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        self.read(position - self._position)


@contextmanager
def _opened_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    with _ZipBytes(io.FileIO(path)) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError):
            raise malformed("The zip archive or workbook is damaged or cut short.") from None


def is_workbook(path: Path, workspace: Workspace) -> bool:
    """Whether a zip file is a workbook. Neither may unpack to more than there is room for."""
    with _opened_zip(path) as archive:
        workspace.require_room(sum(member.file_size for member in archive.infolist()))
        return not _WORKBOOK_FILES.isdisjoint(archive.namelist())


def extract_zip(path: Path, workspace: Workspace) -> dict[str, Path]:
    files: dict[str, Path] = {}
    with _opened_zip(path) as archive:
        workspace.see_files(len(archive.infolist()))
        members = [(_checked_zip_name(member), member) for member in archive.infolist()]
        for name, member in members:
            if not member.filename.endswith(("/", "\\")):
                with archive.open(member) as content:
                    _keep(files, name, workspace.write(content))
    return files


def _checked_zip_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _ZIP_UNICODE:
        # macOS writes UTF-8 without saying so, and a partition's name is a label.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    name = _checked_name(name)
    if member.header_offset < 0:
        raise zipfile.BadZipFile
    if stat.S_ISLNK(member.external_attr >> 16):
        raise _no_plain_file(name)
    if member.flag_bits & _ZIP_ENCRYPTED:
        raise malformed("The zip archive has a password. Unpack it, and give the folder.")
    # The library would unpack the other methods with no bound on memory.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        method = zipfile.compressor_names.get(member.compress_type, "an unknown method")  # type: ignore[attr-defined]
        raise malformed(
            f"The zip archive is compressed with {method}, and only deflate is read. "
            "Unpack it, and give the folder."
        )
    return name


def extract_tar(start: bytes, rest: IO[bytes], workspace: Workspace) -> dict[str, Path]:
    """The archive is unpacked as it is decompressed, so a file that is too large is never read."""
    files: dict[str, Path] = {}
    stream = _TarBytes(start, rest)
    try:
        with tarfile.TarFile(fileobj=cast(IO[bytes], stream), errors="replace") as archive:
            while member := archive.next():
                workspace.see_files(1)
                name = _checked_name(member.name)
                if not member.isdir():
                    if not member.isreg() or member.issparse():
                        raise _no_plain_file(name)
                    workspace.require_room(member.size)
                    stream.end = archive.offset
                    content = cast(IO[bytes], archive.extractfile(member))
                    _keep(files, name, workspace.write(content))
                stream.end = archive.offset + _TAR_HEADER_BYTES
                # The library keeps every header.
                archive.members, archive.pax_headers = [], {}  # type: ignore[attr-defined]
            # It also takes a damaged or missing header for the end, where zeros belong.
            tail = stream.read(tarfile.BLOCKSIZE)
            if tail != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError
    except (tarfile.TarError, ValueError, IndexError, RecursionError):
        raise malformed("The tar archive is damaged or cut short.") from None
    # Reading to the end has the compression's checksum checked.
    if (rest.read(BLOCK_BYTES) + rest.read(1)).strip(b"\0"):
        raise malformed("The tar archive has more after its end. Pack its files again, as one.")
    return files


def _checked_name(name: str) -> str:
    limits.require_within("The length of a path", len(name), limits.PATH_LENGTH, "Shorten it.")
    steps = re.split(r"[/\\]", name)
    if ".." in steps or re.match(r"[/\\]|[A-Za-z]:[/\\]", name):
        raise _unsafe(f"The archive has a path that leads outside it: {shown_file(name)}.")
    return "/".join(step for step in steps if step not in ("", ".")) or "unnamed"


def _keep(files: dict[str, Path], name: str, path: Path) -> None:
    if files.setdefault(name, path) != path:
        raise _unsafe(f"The archive holds {shown_file(name)} twice.")


def _no_plain_file(name: str) -> Invalid:
    return _unsafe(f"The archive's {shown_file(name)} is a link or a special file.")


def _unsafe(why: str) -> Invalid:
    return Invalid("invalid_archive", f"{why} Pack the log's own files again, from their folder.")
