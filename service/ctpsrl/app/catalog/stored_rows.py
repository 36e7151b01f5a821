"""A dataset's stored lines, for work that reads them more than once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from ctpsrl.domain.errors import Unavailable
from ctpsrl.storage.sql import datasets as dataset_store
from ctpsrl.storage.sql import uploads as upload_store
from ctpsrl.storage.sql.database import Database
from ctpsrl.storage.sql.datasets import DatasetRow


def uploads_of(
    database: Database, dataset: DatasetRow, after: DatasetRow | None = None
) -> list[Iterable[bytes]]:
    """The chunks of each upload that the dataset had at that revision, and `after` an earlier one.
    Each pass fetches them one by one, and holds no transaction in between."""
    revisions = range(after.revision + 1 if after else 0, dataset.revision + 1)
    with database.read() as connection:
        now = dataset_store.of_problem(connection, dataset.problem_id).get(dataset.name)
        if not now or now.id != dataset.id or now.shrunk_revision > dataset.revision:
            raise _withdrawn()
        places = upload_store.chunk_places(connection, [dataset.id], revisions)
    parts = groupby(((part, position) for *_, part, position in places), lambda place: place[0])
    return [_Chunks(database, list(own)) for _, own in parts]


def _withdrawn() -> Unavailable:
    return Unavailable("logs_changed", "A log was withdrawn while its lines were read. Try again.")


@dataclass(frozen=True)
class _Chunks:
    database: Database
    places: list[tuple[int, int]]

    def __iter__(self) -> Iterator[bytes]:
        for part_id, position in self.places:
            with self.database.read() as connection:
                data = upload_store.chunk(connection, part_id, position)
            if data is None:
                raise _withdrawn()
            yield data
