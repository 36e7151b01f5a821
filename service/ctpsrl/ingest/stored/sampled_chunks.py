"""Select the stored rows that form one sample of a dataset, in which every row had the same chance.

An upload from Spark has a sample of whole rows, and a summary of the others without their features.
Other uploads to the same dataset may have a higher rate, or all their rows. They are thinned to the
lowest rate by the rule that `ctpsrl_client.spark.sampling` applies on the cluster, so that a unit
is in the sample with all its rows, whichever uploads they came in.
"""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctpsrl.ingest.options import Field
from ctpsrl.ingest.parser.keys import Keys
from ctpsrl.ingest.stored import chunks
from ctpsrl.jit import Flags, Floats
from ctpsrl_client.fields import LARGEST_WHOLE_UNIT

_RATE = Field.ROW_SAMPLING_RATE.value
_READ = ("unit", "episode", "cluster", "episode_position", "count", "reward_sum", _RATE)
# Units are counted by a hash, so that memory does not grow with their number.
_BUCKETS = 2**22
# The constants of XXH64, and the seed that Spark gives it.
_P1, _P2, _P3, _P4 = map(
    np.uint64, (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63)
)
_START = np.uint64(0x27D4EB2F165667C5 + 42 + 8)


@dataclass(frozen=True)
class SampledChunks:
    """The chunks of one upload, with only the rows that are in the dataset's sample at `rate`.

    `seed` draws the rows that have no id, and must differ between the uploads of a dataset.
    """

    stored: Iterable[bytes]
    rate: float
    horizon: int
    seed: int

    def __iter__(self) -> Iterator[bytes]:
        random = np.random.default_rng(self.seed)
        for data, table, clusters in self._with_clusters():
            counts, rates = np.asarray(table["count"]), np.asarray(table[_RATE].fill_null(1.0))
            kept = np.where(rates > 0, counts, 0)
            if (higher := rates > self.rate).any():
                thinned = self._thinned(table.filter(higher), clusters.filter(higher), random)
                kept[higher] = thinned
            if not kept.any():
                continue
            yield data if (kept == counts).all() else _with_counts(data, kept)

    def _with_clusters(self) -> Iterator[tuple[bytes, pa.Table, pa.StringArray]]:
        """Yield each chunk with the ids by which its rows are drawn: a unit, cluster or episode.

        Above horizon 1, all the steps of an episode go by the unit of its first row.
        """
        last_episode = last_unit = pa.nulls(1, pa.string())
        for data in self.stored:
            table = chunks.decode(data, only=_READ)
            units, episodes = (table[name].combine_chunks() for name in _READ[:2])
            codes = table["cluster"].combine_chunks().cast(pa.string())
            if self.horizon > 1:
                before = pa.concat_arrays([last_episode, episodes[:-1]])
                continues = np.asarray(pc.equal(before, episodes).fill_null(False))
                first = np.maximum.accumulate(np.where(continues, 0, np.arange(len(table)) + 1))
                units = pa.concat_arrays([last_unit, units]).take(first)
                last_episode, last_unit = episodes[-1:], units[-1:]
            yield data, table, pc.coalesce(units, codes, episodes)

    @cached_property
    def _is_large(self) -> Flags:
        """For each bucket of ids, whether it has too many decisions to be drawn as a whole."""
        sizes = np.zeros(_BUCKETS, np.float32)
        for _, table, clusters in self._with_clusters():
            counts = table["count"].filter(clusters.is_valid())
            np.add.at(sizes, _buckets(clusters.drop_null()), np.asarray(counts, np.float32))
        return np.asarray(sizes > LARGEST_WHOLE_UNIT)

    def _thinned(
        self, table: pa.Table, clusters: pa.StringArray, random: np.random.Generator
    ) -> NDArray[np.int64]:
        """Return how many decisions of each row stay when its rate is lowered to `rate`."""
        counts, rates = np.asarray(table["count"]), np.asarray(table[_RATE].fill_null(1.0))
        is_linked = (np.asarray(table["episode_position"]) < self.horizon) & (self.horizon > 1)
        episodes = pc.if_else(is_linked, table["episode"].combine_chunks(), None)
        ids = pc.if_else(self._is_large[_buckets(clusters)], episodes, clusters)
        # The cluster kept the ids whose draw is below the row's rate. If it drew this row in
        # another way, the draw is uniform on [0, 1), and is mapped evenly onto [0, rate).
        draws = draws_of(ids)
        above = draws >= rates
        draws[above] = (draws - rates)[above] / (1 - rates[above]) * rates[above]
        # The decisions behind a total cannot be told apart, so they stay or go together.
        is_total = np.asarray(table["reward_sum"].is_valid())
        singly = random.binomial(np.where(is_total, 1, counts), self.rate / rates)
        singly *= np.where(is_total, counts, 1)
        return np.where(np.asarray(ids.is_valid()), counts * (draws < self.rate), singly)


def _with_counts(data: bytes, counts: NDArray[np.int64]) -> bytes:
    table = chunks.as_stored(data, without=["count"]).append_column("count", pa.array(counts))
    return chunks.as_parquet(table.filter(counts > 0))


def draws_of(ids: pa.StringArray) -> Floats:
    """Hash each id to [0, 1)."""
    return np.asarray((_hashes(ids) >> np.uint64(11)) / 2.0**53)


def _buckets(ids: pa.StringArray) -> NDArray[np.intp]:
    # A draw depends on the high bits, so the bucket uses the low ones.
    return (_hashes(ids) % np.uint64(_BUCKETS)).astype(np.intp)


def _hashes(ids: pa.StringArray) -> Keys:
    """Return Spark's `xxhash64(crc32(id))`: XXH64 of the eight bytes of the id's checksum."""
    encoded = ids.fill_null("").cast(pa.binary()).dictionary_encode()
    keys = np.fromiter(map(zlib.crc32, encoded.dictionary.to_pylist()), np.uint64)
    keys = _rotated(_START ^ _rotated(keys * _P2, 31) * _P1, 27) * _P1 + _P4
    keys = (keys ^ keys >> np.uint64(33)) * _P2
    keys = (keys ^ keys >> np.uint64(29)) * _P3
    return np.asarray((keys ^ keys >> np.uint64(32))[np.asarray(encoded.indices)])


def _rotated(keys: Keys, bits: int) -> Keys:
    return keys << np.uint64(bits) | keys >> np.uint64(64 - bits)
