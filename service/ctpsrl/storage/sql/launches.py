"""The totals of launches in SQL."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

import orjson
import sqlalchemy as sa

from ctpsrl.inference.lift import UnitTotals
from ctpsrl.storage.agent_data import Launches, LaunchPart, T
from ctpsrl.storage.sql.dialect import BulkLookup, BulkWrite
from ctpsrl.storage.sql.repository import SqlRepository
from ctpsrl.storage.sql.tables import launches, unit_totals

_PART = BulkLookup(launches, "part")
_SAVE_PART = BulkWrite(launches, replace=["content"])
_UNITS = BulkLookup(unit_totals, "unit")
_METRIC_SUMS = attrgetter(*(each.name for each in fields(UnitTotals)[:-2]))
_SAVE_UNITS = BulkWrite(unit_totals, replace=unit_totals.columns.keys()[2:])


@dataclass
class _PartRow:
    part: str
    content: str


@dataclass
class _UnitRow:
    unit: int
    assigned: float
    assigned_return: float
    spread: float
    spread_return: float
    shadowed: float
    details: str | None


def _row(key: int, unit: UnitTotals) -> _UnitRow:
    details = None
    if unit.is_enrolled:
        metrics = list(map(_METRIC_SUMS, unit.metrics))
        details = orjson.dumps([unit.assigned_covariate, unit.spread_covariate, metrics]).decode()
    sums = unit.assigned, unit.assigned_return, unit.spread, unit.spread_return, unit.shadowed
    return _UnitRow(key, *sums, details)


def _unit(row: Any) -> UnitTotals:
    unit = UnitTotals(*row[1:-1])
    if row[-1] is not None:
        unit.assigned_covariate, unit.spread_covariate, metrics = orjson.loads(row[-1])
        unit.is_enrolled, unit.metrics = True, tuple(UnitTotals(*each) for each in metrics)
    return unit


class SqlLaunches(SqlRepository, Launches):
    def read(self, agent_id: int, part: LaunchPart[T]) -> T:
        rows = _PART(self._connection, agent_id, [(part.name,)])
        return part.form.validate_json(rows[0][1] if rows else part.empty)

    def write(self, agent_id: int, part: LaunchPart[T], value: T) -> None:
        row = _PartRow(part.name, part.form.dump_json(value).decode())
        _SAVE_PART(self._connection, agent_id, [row])

    def units(self, agent_id: int, keys: Collection[int] | None = None) -> dict[int, UnitTotals]:
        if keys is None:
            every = sa.select(*unit_totals.c[1:]).where(unit_totals.c.agent_id == agent_id)
            return {row[0]: _unit(row) for row in self._connection.execute(every)}
        rows = _UNITS(self._connection, agent_id, ((key,) for key in keys))
        return {row[0]: _unit(row) for row in rows}

    def save_units(self, agent_id: int, totals: Mapping[int, UnitTotals]) -> None:
        rows = [_row(key, each) for key, each in totals.items()]
        _SAVE_UNITS(self._connection, agent_id, rows)

    def erase_units(self, agent_id: int, keys: Collection[int] | None) -> None:
        delete = unit_totals.delete().where(unit_totals.c.agent_id == agent_id)
        self._connection.execute(
            delete if keys is None else delete.where(unit_totals.c.unit.in_(keys))
        )
