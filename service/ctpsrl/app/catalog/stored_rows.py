"""Access to a dataset's stored rows, for work that reads them more than once.

Every upload keeps all its rows. If several uploads have the same row, only one copy counts, and
the others are hidden from everything but erasure.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.domain.errors import Unavailable
from ctpsrl.ingest.stored import chunks
from ctpsrl.ingest.stored.sampled_chunks import SampledChunks
from ctpsrl.storage.base import Storage
from ctpsrl.storage.records import ChunkAddress, DatasetRow

States = NDArray[np.uint8]
# A row counts, has given way to a later copy, or has never counted because an earlier copy does.
COUNTED, SUPERSEDED, REDUNDANT = range(3)


def unpack_states(data: bytes) -> States:
    return np.frombuffer(zlib.decompress(data), np.uint8).copy()


def unpack_origins(part_id: int, packed: bytes | None, size: int) -> NDArray[np.uint64]:
    """Return the part and position at which each of a part's `size` rows was first stored."""
    if not packed:
        return np.arange(part_id << 32, (part_id << 32) + size, dtype=np.uint64)
    origins = np.frombuffer(pa.decompress(packed, 8 * size, "zstd"), np.uint64)
    np.cumsum(origins, out=origins)
    own = np.flatnonzero(origins == 0)
    origins[own] = own + (part_id << 32)
    return origins


@dataclass(frozen=True)
class PartChunks:
    """The chunks of what one upload gave to one dataset, fetched one at a time on every pass.

    If the packed `states` of its rows are given, only the rows that count are included.
    """

    storage: Storage
    addresses: Sequence[ChunkAddress]
    states: bytes | None = None

    def __iter__(self) -> Iterator[bytes]:
        if self.states is None:
            return self._fetch()
        return chunks.filtered(self._fetch(), unpack_states(self.states) == COUNTED)

    def _fetch(self) -> Iterator[bytes]:
        for address in self.addresses:
            with self.storage.read() as tx:
                data = tx.uploads.chunk(address)
            if data is None:
                raise logs_changed()
            yield data


def by_part(addresses: Iterable[ChunkAddress]) -> dict[int, list[ChunkAddress]]:
    return {part: list(own) for part, own in groupby(addresses, lambda each: each.part_id)}


def chunks_by_upload(
    storage: Storage,
    dataset: DatasetRow,
    after: DatasetRow | None = None,
    *,
    summarised: bool = False,
) -> list[Iterable[bytes]]:
    """Return the rows that counted at the dataset's revision, as the chunks of each upload.

    With `after`, the uploads up to that earlier revision are left out. If the dataset was sampled,
    these are the rows of its sample. A caller that reads no features, units, times or episodes can
    ask for the `summarised` rows too, and then gets every decision.
    """
    revisions = range(after.revision + 1 if after else 0, dataset.revision + 1)
    with storage.read() as tx:
        now = tx.datasets.of_problem(dataset.problem_id).get(dataset.name)
        if not now or now.id != dataset.id or now.shrunk_revision > dataset.revision:
            raise logs_changed()
        parts = by_part(tx.uploads.chunk_addresses([dataset.id], revisions))
        states = tx.uploads.row_states([dataset.id])
        stored = {part: PartChunks(storage, own, states.get(part)) for part, own in parts.items()}
        if summarised or dataset.sampling_rate == 1:
            return list(stored.values())
        seeds = {part.id: part.revision for part in tx.uploads.parts(dataset.id)}
        rate, horizon = dataset.sampling_rate, tx.problems.spec(dataset.problem_id).horizon
    return [SampledChunks(own, rate, horizon, seeds[part]) for part, own in stored.items()]


def logs_changed() -> Unavailable:
    return Unavailable("logs_changed", "The logs changed while they were being read. Try again.")
