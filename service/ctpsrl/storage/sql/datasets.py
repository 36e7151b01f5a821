"""Queries on datasets. Writers hold the problem's lock."""

from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from ctpsrl.inference.counts import CELL, Counts
from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.tables import datasets, log_counts, log_parts, uploads


@dataclass(frozen=True)
class DatasetRow:
    id: int
    problem_id: int
    name: str
    confounded: bool
    rows: int
    uploads: int
    revision: int
    shrunk_revision: int
    created_at: float
    gamma: float | None

    @property
    def state(self) -> tuple[object, ...]:
        """All that its bounds depend on. Stored fingerprints are made of it, so it is longer only
        where there is a `gamma`."""
        return self.id, self.revision, self.confounded, *([self.gamma] if self.gamma else [])

    def only_grew(self, earlier: "DatasetRow", share: float) -> bool:
        """By at most that share of its lines."""
        is_alike = (self.id, self.confounded, self.gamma) == (
            earlier.id,
            earlier.confounded,
            earlier.gamma,
        )
        return (
            is_alike
            and self.shrunk_revision <= earlier.revision
            and self.rows <= earlier.rows * (1 + share)
        )


def of_problem(connection: sa.Connection, problem_id: int) -> dict[str, DatasetRow]:
    query = sa.select(datasets).where(datasets.c.problem_id == problem_id).order_by(datasets.c.id)
    return {row.name: DatasetRow(*row) for row in connection.execute(query)}


def create(connection: sa.Connection, problem_id: int, name: str) -> DatasetRow:
    insert = datasets.insert().values(
        problem_id=problem_id,
        name=name,
        confounded=True,
        rows=0,
        uploads=0,
        revision=0,
        shrunk_revision=0,
        created_at=Now(),
    )
    return DatasetRow(**connection.execute(insert.returning(datasets)).one()._asdict())


def declare(
    connection: sa.Connection, dataset_id: int, confounded: bool, gamma: float | None
) -> DatasetRow:
    update = datasets.update().where(datasets.c.id == dataset_id)
    update = update.values(confounded=confounded, gamma=gamma)
    return DatasetRow(**connection.execute(update.returning(datasets)).one()._asdict())


def attach(connection: sa.Connection, dataset: DatasetRow, part_id: int, rows: int) -> None:
    revision = dataset.revision + 1
    part = log_parts.update().where(log_parts.c.id == part_id)
    connection.execute(part.values(dataset_id=dataset.id, dataset_revision=revision))
    connection.execute(
        datasets.update()
        .where(datasets.c.id == dataset.id)
        .values(rows=dataset.rows + rows, uploads=dataset.uploads + 1, revision=revision)
    )


def detach_upload(connection: sa.Connection, upload_id: int) -> None:
    attached = (log_parts.c.upload_id == upload_id, log_parts.c.dataset_id.is_not(None))
    parts = connection.execute(sa.select(log_parts.c.dataset_id, log_parts.c.rows).where(*attached))
    for dataset_id, rows in parts.all():
        connection.execute(
            datasets.update()
            .where(datasets.c.id == dataset_id)
            .values(
                rows=datasets.c.rows - rows,
                uploads=datasets.c.uploads - 1,
                revision=datasets.c.revision + 1,
                shrunk_revision=datasets.c.revision + 1,
            )
        )
    connection.execute(log_parts.update().where(*attached).values(dataset_id=None))


def note_rewritten(connection: sa.Connection, problem_id: int, name: str) -> None:
    """What was made from its lines must be made again."""
    own, later = (
        (datasets.c.problem_id == problem_id, datasets.c.name == name),
        datasets.c.revision + 1,
    )
    connection.execute(datasets.update().where(*own).values(revision=later, shrunk_revision=later))


def delete(connection: sa.Connection, dataset_id: int) -> None:
    """Removes the dataset, and withdraws the uploads that gave lines to no other."""
    inside = log_parts.c.dataset_id == dataset_id
    other = log_parts.alias()
    shared = sa.exists().where(other.c.upload_id == uploads.c.id, other.c.dataset_id != dataset_id)
    connection.execute(
        uploads.update()
        .where(uploads.c.id.in_(sa.select(log_parts.c.upload_id).where(inside)), ~shared)
        .values(state="withdrawn", idempotency_key=None)
    )
    connection.execute(log_parts.update().where(inside).values(dataset_id=None))
    connection.execute(datasets.delete().where(datasets.c.id == dataset_id))


def counts_since(connection: sa.Connection, dataset_id: int, revision: int) -> Counts:
    """The cells of the parts added after `revision`, in the order of their arrival, not summed."""
    query = (
        sa.select(log_counts.c.cells)
        .join(log_parts)
        .where(log_parts.c.dataset_id == dataset_id, log_parts.c.dataset_revision > revision)
        .order_by(log_parts.c.dataset_revision)
    )
    return np.frombuffer(b"".join(connection.scalars(query)), CELL)
