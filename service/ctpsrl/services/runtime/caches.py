"""The database is the truth. What a process keeps, it keeps here, and may lose at any time."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Cache(Generic[K, V]):
    """A least-recently-used cache for several threads."""

    def __init__(self, capacity: int, size_of: Callable[[V], int] | None = None) -> None:
        self._entries: LRUCache[K, V] = LRUCache(capacity, size_of)
        self._lock = threading.Lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            return self._entries.get(key)

    def put(self, key: K, value: V) -> V:
        with self._lock:
            self._entries[key] = value
        return value

    def get_or_make(self, key: K, make: Callable[[], V]) -> V:
        """`make` runs outside the lock. Threads that race all get the first one's value."""
        if (found := self.get(key)) is not None:
            return found
        made = make()
        with self._lock:
            return self._entries.setdefault(key, made)
