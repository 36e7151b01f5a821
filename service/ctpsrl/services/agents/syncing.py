"""One agent in this process, kept level with the database."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import sqlalchemy as sa

from ctpsrl.agent.core import Agent
from ctpsrl.agent.fitted import Fitted
from ctpsrl.agent.masks import MaskCount
from ctpsrl.agent.settings import AgentSettings
from ctpsrl.causal.counts import Counts
from ctpsrl.compiling import Flags
from ctpsrl.learning import Release
from ctpsrl.learning.changes import Watch, WatchKey
from ctpsrl.problem import Definition
from ctpsrl.services.agents.shared_draws import SharedDraws
from ctpsrl.services.agents.syncing_features import ModelUpdate, read_model
from ctpsrl.services.catalog.cached import Catalog, Contents
from ctpsrl.store import agents as agent_store
from ctpsrl.store import experience
from ctpsrl.store import watches as watch_store
from ctpsrl.store.agents import AgentRow
from ctpsrl.store.database import Database


@dataclass
class Loaded:
    """An agent on the bounds and method in `basis`, and how far it has read its experience. Its
    `contents` are by segment, where it goes by those."""

    basis: tuple[object, ...]
    contents: Contents
    agent: Agent
    bounds_are_kept: bool
    stored_releases: frozenset[Release]
    revision: int = 0
    shared: SharedDraws = field(default_factory=SharedDraws)


@dataclass
class Update:
    """What `loaded` lacks or, while that is None, all there is, as read in one snapshot."""

    row: AgentRow
    contents: Contents
    settings: AgentSettings
    basis: tuple[object, ...]
    loaded: Loaded | None
    counts: Counts | None = None
    masks: list[MaskCount] = field(default_factory=list)
    releases: dict[int, set[Release]] = field(default_factory=dict)
    watches: dict[WatchKey, Watch] = field(default_factory=dict)
    model: ModelUpdate | None = None
    # The agent's, as it was when it drew.
    servable: Flags | None = None

    @property
    def problem(self) -> Definition:
        """As the agent sees it, once it is `current`."""
        assert self.loaded is not None
        declared = self.contents.problem
        return self.loaded.contents.problem if declared.goes_by_segments else declared


class CachedAgent:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database = database
        self._catalog = catalog
        self._loaded: Loaded | None = None
        self._fitted: Fitted | None = None
        self._lock = threading.Lock()

    def read_update(self, connection: sa.Connection, row: AgentRow) -> Update:
        """`connection` is the snapshot in which `row` was read."""
        update = self._read_experience(connection, row)
        if update.contents.problem.fits_features:
            update.model = read_model(connection, row, self._fitted)
        return update

    def _read_experience(
        self, connection: sa.Connection, row: AgentRow, *, whole: bool = False
    ) -> Update:
        contents = self._catalog.contents(
            connection, row.problem_id, row.problem_name, row.problem_revision
        )
        settings = AgentSettings(**row.settings)
        fingerprint = contents.fingerprint(settings.datasets, settings.confidence)
        method = settings.method_for(contents.problem)
        basis: tuple[object, ...] = fingerprint, method, contents.problem.features
        basis += settings.uses_baseline, settings.baseline_dataset
        if contents.problem.goes_by_segments:
            # Until they are frozen, any dataset may change the segments.
            basis += (contents.frozen or contents.revision,)
        loaded = self._loaded
        if loaded is not None and (whole or loaded.basis != basis):
            loaded = None
        since = loaded.revision if loaded else 0
        if row.revision <= since:
            return Update(row, contents, settings, basis, loaded)

        releases = experience.releases_since(connection, row.id, since)
        if loaded and releases.get(loaded.agent.bounds_version, set()) - loaded.stored_releases:
            # Another replica saw a release that this one's view of the counts may never show.
            return self._read_experience(connection, row, whole=True)
        counts = experience.counts_since(connection, row.id, contents.problem, since)
        plans = contents.problem.horizon > 1
        masks = experience.masks_since(connection, row.id, since) if plans else []
        watches = watch_store.since(connection, row.id, since)
        return Update(row, contents, settings, basis, loaded, counts, masks, releases, watches)

    @contextmanager
    def current(self, update: Update, *, adopts: bool = False) -> Iterator[Agent]:
        """An agent that knows at least `update`, for this thread alone. Open no transaction first.

        A read leaves `adopts` off, and changes nothing: the posterior is a function of the totals.
        With it, the guard judges, and its releases and the bounds in use are stored.
        """
        with self._lock:
            loaded = update.loaded = update.loaded or self._load(update, adopts)
            _catch_up(loaded, update)
            if update.model is not None:
                self._fitted = update.model.apply(update.contents.problem)
                loaded.agent.fitted = self._fitted
            if adopts:
                self._adopt(loaded, update)
            yield loaded.agent

    def _load(self, update: Update, adopts: bool) -> Loaded:
        settings, contents = update.settings, self._catalog.by_segment(update.contents)
        bounds = self._catalog.evidence(
            contents, settings.datasets, settings.confidence, served=adopts
        )
        released = update.releases.get(bounds.version, ())
        method = settings.method_for(update.contents.problem)
        agent = Agent(bounds.evidence, settings, bounds.version, released, method)
        loaded = Loaded(update.basis, contents, agent, bounds.served, agent.learner.released)
        _catch_up(loaded, update)
        self._loaded = loaded
        return loaded

    def _adopt(self, loaded: Loaded, update: Update) -> None:
        agent, row, settings = loaded.agent, update.row, update.settings
        if not loaded.bounds_are_kept:
            kept = self._catalog.evidence(
                loaded.contents, settings.datasets, settings.confidence, served=True
            )
            agent.bounds_version, loaded.bounds_are_kept = kept.version, True
        agent.learner.apply_guard()
        version, released = agent.bounds_version, agent.learner.released
        if version == row.bounds_version and released == loaded.stored_releases:
            return

        def store(connection: sa.Connection) -> None:
            locked = agent_store.lock(connection, row)
            locked.revision += 1
            experience.add_releases(connection, locked, version, released - loaded.stored_releases)
            if locked.bounds_version == row.bounds_version != version:
                experience.drop_releases(connection, row.id, except_version=version)
                agent_store.update(connection, row.id, bounds_version=version)
            agent_store.save_counters(connection, locked)

        self._database.write(store)
        loaded.stored_releases, row.bounds_version = released, version


def _catch_up(loaded: Loaded, update: Update) -> None:
    declared = update.contents.problem
    seen = loaded.contents.problem if declared.goes_by_segments else declared
    loaded.agent.configure(seen, update.settings)
    if update.row.revision > loaded.revision:
        if update.counts is not None and update.counts.size:
            loaded.agent.update(update.counts, adds=False)
        loaded.agent.watches.by_key |= update.watches
        loaded.agent.set_masks(update.masks)
        loaded.revision = update.row.revision
