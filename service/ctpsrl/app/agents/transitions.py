"""Outcomes into the store and the posterior: each in one transaction with its count, so once."""

from collections.abc import Sequence

import sqlalchemy as sa

from ctpsrl.agent import transitions
from ctpsrl.agent.journal import JournalChanges
from ctpsrl.agent.outcomes import Transition, TransitionResponse
from ctpsrl.app.agents.new_labels import NewLabels, require_known
from ctpsrl.app.agents.stored_journal import StoredJournal
from ctpsrl.app.context import Context
from ctpsrl.app.runtime.batcher import TURN_ITEMS, TooMuch
from ctpsrl.app.runtime.metrics import LEARNED
from ctpsrl.domain import limits
from ctpsrl.domain.errors import Refusal
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import decisions as decision_store
from ctpsrl.storage.sql.agents import AgentRow

_SETTLED_AT_ONCE = 1000


def record(
    context: Context,
    problem: str,
    agent: str,
    calls: Sequence[Sequence[Transition]],
    may_add: bool = True,
) -> list[list[TransitionResponse | Refusal]]:
    """For each call, what became of each of its transitions."""
    if sum(map(len, calls)) > TURN_ITEMS:
        raise TooMuch(TURN_ITEMS)
    # A step past every horizon finds nothing, and must not overflow the column's type.
    items = [item for call in calls for item in call]
    keys = {(item.episode, min(item.step or 0, limits.HORIZON)) for item in items if item.episode}

    def work(connection: sa.Connection) -> tuple[list[list[TransitionResponse | Refusal]], int]:
        locked = agent_store.require(connection, problem, agent, lock=True)
        stored = StoredJournal(context, connection, locked)
        if may_add:
            require_known(stored.journal, (item.next_observation for item in items))
        stored.journal.decisions = decision_store.by_key(connection, locked.id, keys)
        stored.read_units(connection, items)
        stored.read_neighbours(connection, list(stored.journal.decisions), +1)
        changes = _settle(connection, stored)
        results = [
            [transitions.record(stored.journal, item, changes) for item in call] for call in calls
        ]
        stored.write(connection, changes)
        return results, len(changes.learned)

    try:
        results, learned = context.database.write(work)
    except NewLabels as new:
        new.declare(context, problem)
        return record(context, problem, agent, calls, may_add=False)
    LEARNED.inc(learned)
    return results


def settle_due(context: Context, agent: AgentRow) -> bool:
    """Learns some of the decisions that are past their deadline. True if more may be waiting."""

    def work(connection: sa.Connection) -> JournalChanges:
        stored = StoredJournal(context, connection, agent_store.lock(connection, agent))
        due = decision_store.due(connection, stored.row, _SETTLED_AT_ONCE)
        stored.journal.decisions = {(each.episode, each.step): each for each in due}
        stored.write(connection, changes := _settle(connection, stored))
        return changes

    changes = context.database.write(work)
    LEARNED.inc(len(changes.learned))
    return len(changes.settled) == _SETTLED_AT_ONCE


def _settle(connection: sa.Connection, stored: StoredJournal) -> JournalChanges:
    due, last = stored.journal.due(), stored.journal.problem.horizon - 1
    wanted = [(d.episode, d.step + 1) for d in due if d.following is None and d.step < last]
    next_steps = decision_store.by_key(connection, stored.row.id, wanted)
    transitions.settle(stored.journal, due, next_steps, changes := JournalChanges())
    return changes
