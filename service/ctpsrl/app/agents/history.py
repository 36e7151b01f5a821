"""What an agent has earned over time, from totals, and what it has served of late."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

import sqlalchemy as sa

from ctpsrl.agent.launch.totals import FinishedEpisode
from ctpsrl.app.context import Context
from ctpsrl.domain.pagination import utc_datetime
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import decisions as decision_store
from ctpsrl.storage.sql import launches
from ctpsrl.storage.sql.agents import AgentRow
from ctpsrl.storage.sql.launches import Returns

_STRETCHES = 30
_LEAST_EPISODES = 20
# The totals are noted each time they have grown by this share, so a billion episodes leave 900.
_GROWTH = 1 / 64
RECENT_DECISIONS = 2000


@dataclass(frozen=True)
class Stretch:
    """The mean return, and its standard error, of the episodes that finished `first` to `last`."""

    first: int
    last: int
    ended_at: datetime
    mean: float
    error: float | None


@dataclass(frozen=True)
class History:
    """`served` counts the agent's own among the latest decisions, by observation and action."""

    stretches: list[Stretch]
    served: Counter[tuple[int, int]]


def _period(finished: int) -> int:
    return int(math.log1p(finished * _GROWTH / _LEAST_EPISODES) / _GROWTH)


def _totals(row: AgentRow) -> Returns:
    return Returns(row.finished, row.returned, row.returned_squares, row.now)


def add_to_curve(
    connection: sa.Connection, row: AgentRow, episodes: Iterable[FinishedEpisode]
) -> None:
    """A correction counts in the stretch in which it arrives."""
    noted = []
    for each in episodes:
        row.returned += each.earned - (each.earlier or 0)
        row.returned_squares += each.earned**2 - (each.earlier or 0) ** 2
        if each.earlier is None:
            row.finished += 1
            if _period(row.finished) > _period(row.finished - 1):
                noted.append(_totals(row))
    if noted:
        launches.RETURNS.write(
            connection, row.id, launches.RETURNS.read(connection, row.id) + noted
        )


def agent_history(context: Context, problem: str, name: str) -> History:
    with context.database.read() as connection:
        row = agent_store.require(connection, problem, name)
        noted = launches.RETURNS.read(connection, row.id)
        served = decision_store.served_after(connection, row.id, row.decisions - RECENT_DECISIONS)
    length, ends = max(row.finished / _STRETCHES, _LEAST_EPISODES), [Returns(0, 0, 0, 0)]
    for each in noted:
        if ends[-1].finished + length <= each.finished <= row.finished - length / 2:
            ends.append(each)
    stretches = (
        [_stretch(*each) for each in pairwise([*ends, _totals(row)])] if row.finished else []
    )
    return History(stretches, served)


def _stretch(start: Returns, end: Returns) -> Stretch:
    count = end.finished - start.finished
    mean = (end.returned - start.returned) / count
    variance = max((end.returned_squares - start.returned_squares) / count - mean**2, 0)
    error = math.sqrt(variance / (count - 1)) if count > 1 else None
    return Stretch(start.finished + 1, end.finished, utc_datetime(end.at), mean, error)
