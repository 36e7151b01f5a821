"""Versions of bounds in SQL. A large version is stored as its difference from an earlier one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.bounds import UPPER_CELL
from ctpsrl.inference.counts import CELL, Counts
from ctpsrl.storage.problem_data import BoundsVersions
from ctpsrl.storage.records import UNUSED_VERSIONS_KEPT, BoundsRecord
from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.repository import SqlRepository
from ctpsrl.storage.sql.tables import agents, bounds, decisions, problems

_CELL_COLUMNS = {"lower_cells": CELL, "conflict_cells": CELL, "upper_cells": UPPER_CELL}
# Bounds with fewer pairs are always stored in full.
_LEAST_PAIRS_TO_COMPRESS = 1000
_BASES_SEARCHED = 16
# A replica may serve a version for a moment after the agent has moved on to another.
_GRACE_SECONDS = 600


def _cells(row: Any) -> list[Counts]:
    return [np.frombuffer(getattr(row, name) or b"", kind) for name, kind in _CELL_COLUMNS.items()]


def _columns(cells: Iterable[Counts]) -> dict[str, Any]:
    return {name: each.tobytes() for name, each in zip(_CELL_COLUMNS, cells, strict=True)}


def _observations(cells: Counts) -> NDArray[np.int32]:
    return np.asarray((cells if cells.dtype == CELL else cells["cell"])["observation"])


def _is_version(problem_id: int, version: int) -> sa.ColumnElement[bool]:
    return (bounds.c.problem_id == problem_id) & (bounds.c.version == version)


class SqlBounds(SqlRepository, BoundsVersions):
    def _record(self, problem_id: int, **equal: object) -> BoundsRecord | None:
        query = sa.select(bounds).filter_by(problem_id=problem_id, **equal)
        if (row := self._connection.execute(query).first()) is None:
            return None
        cells = _cells(row)
        if row.base_version and (base := self.get(problem_id, row.base_version)):
            cells = [
                np.concatenate([earlier[~np.isin(_observations(earlier), row.replaced)], own])
                for earlier, own in zip(base.cells, cells, strict=True)
            ]
        basis = row.fingerprint, row.dataset_names, row.confidence
        return BoundsRecord(*basis, cells, row.segments, row.reward_range, row.served, row.version)

    def find(self, problem_id: int, fingerprint: str) -> BoundsRecord | None:
        return self._record(problem_id, fingerprint=fingerprint)

    def get(self, problem_id: int, version: int) -> BoundsRecord | None:
        return self._record(problem_id, version=version)

    def _base_for(self, problem_id: int, record: BoundsRecord) -> BoundsRecord | None:
        """Return the latest version from the same datasets that is stored in full."""
        in_full = (
            sa.select(bounds.c.version, bounds.c.dataset_names)
            .filter_by(problem_id=problem_id, base_version=None, confidence=record.confidence)
            .order_by(bounds.c.version.desc())
        )
        for version, names in self._connection.execute(in_full.limit(_BASES_SEARCHED)).all():
            if names == record.dataset_names:
                return self.get(problem_id, version)
        return None

    def compress(self, problem_id: int, record: BoundsRecord, shape: Shape) -> BoundsRecord:
        is_large = shape.pairs >= _LEAST_PAIRS_TO_COMPRESS
        if not (base := self._base_for(problem_id, record) if is_large else None):
            return record
        changed: set[int] = set()
        for earlier, later in zip(base.cells, record.cells, strict=True):
            as_bytes = f"V{later.itemsize}"
            differing = np.setxor1d(earlier.view(as_bytes), later.view(as_bytes))
            changed.update(_observations(differing.view(later.dtype)).tolist())
        # Starting a new base once sqrt(2 n) of n observations have changed makes the bases and
        # the differences take the same space, which minimises their sum.
        if len(changed) ** 2 > 2 * shape.observations:
            return record
        replaced = sorted(changed)
        own = _columns(each[np.isin(_observations(each), replaced)] for each in record.cells)
        return replace(
            record, difference=own | {"base_version": base.version, "replaced": replaced}
        )

    def add(self, problem_id: int, record: BoundsRecord) -> int:
        connection = self._connection
        same = bounds.c.problem_id == problem_id, bounds.c.fingerprint == record.fingerprint
        version: int | None = connection.scalar(sa.select(bounds.c.version).where(*same))
        if version is not None:
            if record.served:
                mark = bounds.update().where(*same, ~bounds.c.served).values(served=True)
                connection.execute(mark)
            return version
        added: int = connection.execute(
            problems.update()
            .where(problems.c.id == problem_id)
            .values(last_bounds_version=problems.c.last_bounds_version + 1)
            .returning(problems.c.last_bounds_version)
        ).scalar_one()
        cells = record.difference
        if not (cells and self._exists(problem_id, cells["base_version"])):
            cells = _columns(record.cells)
        plain = "fingerprint", "dataset_names", "confidence", "segments", "reward_range", "served"
        row = {name: value for name in plain if (value := getattr(record, name)) is not None}
        row |= {"problem_id": problem_id, "version": added, "conflict_count": len(record.cells[1])}
        connection.execute(bounds.insert().values(created_at=Now()), {**row, **cells})
        self._drop_unused(problem_id, added - UNUSED_VERSIONS_KEPT)
        return added

    def _exists(self, problem_id: int, version: int) -> bool:
        query = sa.select(bounds.c.version).where(_is_version(problem_id, version))
        return self._connection.scalar(query) is not None

    def mark_in_use(self, problem_id: int, version: int) -> bool:
        left = _is_version(problem_id, version), bounds.c.left_at.is_not(None)
        self._connection.execute(bounds.update().where(*left).values(left_at=None))
        return self._exists(problem_id, version)

    def _drop_unused(self, problem_id: int, up_to: int) -> None:
        """Delete old versions, except those that a stored decision or another version may need."""
        execute = self._connection.execute
        outdated = bounds.c.problem_id == problem_id, bounds.c.version <= up_to
        live = agents.c.problem_id == problem_id, agents.c.name.is_not(None)
        is_current = sa.exists().where(*live, agents.c.bounds_version == bounds.c.version)
        newly_left = bounds.c.served, bounds.c.left_at.is_(None), ~is_current
        execute(bounds.update().where(*outdated, *newly_left).values(left_at=Now()))

        own = decisions.c.agent_id == agents.c.id, sa.text("decisions.number > 0")
        first = sa.select(decisions.c.decided_at).where(*own).order_by(decisions.c.number).limit(1)
        # An episode keeps the bounds that it began with until it times out.
        timeout = agents.c.settings["episode_timeout"].as_float()
        longest_episode = sa.case((problems.c.horizon > 1, timeout), else_=0)
        began = sa.func.coalesce(first.scalar_subquery(), Now()) - longest_episode
        oldest = sa.select(sa.func.coalesce(sa.func.min(began), Now())).join_from(agents, problems)
        is_past = bounds.c.left_at < execute(oldest.where(*live)).scalar_one() - _GRACE_SECONDS

        others = bounds.alias()
        bases = sa.select(others.c.base_version).where(
            others.c.problem_id == problem_id, others.c.base_version.is_not(None)
        )
        unused = ~bounds.c.served | is_past, ~is_current, bounds.c.version.not_in(bases)
        execute(bounds.delete().where(*outdated, *unused))
