"""Caches with a size limit in bytes. Any entry may be evicted, because the storage has the data."""

import sys
import threading
from collections.abc import Callable, Collection, Hashable
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np
from cachetools import LRUCache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

# The size of a long collection is extrapolated from this many of its items.
_SAMPLE = 128


def footprint(root: object) -> int:
    """Estimate the bytes that an object takes, including everything that it refers to."""
    seen, size, waiting = set(), 0.0, [(root, 1.0)]
    while waiting:
        each, weight = waiting.pop()
        if id(each) in seen or isinstance(each, type):
            continue
        seen.add(id(each))
        size += weight * sys.getsizeof(each)
        parts: list[Any]
        if isinstance(each, np.ndarray):
            parts = [each.base]
        elif isinstance(each, dict | list | tuple | set | frozenset):
            parts = _sample(each)
            weight *= len(each) / max(len(parts), 1)
            parts += _sample(each.values()) if isinstance(each, dict) else []
        else:
            slots = getattr(type(each), "__slots__", ())
            parts = [getattr(each, "__dict__", None), *(getattr(each, s, None) for s in slots)]
        waiting += [(part, weight) for part in parts if not callable(part)]
    return int(size)


def _sample(items: Collection[Any]) -> list[Any]:
    return list(islice(items, _SAMPLE))


class Cache(Generic[K, V]):
    """A thread-safe LRU cache of `capacity` bytes. A larger entry evicts all the others."""

    def __init__(self, capacity: float, size_of: Callable[[V], int] = footprint) -> None:
        self._entries: LRUCache[K, tuple[V, int]] = LRUCache(int(capacity), lambda held: held[1])
        self._size_of = size_of
        self._lock = threading.Lock()
        # The most recently used entry, which can be returned without reordering anything.
        self._latest: tuple[K, V] | None = None

    @property
    def bytes(self) -> float:
        return self._entries.currsize

    def get(self, key: K) -> V | None:
        if (latest := self._latest) and latest[0] == key:
            return latest[1]
        with self._lock:
            if (held := self._entries.get(key)) is None:
                return None
            self._latest = key, held[0]
        return held[0]

    def _with_size(self, value: V) -> tuple[V, int]:
        return value, min(self._size_of(value), int(self._entries.maxsize))

    def put(self, key: K, value: V) -> V:
        """Store a value and return it. Putting an entry again updates its measured size."""
        held = self._with_size(value)
        with self._lock:
            self._entries[key], self._latest = held, None
        return value

    def get_or_make(self, key: K, make: Callable[[], V]) -> V:
        """Return the cached value, or make it. Threads that race all get the first one's value."""
        if (found := self.get(key)) is not None:
            return found
        held = self._with_size(make())
        with self._lock:
            self._latest = None
            return self._entries.setdefault(key, held)[0]

    def drop(self, is_unwanted: Callable[[K], bool]) -> None:
        with self._lock:
            self._latest = None
            for key in [key for key in self._entries if is_unwanted(key)]:
                del self._entries[key]
