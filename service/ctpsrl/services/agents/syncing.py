"""One agent's posterior in this process, kept level with the database."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import sqlalchemy as sa

from ctpsrl.agent.settings import AgentSettings
from ctpsrl.causal.counts import Counts
from ctpsrl.causal.values import safe_ranking
from ctpsrl.learning import Learner, Mask, Release
from ctpsrl.services.agents.shared_draws import SharedDraws
from ctpsrl.services.catalog.cached import Catalog, Contents, VersionedEvidence
from ctpsrl.store import agents as agent_store
from ctpsrl.store import experience
from ctpsrl.store.agents import AgentRow
from ctpsrl.store.database import Database
from ctpsrl.store.decisions import allowed_actions
from ctpsrl.store.episodes import Policy


@dataclass
class Belief:
    """A learner on one version of the bounds, and how far it has read the agent's experience."""

    basis: tuple[object, ...]
    bounds: VersionedEvidence
    learner: Learner
    revision: int = 0
    masks: dict[int, dict[int, Mask]] = field(default_factory=lambda: defaultdict(dict))
    stored_releases: frozenset[Release] = frozenset()
    shared: SharedDraws = field(default_factory=SharedDraws)

    @cached_property
    def safe_policy(self) -> Policy:
        return Policy.of(safe_ranking(self.bounds.evidence), "safe", self.bounds.version)


@dataclass(frozen=True)
class News:
    """What the belief in `continues` lacks, or else all there is, as read in one snapshot."""

    agent: AgentRow
    contents: Contents
    settings: AgentSettings
    basis: tuple[object, ...]
    continues: Belief | None
    counts: Counts | None
    masks: list[experience.MaskRow]
    releases: list[tuple[int, experience.ReleasedRow]]


class Mind:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database = database
        self._catalog = catalog
        self._belief: Belief | None = None
        self._lock = threading.Lock()

    def read_news(self, connection: sa.Connection, agent: AgentRow) -> News:
        """`connection` is the snapshot in which `agent` was read."""
        contents = self._catalog.contents(
            connection, agent.problem_id, agent.problem_name, agent.problem_revision
        )
        settings = AgentSettings(**agent.settings)
        basis = (contents.fingerprint(settings.datasets, settings.confidence), settings.method)
        belief = self._belief
        if belief is not None and belief.basis != basis:
            belief = None
        since = belief.revision if belief else 0
        if agent.revision <= since:
            return News(agent, contents, settings, basis, belief, None, [], [])

        releases = experience.releases_since(connection, agent.id, since)
        if belief and not _released(releases, belief.bounds.version) <= belief.stored_releases:
            # Another replica saw a release that this one's view of the counts may never show.
            belief, since = None, 0
            releases = experience.releases_since(connection, agent.id, since)
        counts = experience.counts_since(connection, agent.id, since)
        plans = contents.problem.horizon > 1
        masks = experience.masks_since(connection, agent.id, since) if plans else []
        return News(agent, contents, settings, basis, belief, counts, masks, releases)

    def absorb(self, news: News) -> Belief:
        """A belief that knows at least `news`. Call it outside any transaction."""
        with self._lock:
            belief = news.continues or self._begin(news)
            if news.agent.revision > belief.revision:
                _catch_up(belief, news)
            adopted = belief.bounds.version == news.agent.bounds_version
            if not adopted or belief.learner.released != belief.stored_releases:
                self._record(belief, news.agent)
        return belief

    @contextmanager
    def steady(self) -> Iterator[None]:
        """Keeps other threads from changing a learner while it is read. No database waits on it."""
        with self._lock:
            yield

    def _begin(self, news: News) -> Belief:
        settings = news.settings
        bounds = self._catalog.evidence(
            news.contents, settings.datasets, settings.confidence, served=True
        )
        released = _released(news.releases, bounds.version) if settings.guard else frozenset()
        learner = Learner(bounds.evidence, settings.method, released)
        belief = Belief(news.basis, bounds, learner, stored_releases=released)
        _catch_up(belief, news)
        self._belief = belief
        return belief

    def _record(self, belief: Belief, agent: AgentRow) -> None:
        """Stores which bounds are in use and which rows were released, which must outlive us."""
        version, released = belief.bounds.version, belief.learner.released

        def record(connection: sa.Connection) -> None:
            locked = agent_store.lock(connection, agent)
            locked.revision += 1
            experience.add_releases(connection, locked, version, released - belief.stored_releases)
            if locked.bounds_version == agent.bounds_version != version:
                experience.drop_releases(connection, agent.id, except_version=version)
                agent_store.update(connection, agent.id, bounds_version=version)
            agent_store.save_counters(connection, locked)

        self._database.write(record)
        belief.stored_releases = released


def _released(stored: list[tuple[int, experience.ReleasedRow]], version: int) -> frozenset[Release]:
    return frozenset(Release(*row) for judged_against, row in stored if judged_against == version)


def _catch_up(belief: Belief, news: News) -> None:
    if news.counts is not None and news.counts.size:
        belief.learner.set_live(news.counts)
        belief.learner.apply_guard()
    for row in news.masks:
        belief.masks[row.observation][row.slot] = Mask(allowed_actions(row.allowed), row.seen)
    for observation in {row.observation for row in news.masks}:
        seen = [mask for _, mask in sorted(belief.masks[observation].items())]
        if any(mask.allowed is not None for mask in seen):
            belief.learner.set_masks(observation, seen)
    belief.revision = news.agent.revision
