"""Versions of a problem's intersected bounds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from ctpsrl.domain.declaration import UNUSED_VERSIONS_KEPT
from ctpsrl.domain.problem import Shape
from ctpsrl.inference.bounds import UPPER_CELL, Bounds, Evidence, bounds_as_cells, bounds_of_cells
from ctpsrl.inference.counts import CELL, Counts
from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.tables import agents, bounds, decisions, problems

_CELL_COLUMNS = {"lower_cells": CELL, "conflict_cells": CELL, "upper_cells": UPPER_CELL}
# Smaller bounds are always stored whole.
_MANY_PAIRS = 1000
# A replica may serve a version for a moment after the agent has left it.
_MARGIN_SECONDS = 600


@dataclass(frozen=True)
class StoredBounds:
    version: int
    dataset_names: list[str]
    confidence: float
    served: bool
    bounds: Bounds


def _cells(columns: Mapping[str, Any]) -> list[Counts]:
    return [np.frombuffer(columns[name] or b"", kind) for name, kind in _CELL_COLUMNS.items()]


def _observations(cells: Counts) -> NDArray[np.int32]:
    return np.asarray((cells if cells.dtype == CELL else cells["cell"])["observation"])


def find(
    connection: sa.Connection, problem_id: int, shape: Shape, **equal: object
) -> StoredBounds | None:
    query = sa.select(bounds).filter_by(problem_id=problem_id, **equal)
    if (row := connection.execute(query).first()) is None:
        return None
    parts = _cells(row._asdict())
    if row.base_version is not None:
        base = sa.select(bounds).filter_by(problem_id=problem_id, version=row.base_version)
        parts = [
            np.concatenate([earlier[~np.isin(_observations(earlier), row.replaced)], own])
            for earlier, own in zip(
                _cells(connection.execute(base).one()._asdict()), parts, strict=True
            )
        ]
    tables = bounds_of_cells(shape, *parts)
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


def base_for(
    connection: sa.Connection, problem_id: int, evidence: Evidence
) -> dict[str, Any] | None:
    """The latest whole version from the same datasets."""
    if evidence.shape.pairs < _MANY_PAIRS:
        return None
    own = bounds.c.problem_id == problem_id
    whole = own, bounds.c.base_version.is_(None), bounds.c.confidence == evidence.confidence
    latest = sa.select(bounds.c.version, bounds.c.dataset_names).where(*whole)
    for version, names in connection.execute(
        latest.order_by(bounds.c.version.desc()).limit(16)
    ).all():
        if names == [dataset.name for dataset in evidence.datasets]:
            return (
                connection.execute(sa.select(bounds).where(own, bounds.c.version == version))
                .one()
                ._asdict()
            )
    return None


def difference(
    base: Mapping[str, Any], columns: Mapping[str, Any], shape: Shape
) -> dict[str, Any] | None:
    """The columns to store in place of the whole, unless a new base is due. With a base for every
    sqrt(2 n) of n observations that change, the bases and the differences take the same room."""
    changed: set[int] = set()
    for earlier, later in zip(_cells(base), _cells(columns), strict=True):
        as_bytes = f"V{later.itemsize}"
        differing = np.setxor1d(earlier.view(as_bytes), later.view(as_bytes))
        changed.update(_observations(differing.view(later.dtype)).tolist())
    if len(changed) ** 2 > 2 * shape.observations:
        return None
    replaced = sorted(changed)
    own = (each[np.isin(_observations(each), replaced)].tobytes() for each in _cells(columns))
    return dict(zip(_CELL_COLUMNS, own, strict=True)) | {
        "base_version": base["version"],
        "replaced": replaced,
    }


def take_up(connection: sa.Connection, problem_id: int, version: int) -> bool:
    """For an agent that begins to serve from a version. False if that has been removed."""
    same = bounds.c.problem_id == problem_id, bounds.c.version == version
    connection.execute(
        bounds.update().where(*same, bounds.c.left_at.is_not(None)).values(left_at=None)
    )
    return connection.scalar(sa.select(bounds.c.version).where(*same)) is not None


def keep(
    connection: sa.Connection,
    problem_id: int,
    fingerprint: str,
    columns: dict[str, object],
    difference: dict[str, Any] | None,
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
    if difference and connection.scalar(
        sa.select(bounds.c.version).where(own, bounds.c.version == difference["base_version"])
    ):
        columns = columns | difference
    identity = {"problem_id": problem_id, "version": added, "fingerprint": fingerprint}
    connection.execute(
        bounds.insert().values(created_at=Now()), {**identity, **columns, "served": served}
    )
    _drop_unused(connection, problem_id, added - UNUSED_VERSIONS_KEPT)
    return added


def _drop_unused(connection: sa.Connection, problem_id: int, up_to: int) -> None:
    """One that was served goes once every decision that is kept is too young to name it."""
    outdated = bounds.c.problem_id == problem_id, bounds.c.version <= up_to
    live = agents.c.problem_id == problem_id, agents.c.name.is_not(None)
    is_current = sa.exists().where(*live, agents.c.bounds_version == bounds.c.version)
    newly_left = bounds.c.served, bounds.c.left_at.is_(None), ~is_current
    connection.execute(bounds.update().where(*outdated, *newly_left).values(left_at=Now()))

    own = decisions.c.agent_id == agents.c.id, sa.text("decisions.number > 0")
    first = sa.select(decisions.c.decided_at).where(*own).order_by(decisions.c.number).limit(1)
    # An episode goes on with the bounds that it began with.
    lasts = sa.case(
        (problems.c.horizon > 1, agents.c.settings["episode_timeout"].as_float()), else_=0
    )
    began = sa.func.coalesce(first.scalar_subquery(), Now()) - lasts
    oldest = sa.select(sa.func.coalesce(sa.func.min(began), Now())).join_from(agents, problems)
    is_past = (
        bounds.c.left_at < connection.execute(oldest.where(*live)).scalar_one() - _MARGIN_SECONDS
    )

    others = bounds.alias()
    bases = sa.select(others.c.base_version).where(
        others.c.problem_id == problem_id, others.c.base_version.is_not(None)
    )
    unused = ~bounds.c.served | is_past, ~is_current, bounds.c.version.not_in(bases)
    connection.execute(bounds.delete().where(*outdated, *unused))
