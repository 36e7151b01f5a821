"""Versions of a problem's intersected bounds."""

from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from ctpsrl.causal.bounds import UPPER_CELL, Bounds, Evidence, bounds_as_cells, bounds_of_cells
from ctpsrl.causal.counts import (
    CELL,
)
from ctpsrl.declaration import UNUSED_VERSIONS_KEPT
from ctpsrl.problem import Shape
from ctpsrl.store.dialect import Now
from ctpsrl.store.tables import bounds, problems


@dataclass(frozen=True)
class StoredBounds:
    version: int
    dataset_names: list[str]
    confidence: float
    served: bool
    bounds: Bounds


def find(
    connection: sa.Connection, problem_id: int, shape: Shape, **equal: object
) -> StoredBounds | None:
    query = sa.select(bounds).filter_by(problem_id=problem_id, **equal)
    if (row := connection.execute(query).first()) is None:
        return None
    lower = np.frombuffer(row.lower_cells, CELL)
    conflicts = np.frombuffer(row.conflict_cells, CELL)
    uppers = np.frombuffer(row.upper_cells or b"", UPPER_CELL)
    tables = bounds_of_cells(shape, lower, conflicts, uppers)
    return StoredBounds(row.version, row.dataset_names, row.confidence, row.served, tables)


def terms(
    connection: sa.Connection, problem_id: int, version: int
) -> tuple[object, list[float] | None]:
    """The segments that a version is by, as data, and its range if that had been widened."""
    query = sa.select(bounds.c.segments, bounds.c.reward_range)
    row = connection.execute(query.filter_by(problem_id=problem_id, version=version)).first()
    return (row.segments, row.reward_range) if row else (None, None)


def encode(evidence: Evidence) -> dict[str, object]:
    """The columns that hold these bounds. Made before the transaction, which stays short."""
    lower, conflicts, uppers = bounds_as_cells(evidence)
    return {
        "dataset_names": [dataset.name for dataset in evidence.datasets],
        "confidence": evidence.confidence,
        "conflict_count": len(conflicts),
        "lower_cells": lower.tobytes(),
        "conflict_cells": conflicts.tobytes(),
        "upper_cells": uppers.tobytes(),
    }


def keep(
    connection: sa.Connection,
    problem_id: int,
    fingerprint: str,
    columns: dict[str, object],
    served: bool,
) -> int:
    """The version with this fingerprint, added if it is new. The caller locks the problem."""
    own = bounds.c.problem_id == problem_id
    same = (own, bounds.c.fingerprint == fingerprint)
    version: int | None = connection.scalar(sa.select(bounds.c.version).where(*same))
    if version is not None:
        if served:
            connection.execute(bounds.update().where(*same, ~bounds.c.served).values(served=True))
        return version

    added: int = connection.execute(
        problems.update()
        .where(problems.c.id == problem_id)
        .values(last_bounds_version=problems.c.last_bounds_version + 1)
        .returning(problems.c.last_bounds_version)
    ).scalar_one()
    identity = {"problem_id": problem_id, "version": added, "fingerprint": fingerprint}
    connection.execute(
        bounds.insert().values(created_at=Now()), {**identity, **columns, "served": served}
    )
    outdated = bounds.c.version <= added - UNUSED_VERSIONS_KEPT
    connection.execute(bounds.delete().where(own, outdated, ~bounds.c.served))
    return added
