"""The folder that a log is unpacked into, and the limits on what goes there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ctpsrl.domain.errors import TooLarge
from ctpsrl.ingest.formats.compression import BLOCK_BYTES
from ctpsrl.ingest.formats.file_list import count_files
from ctpsrl.pacing import checkpoint


@dataclass
class Workspace:
    """Files are numbered, so no name in an archive ever becomes a path."""

    folder: Path
    max_bytes: int
    bytes_used: int = 0
    files_seen: int = 0
    _written: int = 0

    def new_path(self) -> Path:
        self._written += 1
        return self.folder / str(self._written)

    def see_files(self, count: int) -> None:
        self.files_seen += count
        count_files(self.files_seen)

    def require_room(self, size: int) -> None:
        if self.bytes_used + size > self.max_bytes:
            raise TooLarge(
                f"The log unpacks to more than the limit of {self.max_bytes:,} bytes. Leave out "
                "unused columns, group equal lines with a count, or upload it in several logs."
            )

    def use(self, size: int) -> None:
        checkpoint()
        self.require_room(size)
        self.bytes_used += size

    def write(self, source: IO[bytes], start: bytes = b"") -> Path:
        """A new file of `start` and then what is left in `source`."""
        path = self.new_path()
        with path.open("wb") as target:
            block = start or source.read(BLOCK_BYTES)
            while block:
                self.use(len(block))
                target.write(block)
                block = source.read(BLOCK_BYTES)
        return path

    @contextmanager
    def replacing(self, path: Path) -> Iterator[None]:
        """A file that is being unpacked further gives its room back at once, if it is one of ours.
        It is removed at the end, since Windows removes no file that is open."""
        if is_ours := path.parent == self.folder:
            self.bytes_used -= path.stat().st_size
        yield
        if is_ours:
            path.unlink()
