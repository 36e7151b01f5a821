"""The queries for scheduled work: reward deadlines, episode timeouts and retention."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import sqlalchemy as sa

from ctpsrl.agent.records import Decision
from ctpsrl.storage.records import AgentRow
from ctpsrl.storage.sql.agents import agents_where
from ctpsrl.storage.sql.decisions import AWAITING_DEADLINE, DECISIONS, IN_ORDER
from ctpsrl.storage.sql.dialect import Now
from ctpsrl.storage.sql.tables import agents, decisions, episodes


def agents_with_overdue_decisions(connection: sa.Connection) -> list[AgentRow]:
    now = connection.scalar(sa.select(Now()))
    earliest = (
        sa.select(decisions.c.deadline)
        .where(decisions.c.agent_id == agents.c.id, AWAITING_DEADLINE)
        .order_by(decisions.c.deadline)
        .limit(1)
    )
    return agents_where(connection, agents.c.pending > 0, earliest.scalar_subquery() <= now)


def overdue_decisions(connection: sa.Connection, agent: AgentRow, limit: int) -> list[Decision]:
    query = (
        DECISIONS.where(decisions.c.agent_id == agent.id, AWAITING_DEADLINE)
        .where(decisions.c.deadline <= agent.now)
        .order_by(decisions.c.deadline, decisions.c.number)
    )
    return [Decision(*row) for row in connection.execute(query.limit(limit))]


def agents_with_expired_episodes(connection: sa.Connection) -> list[AgentRow]:
    now = connection.scalar(sa.select(Now()))
    owners = sa.select(episodes.c.agent_id).where(episodes.c.expires_at <= now)
    return agents_where(connection, agents.c.id.in_(owners))


def expired_episodes(connection: sa.Connection, agent: AgentRow, limit: int) -> Sequence[str]:
    query = (
        sa.select(episodes.c.episode)
        .where(episodes.c.agent_id == agent.id, episodes.c.expires_at <= agent.now)
        .order_by(episodes.c.expires_at)
    )
    return connection.scalars(query.limit(limit)).all()


def agents_past_retention(connection: sa.Connection) -> list[AgentRow]:
    own = decisions.c.agent_id == agents.c.id, IN_ORDER
    oldest = sa.select(decisions.c.decided_at).where(*own).order_by(decisions.c.number).limit(1)
    retention = agents.c.settings["retention"].as_float()
    now = connection.scalar(sa.select(Now()))
    is_past = oldest.scalar_subquery() + retention <= now
    return agents_where(connection, agents.c.decisions > 0, is_past)


def removable_decisions(connection: sa.Connection, agent: AgentRow, limit: int) -> list[Decision]:
    """Return the oldest decisions past retention, up to the first that the model still needs."""
    old = _past_retention(connection, agent, limit)
    return list(takewhile(lambda each: _is_in_saved_model(agent, each), old))


def retention_waits_for_model(connection: sa.Connection, agent: AgentRow) -> bool:
    """Return whether the oldest decision cannot be removed until the model is saved again."""
    return any(
        not _is_in_saved_model(agent, each) for each in _past_retention(connection, agent, 1)
    )


def _is_in_saved_model(agent: AgentRow, decision: Decision) -> bool:
    if decision.learned_number is None:
        return True
    has_correction = (decision.corrected_number or 0) <= agent.model.corrected
    return has_correction and decision.learned_number <= agent.model.learned


def _past_retention(connection: sa.Connection, agent: AgentRow, limit: int) -> list[Decision]:
    """Return the oldest decisions that are past retention and do not wait for a deadline."""
    if (retention := agent.settings.retention) is None:
        return []

    def old_ones(query: sa.Select[*tuple[Any, ...]]) -> list[Decision]:
        found = (Decision(*row) for row in connection.execute(query).all())
        return list(takewhile(lambda each: each.decided_at <= agent.now - retention, found))

    oldest = DECISIONS.where(decisions.c.agent_id == agent.id, IN_ORDER)
    oldest = oldest.order_by(decisions.c.number)
    # The first query is cheap. The second may have to scan every decision that is still waiting.
    return old_ones(oldest.limit(1)) and old_ones(oldest.where(~AWAITING_DEADLINE).limit(limit))


def remove_decisions(connection: sa.Connection, agent_id: int, oldest: Sequence[Decision]) -> None:
    own = decisions.c.agent_id == agent_id
    numbers = decisions.c.number.between(oldest[0].number, oldest[-1].number)
    connection.execute(decisions.delete().where(own, IN_ORDER, numbers, ~AWAITING_DEADLINE))
