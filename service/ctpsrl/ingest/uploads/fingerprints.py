"""Hash logged rows, so that the rows of two logs can be compared.

The hashes are computed from chunks when they are needed. They are never stored, because a hash of
an id would identify a customer.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import filterfalse, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.ingest.parser.identities import identities
from ctpsrl.ingest.parser.keys import Keys, KeyTable, keys_of, mark
from ctpsrl.ingest.stored import chunks

# The first two columns identify a row by themselves, and the others only together with them.
_IDS = ("episode", "time", "unit", "step", "episode_position")
# These may be filled in later, so two copies of one row can differ in them.
_REWARDS = ("reward", "reward_sum")
_TRANSITIONS = ("episode_position", "next_observation", "terminated", "truncated")
# An upload infers these from all its rows, so they too can differ. Each is one bit of `inferred`.
_INFERRED = {"cluster": np.uint8(1), "reward_time": np.uint8(2), "too_recent": np.uint8(4)}
_FIRST_NUMBER = re.compile(r"\D*0*[01]")
_CHUNKS_AT_ONCE = 8
_FIRST_IDS, _SAMPLE_IDS = 32, 256
_HALF = np.uint64(32)


def compared_columns(old: Collection[str], new: Collection[str], horizon: int) -> frozenset[str]:
    """Return the columns in which two logs must agree for a row to be the same decision."""
    # A candidate's picks change when its model does, and a metric may be filled in later.
    common = frozenset(filterfalse(chunks.is_addition, old)).intersection(new)
    # A position is inferred from the other rows, so it is used only for lack of a step or a time.
    needs_position = horizon > 1 and "episode" in common and common.isdisjoint(["step", "time"])
    return common.difference(
        _REWARDS, _TRANSITIONS[1:] if needs_position else _TRANSITIONS, ["count", *_INFERRED]
    )


def lasting_columns(compared: frozenset[str]) -> frozenset[str]:
    """Return the compared columns that a source does not fill in or correct after a decision."""
    return compared.intersection([*_IDS, "observation", "action"]) - {"unit"}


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
        contents: A hash of the other compared columns: the context and the action. Beside an id, it
            is shorter, to save memory.
        rewards: The reward or the total reward, or NaN if it is unknown.
        details: Of two copies of a row, the one with the higher value says more about it.
        inferred: Which of a cluster, a reward's time and the mark of being too recent the row has.
        counts: The number of decisions in each row, or None if that is always 1.
        is_numbered: Whether the ids start at 0 or 1, as row numbers do in every file.
        has_inferred_steps: Whether the ids include a position that depends on the other rows.
    """

    ids: Keys | None
    contents: NDArray[np.uint32] | Keys
    rewards: NDArray[np.float32]
    details: NDArray[np.uint16]
    inferred: NDArray[np.uint8]
    counts: NDArray[np.float64] | None
    is_numbered: bool
    has_inferred_steps: bool = False

    @classmethod
    def of(
        cls, data: Iterable[bytes], size: int, columns: frozenset[str], horizon: int
    ) -> "Fingerprints":
        """Hash these columns of some chunks, which have `size` rows in all."""
        arrays: dict[str, Any] = {}
        remaining, end, first = iter(data), 0, None
        with ThreadPoolExecutor(2, "ctpsrl-hashes") as pool:
            while some := list(islice(remaining, _CHUNKS_AT_ONCE)):
                for piece in pool.map(partial(_of_chunk, columns, horizon), some):
                    first, start, end = first or piece, end, end + len(piece)
                    for name, array in piece._arrays():
                        if name not in arrays:
                            arrays[name] = (np.ones if name == "counts" else np.empty)(
                                size, array.dtype
                            )
                        arrays[name][start:end] = array
        assert first is not None
        return replace(first, **arrays)

    def _arrays(self) -> Iterator[tuple[str, NDArray[Any]]]:
        arrays = ((name, getattr(self, name)) for name in _ARRAYS)
        return ((name, array) for name, array in arrays if array is not None)

    def __len__(self) -> int:
        return len(self.contents)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Fingerprints":
        selected: dict[str, Any] = {name: array[which] for name, array in self._arrays()}
        return replace(self, **selected)

    @property
    def decisions(self) -> int:
        return len(self) if self.counts is None else int(self.counts.sum())

    def keys(self, *, rewards: bool = True, counts: bool = True) -> Keys:
        """Return a hash of each whole row, optionally without its reward or its count."""
        keys = self.contents.astype(np.uint64) if self.ids is None else self.contents + self.ids
        if rewards:
            keys += self.rewards.view(np.uint32) * _multiplier("reward")
        if counts and self.counts is not None:
            keys += (self.counts - 1).astype(np.uint64) * _multiplier("count")
        return keys

    def letters(self, *, rewards: bool) -> NDArray[np.uint8]:
        """Return one byte of hash for each row, so that rows can be searched as text is."""
        letters = self.contents.astype(np.uint8)
        if self.ids is not None:
            letters += self.ids.astype(np.uint8)
        if rewards:
            letters += (self.rewards.view(np.uint32) * np.uint32(0x9E3779B1)).view(np.uint8)[3::4]
        return letters

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.keys(counts=False), self.counts)

    @property
    def identifiers(self) -> Keys:
        """The ids or, in a log that has none, the contents."""
        return np.asarray(self.contents, np.uint64) if self.ids is None else self.ids

    @cached_property
    def index(self) -> tuple[KeyTable, NDArray[np.bool_]]:
        """A hash table of the identifiers, and which rows share theirs with another row."""
        table = KeyTable(self.identifiers)
        first = table.fill()
        is_shared = mark(np.zeros(len(self), np.bool_), first)
        is_shared[first[is_shared]] = True
        return table, is_shared

    @property
    def repeated_ids(self) -> int:
        """The number of rows that share their id with another row."""
        return 0 if self.ids is None else int(np.count_nonzero(self.index[1] & (self.ids != 0)))


