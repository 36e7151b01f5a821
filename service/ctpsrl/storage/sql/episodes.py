"""Open episodes and the policies that they keep. Writers hold the agent's lock."""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from ctpsrl.agent.records import Arm, OpenEpisode, Policy
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql.agents import AgentRow
from ctpsrl.storage.sql.dialect import BulkLookup, BulkWrite, Now
from ctpsrl.storage.sql.tables import agents, episodes, policies


@dataclass
class EpisodeRow:
    episode: str
    policy_id: int
    expires_at: float
    reward_window: float | None
    default_reward: float | None
    arm: Arm
    traffic: float | None
    unit: str | None

    def opened(self, policy: Policy) -> OpenEpisode:
        terms = self.reward_window, self.default_reward, self.arm, self.traffic, self.unit
        return OpenEpisode(policy, self.expires_at, *terms)


def _entry_type(actions: int) -> str:
    return "u1" if actions <= 256 else "<u2"


def pack(policy: Policy) -> bytes:
    narrow = np.ascontiguousarray(policy.ranking, _entry_type(policy.ranking.shape[2]))
    return zlib.compress(narrow.data, 1)


_BY_NAME = BulkLookup(episodes, "episode")
_WRITE = BulkWrite(episodes, replace=episodes.columns.keys()[2:])
_LISTED = policies.c.id.in_(sa.bindparam("ids", expanding=True))
_DELETE_UNUSED = policies.delete().where(
    _LISTED, ~sa.exists().where(episodes.c.policy_id == policies.c.id)
)
_STORED_IDS = sa.select(policies.c.id).where(_LISTED)
_DELETE = (
    episodes.delete()
    .where(episodes.c.agent_id == sa.bindparam("agent"))
    .where(episodes.c.episode.in_(sa.bindparam("names", expanding=True)))
    .returning(episodes.c.policy_id)
)


def by_name(
    connection: sa.Connection, agent_id: int, names: Iterable[str]
) -> dict[str, EpisodeRow]:
    rows = _BY_NAME(connection, agent_id, ((name,) for name in names))
    return {row[0]: EpisodeRow(*row) for row in rows}


def still_open(connection: sa.Connection, agent: AgentRow) -> list[EpisodeRow]:
    own = episodes.c.agent_id == agent.id, episodes.c.expires_at > agent.now
    query = sa.select(*episodes.c[1:]).where(*own).order_by(episodes.c.expires_at)
    return [EpisodeRow(*row) for row in connection.execute(query)]


def load_policy(connection: sa.Connection, policy_id: int) -> Policy:
    row = connection.execute(sa.select(policies).where(policies.c.id == policy_id)).one()
    entries = np.frombuffer(zlib.decompress(row.ranking), _entry_type(row.actions))
    ranking = entries.reshape(-1, row.observations, row.actions)
    return Policy(ranking, row.source, row.bounds_version, row.id)


def start(
    connection: sa.Connection,
    agent_id: int,
    started: Mapping[str, OpenEpisode],
    replaced_policies: Collection[int],
    packed: Mapping[int, bytes],
) -> None:
    """Gives episodes their policies. One that several episodes share is stored once."""
    if not started:
        return
    new = {episode.policy.id: episode.policy for episode in started.values()}
    for stored_id in connection.scalars(_STORED_IDS, {"ids": list(new)}):
        del new[stored_id]
    rows = [
        {
            "id": policy.id,
            "agent_id": agent_id,
            "observations": policy.ranking.shape[1],
            "actions": policy.ranking.shape[2],
            "source": policy.source,
            "bounds_version": policy.bounds_version,
            "ranking": packed.get(policy.id) or pack(policy),
        }
        for policy in new.values()
    ]
    if rows:
        connection.execute(policies.insert(), rows)
    own = [
        EpisodeRow(
            name,
            e.policy.id,
            e.expires_at,
            e.reward_window,
            e.default_reward,
            e.arm,
            e.traffic,
            e.unit,
        )
        for name, e in started.items()
    ]
    _WRITE(connection, agent_id, own)
    _drop_unused(connection, replaced_policies)


def end(connection: sa.Connection, agent_id: int, names: Collection[str]) -> None:
    if names:
        freed = connection.scalars(_DELETE, {"agent": agent_id, "names": list(names)})
        _drop_unused(connection, set(freed))


def _drop_unused(connection: sa.Connection, policy_ids: Collection[int]) -> None:
    if policy_ids:
        connection.execute(_DELETE_UNUSED, {"ids": list(policy_ids)})


def agents_with_expired(connection: sa.Connection) -> list[AgentRow]:
    now = connection.scalar(sa.select(Now()))
    owners = sa.select(episodes.c.agent_id).where(episodes.c.expires_at <= now)
    return agent_store.matching(connection, agents.c.id.in_(owners))


def expired(connection: sa.Connection, agent: AgentRow, limit: int) -> Sequence[str]:
    query = (
        sa.select(episodes.c.episode)
        .where(episodes.c.agent_id == agent.id, episodes.c.expires_at <= agent.now)
        .order_by(episodes.c.expires_at)
    )
    return connection.scalars(query.limit(limit)).all()
