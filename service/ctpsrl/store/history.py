"""Queries on a stretch of an agent's decisions. Each costs the same however many are stored."""

from collections import Counter

import sqlalchemy as sa

from ctpsrl.causal.counts import END
from ctpsrl.store.tables import decisions

_columns = decisions.c
_OWN = _columns.agent_id == sa.bindparam("agent")
# The text repeats the condition of the partial index, as the planners need.
_STRETCH = sa.and_(
    _OWN,
    sa.text("decisions.number > 0"),
    _columns.number.between(sa.bindparam("first"), sa.bindparam("last")),
)
_OPENINGS = (
    sa.select(_columns.episode, _columns.decided_at, _columns.learned_reward)
    .where(_STRETCH, _columns.step == 0)
    .order_by(_columns.number)
    .limit(sa.bindparam("most"))
)
_ENDS = sa.or_(
    _columns.step == sa.bindparam("last_step"),
    _columns.learned_following == END,
    _columns.truncated,
)
_RETURNS = (
    sa.select(sa.func.sum(_columns.learned_reward))
    .where(_OWN, _columns.episode.in_(sa.bindparam("episodes", expanding=True)))
    .group_by(_columns.episode)
    .having(sa.func.count(_columns.learned_reward) == sa.func.count())
    .having(sa.func.max(sa.case((_ENDS, 1), else_=0)) == 1)
)


def returns(
    connection: sa.Connection, agent_id: int, numbers: range, most: int, horizon: int
) -> tuple[float | None, list[float]]:
    """When the first episode that began in a stretch did so, and the returns of those among
    the first `most` that are over and wholly learned."""
    stretch = {"agent": agent_id, "first": numbers[0], "last": numbers[-1], "most": most}
    openings = connection.execute(_OPENINGS, stretch).all()
    if not openings:
        return None, []
    began = openings[0].decided_at
    if horizon == 1:
        return began, [reward for _, _, reward in openings if reward is not None]
    chosen = {"agent": agent_id, "episodes": [row[0] for row in openings], "last_step": horizon - 1}
    return began, list(connection.scalars(_RETURNS, chosen))


def observations_met(connection: sa.Connection, agent_id: int, numbers: range) -> Counter[int]:
    stretch = {"agent": agent_id, "first": numbers.start, "last": numbers.stop - 1}
    return Counter(connection.scalars(sa.select(_columns.observation).where(_STRETCH), stretch))
