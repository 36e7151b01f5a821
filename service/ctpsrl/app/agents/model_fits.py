"""Fitting an agent's feature model to its logs and its outcomes.

Nothing is written until a model is complete, so a fit that is killed is simply due again. Replicas
may fit at the same time: the first to finish stores its model, and all of them serve that one.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ctpsrl.agent.episode_fit import NewDesign, fit_episodes
from ctpsrl.agent.feature_fit import SAVED_LOGS, SavedLogs, fit
from ctpsrl.agent.feature_model import FitState, FittedModel, Logs, Work
from ctpsrl.agent.logged_cases import StoredRows, logged_transitions
from ctpsrl.agent.logged_steps import Uploaded
from ctpsrl.agent.records import Decision
from ctpsrl.agent.segments import SafePolicy
from ctpsrl.app.agents.earlier_counts import COUNTS_BY_SEGMENT, fit_to_earlier_counts
from ctpsrl.app.agents.model_cache import read_model, read_weights
from ctpsrl.app.catalog.audits import audit_datasets
from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.catalog.erased_categories import without_erased_categories
from ctpsrl.app.catalog.segments import partition_of
from ctpsrl.app.catalog.stored_rows import chunks_by_upload
from ctpsrl.app.context import Context
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.learners.linear.carry_over import Remnant
from ctpsrl.learners.linear.cases import Log
from ctpsrl.learners.linear.episode_design import EpisodeLog
from ctpsrl.storage.base import Storage, Transaction
from ctpsrl.storage.records import AgentRow, DatasetRow


def datasets_of(state: ProblemState, row: AgentRow) -> list[DatasetRow]:
    """Return the datasets that the agent learns from."""
    return [dataset for dataset, _ in state.chosen(state.datasets_for(row)) if dataset.rows]


def logs_of(state: ProblemState, row: AgentRow, *, may_lag: bool = True) -> Logs:
    datasets = datasets_of(state, row)
    widened: list[object] = [state.problem.reward] if state.problem.first_reward else []
    states = [(d.id, not d.is_trusted, d.rewritten_revision, d.rows) for d in datasets]
    audited = [*sorted(state.usable.removed_features), *(d.design for d in datasets if d.design)]
    # A limit needs the safe actions' worst cases, which an earlier release did not store.
    widened += ["limit"] * (row.settings.limit is not None)
    fingerprint = repr([dataset.state for dataset in datasets] + widened + [*state.problem.costs])
    return Logs(fingerprint, states, may_lag, repr(audited) if audited else "")


def assumptions_of(datasets: Sequence[DatasetRow]) -> tuple[str, ...]:
    return tuple(repr((each.id, each.confounded, each.gamma)) for each in datasets)


def state_of(context: Context, tx: Transaction, row: AgentRow) -> ProblemState:
    return context.catalog.state(tx, row.problem_id, row.problem_name, row.problem_revision)


def work_due(
    tx: Transaction, state: ProblemState, row: AgentRow, *, may_lag: bool = True
) -> Work | None:
    """Return the work that the agent's model needs, if it has a model and needs any."""
    if not state.problem.features:
        return None
    logs, outcomes = logs_of(state, row, may_lag=may_lag), _OutcomesInTransaction(tx, row.id)
    return row.model.due(state.problem, row.settings, logs, row, outcomes)


def fit_if_due(context: Context, tx: Transaction, row: AgentRow) -> None:
    """Fit during a call, as the library must. Its transactions nest, and `row` sees the result."""
    if work_due(tx, state_of(context, tx, row), row):
        update_model(context, row.problem_name, row.name)


def catch_up(context: Context, problem: str, name: str) -> None:
    """Make the stored model reflect every change of the logs that was made before this call."""
    audit_datasets(context, problem)
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        is_due = work_due(tx, state_of(context, tx, row), row, may_lag=False)
    # The first attempt may lose to a fit that began earlier, but the second only to a later one.
    if is_due and not update_model(context, problem, name, may_lag=False):
        update_model(context, problem, name, may_lag=False)


def update_model(context: Context, problem: str, name: str, *, may_lag: bool = True) -> bool:
    """Do the work that is due on the agent's model, and store it with all its outcomes so far.

    Return False if another fit was stored first.
    """
    audit_datasets(context, problem, may_lag=may_lag)
    with context.storage.read() as tx:
        last_tombstone = tx.erasures.last(tx.problems.require(problem).id)
    row, earlier, progress, parts = context.offload(_updated_model, context, problem, name, may_lag)

    def store(tx: Transaction) -> bool:
        now = tx.agents.lock(row).model
        # An erasure raises only the version. A new model outlasts that, or none might ever finish.
        raised = now.version - earlier.version if progress.version > earlier.version else 0
        if is_first := now == replace(earlier, version=earlier.version + raised):
            kept = without_erased_categories(tx, row.problem_id, last_tombstone, parts)
            tx.models.save(row.id, replace(progress, version=progress.version + raised), kept)
        return is_first

    return context.storage.write(store)


