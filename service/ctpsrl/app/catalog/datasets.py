"""Declare, list and delete datasets."""

from ctpsrl.app.catalog.audits import audit_after_change, dataset_warnings
from ctpsrl.app.context import Context
from ctpsrl.domain.declaration import (
    DatasetChange,
    DatasetView,
    dataset_not_found,
    require_room_for_datasets,
    require_unused,
)
from ctpsrl.domain.pagination import Page, PageRequest, utc_datetime
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import DatasetRow


def _view(row: DatasetRow, warnings: list[str]) -> DatasetView:
    created_at = utc_datetime(row.created_at)
    return DatasetView(
        row.name, row.confounded, row.gamma, row.rows, row.uploads, created_at, warnings
    )


def require_dataset(tx: Transaction, problem_id: int, name: str) -> DatasetRow:
    if found := tx.datasets.of_problem(problem_id).get(name):
        return found
    raise dataset_not_found(name)


def ensure_datasets(tx: Transaction, problem_id: int, names: list[str]) -> dict[str, DatasetRow]:
    """Create any of the named datasets that are missing, and return all the problem's datasets."""
    rows = tx.datasets.of_problem(problem_id)
    new = [name for name in names if name not in rows]
    require_room_for_datasets(len(rows) + len(new))
    return rows | {name: tx.datasets.create(problem_id, name) for name in new}


def put_dataset(
    context: Context, problem: str, name: str, change: DatasetChange
) -> tuple[DatasetView, bool]:
    """Create or change a dataset. Return it, and whether it is new."""

    def work(tx: Transaction) -> tuple[DatasetRow, bool]:
        problem_id = tx.problems.require(problem, lock=True).id
        old = tx.datasets.of_problem(problem_id).get(name)
        declared = change.applied(name, *((old.confounded, old.gamma) if old else (True, None)))
        row = tx.datasets.declare(ensure_datasets(tx, problem_id, [name])[name].id, *declared)
        tx.problems.revise(problem_id)
        return row, old is None

    row, is_new = context.storage.write(work)
    audit_after_change(context, problem)
    return _view(row, dataset_warnings(context, problem, [name])), is_new


def get_dataset(context: Context, problem: str, name: str) -> DatasetView:
    with context.storage.read() as tx:
        row = require_dataset(tx, tx.problems.require(problem).id, name)
    return _view(row, dataset_warnings(context, problem, [name]))


def list_datasets(context: Context, problem: str, page: PageRequest) -> Page[DatasetView]:
    with context.storage.read() as tx:
        owner = tx.problems.require(problem)
        spec = context.catalog.problem(tx, owner.id, owner.revision)
        rows = tx.datasets.of_problem(owner.id)
    later = [row for row in rows.values() if row.id > page.after]
    shown, cursor = page.of_rows(later, lambda row: row.id)
    return Page([_view(row, row.warnings(spec)) for row in shown], cursor)


def delete_dataset(context: Context, problem: str, name: str) -> None:
    """Delete a dataset with its rows, unless an agent's settings name it."""

    def work(tx: Transaction) -> None:
        problem_id = tx.problems.require(problem, lock=True).id
        row, agents = require_dataset(tx, problem_id, name), tx.agents.of_problem(problem_id)
        require_unused(name, {agent.name: agent.settings.named_datasets for agent in agents})
        tx.datasets.delete(row.id)
        tx.problems.revise(problem_id)

    context.storage.write(work)
