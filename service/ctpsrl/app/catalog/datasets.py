"""Declaring and deleting datasets."""

import sqlalchemy as sa

from ctpsrl.app.context import Context
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.declaration import (
    DatasetChange,
    DatasetView,
    dataset_not_found,
    require_room_for_datasets,
    require_unused,
)
from ctpsrl.domain.pagination import Page, PageRequest, utc_datetime
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import datasets as dataset_store
from ctpsrl.storage.sql import problems as problem_store
from ctpsrl.storage.sql.datasets import DatasetRow


def _view(row: DatasetRow) -> DatasetView:
    created_at = utc_datetime(row.created_at)
    return DatasetView(row.name, row.confounded, row.gamma, row.rows, row.uploads, created_at)


def require_dataset(connection: sa.Connection, problem_id: int, name: str) -> DatasetRow:
    if found := dataset_store.of_problem(connection, problem_id).get(name):
        return found
    raise dataset_not_found(name)


def ensure_datasets(
    connection: sa.Connection, problem_id: int, names: list[str]
) -> dict[str, DatasetRow]:
    """All the problem's datasets, with these among them. The caller holds the problem's lock."""
    rows = dataset_store.of_problem(connection, problem_id)
    new = [name for name in names if name not in rows]
    require_room_for_datasets(len(rows) + len(new))
    return rows | {name: dataset_store.create(connection, problem_id, name) for name in new}


def put_dataset(
    context: Context, problem: str, name: str, change: DatasetChange
) -> tuple[DatasetView, bool]:
    """The dataset, and whether it is new."""

    def work(connection: sa.Connection) -> tuple[DatasetView, bool]:
        head = problem_store.require(connection, problem, lock=True)
        is_new = name not in dataset_store.of_problem(connection, head.id)
        row = ensure_datasets(connection, head.id, [name])[name]
        declared = change.applied(name, row.confounded, row.gamma)
        row = dataset_store.declare(connection, row.id, *declared)
        problem_store.revise(connection, head.id)
        return _view(row), is_new

    return context.database.write(work)


def get_dataset(context: Context, problem: str, name: str) -> DatasetView:
    with context.database.read() as connection:
        head = problem_store.require(connection, problem)
        return _view(require_dataset(connection, head.id, name))


def list_datasets(context: Context, problem: str, page: PageRequest) -> Page[DatasetView]:
    with context.database.read() as connection:
        rows = dataset_store.of_problem(connection, problem_store.require(connection, problem).id)
    later = [row for row in rows.values() if row.id > page.after]
    shown, cursor = page.of_rows(later, lambda row: row.id)
    return Page([_view(row) for row in shown], cursor)


def delete_dataset(context: Context, problem: str, name: str) -> None:
    def work(connection: sa.Connection) -> None:
        head = problem_store.require(connection, problem, lock=True)
        row = require_dataset(connection, head.id, name)
        agents = agent_store.of_problem(connection, head.id)
        require_unused(
            name, {agent.name: AgentSettings(**agent.settings).named_datasets for agent in agents}
        )
        dataset_store.delete(connection, row.id)
        problem_store.revise(connection, head.id)

    context.database.write(work)
