"""What time alone makes due: deadlines, timeouts, retention, and space to free.

Every replica does it. The agent's lock makes each piece happen once.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import sqlalchemy as sa
import structlog

from ctpsrl.app.agents.transitions import settle_due
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import NotFound, Unavailable
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import cleanup
from ctpsrl.storage.sql import decisions as decision_store
from ctpsrl.storage.sql import episodes as episode_store
from ctpsrl.storage.sql.agents import AgentRow

_AT_ONCE = 500
# Between two steps of one chore, so that a waiting decision gets the lock.
_BREATH_SECONDS = 0.002

log = structlog.get_logger()

Chore = Callable[[Context], bool]
"""Does a short piece of work, and says whether more is waiting."""


def _for_agents(
    find: Callable[[sa.Connection], list[AgentRow]],
    step: Callable[[Context, AgentRow], bool],
    context: Context,
) -> bool:
    with context.database.read() as connection:
        agents = find(connection)
    more = False
    for agent in agents:
        with suppress(NotFound):
            more |= step(context, agent)
    return more


def _expire_episodes(context: Context, agent: AgentRow) -> bool:
    def work(connection: sa.Connection) -> bool:
        names = episode_store.expired(connection, agent_store.lock(connection, agent), _AT_ONCE)
        episode_store.end(connection, agent.id, names)
        return len(names) == _AT_ONCE

    return context.database.write(work)


def _apply_retention(context: Context, agent: AgentRow) -> bool:
    with context.database.read() as connection:
        if not decision_store.outlived(connection, agent, limit=1):
            return False

    def work(connection: sa.Connection) -> bool:
        locked = agent_store.lock(connection, agent)
        if oldest := decision_store.outlived(connection, locked, _AT_ONCE):
            decision_store.forget(connection, locked.id, oldest)
            locked.pending -= sum(decision.learned_at is None for decision in oldest)
            agent_store.save_counters(connection, locked)
        return len(oldest) == _AT_ONCE

    return context.database.write(work)


def _sweep(context: Context) -> bool:
    with context.database.read() as connection:
        steps = [step for find in cleanup.FINDERS if (step := find(connection))]
    for step in steps:
        context.database.write(step)
    return bool(steps)


_CHORES: list[tuple[Chore, float]] = [
    (partial(_for_agents, decision_store.agents_with_due, settle_due), 0.2),
    (partial(_for_agents, episode_store.agents_with_expired, _expire_episodes), 1.0),
    (partial(_for_agents, decision_store.agents_past_retention, _apply_retention), 1.0),
    (_sweep, 1.0),
]


def keep_up(context: Context, stop: threading.Event) -> None:
    """Runs the chores in turn, each as often as its period says, until `stop` is set."""
    next_at = [0.0] * len(_CHORES)
    while not stop.wait(max(min(next_at) - time.monotonic(), _BREATH_SECONDS)):
        index = next_at.index(min(next_at))
        chore, period = _CHORES[index]
        try:
            pause = 0 if chore(context) else period
        except Unavailable:
            pause = 1
        except Exception:
            log.exception("upkeep_failed")
            pause = 10
        next_at[index] = time.monotonic() + pause
