"""Queries on decisions and their outcomes. Writers hold the agent's lock."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import sqlalchemy as sa

from ctpsrl.agent.erasure import CLEARED, new_name
from ctpsrl.agent.records import Arm, Decision, DecisionKey
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql.agents import AgentRow
from ctpsrl.storage.sql.dialect import BulkLatest, BulkLookup, BulkWrite, Now
from ctpsrl.storage.sql.tables import agents, decisions

_NAMES = decisions.columns.keys()
_DECISIONS = sa.select(*decisions.c[1:])
_BY_KEY = BulkLookup(decisions, "episode", "step")
_BY_EPISODE = BulkLookup(decisions, "episode")
_BY_EVENT = BulkLookup(decisions, "unit", "event")
_LATEST_OF_UNIT = BulkLatest(decisions, "unit")
_LATEST_WAITING = BulkLatest(decisions, "unit", "t.reward IS NULL AND t.learned_at IS NULL")
insert = BulkWrite(decisions)
save_outcomes = BulkWrite(
    decisions,
    replace=[
        *_NAMES[_NAMES.index("default_reward") : _NAMES.index("features")],
        *("next_features", "taken", "event", "corrections", "corrected_number"),
    ],
)
save_fallbacks = BulkWrite(
    decisions, replace=["action", "source", "arm", "traffic", "recommended", "probability"]
)

# These repeat the conditions of the partial indexes, as the planners need.
_IN_ORDER = sa.text("decisions.number > 0")
_HAS_UNIT = decisions.c.unit.is_not(None)
_AWAITING_DEADLINE = sa.and_(decisions.c.deadline.is_not(None), decisions.c.learned_at.is_(None))


def by_key(
    connection: sa.Connection, agent_id: int, keys: Iterable[DecisionKey]
) -> dict[DecisionKey, Decision]:
    return {(row[0], row[1]): Decision(*row) for row in _BY_KEY(connection, agent_id, keys)}


def in_order(
    connection: sa.Connection,
    agent_id: int,
    numbers: range,
    limit: int,
    episode: str | None = None,
    arm: Arm | None = None,
) -> list[Decision]:
    """The first decisions whose numbers are in a range, which may run downwards."""
    if episode is not None:
        steps = of_episodes(connection, agent_id, [episode])
        chosen = [
            decision
            for decision in steps
            if decision.number in numbers and arm in (None, decision.arm)
        ]
        return sorted(chosen, key=lambda decision: decision.number * numbers.step)[:limit]
    if not numbers:
        return []
    number = decisions.c.number
    query = (
        _DECISIONS.where(decisions.c.agent_id == agent_id, _IN_ORDER)
        .where(number.between(min(numbers[0], numbers[-1]), max(numbers[0], numbers[-1])))
        .order_by(number if numbers.step > 0 else number.desc())
    )
    query = query.where(decisions.c.arm == arm) if arm else query
    return [Decision(*row) for row in connection.execute(query.limit(limit))]


def served_after(connection: sa.Connection, agent_id: int, number: int) -> Counter[tuple[int, int]]:
    """By observation and action, what the agent served or, in the baseline's arm, would have."""
    action = sa.func.coalesce(decisions.c.recommended, decisions.c.action)
    own = decisions.c.agent_id == agent_id, _IN_ORDER, decisions.c.number > number
    rows = connection.execute(sa.select(decisions.c.observation, action).where(*own))
    return Counter((observation, served) for observation, served in rows)


def awaiting_outcome(connection: sa.Connection, agent: AgentRow) -> list[Decision]:
    """Those that are not learned and have no deadline, oldest first."""
    waiting = (decisions.c.learned_at.is_(None), decisions.c.deadline.is_(None))
    query = _DECISIONS.where(decisions.c.agent_id == agent.id, _IN_ORDER, *waiting)
    newest = query.order_by(decisions.c.number.desc()).limit(agent.pending)
    return [Decision(*row) for row in connection.execute(newest)][::-1]


def of_episodes(connection: sa.Connection, agent_id: int, names: Iterable[str]) -> list[Decision]:
    return [Decision(*row) for row in _BY_EPISODE(connection, agent_id, ((n,) for n in names))]


def of_units(
    connection: sa.Connection, agent_id: int, events: Mapping[str, Collection[str]], most: int
) -> list[Decision]:
    """`events` is by unit. Each one's `most` latest and, if it has events, as many that lack a
    reward and those of the events. A decision may come more than once."""
    found = [Decision(*row) for row in _LATEST_OF_UNIT(connection, agent_id, list(events), most)]
    sizes = Counter(each.unit for each in found)
    with_more = [unit for unit, own in events.items() if own and sizes[unit] == most]
    told = _BY_EVENT(connection, agent_id, ((u, event) for u in with_more for event in events[u]))
    waiting = _LATEST_WAITING(connection, agent_id, with_more, most)
    return found + [Decision(*row) for row in (*told, *waiting)]


