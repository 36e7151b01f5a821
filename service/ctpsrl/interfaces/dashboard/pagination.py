"""Searching and paging of long lists of labels."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Query

from ctpsrl.domain.fields import LARGEST_ID

T = TypeVar("T")

PageNumber = Annotated[int, Query(ge=1, le=LARGEST_ID)]


@dataclass(frozen=True)
class Listing(Generic[T]):
    """The `items` of page `number`, out of `total`. Pages and `first` count from 1."""

    items: Sequence[T]
    number: int
    pages: int
    first: int
    total: int


def paged(everything: Sequence[T], number: int, size: int) -> Listing[T]:
    """Return a page. A number past the end gives the last, since a list can shrink."""
    pages = max(-(-len(everything) // size), 1)
    number = min(number, pages)
    start = (number - 1) * size
    return Listing(everything[start : start + size], number, pages, start + 1, len(everything))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


def matching(labels: Sequence[str], order: Iterable[int], search: str) -> list[int]:
    """Filter `order` to the labels that contain `search`, with an exact match first."""
    if not (wanted := _folded(search)):
        return list(order)
    found = [index for index in order if wanted in _folded(labels[index])]
    return sorted(found, key=lambda index: _folded(labels[index]) != wanted)