def _updated_model(
    context: Context, problem: str, name: str, may_lag: bool
) -> tuple[AgentRow, FitState, FitState, dict[str, bytes]]:
    """Return the agent, its model's state before and after, and the parts that have changed."""
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        state, earlier, settings = state_of(context, tx, row), row.model, row.settings
        work, weights = work_due(tx, state, row, may_lag=may_lag), read_weights(tx, row)
        update = None if work == "fit" else read_model(tx, row, state.problem, None)
        stored = (update.stored if update else tx.models.load(row.id)) or {}
        from_counts = fit_to_earlier_counts(tx, row, state.problem, stored)
    spec, storage, logs = state.usable, context.storage, logs_of(state, row, may_lag=may_lag)
    datasets = datasets_of(state, row)
    saved = SavedLogs.from_bytes(stored[SAVED_LOGS]) if SAVED_LOGS in stored else None
    if update:
        fitted = update.apply(spec)
    elif earlier.version:
        fitted = FittedModel.from_parts(stored, earlier, spec)
    else:
        fitted = from_counts() if from_counts else FittedModel.starting(spec)
    # The logs are opened before any long work, because a later withdrawal would prevent that.
    opened = [(each, chunks_by_upload(storage, each)) for each in datasets if work == "fit"]
    safe = None
    if work == "fit" or earlier.needs_ranking(settings, logs):
        safe = _safe_policy(context, state, row, fitted, saved)
    remnant = remnant_of(state, datasets, saved) if work == "fit" else None
    outcomes = StoredOutcomes(storage, row.id)
    if spec.horizon > 1:
        new = (
            NewDesign([_episode_log(spec, *each) for each in opened], logs, remnant)
            if work == "fit"
            else None
        )
        fitted = fit_episodes(spec, new, outcomes, row, fitted, weights, settings)
    elif work == "fit":
        rows = [_single_step_log(spec, *each) for each in opened]
        fitted = fit(spec, rows, logs, remnant, outcomes, row.learned, fitted, weights, settings)
    elif work == "tune":
        fitted = fitted.tuned()
    if safe:
        fitted = fitted.with_safe_policy(safe, settings.confidence, logs.fingerprint)
    parts = fitted.parts(only_sums=work is None and spec.horizon == 1)
    if stored.get(COUNTS_BY_SEGMENT):
        parts[COUNTS_BY_SEGMENT] = b""
    return row, earlier, fitted.progress, parts


def _safe_policy(
    context: Context,
    state: ProblemState,
    row: AgentRow,
    previous: FittedModel,
    saved: SavedLogs | None,
) -> SafePolicy:
    """Rank the safe actions. Saved logs cannot be segmented again, so their policy may stay."""
    safe, confidence = previous.safe, row.settings.confidence
    if (
        saved
        and safe
        and safe.segments.divided.any()
        and {k for tree in safe.segments.trees if tree for k in tree.features()}
        <= {*state.usable.features_in_use}
        and (previous.fitted_as.confidence, safe.costs) == (confidence, state.problem.costs)
        and {*saved.assumptions} <= {*assumptions_of(datasets_of(state, row))}
    ):
        return safe
    return SafePolicy.of(partition_of(context, state, state.datasets_for(row), ()), confidence)


def remnant_of(
    state: ProblemState, datasets: Sequence[DatasetRow], saved: SavedLogs | None
) -> Remnant | None:
    """Return what remains of the datasets that came from a saved agent."""
    restored = {each.name: not each.is_trusted for each in datasets if each.restored is not None}
    remnant, covered = saved.select(state.problem, restored) if saved else (None, set())
    for name in sorted(restored.keys() - covered):
        warnings.warn(
            f"The agent cannot learn from the rows that {name!r} had before it was loaded, because "
            "a file holds only the saved agent's own model of them. Upload that log again.",
            stacklevel=1,
        )
    return remnant


@dataclass(frozen=True)
class _OutcomesInTransaction:
    tx: Transaction
    agent_id: int

    def first(self) -> int | None:
        return self.tx.models.first_outcome(self.agent_id)

    def among(self, numbers: range) -> Sequence[Decision]:
        return self.tx.models.outcomes(self.agent_id, numbers)


@dataclass(frozen=True)
class StoredOutcomes:
    """An agent's outcomes, read in one short transaction after another."""

    storage: Storage
    agent_id: int

    def first(self) -> int | None:
        with self.storage.read() as tx:
            return tx.models.first_outcome(self.agent_id)

    def among(self, numbers: range) -> Sequence[Decision]:
        with self.storage.read() as tx:
            return tx.models.outcomes(self.agent_id, numbers)


def _single_step_log(problem: ProblemSpec, dataset: DatasetRow, uploads: Uploaded) -> Log:
    rows = StoredRows(uploads, problem, dataset.design if dataset.is_trusted else None)
    return Log(dataset.name, rows, not dataset.is_trusted)


def _episode_log(problem: ProblemSpec, dataset: DatasetRow, uploads: Uploaded) -> EpisodeLog:
    batches = logged_transitions(uploads, problem)
    return EpisodeLog(dataset.name, batches, not dataset.is_trusted, dataset.rows)