def episodes_of_units(connection: sa.Connection, agent_id: int, units: Collection[str]) -> set[str]:
    own = decisions.c.agent_id == agent_id, _HAS_UNIT, decisions.c.unit.in_(units)
    return set(connection.scalars(sa.select(decisions.c.episode).where(*own)))


def erase(connection: sa.Connection, agent_id: int, episodes: Iterable[str]) -> int:
    """Returns the number of their decisions."""
    steps = of_episodes(connection, agent_id, episodes)
    if names := [{"old": name, "new": new_name()} for name in {each.episode for each in steps}]:
        own = decisions.c.agent_id == agent_id, decisions.c.episode == sa.bindparam("old")
        values: dict[str, object] = dict.fromkeys(CLEARED) | {"episode": sa.bindparam("new")}
        connection.execute(decisions.update().where(*own).values(values), names)
    return len(steps)


def agents_with_due(connection: sa.Connection) -> list[AgentRow]:
    now = connection.scalar(sa.select(Now()))
    earliest = (
        sa.select(decisions.c.deadline)
        .where(decisions.c.agent_id == agents.c.id, _AWAITING_DEADLINE)
        .order_by(decisions.c.deadline)
        .limit(1)
    )
    return agent_store.matching(connection, agents.c.pending > 0, earliest.scalar_subquery() <= now)


def agents_past_retention(connection: sa.Connection) -> list[AgentRow]:
    own = decisions.c.agent_id == agents.c.id, _IN_ORDER
    oldest = sa.select(decisions.c.decided_at).where(*own).order_by(decisions.c.number).limit(1)
    retention = agents.c.settings["retention"].as_float()
    now = connection.scalar(sa.select(Now()))
    return agent_store.matching(
        connection, agents.c.decisions > 0, oldest.scalar_subquery() + retention <= now
    )


def due(connection: sa.Connection, agent: AgentRow, limit: int) -> list[Decision]:
    query = (
        _DECISIONS.where(decisions.c.agent_id == agent.id, _AWAITING_DEADLINE)
        .where(decisions.c.deadline <= agent.now)
        .order_by(decisions.c.deadline, decisions.c.number)
    )
    return [Decision(*row) for row in connection.execute(query.limit(limit))]


def outlived(connection: sa.Connection, agent: AgentRow, limit: int) -> list[Decision]:
    """The oldest decisions that may be removed, up to one whose outcome the stored sums lack."""
    old = _past_retention(connection, agent, limit)
    return list(takewhile(lambda each: _is_in_sums(agent, each), old))


def holds_up_retention(connection: sa.Connection, agent: AgentRow) -> bool:
    return any(not _is_in_sums(agent, each) for each in _past_retention(connection, agent, 1))


def _is_in_sums(agent: AgentRow, decision: Decision) -> bool:
    if decision.learned_number is None:
        return True
    saved = agent.model or {}
    is_corrected = (decision.corrected_number or 0) <= saved.get("corrected", 0)
    return bool(is_corrected and decision.learned_number <= saved.get("learned", 0))


def _past_retention(connection: sa.Connection, agent: AgentRow, limit: int) -> list[Decision]:
    """The oldest decisions that are past retention and wait for no deadline."""
    if (retention := agent.settings["retention"]) is None:
        return []

    def old_ones(query: sa.Select[*tuple[Any, ...]]) -> list[Decision]:
        found = (Decision(*row) for row in connection.execute(query).all())
        return list(takewhile(lambda each: each.decided_at <= agent.now - retention, found))

    oldest = _DECISIONS.where(decisions.c.agent_id == agent.id, _IN_ORDER)
    oldest = oldest.order_by(decisions.c.number)
    # The first look spares the second a walk past every decision that is still waiting.
    return old_ones(oldest.limit(1)) and old_ones(oldest.where(~_AWAITING_DEADLINE).limit(limit))


def forget(connection: sa.Connection, agent_id: int, oldest: Sequence[Decision]) -> None:
    own = decisions.c.agent_id == agent_id
    numbers = decisions.c.number.between(oldest[0].number, oldest[-1].number)
    connection.execute(decisions.delete().where(own, _IN_ORDER, numbers, ~_AWAITING_DEADLINE))
