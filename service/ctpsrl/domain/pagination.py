"""Pagination of lists. A cursor is the position of the last item returned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Generic, TypeVar

from ctpsrl.domain import limits

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    """`next` is the `cursor` for the following page, or null on the last."""

    items: list[T]
    next: str | None


@dataclass(frozen=True)
class PageRequest:
    """A request for at most `limit` items, and about `most_bytes` unless one item is larger."""

    limit: int = 1000
    after: int = 0
    most_bytes: int = limits.PAGE_BYTES

    def of_slice(
        self, everything: Sequence[T], bytes_each: float = 1
    ) -> tuple[Sequence[T], str | None]:
        """Return a page of a sequence, and the cursor of the next page."""
        end = self.after + max(min(self.limit, int(self.most_bytes / bytes_each)), 1)
        return everything[self.after : end], str(end) if end < len(everything) else None

    def of_rows(
        self,
        rows: Sequence[T],
        position: Callable[[T], int],
        bytes_of: Callable[[T], int] = lambda _: 0,
    ) -> tuple[list[T], str | None]:
        """Return a page and the next cursor, from `rows` that were read with `limit + 1`."""
        page, size = [], 0
        for row in rows[: self.limit]:
            if size > self.most_bytes:
                break
            page.append(row)
            size += bytes_of(row)
        return page, str(position(page[-1])) if len(rows) > len(page) else None


def utc_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
