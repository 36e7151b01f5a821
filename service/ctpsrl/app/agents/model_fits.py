"""Fitting an agent's feature model to its logs and its outcomes.

Nothing is written until a model is complete, so a fit that is killed is simply due again. Replicas
may fit at the same time: the first to finish stores its model, and all of them serve that one.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from ctpsrl.agent.feature_model import FitState, FittedModel, Work, fit
from ctpsrl.agent.logged_cases import StoredRows
from ctpsrl.agent.logged_steps import Uploaded
from ctpsrl.agent.outcome_weights import OutcomeWeights
from ctpsrl.agent.records import Decision
from ctpsrl.app.agents.model_cache import read_model, read_weights
from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.catalog.segments import partition_of
from ctpsrl.app.catalog.stored_rows import chunks_by_upload
from ctpsrl.app.context import Context
from ctpsrl.learners.linear.cases import Log
from ctpsrl.storage.base import Storage, Transaction
from ctpsrl.storage.records import AgentRow


def logs_fingerprint(state: ProblemState, row: AgentRow) -> str:
    """Return a text that changes whenever the logs that the agent learns from do."""
    chosen = state.chosen(state.datasets_for(row))
    widened: list[object] = [state.problem.reward] if state.problem.first_reward else []
    return repr([dataset.state for dataset, _ in chosen if dataset.rows] + widened)


def state_of(context: Context, tx: Transaction, row: AgentRow) -> ProblemState:
    return context.catalog.state(tx, row.problem_id, row.problem_name, row.problem_revision)


def work_due(tx: Transaction, state: ProblemState, row: AgentRow) -> Work | None:
    """Return the work that the agent's model needs, if it has a model and needs any."""
    if not state.problem.fits_features:
        return None
    logs, outcomes = logs_fingerprint(state, row), _OutcomesInTransaction(tx, row.id)
    return row.model.due(state.problem, row.settings, logs, row.learned, outcomes)


def fit_if_due(context: Context, tx: Transaction, row: AgentRow) -> None:
    """Fit during a call, as the library must. Its transactions nest, and `row` sees the result."""
    if work_due(tx, state_of(context, tx, row), row):
        update_model(context, row.problem_name, row.name)


def update_model(context: Context, problem: str, name: str) -> None:
    """Do the work that is due on the agent's model, and store it with all its outcomes so far."""
    row, earlier, progress, parts = context.offload(_updated_model, context, problem, name)

    def store(tx: Transaction) -> None:
        if tx.agents.lock(row).model == earlier:
            tx.models.save(row.id, progress, parts)

    context.storage.write(store)


def _updated_model(
    context: Context, problem: str, name: str
) -> tuple[AgentRow, FitState, FitState, dict[str, bytes]]:
    """Return the agent, its model's state before and after, and the parts that have changed."""
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        state, earlier, settings = state_of(context, tx, row), row.model, row.settings
        work = work_due(tx, state, row)
        update = None if work == "fit" else read_model(tx, row, None)
        weights = read_weights(tx, row)
    fitted = update.apply(state.problem) if update else _fit(context, state, row, weights)
    if work == "tune":
        fitted = fitted.tuned()
    if fitted.fitted_as.confidence != settings.confidence:
        partition = partition_of(context, state, state.datasets_for(row), ())
        fitted = fitted.with_safe_policy(partition, settings.confidence)
    return row, earlier, fitted.progress, fitted.parts(only_sums=work is None)


def _fit(
    context: Context, state: ProblemState, row: AgentRow, weights: OutcomeWeights
) -> FittedModel:
    problem, storage, logs = state.problem, context.storage, []
    for dataset, _ in state.chosen(state.datasets_for(row)):
        if dataset.restored is not None:
            warnings.warn(
                f"The agent is fitted again without the rows of {dataset.name!r}, because a saved "
                "agent has only their counts. Upload that log again.",
                stacklevel=1,
            )
        if dataset.rows:
            chunks = _Chunks(chunks_by_upload(storage, dataset))
            logs.append(Log(dataset.name, StoredRows(chunks, problem), dataset.confounded))
    outcomes, fingerprint = _Outcomes(storage, row.id), logs_fingerprint(state, row)
    return fit(problem, logs, fingerprint, outcomes, row.learned, row.model, weights)


@dataclass(frozen=True)
class _OutcomesInTransaction:
    tx: Transaction
    agent_id: int

    def first(self) -> int | None:
        return self.tx.models.first_outcome(self.agent_id)

    def among(self, numbers: range) -> Sequence[Decision]:
        return self.tx.models.outcomes(self.agent_id, numbers)


@dataclass(frozen=True)
class _Outcomes:
    """An agent's outcomes, read in one short transaction after another."""

    storage: Storage
    agent_id: int

    def first(self) -> int | None:
        with self.storage.read() as tx:
            return tx.models.first_outcome(self.agent_id)

    def among(self, numbers: range) -> Sequence[Decision]:
        with self.storage.read() as tx:
            return tx.models.outcomes(self.agent_id, numbers)


@dataclass(frozen=True)
class _Chunks:
    """The chunks of several uploads, which can be read more than once."""

    uploads: Uploaded

    def __iter__(self) -> Iterator[bytes]:
        return chain.from_iterable(self.uploads)
