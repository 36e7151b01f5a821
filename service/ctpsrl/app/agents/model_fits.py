"""Fitting agents' models of their features, in the background.

Nothing is written until a model is whole, so a fit that is killed is simply due again. Replicas may
fit at the same time: the first to finish stores its model, and all serve that one.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

import sqlalchemy as sa
import structlog

from ctpsrl.agent.feature_model import FittedModel, Work, fit, warm_up
from ctpsrl.agent.logged_cases import StoredRows
from ctpsrl.agent.logged_steps import Uploaded
from ctpsrl.agent.outcome_weights import OutcomeWeights
from ctpsrl.agent.records import Decision
from ctpsrl.app.agents.model_cache import SAVED_EVERY, read_memory, read_model
from ctpsrl.app.catalog.cache import Contents
from ctpsrl.app.catalog.segments import division_of
from ctpsrl.app.catalog.stored_rows import uploads_of
from ctpsrl.app.context import Context
from ctpsrl.app.runtime.jobs import Job
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.errors import Refusal, Unavailable
from ctpsrl.learners.linear.cases import Log
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import decisions as decision_store
from ctpsrl.storage.sql import models as model_store
from ctpsrl.storage.sql.agents import AgentRow
from ctpsrl.storage.sql.database import Database

_POLL_SECONDS = 0.2
_LOOKED_AT_ONCE = 10_000
_SECONDS_AFTER_FAILURE = 60

log = structlog.get_logger()


def _fingerprint(contents: Contents, row: AgentRow) -> str:
    chosen = contents.chosen(row.settings["datasets"])
    widened: list[object] = [contents.problem.reward] if contents.problem.first_reward else []
    return repr([each.state for each, _ in chosen if each.rows] + widened)


def is_of_present_logs(contents: Contents, row: AgentRow) -> bool:
    progress = model_store.progress_of(row)
    return progress.logs == _fingerprint(contents, row) and progress.is_for(contents.problem)


def work_due(connection: sa.Connection, contents: Contents, row: AgentRow) -> Work | None:
    if not contents.problem.fits_features:
        return None
    outcomes, logs = model_store.StoredOutcomes(connection, row.id), _fingerprint(contents, row)
    progress, settings = model_store.progress_of(row), AgentSettings(**row.settings)
    return progress.due(contents.problem, settings, logs, row.learned, outcomes)


def _unsaved(row: AgentRow) -> int:
    saved = model_store.progress_of(row)
    return row.learned - saved.learned + row.corrected - saved.corrected


def _sums_are_due(connection: sa.Connection, row: AgentRow) -> bool:
    """Also where retention is waiting to remove a decision that they do not hold yet."""
    unsaved = _unsaved(row)
    return unsaved >= SAVED_EVERY or (
        unsaved > 0 and decision_store.holds_up_retention(connection, row)
    )


def _stopped() -> Unavailable:
    return Unavailable("stopping", "The service is stopping.")


@dataclass(frozen=True)
class _Outcomes:
    """Each read is a short transaction of its own."""

    database: Database
    agent_id: int
    stop: threading.Event

    def first(self) -> int | None:
        with self.database.read() as connection:
            return model_store.StoredOutcomes(connection, self.agent_id).first()

    def among(self, numbers: range) -> Sequence[Decision]:
        if self.stop.is_set():
            raise _stopped()
        with self.database.read() as connection:
            return model_store.StoredOutcomes(connection, self.agent_id).among(numbers)


@dataclass(frozen=True)
class _Chunks:
    uploads: Uploaded
    stop: threading.Event

    def __iter__(self) -> Iterator[bytes]:
        for chunk in chain.from_iterable(self.uploads):
            if self.stop.is_set():
                raise _stopped()
            yield chunk


def _fit(
    context: Context,
    contents: Contents,
    row: AgentRow,
    memory: OutcomeWeights,
    stop: threading.Event,
) -> FittedModel:
    problem, database = contents.problem, context.database
    logs = [
        Log(
            each.name,
            StoredRows(_Chunks(uploads_of(database, each), stop), problem),
            each.confounded,
        )
        for each, _ in contents.chosen(row.settings["datasets"])
        if each.rows
    ]
    outcomes, earlier = _Outcomes(database, row.id, stop), model_store.progress_of(row)
    return fit(problem, logs, _fingerprint(contents, row), outcomes, row.learned, earlier, memory)


def bring_up_to_date(context: Context, problem: str, name: str, stop: threading.Event) -> None:
    with context.database.read() as connection:
        row = agent_store.require(connection, problem, name)
        contents = _contents(context, connection, row)
        work = work_due(connection, contents, row)
        update = None if work == "fit" else read_model(connection, row, None)
        memory = read_memory(connection, row)
    fitted = (
        update.apply(contents.problem) if update else _fit(context, contents, row, memory, stop)
    )
    if work == "tune":
        fitted = fitted.tuned()
    settings = AgentSettings(**row.settings)
    if fitted.fitted_as.confidence != settings.confidence:
        _, division = division_of(context, contents, settings.datasets, ())
        fitted = fitted.with_safe_policy(division, settings.confidence)
    parts = fitted.parts(only_sums=work is None)

    def store(connection: sa.Connection) -> None:
        locked = agent_store.lock(connection, row)
        if locked.model == row.model:
            model_store.save(connection, locked, fitted.progress, parts)

    context.database.write(store)


def _contents(context: Context, connection: sa.Connection, row: AgentRow) -> Contents:
    name, revision = row.problem_name, row.problem_revision
    return context.catalog.contents(connection, row.problem_id, name, revision)


def _agents_due(context: Context, idle: dict[int, int]) -> list[AgentRow]:
    """`idle` has the stamps at which agents needed nothing, so that they cost nothing."""
    with context.database.read() as connection:
        stamps, due = model_store.stamps(connection), []
        for gone in idle.keys() - stamps.keys():
            del idle[gone]
        changed = [agent for agent, stamp in stamps.items() if idle.get(agent) != stamp]
        for row in agent_store.with_ids(connection, changed[:_LOOKED_AT_ONCE]) if changed else ():
            if work_due(connection, _contents(context, connection, row), row) or _sums_are_due(
                connection, row
            ):
                due.append(row)
            # Time alone can make retention wait for the sums.
            elif row.settings["retention"] is None or not _unsaved(row):
                idle[row.id] = stamps[row.id]
    if stamps:
        warm_up()
    return due


def keep_fitting(context: Context, stop: threading.Event) -> None:
    """Takes the agents in turn, until `stop` is set."""
    retry_at: dict[int | None, float] = {}
    idle: dict[int, int] = {}
    while not stop.wait(_POLL_SECONDS):
        retry_at = {key: moment for key, moment in retry_at.items() if moment > time.monotonic()}
        due: list[AgentRow] = []
        if None not in retry_at:
            with _failure_noted(retry_at, None):
                due = _agents_due(context, idle)
        for row in due:
            if row.id not in retry_at and not stop.is_set():
                with _failure_noted(retry_at, row.id):
                    job = Job(context.share, stop.is_set)
                    job.run(bring_up_to_date, context, row.problem_name, row.name, stop)


@contextmanager
def _failure_noted(retry_at: dict[int | None, float], agent_id: int | None) -> Iterator[None]:
    try:
        yield
    except Refusal:
        # The database is away, or the agent or a log was removed meanwhile.
        retry_at[agent_id] = time.monotonic() + 1
    except Exception:
        log.exception("fit_failed", agent_id=agent_id)
        retry_at[agent_id] = time.monotonic() + _SECONDS_AFTER_FAILURE
