"""Free the space of deleted and withdrawn data, in steps too short to delay decisions.

Each function that looks for work only reads, and returns one step or None. It is safe for two
replicas to run the same step at once.
"""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from ctpsrl.storage.sql import tables as t
from ctpsrl.storage.sql.database import Work
from ctpsrl.storage.sql.dialect import Now

# A staged upload that has been inactive for this long was left by a process that died.
_ABANDONED_SECONDS = 3600
_SMALL_ROWS = 2000
_LARGE_ROWS = 8
_UNFINISHED = sa.text("uploads.state <> 'stored'")

_Children = Sequence[tuple[sa.Column[int], int]]


def _delete_some(connection: sa.Connection, parent: sa.Column[int], owner: int, most: int) -> bool:
    key = parent.table.primary_key.columns
    some = sa.select(*key).where(parent == owner).limit(most)
    connection.execute(parent.table.delete().where(sa.tuple_(*key).in_(some)))
    return bool(connection.scalar(sa.select(sa.exists().where(parent == owner))))


def _removal(
    connection: sa.Connection,
    table: sa.Table,
    children: _Children,
    *conditions: sa.ColumnElement[bool] | sa.TextClause,
) -> Work[None] | None:
    owner = connection.scalar(sa.select(table.c.id).where(*conditions).limit(1))
    if owner is None:
        return None

    def step(connection: sa.Connection) -> None:
        # If the row is locked, another replica is already doing this work.
        own_row = sa.select(table.c.id).where(table.c.id == owner)
        if connection.scalar(own_row.with_for_update(skip_locked=True)) is None:
            return
        if not any(_delete_some(connection, parent, owner, most) for parent, most in children):
            connection.execute(table.delete().where(table.c.id == owner))

    return step


def _abandoned_uploads(connection: sa.Connection) -> Work[object] | None:
    abandoned = (
        _UNFINISHED,
        t.uploads.c.state == "staged",
        t.uploads.c.created_at < Now() - _ABANDONED_SECONDS,
    )
    if connection.scalar(sa.select(t.uploads.c.id).where(*abandoned).limit(1)) is None:
        return None
    withdraw = t.uploads.update().where(*abandoned).values(state="withdrawn")
    return lambda connection: connection.execute(withdraw)


def _detached_parts(connection: sa.Connection) -> Work[None] | None:
    tables = t.log_chunks, t.log_counts, t.log_states, t.log_origins
    children = [(table.c.part_id, _LARGE_ROWS) for table in tables]
    children.append((t.log_index.c.part_id, _SMALL_ROWS))
    given_up = sa.exists().where(
        t.uploads.c.id == t.log_parts.c.upload_id, t.uploads.c.state != "staged"
    )
    return _removal(connection, t.log_parts, children, t.log_parts.c.dataset_id.is_(None), given_up)


def _withdrawn_uploads(connection: sa.Connection) -> Work[None] | None:
    emptied = ~sa.exists().where(t.log_parts.c.upload_id == t.uploads.c.id)
    withdrawn = t.uploads.c.state == "withdrawn"
    return _removal(connection, t.uploads, [], _UNFINISHED, withdrawn, emptied)


def _deleted_agents(connection: sa.Connection) -> Work[None] | None:
    small = (
        t.decisions,
        t.episodes,
        t.live_counts,
        t.masks,
        t.releases,
        t.feature_models,
        t.launches,
        t.unit_totals,
        t.watches,
    )
    children = [*((table.c.agent_id, _SMALL_ROWS) for table in small), (t.policies.c.agent_id, 100)]
    return _removal(connection, t.agents, children, t.agents.c.name.is_(None))


def _deleted_problems(connection: sa.Connection) -> Work[None] | None:
    emptied = [
        ~sa.exists().where(table.c.problem_id == t.problems.c.id) for table in (t.agents, t.uploads)
    ]
    children = [(t.bounds.c.problem_id, _LARGE_ROWS), (t.tombstones.c.problem_id, _SMALL_ROWS)]
    return _removal(connection, t.problems, children, t.problems.c.name.is_(None), *emptied)


FINDERS: Sequence[Callable[[sa.Connection], Work[object] | None]] = (
    _abandoned_uploads,
    _detached_parts,
    _withdrawn_uploads,
    _deleted_agents,
    _deleted_problems,
)
