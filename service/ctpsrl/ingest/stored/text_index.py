"""An index of the ids and categories in each chunk, so that an erasure reads only what it must.

A chunk's texts are hashed to 32-bit fingerprints. These are divided into shards by their leading
bits, and a larger chunk uses more bits. So a search reads a few kilobytes for each large chunk, and
nothing for a tiny one that lacks the text. The index is stored, so the hash must never change.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ctpsrl.ingest.parser.identities import CLUSTER_BITS, identities
from ctpsrl.ingest.parser.keys import keys_of

Shards = dict[int, bytes]
"""Sorted fingerprints by shard. A shard's number is a 1 followed by their leading bits."""

UNINDEXED = 0
"""The only shard of a chunk that was stored before there was an index. It may have any text."""

_FINGERPRINT = np.dtype("<u4")
_AFTER_CLUSTER = 32 - CLUSTER_BITS
# The number of leading bits, for chunks with up to this many texts.
_BITS_BY_SIZE = {32: 24, 2**10: 0, 2**14: 4, 2**32: 8}


class IndexEntry(NamedTuple):
    part_id: int
    position: int
    shard: int
    fingerprints: bytes


def _fingerprints(texts: pa.StringArray) -> NDArray[np.uint32]:
    return (keys_of(identities(texts)) >> np.uint64(32)).astype(_FINGERPRINT)


def _shards(fingerprints: NDArray[np.uint32], bits: int) -> NDArray[np.int64]:
    return (fingerprints.astype(np.int64) + 2**32) >> (32 - bits)


def index_of(chunk: bytes) -> Shards:
    """Index every text in a chunk, and every cluster, whose code is how a fingerprint begins."""
    file = pq.ParquetFile(pa.BufferReader(chunk))
    names = [field.name for field in file.schema_arrow if field.type == pa.string()]
    found = [np.empty(0, _FINGERPRINT)]
    for name in names:
        texts = file.read([name], use_threads=False)[name].combine_chunks().drop_null()
        found.append(_fingerprints(pc.unique(texts) if name.startswith("feature") else texts))
    if "cluster" in file.schema_arrow.names:
        codes = file.read(["cluster"], use_threads=False)["cluster"].drop_null().to_numpy()
        found.append(codes.astype(_FINGERPRINT) << _AFTER_CLUSTER)
    ordered = np.sort(np.concatenate(found))
    if not len(ordered):
        return {}
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    bits = next(bits for size, bits in _BITS_BY_SIZE.items() if len(distinct) <= size)
    numbers = _shards(distinct, bits)
    starts = np.flatnonzero(np.diff(numbers, prepend=0))
    pieces = (piece.tobytes() for piece in np.split(distinct, starts[1:]))
    return dict(zip(numbers[starts].tolist(), pieces, strict=True))


class Search:
    """A search for some texts: read the entries of its `shards`, and pass them to `chunks`."""

    def __init__(self, texts: Collection[str]) -> None:
        whole = _fingerprints(pa.array(texts, pa.string()))
        self._sought = np.append(whole, whole >> _AFTER_CLUSTER << _AFTER_CLUSTER)
        numbers = (_shards(self._sought, bits).tolist() for bits in _BITS_BY_SIZE.values())
        self.shards = sorted({UNINDEXED}.union(*numbers))

    def chunks(self, entries: Iterable[IndexEntry]) -> dict[tuple[int, int], bool]:
        """Return the part and position of each chunk that may have a text, and if it is indexed."""
        return {
            (entry.part_id, entry.position): entry.shard != UNINDEXED
            for entry in entries
            if entry.shard == UNINDEXED or self._is_among(entry.fingerprints)
        }

    def _is_among(self, packed: bytes) -> bool:
        stored = np.frombuffer(packed, _FINGERPRINT)
        places = np.minimum(stored.searchsorted(self._sought), len(stored) - 1)
        return bool((stored[places] == self._sought).any())
