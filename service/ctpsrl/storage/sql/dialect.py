"""The few statements whose SQL differs between SQLite and PostgreSQL."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement


class Now(FunctionElement[float]):
    """The database's clock, in seconds since 1970: the one clock that all replicas share."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


def _quoted(names: Iterable[str], prefix: str = "") -> str:
    return ", ".join(f'{prefix}"{name}"' for name in names)


class BulkWrite:
    """Insert or update many of an agent's rows with one statement.

    A row is a dataclass with a field for each column except the first, `agent_id`. Where its key
    exists, the columns in `replace` are overwritten and those in `add` are summed. No key may
    occur twice in one call.
    """

    def __init__(self, table: sa.Table, replace: Sequence[str] = (), add: Sequence[str] = ()):
        names = table.columns.keys()[1:]
        changes = [f'"{name}" = excluded."{name}"' for name in replace]
        changes += [f'"{name}" = {table.name}."{name}" + excluded."{name}"' for name in add]
        key = _quoted(table.primary_key.columns.keys())
        conflict = f" ON CONFLICT ({key}) DO UPDATE SET {', '.join(changes)}" if changes else ""
        insert = f"INSERT INTO {table.name} (agent_id, {_quoted(names)})"
        self._values = attrgetter(*names)
        self._sqlite = f"{insert} VALUES (?, {', '.join('?' * len(names))}){conflict}"
        # One JSON parameter costs the driver far less than one parameter per value.
        source = f"json_populate_recordset(NULL::{table.name}, %s::json)"
        self._postgresql = f"{insert} SELECT %s, {_quoted(names)} FROM {source}{conflict}"

    def __call__(self, connection: sa.Connection, agent_id: int, rows: Sequence[Any]) -> None:
        if not rows:
            return
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql(self._sqlite, [(agent_id, *self._values(r)) for r in rows])
        else:
            connection.exec_driver_sql(self._postgresql, (agent_id, orjson.dumps(rows).decode()))


class BulkLookup:
    """Read an agent's rows for many keys, without their first column, `agent_id`.

    The query forces one index probe for each key, whatever the planner's statistics say.
    """

    def __init__(self, table: sa.Table, *key: str):
        columns = _quoted(table.columns.keys()[1:], "t.")
        same = " AND ".join(f"t.{n} = json_extract(k.value, '$[{i}]')" for i, n in enumerate(key))
        self._sqlite = (
            f"SELECT {columns} FROM json_each(?) AS k CROSS JOIN {table.name} AS t"
            f" WHERE t.agent_id = ? AND {same}"
        )
        same = " AND ".join(f"t.{n} = (k->>{i})::{table.c[n].type}" for i, n in enumerate(key))
        self._postgresql = (
            f"SELECT found.* FROM jsonb_array_elements(%s::jsonb) AS k, LATERAL (SELECT {columns}"
            f" FROM {table.name} AS t WHERE t.agent_id = %s AND {same} OFFSET 0) AS found"
        )

    def __call__(
        self, connection: sa.Connection, agent_id: int, keys: Iterable[tuple[Any, ...]]
    ) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        if not (listed := list(keys)):
            return ()
        statement = self._sqlite if connection.dialect.name == "sqlite" else self._postgresql
        parameters = (orjson.dumps(listed).decode(), agent_id)
        return connection.exec_driver_sql(statement, parameters).all()


class BulkLatest:
    """Read an agent's latest rows, by `number`, that meet `condition`, for many keys.

    A key is a value of the text column `key`, followed by the `parameters`, which are given by name
    with their SQL types. The condition has these names in braces, and `{position}` for the function
    that finds one text in another.
    """

    def __init__(self, table: sa.Table, key: str, condition: str = "TRUE", **parameters: str):
        columns, types = _quoted(table.columns.keys()[1:], "t."), {key: "TEXT"} | parameters
        same = f"t.agent_id = ? AND t.{key} = {{{key}}}"
        latest = f"FROM {table.name} AS t WHERE {same} AND ({condition})"
        latest += " ORDER BY t.number DESC LIMIT ?"
        # SQLite has no lateral join.
        self._sqlite = (
            f"SELECT {columns} FROM json_each(?) AS k CROSS JOIN {table.name} AS t"
            f" WHERE t.number IN (SELECT t.number {latest}) AND {same}"
        ).format(
            position="instr", **{n: f"json_extract(k.value, '$[{i}]')" for i, n in enumerate(types)}
        )
        values = {name: f"(k->>{i})::{types[name]}" for i, name in enumerate(types)}
        self._postgresql = (
            "SELECT found.* FROM jsonb_array_elements(?::jsonb) AS k,"
            f" LATERAL (SELECT {columns} {latest.format(position='strpos', **values)}) AS found"
        ).replace("?", "%s")

    def __call__(
        self, connection: sa.Connection, agent_id: int, keys: Iterable[tuple[Any, ...]], most: int
    ) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        if not (listed := list(keys)):
            return ()
        parameters = (orjson.dumps(listed).decode(), agent_id, most)
        if connection.dialect.name == "sqlite":
            return connection.exec_driver_sql(self._sqlite, (*parameters, agent_id)).all()
        return connection.exec_driver_sql(self._postgresql, parameters).all()
