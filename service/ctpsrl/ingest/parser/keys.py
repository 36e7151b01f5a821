"""Hash episode ids to 64-bit keys, and look keys up in a hash table.

DuckDB's `hash` is not used, because it collides on ids that differ only in a few digits. Looking
keys up with a DuckDB join or a binary search takes three times as long as with this table.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.jit import compiled, inlined

Keys = NDArray[np.uint64]

ABSENT = -1

_FACTOR = np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)
_BLOCK = 256


def keys_of(texts: pa.StringArray) -> Keys:
    """Return a 64-bit hash of each string."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    characters = np.frombuffer(data or b"", np.uint8)
    # Numba would otherwise compile one version for read-only arrays and one for writable ones.
    ends.flags.writeable = characters.flags.writeable = False
    return _hash_strings(ends, characters)


def combined(keys: Keys, numbers: NDArray[np.float64] | Keys) -> Keys:
    """Return a key for each pair of a key and a number."""
    return _combine(np.array(keys), np.array(numbers).view(np.uint64))


@inlined
def _mix(key: np.uint64) -> np.uint64:
    key = (key ^ key >> _HALF) * _FACTOR
    key = (key ^ key >> _HALF) * _FACTOR
    return key ^ key >> _HALF


@compiled
def _hash_strings(ends: NDArray[np.int32], data: NDArray[np.uint8]) -> Keys:
    keys = np.empty(len(ends) - 1, np.uint64)
    for k in range(len(keys)):
        key = np.uint64(ends[k + 1] - ends[k]) * _FACTOR
        for start in range(ends[k], ends[k + 1], 8):
            word = np.uint64(0)
            for at in range(start, min(start + 8, ends[k + 1])):
                word = word << np.uint64(8) | np.uint64(data[np.uint64(at)])
            key = _mix(key ^ word)
        keys[k] = key
    return keys


@compiled
def _combine(keys: Keys, numbers: Keys) -> Keys:
    for k in range(len(keys)):
        keys[k] = _mix(_mix(keys[k]) ^ numbers[k])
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
        return _probe(self._slots, self._keys, self._keys, True)

    def find(self, queries: Keys) -> NDArray[np.int32]:
        """Return the index of each key, or `ABSENT`."""
        return _probe(self._slots, self._keys, np.array(queries), False)


@compiled
def _probe(slots: NDArray[np.int32], keys: Keys, queries: Keys, insert: bool) -> NDArray[np.int32]:
    found, mask = np.full(len(queries), ABSENT, np.int32), np.uint64(len(slots) - 1)
    for start in range(0, len(queries) if len(keys) else 0, _BLOCK):
        end = min(start + _BLOCK, len(queries))
        # These two loops have no branches, so that their cache misses overlap.
        for k in range(start, end):
            found[k] = slots[queries[k] & mask]
        for k in range(start, end):
            found[k] |= -np.int32(keys[max(found[k], 0)] != queries[k])
        for k in range(start, end):
            if found[k] != ABSENT:
                continue
            slot = queries[k] & mask
            while slots[slot] != ABSENT and keys[slots[slot]] != queries[k]:
                slot = (slot + np.uint64(1)) & mask
            if insert and slots[slot] == ABSENT:
                slots[slot] = k
            found[k] = slots[slot]
    return found


@compiled
def mark(marked: NDArray[np.bool_], indices: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Mark each index in turn, and return which of them were already marked."""
    was_marked = np.empty(len(indices), np.bool_)
    for k, index in enumerate(indices):
        was_marked[k], marked[index] = marked[index], True
    return was_marked
