"""Access to a dataset's stored rows, for work that reads them more than once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from ctpsrl.domain.errors import Unavailable
from ctpsrl.storage.base import Storage
from ctpsrl.storage.records import ChunkAddress, DatasetRow


def chunks_by_upload(
    storage: Storage, dataset: DatasetRow, after: DatasetRow | None = None
) -> list[Iterable[bytes]]:
    """Return the chunks of each upload that the dataset had at its revision.

    With `after`, the uploads up to that earlier revision are left out. Every pass over the result
    fetches the chunks one at a time, and holds no transaction in between.
    """
    revisions = range(after.revision + 1 if after else 0, dataset.revision + 1)
    with storage.read() as tx:
        now = tx.datasets.of_problem(dataset.problem_id).get(dataset.name)
        if not now or now.id != dataset.id or now.shrunk_revision > dataset.revision:
            raise _withdrawn()
        addresses = tx.uploads.chunk_addresses([dataset.id], revisions)
    return [_Chunks(storage, list(own)) for _, own in groupby(addresses, lambda each: each.part_id)]


def _withdrawn() -> Unavailable:
    return Unavailable("logs_changed", "A log was withdrawn while its rows were read. Try again.")


@dataclass(frozen=True)
class _Chunks:
    storage: Storage
    addresses: list[ChunkAddress]

    def __iter__(self) -> Iterator[bytes]:
        for address in self.addresses:
            with self.storage.read() as tx:
                data = tx.uploads.chunk(address)
            if data is None:
                raise _withdrawn()
            yield data
