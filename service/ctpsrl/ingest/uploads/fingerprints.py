"""Hash logged rows, so that the rows of two logs can be compared.

The hashes are computed from chunks when they are needed. They are never stored, because a hash of
an id would identify a customer.
"""

import hashlib
import re
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.ingest.parser.keys import Keys, KeyTable, combined, keys_of
from ctpsrl.ingest.stored import chunks

# The first two columns identify a row by themselves, and the others only together with them.
_IDS = ("episode", "time", "unit", "step", "episode_position")
# These may be filled in later, so two copies of one row can differ in them.
_REWARDS = ("reward", "reward_sum")
_TRANSITIONS = ("episode_position", "next_observation", "terminated", "truncated")
_FIRST_NUMBER = re.compile(r"\D*0*[01]")
_CHUNKS_AT_ONCE = 8


def compared_columns(old: Collection[str], new: Collection[str], horizon: int) -> frozenset[str]:
    """Return the columns in which two logs must agree for a row to be the same decision."""
    common = frozenset(old).intersection(new)
    # A position is inferred from the other rows, so it is used only for lack of a step or a time.
    needs_position = horizon > 1 and "episode" in common and common.isdisjoint(["step", "time"])
    return common.difference(
        _REWARDS, _TRANSITIONS[1:] if needs_position else _TRANSITIONS, ["count"]
    )


class Cells(NamedTuple):
    """The distinct keys of some rows in ascending order, and the number of decisions with each."""

    keys: Keys
    decisions: NDArray[Any]

    @classmethod
    def of(cls, keys: Keys, counts: NDArray[np.float64] | None) -> "Cells":
        if counts is None:
            return cls(*np.unique(keys, return_counts=True))
        distinct, cell = np.unique(keys, return_inverse=True)
        return cls(distinct, np.bincount(cell, counts))

    def at(self, keys: Keys) -> NDArray[Any]:
        """Return the number of decisions with each of some keys, which may be 0."""
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.decisions[places], 0)


@dataclass(frozen=True)
class Fingerprints:
    """The rows of a log in order, as arrays of equal length.

    Attributes:
        ids: A hash of the columns that identify the row, or 0 if it has no id. None if no row can.
        contents: A hash of the other compared columns: the context and the action.
        rewards: The reward or the total reward, or NaN if it is unknown.
        details: Of two copies of a row, the one with the higher value says more about it.
        counts: The number of decisions in each row, or None if that is always 1.
        is_numbered: Whether the ids start at 0 or 1, as row numbers do in every file.
        has_inferred_steps: Whether the ids include a position that depends on the other rows.
    """

    ids: Keys | None
    contents: Keys
    rewards: NDArray[np.float32]
    details: NDArray[np.uint16]
    counts: NDArray[np.float64] | None
    is_numbered: bool
    has_inferred_steps: bool = False

    @classmethod
    def of(cls, data: Iterable[bytes], columns: frozenset[str], horizon: int) -> "Fingerprints":
        """Hash these columns of some chunks."""
        pieces: list[Fingerprints] = []
        remaining = iter(data)
        with ThreadPoolExecutor(2, "ctpsrl-hashes") as pool:
            while some := list(islice(remaining, _CHUNKS_AT_ONCE)):
                pieces += pool.map(partial(_of_chunk, columns, horizon), some)

        def joined(name: str) -> Any:
            arrays = [getattr(piece, name) for piece in pieces]
            if all(array is None for array in arrays):
                return None
            sized = zip(arrays, map(len, pieces), strict=True)
            return np.concatenate([np.ones(n) if array is None else array for array, n in sized])

        return replace(pieces[0], **{name: joined(name) for name in _ARRAYS})

    def __len__(self) -> int:
        return len(self.contents)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Fingerprints":
        arrays = ((name, getattr(self, name)) for name in _ARRAYS)
        return replace(self, **{name: each[which] for name, each in arrays if each is not None})

    @property
    def decisions(self) -> int:
        return len(self) if self.counts is None else int(self.counts.sum())

    def keys(self, *, rewards: bool = True, counts: bool = True) -> Keys:
        """Return a hash of each whole row, optionally without its reward or its count."""
        keys = self.contents.copy() if self.ids is None else self.contents + self.ids
        if rewards:
            keys += self.rewards.view(np.uint32) * _multiplier("reward")
        if counts and self.counts is not None:
            keys += (self.counts - 1).astype(np.uint64) * _multiplier("count")
        return keys

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.keys(counts=False), self.counts)

    @cached_property
    def index(self) -> tuple[KeyTable, NDArray[np.bool_]]:
        """A table of the ids, or else of the contents, and which of its rows share their key."""
        table = KeyTable(self.contents if self.ids is None else self.ids)
        first = table.fill()
        is_shared = first != np.arange(len(self), dtype=np.int32)
        is_shared[first[is_shared]] = True
        return table, is_shared


_ARRAYS = ("ids", "contents", "rewards", "details", "counts")


def _of_chunk(columns: frozenset[str], horizon: int, data: bytes) -> Fingerprints:
    table = chunks.as_stored(data)
    if horizon == 1:
        table = table.select([name for name in table.column_names if name not in _TRANSITIONS])
    present = set(table.column_names)
    ids = frozenset() if columns.isdisjoint(_IDS[:2]) else columns.intersection(_IDS)

    rewards = np.full(len(table), np.nan, np.float32)
    for name in present.intersection(_REWARDS):
        rewards = np.fmax(rewards, np.asarray(table[name], np.float32) + np.float32(0))
    rewards[np.isnan(rewards)] = np.nan  # Its bits are hashed, and NaN has many representations.

    details = np.zeros(len(table), np.uint16)
    for column in table.columns:
        if column.type == pa.bool_():
            details += np.asarray(column)
        else:
            details += np.asarray(column.is_valid()) if column.null_count else np.uint16(1)
    if "episode_position" in present:
        # An export that begins in the middle of an episode gives its rows too low a position.
        positions = np.minimum(np.asarray(table["episode_position"].fill_null(0)), 127)
        details += positions.astype(np.uint16) << 8
    details += ~np.isnan(rewards) * np.uint16(2**15)

    first_ids = table["episode"][:32].to_pylist() if "episode" in present else []
    return Fingerprints(
        _hash(table, ids & present) if ids else None,
        _hash(table, (columns - ids) & present),
        rewards,
        details,
        np.asarray(table["count"], np.float64) if "count" in present else None,
        any(_FIRST_NUMBER.fullmatch(each or "") for each in first_ids),
        "episode_position" in ids,
    )


def _hash(table: pa.Table, names: Iterable[str]) -> Keys:
    """Hash some columns. A null adds nothing, so it is the same as a column that is absent."""
    keys = np.zeros(len(table), np.uint64)
    for name in names:
        column = table[name].combine_chunks()
        if column.type == pa.string():
            bits = keys_of(column)
        elif pa.types.is_floating(column.type):
            # Formats keep different numbers of digits, which matters only for a time.
            numbers = np.asarray(column.fill_null(0), np.float64 if name in _IDS else np.float32)
            bits = (numbers + 0).view(f"u{numbers.itemsize}").astype(np.uint64)
        else:
            bits = np.asarray(column.cast(pa.int64()).fill_null(0)).view(np.uint64)
        terms = (bits + np.uint64(1)) * _multiplier(name)
        keys += terms * np.asarray(column.is_valid()) if column.null_count else terms
    return combined(keys, np.zeros(len(keys), np.uint64))


def _multiplier(name: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) | 1)
