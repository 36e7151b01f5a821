"""64-bit keys for episode ids, and a table that finds them."""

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
    """Not DuckDB's `hash`, which is the same for many ids that differ only in a few digits."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return _hashed(_fixed(ends), _fixed(np.frombuffer(data or b"", np.uint8)))


def _fixed(array: NDArray[Any]) -> NDArray[Any]:
    """Numba would compile one copy for arrays that can be written to and one for the rest."""
    array.flags.writeable = False
    return array


def combined(keys: Keys, numbers: NDArray[np.float64] | Keys) -> Keys:
    """The key of each pair of a key and a number."""
    return _combined(np.array(keys), np.array(numbers).view(np.uint64))


@inlined
def _mixed(key: np.uint64) -> np.uint64:
    key = (key ^ key >> _HALF) * _FACTOR
    key = (key ^ key >> _HALF) * _FACTOR
    return key ^ key >> _HALF


@compiled
def _hashed(ends: NDArray[np.int32], data: NDArray[np.uint8]) -> Keys:
    keys = np.empty(len(ends) - 1, np.uint64)
    for k in range(len(keys)):
        key = np.uint64(ends[k + 1] - ends[k]) * _FACTOR
        for start in range(ends[k], ends[k + 1], 8):
            word = np.uint64(0)
            for at in range(start, min(start + 8, ends[k + 1])):
                word = word << np.uint64(8) | np.uint64(data[np.uint64(at)])
            key = _mixed(key ^ word)
        keys[k] = key
    return keys


@compiled
def _combined(keys: Keys, numbers: Keys) -> Keys:
    for k in range(len(keys)):
        keys[k] = _mixed(_mixed(keys[k]) ^ numbers[k])
    return keys


def extend(array: NDArray[Any], more: NDArray[Any]) -> None:
    """In place. Joining many pieces at the end would take twice the memory, and keep it."""
    array.resize(len(array) + len(more), refcheck=False)
    array[len(array) - len(more) :] = more


class KeyTable:
    """A hash table of indices into `keys`. Of equal keys, it holds the first."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._slots = np.full(2 << (len(keys) * 3 // 4 + 1).bit_length(), ABSENT, np.int32)

    def fill(self) -> NDArray[np.int32]:
        """Returns, for each key, the index of the first that equals it."""
        return _probe(self._slots, self._keys, self._keys, True)

    def find(self, sought: Keys) -> NDArray[np.int32]:
        """The index of each, or `ABSENT`."""
        return _probe(self._slots, self._keys, np.array(sought), False)


@compiled
def _probe(slots: NDArray[np.int32], keys: Keys, sought: Keys, adds: bool) -> NDArray[np.int32]:
    found, mask = np.full(len(sought), ABSENT, np.int32), np.uint64(len(slots) - 1)
    for start in range(0, len(sought) if len(keys) else 0, _BLOCK):
        end = min(start + _BLOCK, len(sought))
        # Reading ahead in loops with no branches lets the waits for memory overlap.
        for k in range(start, end):
            found[k] = slots[sought[k] & mask]
        for k in range(start, end):
            found[k] |= -np.int32(keys[max(found[k], 0)] != sought[k])
        for k in range(start, end):
            if found[k] != ABSENT:
                continue
            slot = sought[k] & mask
            while slots[slot] != ABSENT and keys[slots[slot]] != sought[k]:
                slot = (slot + np.uint64(1)) & mask
            if adds and slots[slot] == ABSENT:
                slots[slot] = k
            found[k] = slots[slot]
    return found


@compiled
def mark(marked: NDArray[np.bool_], indices: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Marks each index in turn, and tells which were marked already."""
    again = np.empty(len(indices), np.bool_)
    for k, index in enumerate(indices):
        again[k], marked[index] = marked[index], True
    return again
