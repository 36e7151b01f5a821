"""Datasets in SQL."""

from typing import Any

import numpy as np
import sqlalchemy as sa

from ctpsrl.inference.audit.records import Audit
from ctpsrl.inference.counts import CELL, Counts
from ctpsrl.storage.problem_data import Datasets
from ctpsrl.storage.records import DatasetRow, PartRow
from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.repository import SqlRepository
from ctpsrl.storage.sql.tables import datasets, log_counts, log_parts, problems, uploads

_COLUMNS = [each for each in datasets.c if each.name != "effective_cells"]
_SHRUNK = {"revision": datasets.c.revision + 1, "shrunk_revision": datasets.c.revision + 1}


def problems_with_experiments(connection: sa.Connection) -> dict[str, tuple[int, int]]:
    """Return the id and the revision of each problem that has an unconfounded dataset, by name."""
    has_one = sa.exists().where(datasets.c.problem_id == problems.c.id, ~datasets.c.confounded)
    query = sa.select(problems.c.name, problems.c.id, problems.c.revision).where(has_one)
    return {row.name: (row.id, row.revision) for row in connection.execute(query)}


class SqlDatasets(SqlRepository, Datasets):
    def of_problem(self, problem_id: int) -> dict[str, DatasetRow]:
        query = sa.select(*_COLUMNS).filter_by(problem_id=problem_id).order_by(datasets.c.id)
        return {row.name: DatasetRow(*row) for row in self._connection.execute(query)}

    def create(self, problem_id: int, name: str) -> DatasetRow:
        zeros = dict.fromkeys(["rows", "uploads", "revision", "shrunk_revision"], 0)
        insert = datasets.insert().values(
            problem_id=problem_id, name=name, confounded=True, created_at=Now(), **zeros
        )
        return self._row(insert)

    def _row(self, statement: sa.Insert | sa.Update) -> DatasetRow:
        row: Any = self._connection.execute(statement.returning(*_COLUMNS)).one()
        return DatasetRow(*row)

    def _change(self, dataset_id: int, **columns: Any) -> DatasetRow:
        update = datasets.update().where(datasets.c.id == dataset_id).values(**columns)
        return self._row(update)

    def declare(self, dataset_id: int, confounded: bool, gamma: float | None) -> DatasetRow:
        return self._change(dataset_id, confounded=confounded, gamma=gamma)

    def set_audit(self, dataset_id: int, audit: Audit) -> None:
        self._change(dataset_id, audit=audit)

    def set_effective_counts(self, dataset_id: int, counts: Counts | None) -> None:
        self._change(dataset_id, effective_cells=None if counts is None else counts.tobytes())

    def effective_counts(self, dataset_id: int) -> Counts:
        query = sa.select(datasets.c.effective_cells).filter_by(id=dataset_id)
        return np.frombuffer(self._connection.execute(query).scalar_one(), CELL)

    def attach(self, dataset: DatasetRow, part_id: int, rows: int, learned_by: str | None) -> None:
        revision, uploads = dataset.revision + 1, dataset.uploads + 1
        part = log_parts.update().where(log_parts.c.id == part_id)
        attached = part.values(dataset_id=dataset.id, dataset_revision=revision)
        rate = self._connection.scalar(attached.returning(log_parts.c.sampling_rate))
        self._change(
            dataset.id,
            rows=dataset.rows + rows,
            uploads=uploads,
            revision=revision,
            learned_by=learned_by,
            sampling_rate=min(dataset.sampling_rate, rate or 1.0),
        )

    def detach(self, dataset_id: int, part: PartRow) -> None:
        update = log_parts.update().where(log_parts.c.id == part.id)
        self._connection.execute(update.values(dataset_id=None))
        smaller = {"rows": datasets.c.rows - part.rows, "uploads": datasets.c.uploads - 1}
        self._change(dataset_id, **smaller, **_SHRUNK)
        if part.sampling_rate:
            lowest = sa.select(sa.func.min(log_parts.c.sampling_rate))
            rate = self._connection.scalar(lowest.where(log_parts.c.dataset_id == dataset_id))
            self._change(dataset_id, sampling_rate=rate or 1.0)

    def resize(self, dataset_id: int, change: int) -> None:
        self._change(dataset_id, rows=datasets.c.rows + change, **_SHRUNK)

    def mark_features_erased(self, dataset_id: int) -> None:
        revision = datasets.c.revision + 1
        self._change(dataset_id, revision=revision, erased_revision=revision)

    def delete(self, dataset_id: int) -> None:
        inside, other = log_parts.c.dataset_id == dataset_id, log_parts.alias()
        is_shared = sa.exists().where(
            other.c.upload_id == uploads.c.id, other.c.dataset_id != dataset_id
        )
        self._connection.execute(
            uploads.update()
            .where(uploads.c.id.in_(sa.select(log_parts.c.upload_id).where(inside)), ~is_shared)
            .values(state="withdrawn", idempotency_key=None)
        )
        self._connection.execute(log_parts.update().where(inside).values(dataset_id=None))
        self._connection.execute(datasets.delete().where(datasets.c.id == dataset_id))

    def counts_since(self, dataset_id: int, revision: int) -> Counts:
        query = (
            sa.select(log_counts.c.cells)
            .join(log_parts)
            .where(log_parts.c.dataset_id == dataset_id, log_parts.c.dataset_revision > revision)
            .order_by(log_parts.c.dataset_revision)
        )
        return np.frombuffer(b"".join(self._connection.scalars(query)), CELL)
