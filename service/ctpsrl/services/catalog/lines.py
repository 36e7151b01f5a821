"""A dataset's stored lines, for work that reads them more than once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from ctpsrl.errors import Conflict
from ctpsrl.store import uploads as upload_store
from ctpsrl.store.database import Database


def dataset_chunks(database: Database, dataset_id: int) -> Iterable[bytes]:
    """The chunks that the dataset has now. Each pass fetches them one by one, and holds no
    transaction in between. It raises `Conflict` if some were removed meanwhile."""
    with database.read() as connection:
        return chunks_seen_by(database, connection, dataset_id)


def chunks_seen_by(
    database: Database, connection: sa.Connection, dataset_id: int
) -> Iterable[bytes]:
    """As `dataset_chunks`, for a caller that reads the dataset's counts in the same snapshot."""
    return _Chunks(database, upload_store.chunk_places(connection, [dataset_id]))


@dataclass(frozen=True)
class _Chunks:
    database: Database
    places: list[tuple[int, str, int, int]]

    def __iter__(self) -> Iterator[bytes]:
        for upload_id, _, part_id, position in self.places:
            with self.database.read() as connection:
                data = upload_store.chunk(connection, part_id, position)
            if data is None:
                detail = f"Upload {upload_id} was withdrawn while its lines were read. Try again."
                raise Conflict("logs_changed", detail)
            yield data