_ARRAYS = ("ids", "contents", "rewards", "details", "inferred", "counts")


def keeps_inferred(old: NDArray[np.uint8], new: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return which new copies lack nothing that was inferred, or differ in being too recent."""
    return np.asarray(((old & ~new) == 0) | ((old ^ new) & _INFERRED["too_recent"] != 0), np.bool_)


def _of_chunk(columns: frozenset[str], horizon: int, data: bytes) -> Fingerprints:
    table = chunks.as_stored(data, without=_TRANSITIONS if horizon == 1 else ())
    table = table.drop_columns(list(filter(chunks.is_addition, table.column_names)))
    present = set(table.column_names)
    ids = frozenset() if columns.isdisjoint(_IDS[:2]) else columns.intersection(_IDS)

    rewards = np.full(len(table), np.nan, np.float32)
    for name in present.intersection(_REWARDS):
        rewards = np.fmax(rewards, np.asarray(table[name], np.float32) + np.float32(0))
    rewards[np.isnan(rewards)] = np.nan  # Its bits are hashed, and NaN has many representations.

    details = ~np.isnan(rewards) * np.uint16(2**15)
    inferred = np.zeros(len(table), np.uint8)
    for name in present.intersection(_INFERRED):
        column = table[name]
        inferred += _INFERRED[name] * np.asarray(
            column if column.type == pa.bool_() else column.is_valid()
        )
    for column in table.drop_columns(list(present.intersection(_INFERRED))).columns:
        if column.type == pa.bool_():
            details += np.asarray(column)
        else:
            details += np.asarray(column.is_valid()) if column.null_count else np.uint16(1)
    if "episode_position" in present:
        # An export that begins in the middle of an episode gives its rows too low a position.
        positions = np.minimum(np.asarray(table["episode_position"].fill_null(0)), 127)
        details += positions.astype(np.uint16) << 8

    contents = _hash(table, (columns - ids) & present)
    first_ids = table["episode"][:_FIRST_IDS].to_pylist() if "episode" in present else []
    return Fingerprints(
        _hash(table, ids & present) if ids else None,
        contents.astype(np.uint32) if ids else contents,
        rewards,
        details,
        inferred,
        np.asarray(table["count"], np.float64) if "count" in present else None,
        any(_FIRST_NUMBER.fullmatch(each or "") for each in first_ids),
        "episode_position" in ids,
    )


def _hash(table: pa.Table, names: Iterable[str]) -> Keys:
    """Hash some columns. A null adds nothing, so it is the same as a column that is absent."""
    keys = np.zeros(len(table), np.uint64)
    for name in names:
        column = (
            table[name].chunk(0) if table[name].num_chunks == 1 else table[name].combine_chunks()
        )
        if column.type == pa.string():
            # Earlier versions stored ids as they were spelled. A sample shows whether this one did.
            sample = column.take(np.arange(0, len(column), len(column) // _SAMPLE_IDS + 1))
            bits = keys_of(column if identities(sample).equals(sample) else identities(column))
        else:
            numbers = np.asarray(column.fill_null(0) if column.null_count else column)
            if numbers.dtype.kind == "f":
                # Formats keep different numbers of digits, which matters only for a time.
                numbers = numbers.astype(np.float64 if name in _IDS else np.float32) + 0
            bits = numbers.view(f"u{numbers.itemsize}").astype(np.uint64)
        bits += np.uint64(1)
        bits *= _multiplier(name)
        keys += bits * np.asarray(column.is_valid()) if column.null_count else bits
    # Mix the high bits into the low ones, which are used by themselves. This leaves 0 as it is.
    keys ^= keys >> _HALF
    keys *= _multiplier("")
    keys ^= keys >> _HALF
    return keys


def _multiplier(name: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) | 1)
