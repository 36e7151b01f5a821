"""Keep the stored audit of each unconfounded dataset up to date.

A call that changes a dataset audits it before it returns, and so does an analysis that finds an
audit out of date. Decisions only read the stored audit.
"""

from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

from ctpsrl.agent.logged_steps import StoredSteps
from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.catalog.stored_rows import chunks_by_upload
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import NotFound, Unavailable
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.audit.examine import audit_log
from ctpsrl.inference.audit.records import Audit, declaration_of
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import Counts, total
from ctpsrl.inference.reward_range import rescaled
from ctpsrl.storage.base import Storage, Transaction
from ctpsrl.storage.records import DatasetRow


def audited_state(context: Context, problem: str) -> ProblemState:
    """Return the problem's present state, after auditing the datasets that have changed."""
    state = context.catalog.state_named(problem)
    if not any(row.needs_audit(state.problem) for row, _ in state.datasets.values()):
        return state
    audit_datasets(context, problem)
    return context.catalog.state_named(problem)


def audit_after_change(context: Context, problem: str, *, may_lag: bool = False) -> None:
    """Audit after a change that is already stored, and so must not be reported as a failure.

    If the audit cannot be made now, the next analysis or the service's background work makes it.
    """
    with suppress(NotFound, Unavailable):
        audit_datasets(context, problem, may_lag=may_lag)


def audit_datasets(context: Context, problem: str, *, may_lag: bool = False) -> None:
    """Audit the datasets that need it. With `may_lag`, a few new rows are no reason to."""
    if not _due(context, problem, may_lag)[1]:
        return
    # The library's calls already take turns under the storage's lock.
    with nullcontext() if context.is_embedded else context.auditing[problem]:
        spec, due = _due(context, problem, may_lag)
        for row in due:
            audit, counts = context.offload(_audit, context.storage, spec, row)
            context.storage.write(partial(_store, problem, row, audit, counts))


def _due(context: Context, problem: str, may_lag: bool) -> tuple[ProblemSpec, list[DatasetRow]]:
    with context.storage.read() as tx:
        owner = tx.problems.require(problem)
        spec = context.catalog.problem(tx, owner.id, owner.revision)
        rows = tx.datasets.of_problem(owner.id).values()
    return spec, [row for row in rows if row.needs_audit(spec, may_lag=may_lag)]


def _audit(storage: Storage, problem: ProblemSpec, row: DatasetRow) -> tuple[Audit, Counts | None]:
    """Audit a dataset's uploads. The effective counts are in the units of stored counts."""
    earlier = row.audit or Audit()
    with storage.read() as tx:
        logged = tx.datasets.counts_since(row.id, 0)
    counts = total([rescaled(logged, problem.stored_reward, problem.reward)])
    batches = None
    if problem.features or earlier.has_ids_or_times:
        batches = StoredSteps(chunks_by_upload(storage, row), problem)
    dataset = Dataset(row.name, counts, confounded=False, sampling_rate=row.sampling_rate)
    audit, effective = audit_log(problem, dataset, batches)
    if row.restored is not None:
        # The rows behind a saved agent's findings are gone, so they cannot be found again.
        findings = {each.feature: each for each in (*earlier.findings, *audit.findings)}
        is_trusted = earlier.is_trusted and audit.is_trusted
        audit = replace(audit, findings=tuple(findings.values()), is_trusted=is_trusted)
    if effective is not None:
        effective = rescaled(effective, problem.reward, problem.stored_reward)
    declaration = declaration_of(problem)
    return replace(audit, revision=row.revision, rows=row.rows, declaration=declaration), effective


def _store(
    problem: str, row: DatasetRow, audit: Audit, counts: Counts | None, tx: Transaction
) -> None:
    tx.problems.lock(problem, row.problem_id)
    now = tx.datasets.of_problem(row.problem_id).get(row.name)
    if now and now.id == row.id and (stored := now.audit or Audit()).revision <= audit.revision:
        tx.datasets.set_audit(row.id, replace(audit, has_ids_or_times=stored.has_ids_or_times))
        tx.datasets.set_effective_counts(row.id, counts)
        tx.problems.revise(row.problem_id)


def dataset_warnings(context: Context, problem: str, names: list[str]) -> list[str]:
    """Return what the stored audits of these datasets warn of.

    This may follow a change that is already stored, so an outage must not make it fail.
    """
    with suppress(NotFound, Unavailable), context.storage.read() as tx:
        owner = tx.problems.require(problem)
        spec = context.catalog.problem(tx, owner.id, owner.revision)
        rows = tx.datasets.of_problem(owner.id)
        return [text for name in names if name in rows for text in rows[name].warnings(spec)]
    return []
