"""The service's background loop that keeps datasets' audits and agents' models up to date."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from ctpsrl.agent.feature_model import warm_up
from ctpsrl.app.agents.model_cache import SAVED_EVERY
from ctpsrl.app.agents.model_fits import state_of, update_model, work_due
from ctpsrl.app.catalog.audits import audit_datasets
from ctpsrl.app.context import Context
from ctpsrl.app.runtime.jobs import Job, current_job
from ctpsrl.domain.errors import Refusal
from ctpsrl.storage.records import AgentRow
from ctpsrl.storage.sql import deadlines, tables
from ctpsrl.storage.sql.agents import agents_where
from ctpsrl.storage.sql.datasets import problems_with_experiments
from ctpsrl.storage.sql.models import model_revisions
from ctpsrl.storage.sql.storage import SqlStorage

_POLL_SECONDS = 0.2
_SECONDS_BETWEEN_AUDITS = 5
_AGENTS_PER_POLL = 10_000
_SECONDS_AFTER_FAILURE = 60

log = structlog.get_logger()


def _agents_due(context: Context, storage: SqlStorage, idle: dict[int, int]) -> list[AgentRow]:
    """Return the agents that need work. `idle` has the last revision that needed none."""
    with storage.read() as tx:
        revisions, due = model_revisions(tx.connection), []
        for deleted in idle.keys() - revisions.keys():
            del idle[deleted]
        changed = [agent for agent, revision in revisions.items() if idle.get(agent) != revision]
        is_changed = tables.agents.c.id.in_(changed[:_AGENTS_PER_POLL])
        for row in agents_where(tx.connection, is_changed) if changed else ():
            unsaved = row.learned - row.model.learned + row.corrected - row.model.corrected
            state = state_of(context, tx, row)
            if (
                work_due(tx, state, row)
                # Above horizon 1, a new process reads no outcomes, and saving means a refit.
                or (unsaved >= SAVED_EVERY and state.problem.horizon == 1)
                or (unsaved and deadlines.retention_waits_for_model(tx.connection, row))
            ):
                due.append(row)
            # With retention, the passing of time alone can make saving the model due.
            elif row.settings.retention is None or not unsaved:
                idle[row.id] = revisions[row.id]
    if revisions:
        warm_up()
    return due


def _make_overdue_audits(
    context: Context, storage: SqlStorage, audited: dict[str, tuple[int, int]]
) -> None:
    """Make the audits that an upgrade, an erasure or an interrupted call has left to be made."""
    with storage.read() as tx:
        revisions = problems_with_experiments(tx.connection)
    for deleted in audited.keys() - revisions.keys():
        del audited[deleted]
    for name, revision in revisions.items():
        if audited.get(name) != revision:
            try:
                audit_datasets(context, name, may_lag=True)
            except Refusal:
                continue
            except Exception:
                log.exception("audit_failed", problem=name)
            audited[name] = revision


def keep_fitting(context: Context, storage: SqlStorage, stop: threading.Event) -> None:
    """Update the agents' models one after another, until `stop` is set."""
    current_job.set(Job(is_abandoned=stop.is_set))
    retry_at: dict[int | None, float] = {}
    idle: dict[int, int] = {}
    audited, next_audits = dict[str, tuple[int, int]](), 0.0
    while not stop.wait(_POLL_SECONDS):
        retry_at = {key: moment for key, moment in retry_at.items() if moment > time.monotonic()}
        due: list[AgentRow] = []
        if None not in retry_at:
            with _retried_on_failure(retry_at, None):
                if time.monotonic() >= next_audits:
                    _make_overdue_audits(context, storage, audited)
                    next_audits = time.monotonic() + _SECONDS_BETWEEN_AUDITS
                due = _agents_due(context, storage, idle)
        for row in due:
            if row.id not in retry_at and not stop.is_set():
                with _retried_on_failure(retry_at, row.id):
                    update_model(context, row.problem_name, row.name)


@contextmanager
def _retried_on_failure(retry_at: dict[int | None, float], agent_id: int | None) -> Iterator[None]:
    try:
        yield
    except Refusal:
        # The database or the worker has failed, or the agent or a log was removed meanwhile.
        retry_at[agent_id] = time.monotonic() + 1
    except Exception:
        log.exception("fit_failed", agent_id=agent_id)
        retry_at[agent_id] = time.monotonic() + _SECONDS_AFTER_FAILURE
