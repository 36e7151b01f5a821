"""What an agent has earned over time, from a bounded sample of its decisions."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

import numpy as np

from ctpsrl.paging import moment
from ctpsrl.services.context import Context
from ctpsrl.store import agents as agent_store
from ctpsrl.store import decisions as decision_store
from ctpsrl.store import history as history_store

_STRETCHES = 30
_EPISODES_WANTED = 20
_DECISIONS_READ = 1000
_RECENT_DECISIONS = 2000


@dataclass(frozen=True)
class Stretch:
    """The mean return, and its standard error, of `episodes` that began in a run of decisions."""

    first: int
    last: int
    began_at: datetime
    episodes: int
    mean: float
    error: float | None


@dataclass(frozen=True)
class History:
    """`recent` counts the latest decisions by the index of their observation."""

    stretches: list[Stretch]
    recent: Counter[int]


def agent_history(context: Context, problem: str, name: str) -> History:
    """Only learned rewards count: before a deadline, the reported ones are mostly successes."""
    with context.database.read() as connection:
        agent = agent_store.require(connection, problem, name)
        definition = context.catalog.problem(connection, agent.problem_id, agent.problem_revision)
        end = agent.decisions + 1
        oldest = decision_store.in_order(connection, agent.id, range(1, end), 1)
        if not oldest:
            return History([], Counter())
        kept = range(oldest[0].number, end)
        length = agent.decisions / max(agent.episodes, 1)
        count = int(np.clip(len(kept) / length / _EPISODES_WANTED, 1, _STRETCHES))
        most = max(int(_DECISIONS_READ / length), _EPISODES_WANTED)
        stretches = []
        for first, stop in pairwise(kept.start + len(kept) * k // count for k in range(count + 1)):
            began, returns = history_store.returns(
                connection, agent.id, range(first, stop), most, definition.horizon
            )
            if began is not None and returns:
                stretches.append(Stretch(first, stop - 1, moment(began), *_summary(returns)))
        recent = history_store.observations_met(connection, agent.id, kept[-_RECENT_DECISIONS:])
    return History(stretches, recent)


def _summary(returns: list[float]) -> tuple[int, float, float | None]:
    count = len(returns)
    error = float(np.std(returns, ddof=1) / np.sqrt(count)) if count > 1 else None
    return count, float(np.mean(returns)), error
