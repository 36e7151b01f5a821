"""Hash episode ids to 64-bit keys, and look keys up in a hash table.

DuckDB's `hash` is not used, because it collides on ids that differ only in a few digits. A DuckDB
join or a binary search looks keys up more slowly than this table. Keys are stored, so the hash
never changes. Everything works on blocks, whose temporary arrays fit in the processor's cache.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Keys = NDArray[np.uint64]

ABSENT = -1

_FACTOR = np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)
_BLOCK = 2**15


def _blocks(size: int) -> Iterator[slice]:
    return (slice(start, min(start + _BLOCK, size)) for start in range(0, size, _BLOCK))


def keys_of(texts: pa.StringArray) -> Keys:
    """Return a 64-bit hash of each string."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    characters, keys = np.frombuffer(data or b"", np.uint8), np.empty(len(texts), np.uint64)
    for block in _blocks(len(keys)):
        own = ends[block.start : block.stop + 1].astype(np.int64)
        keys[block] = _hash_strings(own - own[0], characters[own[0] : own[-1]])
    return keys


def _hash_strings(ends: NDArray[np.int64], data: NDArray[np.uint8]) -> Keys:
    """Start from each string's length, and mix in its bytes as big-endian words of up to eight."""
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    word_at = np.ndarray(len(data) + 1, np.uint64, padded, strides=1)
    places, left = ends[:-1], np.diff(ends)
    keys = left.view(np.uint64) * _FACTOR
    rows, unfinished = np.arange(len(keys)), keys
    while len(rows):
        if (shortest := left.min()) <= 0:
            keys[rows] = unfinished
            kept = np.flatnonzero(left > 0)
            rows, unfinished, places, left = rows[kept], unfinished[kept], places[kept], left[kept]
            continue
        words = word_at[places].view(">u8").astype(np.uint64)
        if shortest < 8:
            words >>= (8 * np.maximum(8 - left, 0)).view(np.uint64)
        words ^= unfinished
        unfinished, places, left = _mix(words), places + 8, left - 8
    return keys


def combined(keys: Keys, numbers: NDArray[np.float64] | Keys) -> Keys:
    """Return a key for each pair of a key and a number."""
    result, bits = np.array(keys), np.asarray(numbers).view(np.uint64)
    for block in _blocks(len(result)):
        own = _mix(result[block])
        own ^= bits[block]
        _mix(own)
    return result


def _mix(keys: Keys) -> Keys:
    """Scramble the keys in place, and return them."""
    for _ in range(2):
        keys ^= keys >> _HALF
        keys *= _FACTOR
    keys ^= keys >> _HALF
    return keys


def extend(array: NDArray[Any], more: NDArray[Any]) -> None:
    """Append to an array in place, since concatenating at the end would double the memory."""
    array.resize(len(array) + len(more), refcheck=False)
    array[len(array) - len(more) :] = more


class KeyTable:
    """A hash table with linear probing that maps each key to its first index in `keys`."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._slots = np.full(2 << (len(keys) * 3 // 4 + 1).bit_length(), ABSENT, np.int32)

    def fill(self) -> NDArray[np.int32]:
        """Insert the keys, and return for each the index of its first occurrence."""
        return self._probe(self._keys, inserts=True)

    def find(self, queries: Keys) -> NDArray[np.int32]:
        """Return the index of each key, or `ABSENT`."""
        return self._probe(np.asarray(queries), inserts=False)

    def _probe(self, queries: Keys, inserts: bool) -> NDArray[np.int32]:
        """Move a block of keys through the slots together, until each finds itself or a gap."""
        found, slots = np.full(len(queries), ABSENT, np.int32), self._slots
        for block in _blocks(len(queries) if len(self._keys) else 0):
            rows, wanted = np.arange(block.start, block.stop), queries[block]
            places = wanted.view(np.int64)
            while len(rows):
                places = places & (len(slots) - 1)
                held = slots.take(places)
                if inserts:
                    # As an unsigned number `ABSENT` is the greatest, so the first row gets the gap.
                    gaps = np.flatnonzero(held == ABSENT)
                    claimed = places[gaps]
                    np.minimum.at(slots.view(np.uint32), claimed, rows[gaps].astype(np.uint32))
                    held[gaps] = slots.take(claimed)
                found[rows] = held
                later = np.flatnonzero((self._keys.take(held) != wanted) & (held != ABSENT))
                rows, wanted, places = rows[later], wanted[later], places[later] + 1
        return found


def mark(marked: NDArray[np.bool_], indices: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Mark each index in turn, and return which of them were already marked."""
    was_marked = np.empty(len(indices), np.bool_)
    for block in _blocks(len(indices)):
        own = indices[block].astype(np.int64)
        was_marked[block], marked[own] = marked[own], True
        if not np.diff(np.sort(indices[block])).all():
            # Sorting by index and then by position puts each repeat after its first occurrence.
            ordered = np.sort(own * _BLOCK + np.arange(len(own)))
            repeats = ordered[1:][np.diff(ordered // _BLOCK) == 0]
            was_marked[block.start + repeats % _BLOCK] = True
    return was_marked
