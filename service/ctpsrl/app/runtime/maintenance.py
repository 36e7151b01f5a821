"""Work that the passing of time makes due: reward deadlines, timeouts, retention and clean-up.

Every replica runs it. The agent's lock ensures that each piece of work happens once.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import sqlalchemy as sa
import structlog

from ctpsrl.agent.journal import JournalChanges
from ctpsrl.agent.transitions import settle
from ctpsrl.app.agents.journal import open_journal, save_journal
from ctpsrl.app.agents.launch import pool_units
from ctpsrl.app.context import Context
from ctpsrl.app.runtime import metrics
from ctpsrl.domain.errors import NotFound, Unavailable
from ctpsrl.storage.records import AgentRow
from ctpsrl.storage.sql import cleanup, deadlines
from ctpsrl.storage.sql.storage import SqlStorage, SqlTransaction

_BATCH = 500
# The pause between two batches of one task, which lets a waiting decision take the lock.
_PAUSE_SECONDS = 0.002

log = structlog.get_logger()

Task = Callable[[Context, SqlStorage], bool]
"""Does one short batch of work, and returns whether more is waiting."""


def _for_agents(
    find: Callable[[sa.Connection], list[AgentRow]],
    step: Callable[[Context, SqlStorage, AgentRow], bool],
    context: Context,
    storage: SqlStorage,
) -> bool:
    with storage.database.read() as connection:
        agents = find(connection)
    more = False
    for agent in agents:
        with suppress(NotFound):
            more |= step(context, storage, agent)
    return more


def settle_overdue(context: Context, storage: SqlStorage, agent: AgentRow) -> bool:
    """Learn from decisions that are past their deadline, with whatever had arrived by then."""

    def work(tx: SqlTransaction) -> JournalChanges:
        locked, changes = tx.agents.lock(agent), JournalChanges()
        journal = open_journal(context, tx, locked)
        overdue = deadlines.overdue_decisions(tx.connection, locked, 2 * _BATCH)
        journal.decisions = {(each.episode, each.step): each for each in overdue}
        due = tx.decisions.prepare_due(locked, journal)
        settle(journal, due, journal.decisions, changes)
        save_journal(context, tx, locked, journal, changes)
        return changes

    changes = storage.write(work)
    metrics.count("learned", len(changes.learned))
    return len(changes.settled) == 2 * _BATCH


def _expire_episodes(_: Context, storage: SqlStorage, agent: AgentRow) -> bool:
    def work(tx: SqlTransaction) -> bool:
        names = deadlines.expired_episodes(tx.connection, tx.agents.lock(agent), _BATCH)
        tx.decisions.episodes(agent.id).end(names)
        return len(names) == _BATCH

    return storage.write(work)


def _apply_retention(_: Context, storage: SqlStorage, agent: AgentRow) -> bool:
    with storage.database.read() as connection:
        if not deadlines.removable_decisions(connection, agent, limit=1):
            return False

    def work(tx: SqlTransaction) -> bool:
        locked = tx.agents.lock(agent)
        if oldest := deadlines.removable_decisions(tx.connection, locked, _BATCH):
            deadlines.remove_decisions(tx.connection, locked.id, oldest)
            pool_units(tx, locked.id)
            locked.pending -= sum(decision.learned_at is None for decision in oldest)
            tx.agents.save_counters(locked)
        return len(oldest) == _BATCH

    return storage.write(work)


def _delete_unused_rows(_: Context, storage: SqlStorage) -> bool:
    with storage.database.read() as connection:
        steps = [step for find in cleanup.FINDERS if (step := find(connection))]
    for step in steps:
        storage.database.write(step)
    return bool(steps)


# Each task with its period in seconds.
_TASKS: list[tuple[Task, float]] = [
    (partial(_for_agents, deadlines.agents_with_overdue_decisions, settle_overdue), 0.2),
    (partial(_for_agents, deadlines.agents_with_expired_episodes, _expire_episodes), 1.0),
    (partial(_for_agents, deadlines.agents_past_retention, _apply_retention), 1.0),
    (_delete_unused_rows, 1.0),
]


def run(context: Context, storage: SqlStorage, stop: threading.Event) -> None:
    """Run each task as often as its period says, until `stop` is set."""
    next_at = [0.0] * len(_TASKS)
    while not stop.wait(max(min(next_at) - time.monotonic(), _PAUSE_SECONDS)):
        index = next_at.index(min(next_at))
        task, period = _TASKS[index]
        try:
            pause = 0 if task(context, storage) else period
        except Unavailable:
            pause = 1
        except Exception:
            log.exception("upkeep_failed")
            pause = 10
        next_at[index] = time.monotonic() + pause
