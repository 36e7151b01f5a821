"""Open episodes in SQL, and the policies that they follow."""

import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import sqlalchemy as sa

from ctpsrl.agent.records import Arm, OpenEpisode, Plan
from ctpsrl.cache import Cache
from ctpsrl.learners.base import Draw, Policy
from ctpsrl.storage.records import AgentRow
from ctpsrl.storage.sql.dialect import BulkLookup, BulkWrite
from ctpsrl.storage.sql.tables import episodes, policies

_OVERHEAD_BYTES_PER_POLICY = 1000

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


def _entry_type(actions: int) -> str:
    return "u1" if actions <= 256 else "<u2"


def _pack(policy: Policy | Draw) -> bytes:
    if isinstance(policy, Draw):
        return policy.weights.astype("<f4").tobytes()
    narrow = np.ascontiguousarray(policy.ranking, _entry_type(policy.ranking.shape[2]))
    return zlib.compress(narrow.data, 1)


def _footprint(policy: Policy | Draw) -> int:
    array = policy.weights if isinstance(policy, Draw) else policy.ranking
    return array.nbytes + _OVERHEAD_BYTES_PER_POLICY


def load_policy(connection: sa.Connection, policy_id: int) -> Policy | Draw:
    row = connection.execute(sa.select(policies).where(policies.c.id == policy_id)).one()
    if row.design is not None:
        weights = np.frombuffer(row.ranking, "<f4").reshape(row.actions, -1)
        return Draw(weights, row.design, row.source, row.bounds_version, row.id)
    entries = np.frombuffer(zlib.decompress(row.ranking), _entry_type(row.actions))
    ranking = entries.reshape(-1, row.observations, row.actions)
    return Policy(ranking, row.source, row.bounds_version, row.id)


class PolicyCache(Cache[int, Policy | Draw]):
    """Stored policies by id, and the compressed form of those that are about to be stored."""

    def __init__(self, capacity: float) -> None:
        super().__init__(capacity, _footprint)
        self.packed: WeakKeyDictionary[Policy | Draw, bytes] = WeakKeyDictionary()

    def pack_ahead(self, plans: Iterable[Plan]) -> None:
        for plan in plans:
            if isinstance(plan, Policy) and plan not in self.packed and not self.get(plan.id):
                self.packed[plan] = _pack(plan)


class Episodes:
    """The queries on one agent's open episodes."""

    def __init__(self, connection: sa.Connection, cache: PolicyCache, agent_id: int) -> None:
        self._connection, self._cache, self._agent_id = connection, cache, agent_id

    def by_name(self, names: Iterable[str]) -> dict[str, EpisodeRow]:
        rows = _BY_NAME(self._connection, self._agent_id, ((name,) for name in names))
        return {row[0]: EpisodeRow(*row) for row in rows}

    def still_open(self, agent: AgentRow) -> list[EpisodeRow]:
        own = episodes.c.agent_id == agent.id, episodes.c.expires_at > agent.now
        query = sa.select(*episodes.c[1:]).where(*own).order_by(episodes.c.expires_at)
        return [EpisodeRow(*row) for row in self._connection.execute(query)]

    def with_policy(self, row: EpisodeRow) -> OpenEpisode:
        load = partial(load_policy, self._connection, row.policy_id)
        terms = row.reward_window, row.default_reward, row.arm, row.traffic, row.unit
        return OpenEpisode(self._cache.get_or_make(row.policy_id, load), row.expires_at, *terms)

    def start(self, started: Mapping[str, OpenEpisode]) -> None:
        """Store episodes with their policies. A policy that several share is stored once."""
        replaced = {row.policy_id for row in self.by_name(started).values()}
        new = {episode.policy.id: episode.policy for episode in started.values()}
        for stored_id in self._connection.scalars(_STORED_IDS, {"ids": list(new)}):
            del new[stored_id]
        if new:
            self._connection.execute(policies.insert(), list(map(self._policy_row, new.values())))
        rows = []
        for name, each in started.items():
            terms = each.reward_window, each.default_reward, each.arm, each.traffic, each.unit
            rows.append(EpisodeRow(name, each.policy.id, each.expires_at, *terms))
            self._cache.put(each.policy.id, each.policy)
        _WRITE(self._connection, self._agent_id, rows)
        self._drop_unused(replaced)

    def _policy_row(self, policy: Policy | Draw) -> dict[str, object]:
        if isinstance(policy, Draw):
            observations, actions, design = 0, len(policy.weights), policy.design
        else:
            (_, observations, actions), design = policy.ranking.shape, None
        return {
            "id": policy.id,
            "agent_id": self._agent_id,
            "observations": observations,
            "actions": actions,
            "design": design,
            "source": policy.source,
            "bounds_version": policy.bounds_version,
            "ranking": self._cache.packed.pop(policy, None) or _pack(policy),
        }

    def end(self, names: Collection[str]) -> None:
        """Delete episodes, and the policies that no other episode follows."""
        if names:
            ended = {"agent": self._agent_id, "names": list(names)}
            self._drop_unused(set(self._connection.scalars(_DELETE, ended)))

    def _drop_unused(self, policy_ids: Collection[int]) -> None:
        if policy_ids:
            self._connection.execute(_DELETE_UNUSED, {"ids": list(policy_ids)})
