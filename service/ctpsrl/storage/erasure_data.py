"""The repository that erasure needs: tombstones, and the index of the texts in logs."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Protocol

from ctpsrl.domain.tombstones import Tombstone, Tombstones
from ctpsrl.ingest.stored.text_index import IndexEntry, Shards
from ctpsrl.storage.records import StoredPart


class Erasures(Protocol):
    """The chunks here include those of uploads that are still staged, or are being removed."""

    def ensure_salt(self, problem_id: int) -> str:
        """Return the salt of a locked problem's tombstones, making one if it has none."""

    def add(self, problem_id: int, tombstones: Iterable[Tombstone]) -> None:
        """Store tombstones. Lock the problem first if any has a hint."""

    def among(self, problem_id: int, digests: Collection[int]) -> set[int]:
        """Return those of these digests that have a tombstone."""

    def last(self, problem_id: int) -> int:
        """Return a number that every later tombstone with a hint will exceed."""

    def since(self, problem_id: int, last: int = 0, *, for_logs: bool = True) -> Tombstones:
        """Return the tombstones numbered above `last`. Only those with a hint are `for_logs`."""

    def index_chunk(self, problem_id: int, part_id: int, position: int, shards: Shards) -> None:
        """Replace a chunk's entries in the index."""

    def index_entries(
        self, problem_id: int, shards: Sequence[int], limit: int | None = None
    ) -> list[IndexEntry]:
        """Return the entries of all chunks in these shards, or any `limit` of them."""

    def lock_part(self, part_id: int) -> StoredPart | None:
        """Return a part, unless it has been removed, and keep the clean-up from removing it."""

    def chunk(self, part_id: int, position: int) -> bytes | None:
        """Return a chunk, unless it has been removed."""

    def rewrite_chunk(self, part_id: int, position: int, parquet: bytes) -> None:
        """Replace a chunk with one that has the same rows in the same order."""

    def has_category(self, agent_id: int, category: str, after: int) -> bool:
        """Return whether any of an agent's decisions numbered above `after` has a category."""

    def rewrite_segments(self, problem_id: int, change: Callable[[object], object]) -> None:
        """Change the segments of every stored version of the bounds."""
