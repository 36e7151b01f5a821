"""Queries on launches. Writers hold the agent's lock."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import sqlalchemy as sa
from pydantic import TypeAdapter

from ctpsrl.agent.launch.totals import Launch, Point, Totals, TrafficEvent
from ctpsrl.inference.lift import UnitTotals
from ctpsrl.storage.sql.dialect import BulkLookup, BulkWrite
from ctpsrl.storage.sql.tables import launches, unit_totals

T = TypeVar("T")


@dataclass(frozen=True)
class Returns:
    """An agent's totals of that name, as they were `at` some time."""

    finished: int
    returned: float
    returned_squares: float
    at: float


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


_PART = BulkLookup(launches, "part")
_SAVE_PART = BulkWrite(launches, replace=["content"])
_UNITS = BulkLookup(unit_totals, "unit")
_SAVE_UNITS = BulkWrite(unit_totals, replace=unit_totals.columns.keys()[2:])


@dataclass(frozen=True)
class Part(Generic[T]):
    """Stored apart, as only the totals change with every outcome."""

    name: str
    form: TypeAdapter[T]
    at_first: str

    def read(self, connection: sa.Connection, agent_id: int) -> T:
        rows = _PART(connection, agent_id, [(self.name,)])
        return self.form.validate_json(rows[0][1] if rows else self.at_first)

    def write(self, connection: sa.Connection, agent_id: int, value: T) -> None:
        _SAVE_PART(connection, agent_id, [_PartRow(self.name, self.form.dump_json(value).decode())])


TOTALS = Part("totals", TypeAdapter(Totals), "{}")
POINTS = Part("points", TypeAdapter(list[Point]), "[]")
CHANGES = Part("changes", TypeAdapter(list[TrafficEvent]), "[]")
RETURNS = Part("returns", TypeAdapter(list[Returns]), "[]")


def without_units(connection: sa.Connection, agent_id: int) -> Launch:
    return Launch(
        TOTALS.read(connection, agent_id),
        POINTS.read(connection, agent_id),
        CHANGES.read(connection, agent_id),
    )


def units(
    connection: sa.Connection, agent_id: int, keys: Collection[int] | None = None
) -> dict[int, UnitTotals]:
    """Those with these keys, or all."""
    if keys is None:
        every = sa.select(*unit_totals.c[1:]).where(unit_totals.c.agent_id == agent_id)
        return {key: UnitTotals(*sums) for key, *sums in connection.execute(every)}
    rows = _UNITS(connection, agent_id, ((key,) for key in keys))
    return {key: UnitTotals(*sums) for key, *sums in rows}


def save_units(connection: sa.Connection, agent_id: int, totals: Mapping[int, UnitTotals]) -> None:
    rows = [
        _UnitRow(key, each.assigned, each.assigned_return, each.spread, each.spread_return)
        for key, each in totals.items()
    ]
    _SAVE_UNITS(connection, agent_id, rows)


def erase_units(connection: sa.Connection, agent_id: int, keys: Collection[int]) -> None:
    own = unit_totals.c.agent_id == agent_id, unit_totals.c.unit.in_(keys)
    connection.execute(unit_totals.delete().where(*own))
