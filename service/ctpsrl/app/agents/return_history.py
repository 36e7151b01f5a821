"""An agent's mean return over time and its recent actions, for the dashboard."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise

from ctpsrl.agent.launch.totals import FinishedEpisode
from ctpsrl.app.context import Context
from ctpsrl.domain.pagination import utc_datetime
from ctpsrl.storage.agent_data import RETURN_HISTORY, TRAFFIC_EVENTS
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow, ReturnTotals

RECENT_DECISIONS = 2000

_STRETCHES = 30
_LEAST_EPISODES = 20
# The totals are recorded whenever they have grown by this share, or 900 times in a billion
# episodes.
_GROWTH = 1 / 64


@dataclass(frozen=True)
class Stretch:
    """The mean return and its standard error over the finished episodes `first` to `last`."""

    first: int
    last: int
    ended_at: datetime
    mean: float
    error: float | None


@dataclass(frozen=True)
class History:
    """An agent's mean returns, and its recent (observation, action) pairs at this traffic."""

    stretches: list[Stretch]
    served: Counter[tuple[int, int]]


def _period(finished: int) -> int:
    return int(math.log1p(finished * _GROWTH / _LEAST_EPISODES) / _GROWTH)


def _totals(row: AgentRow) -> ReturnTotals:
    return ReturnTotals(row.finished, row.returned, row.returned_squares, row.now)


def add_to_history(tx: Transaction, locked: AgentRow, episodes: Iterable[FinishedEpisode]) -> None:
    """Add returns to the agent's totals. A correction counts where its episode finished."""
    history = None
    for each in sorted(episodes, key=_place):
        gain, squares = each.earned - (each.earlier or 0), each.earned**2 - (each.earlier or 0) ** 2
        locked.returned += gain
        locked.returned_squares += squares
        if each.earlier is None:
            locked.finished += 1
            if _period(locked.finished) == _period(locked.finished - 1):
                continue
        if history is None:
            history = list(tx.launches.read(locked.id, RETURN_HISTORY))
        if each.earlier is None:
            history.append(replace(_totals(locked), at=each.finished_at, number=each.number))
            continue
        first = bisect_left(history, _place(each), key=lambda old: (old.at, old.number))
        history[first:] = [
            replace(
                old, returned=old.returned + gain, returned_squares=old.returned_squares + squares
            )
            for old in history[first:]
        ]
    if history is not None:
        tx.launches.write(locked.id, RETURN_HISTORY, history)


def _place(episode: FinishedEpisode) -> tuple[float, int]:
    return episode.finished_at, episode.number


def agent_history(context: Context, problem: str, name: str) -> History:
    """Return the agent's finished episodes in stretches of about equal length."""
    with context.storage.read() as tx:
        row = tx.agents.require(problem, name)
        recorded = tx.launches.read(row.id, RETURN_HISTORY)
        since = max((each.at for each in tx.launches.read(row.id, TRAFFIC_EVENTS)[1:]), default=0)
        served = tx.decisions.action_counts(row.id, row.decisions - RECENT_DECISIONS, since)
    length, ends = max(row.finished / _STRETCHES, _LEAST_EPISODES), [ReturnTotals(0, 0, 0, 0)]
    for each in recorded:
        if ends[-1].finished + length <= each.finished <= row.finished - length / 2:
            ends.append(each)
    ends += [_totals(row)] if row.finished else []
    return History([_stretch(start, end) for start, end in pairwise(ends)], served)


def _stretch(start: ReturnTotals, end: ReturnTotals) -> Stretch:
    count = end.finished - start.finished
    mean = (end.returned - start.returned) / count
    variance = max((end.returned_squares - start.returned_squares) / count - mean**2, 0)
    error = math.sqrt(variance / (count - 1)) if count > 1 else None
    return Stretch(start.finished + 1, end.finished, utc_datetime(end.at), mean, error)
