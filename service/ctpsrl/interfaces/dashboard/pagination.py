"""Long lists: searched by label, and shown a page at a time."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Query

from ctpsrl.domain.fields import LARGEST_ID
from ctpsrl.domain.problem import Labels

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
    """Past the end is the last page, since a list can shrink under a link to it."""
    pages = max(-(-len(everything) // size), 1)
    number = min(number, pages)
    start = (number - 1) * size
    return Listing(everything[start : start + size], number, pages, start + 1, len(everything))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


def matching(labels: Labels, order: Iterable[int], search: str) -> list[int]:
    """Those in `order` whose label holds `search`. An exact match comes first: 7 before 17."""
    if not (wanted := _folded(search)):
        return list(order)
    found = [index for index in order if wanted in _folded(labels[index])]
    return sorted(found, key=lambda index: _folded(labels[index]) != wanted)
