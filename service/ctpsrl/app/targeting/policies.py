"""Fit, describe, list and delete stored policies."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from ctpsrl.app.catalog.analysis import comparison_data
from ctpsrl.app.catalog.audits import audited_state
from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.catalog.segments import partition_of
from ctpsrl.app.context import Context
from ctpsrl.app.runtime.jobs import finishing
from ctpsrl.app.targeting.erased_names import documents_to_store
from ctpsrl.app.targeting.stored import Description, basis_of, logged_columns
from ctpsrl.domain import limits
from ctpsrl.domain.action_limit import unreachable
from ctpsrl.domain.pagination import Page, PageRequest, utc_datetime
from ctpsrl.domain.policy_settings import PolicyIn
from ctpsrl.domain.queries import Selection
from ctpsrl.inference.targeting.cases import OBSERVATION, UNIT
from ctpsrl.inference.targeting.learning import Learned, Task, learn
from ctpsrl.inference.targeting.policy import Targeting
from ctpsrl.inference.targeting.pricing import Unreachable
from ctpsrl.reports.targeting.records import PolicyView
from ctpsrl.reports.targeting.summary import NO_GAIN_WITHIN_LIMIT, summarise
from ctpsrl.reports.targeting.task import prepare, require_suited, todays_dataset
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.policy_data import PolicyRow


class LoadedPolicy(NamedTuple):
    policy: Targeting
    description: Description


def put_policy(
    context: Context, problem: str, name: str, changes: Mapping[str, Any]
) -> tuple[PolicyView, bool]:
    """Fit a policy to the present logs, and store it. Return it, and whether it is new."""
    with context.storage.read() as tx:
        last_tombstone = tx.erasures.last(tx.problems.require(problem).id)
    state = audited_state(context, problem)
    # The work goes on if the caller's proxy gives up, so that a retry finds the policy stored.
    with finishing(context.fitting_policies[state.problem_id, name]):
        with context.storage.read() as tx:
            row = tx.policies.find(state.problem_id, name)
            _require_room(tx, state, row)
        old = row and Description.from_bytes(row.description)
        kept = {key: getattr(old.summary, key) for key in PolicyIn.model_fields} if old else {}
        settings = PolicyIn.model_validate(kept | dict(changes))
        require_suited(problem, state.problem, settings)
        is_new = row is None
        if (
            not old
            or settings.model_dump() != kept
            or old.basis != basis_of(state, settings.datasets)
        ):
            fitted = _fit(context, state, settings)

            def store(tx: Transaction) -> PolicyRow:
                tx.problems.lock(problem, state.problem_id)
                documents = documents_to_store(tx, state.problem_id, last_tombstone, *fitted)
                return tx.policies.save(state.problem_id, name, *documents)

            row = context.storage.write(store)
    assert row is not None
    return _view(context, context.catalog.state_named(problem), row), is_new


def _require_room(tx: Transaction, state: ProblemState, row: PolicyRow | None) -> None:
    if row is None:
        count = len(tx.policies.listed(state.problem_id, 0, limits.POLICIES)) + 1
        limits.require_within("The number of policies", count, limits.POLICIES, "Delete some.")


def _fit(context: Context, state: ProblemState, settings: PolicyIn) -> LoadedPolicy:
    partition = partition_of(context, state, settings.datasets, None)
    data = comparison_data(context, state, Selection(datasets=settings.datasets), partition, True)
    task, holdout = prepare(data, settings)
    learned = context.offload(_learn, task, settings)
    policy, summary = summarise(data, settings, task, learned)
    basis, today = basis_of(state, settings.datasets), data.datasets[todays_dataset(data)].name
    return LoadedPolicy(policy, Description(summary, holdout, basis, today, time.time()))


def _learn(task: Task, settings: PolicyIn) -> Learned:
    """Only a refusal comes back from a worker process as it is."""
    try:
        return learn(task)
    except Unreachable as failure:
        assert settings.limit is not None
        reason = "some observations have no other action available"
        raise unreachable(
            settings.limit, failure.least, reason if task.today is None else NO_GAIN_WITHIN_LIMIT
        ) from None


def _view(context: Context, state: ProblemState, row: PolicyRow) -> PolicyView:
    stored = Description.from_bytes(row.description)
    logged = logged_columns(context, state)
    draws_by_id = UNIT in stored.summary.columns and UNIT not in state.problem.feature_names
    return PolicyView(
        **vars(stored.summary),
        name=row.name,
        observation_columns=logged[OBSERVATION],
        unit_columns=logged[UNIT] if draws_by_id else [],
        out_of_date=stored.basis != basis_of(state, stored.summary.datasets),
        fitting=context.fitting_policies[state.problem_id, row.name].locked(),
        created_at=utc_datetime(row.created_at),
        fitted_at=utc_datetime(stored.fitted_at),
    )


def get_policy(context: Context, problem: str, name: str) -> PolicyView:
    state = context.catalog.state_named(problem)
    with context.storage.read() as tx:
        row = tx.policies.require(state.problem_id, problem, name)
    return _view(context, state, row)


def list_policies(context: Context, problem: str, page: PageRequest) -> Page[PolicyView]:
    state = context.catalog.state_named(problem)
    with context.storage.read() as tx:
        rows = tx.policies.listed(state.problem_id, page.after, page.limit + 1)
    rows, cursor = page.of_rows(rows, lambda row: row.id, lambda row: len(row.description))
    return Page([_view(context, state, row) for row in rows], cursor)


def delete_policy(context: Context, problem: str, name: str) -> None:
    def work(tx: Transaction) -> None:
        problem_id = tx.problems.require(problem, lock=True).id
        tx.policies.delete(tx.policies.require(problem_id, problem, name).id)

    context.storage.write(work)


def load_policy(context: Context, problem: str, name: str) -> LoadedPolicy:
    """Return a stored policy, ready to be evaluated."""
    with context.storage.read() as tx:
        row = tx.policies.require(tx.problems.require(problem).id, problem, name)
        key = "policy", row.id, row.revision
        if isinstance(cached := context.fits.get(key), LoadedPolicy):
            return cached
        content = tx.policies.content(row.id)
    loaded = LoadedPolicy(Targeting.from_bytes(content), Description.from_bytes(row.description))
    context.fits.put(key, loaded)
    return loaded
