"""Lists, a page at a time. A cursor is the position of the last item given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    """`next` is the `cursor` for the following page, or null on the last."""

    items: list[T]
    next: str | None


@dataclass(frozen=True)
class PageRequest:
    limit: int = 1000
    after: int = 0

    def of_slice(self, everything: Sequence[T]) -> tuple[Sequence[T], str | None]:
        end = self.after + self.limit
        return everything[self.after : end], str(end) if end < len(everything) else None

    def of_rows(
        self, rows: Sequence[T], position: Callable[[T], int]
    ) -> tuple[list[T], str | None]:
        """`rows` were read with a limit of one more than the page holds."""
        page = list(rows[: self.limit])
        return page, str(position(page[-1])) if len(rows) > self.limit else None


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
