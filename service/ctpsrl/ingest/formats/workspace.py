"""The temporary folder that a log is unpacked into."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ctpsrl.domain.errors import TooLarge
from ctpsrl.ingest.formats.file_list import count_files

_BLOCK_BYTES = 2**20


@dataclass
class Workspace:
    """A folder that enforces the limits on a log's unpacked size and number of files.

    Its files are numbered, so that no name from an archive ever becomes a path.
    """

    folder: Path
    max_bytes: int
    bytes_used: int = 0
    files_seen: int = 0
    _written: int = 0

    def new_path(self) -> Path:
        self._written += 1
        return self.folder / str(self._written)

    def add_files(self, count: int) -> None:
        self.files_seen += count
        count_files(self.files_seen)

    def require_room(self, size: int) -> None:
        if self.bytes_used + size > self.max_bytes:
            raise TooLarge(
                f"The log unpacks to more than the limit of {self.max_bytes:,} bytes. Leave out "
                "unused columns, group equal rows with a count, or upload it in several logs."
            )

    def use(self, size: int) -> None:
        self.require_room(size)
        self.bytes_used += size

    def write(self, source: BinaryIO) -> Path:
        """Copy a stream to a new file."""
        path = self.new_path()
        with path.open("wb") as target:
            while block := source.read(_BLOCK_BYTES):
                self.use(len(block))
                target.write(block)
        return path

    @contextmanager
    def replacing(self, path: Path) -> Iterator[None]:
        """Stop counting an intermediate file's size while its replacement is written.

        The file is deleted only afterwards, because Windows cannot delete an open file.
        """
        if is_ours := path.parent == self.folder:
            self.bytes_used -= path.stat().st_size
        yield
        if is_ours:
            path.unlink()
