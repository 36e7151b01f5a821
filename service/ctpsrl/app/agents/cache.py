"""One agent in this process, kept level with the database."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import sqlalchemy as sa

from ctpsrl.agent.decision_maker import DecisionMaker, learner_options
from ctpsrl.agent.feature_model import FittedModel
from ctpsrl.agent.masks import MaskCount
from ctpsrl.app.agents.model_cache import ModelUpdate, read_model
from ctpsrl.app.agents.shared_draws import SharedDraws
from ctpsrl.app.catalog.cache import Catalog, Contents
from ctpsrl.app.runtime.caches import footprint
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import Counts
from ctpsrl.jit import Flags
from ctpsrl.learners.change_detection import ChangeDetector, DetectorKey
from ctpsrl.learners.tabular import Release
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import bounds as bounds_store
from ctpsrl.storage.sql import datasets as dataset_store
from ctpsrl.storage.sql import experience
from ctpsrl.storage.sql import watches as watch_store
from ctpsrl.storage.sql.agents import AgentRow
from ctpsrl.storage.sql.database import Database

# New bounds for so many pairs take long to make, and a few more lines hardly move them.
_MANY_PAIRS, _FEW_LINES, _LONGEST_LAG_SECONDS = 10_000, 0.01, 60
_OUTCOMES_BETWEEN_MEASURES = 1000


@dataclass
class Loaded:
    """An agent on the bounds and method in `basis`, and how far it has read its experience. Its
    `contents` are by segment, where it goes by those."""

    basis: tuple[object, ...]
    contents: Contents
    agent: DecisionMaker
    bounds_are_kept: bool
    stored_releases: frozenset[Release]
    revision: int = 0
    made_at: float = field(default_factory=time.monotonic)
    # The problem's revision up to which only a few lines have come.
    lags_until: int = 0
    shared: SharedDraws = field(default_factory=SharedDraws)


@dataclass
class Update:
    """What `loaded` lacks or, while that is None, all there is, as read in one snapshot."""

    owner: "CachedAgent"
    row: AgentRow
    contents: Contents
    settings: AgentSettings
    basis: tuple[object, ...]
    loaded: Loaded | None
    counts: Counts | None = None
    masks: list[MaskCount] = field(default_factory=list)
    releases: dict[int, set[Release]] = field(default_factory=dict)
    watches: dict[DetectorKey, ChangeDetector] = field(default_factory=dict)
    model: ModelUpdate | None = None
    # The agent's, as it was when it drew.
    servable: Flags | None = None

    @property
    def problem(self) -> ProblemSpec:
        """As the agent sees it, once it is `current`."""
        assert self.loaded is not None
        declared = self.contents.problem
        return self.loaded.contents.problem if declared.goes_by_segments else declared


class CachedAgent:
    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        on_growth: Callable[["CachedAgent"], object] = id,
    ) -> None:
        self._on_growth, self._next_measure = on_growth, 0
        self._database = database
        self._catalog = catalog
        self._loaded: Loaded | None = None
        self._fitted: FittedModel | None = None
        self._lock = threading.Lock()

    def footprint(self) -> int:
        return footprint((self._loaded, self._fitted))

    def read_update(
        self, connection: sa.Connection, row: AgentRow, *, may_lag: bool = True
    ) -> Update:
        """`connection` is the snapshot in which `row` was read."""
        contents = self._lagging(connection, row) if may_lag else None
        contents = contents or self._catalog.contents(
            connection, row.problem_id, row.problem_name, row.problem_revision
        )
        update = self._read_experience(connection, row, contents)
        if update.contents.problem.fits_features:
            update.model = read_model(connection, row, self._fitted)
        return update

    def _lagging(self, connection: sa.Connection, row: AgentRow) -> Contents | None:
        """The logs that the agent has, if it may go on with them. Their bounds still hold."""
        loaded = self._loaded
        if loaded is None or row.problem_revision <= (held := loaded.contents).revision:
            return None
        is_costly = held.problem.shape.pairs >= _MANY_PAIRS and not held.problem.features
        is_young = time.monotonic() - loaded.made_at < _LONGEST_LAG_SECONDS
        is_in_use = row.bounds_version == loaded.agent.bounds_version
        if not (is_costly and is_young and is_in_use) or row.settings["seed"] is not None:
            return None
        if loaded.lags_until != row.problem_revision:
            problem = self._catalog.problem(connection, row.problem_id, row.problem_revision)
            datasets = dataset_store.of_problem(connection, row.problem_id)
            if problem != held.problem or datasets.keys() != held.datasets.keys():
                return None
            if not all(
                datasets[n].only_grew(old, _FEW_LINES) for n, (old, _) in held.datasets.items()
            ):
                return None
            loaded.lags_until = row.problem_revision
        return held

    def _read_experience(
        self, connection: sa.Connection, row: AgentRow, contents: Contents, *, whole: bool = False
    ) -> Update:
        settings = AgentSettings(**row.settings)
        fingerprint = contents.fingerprint(settings.datasets, settings.confidence)
        method = learner_options(settings, contents.problem)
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
            return Update(self, row, contents, settings, basis, loaded)

        releases = experience.releases_since(connection, row.id, since)
        if loaded and releases.get(loaded.agent.bounds_version, set()) - loaded.stored_releases:
            # Another replica saw a release that this one's view of the counts may never show.
            return self._read_experience(connection, row, contents, whole=True)
        counts = experience.counts_since(connection, row.id, contents.problem, since)
        plans = contents.problem.horizon > 1
        masks = experience.masks_since(connection, row.id, since) if plans else []
        watches = watch_store.since(connection, row.id, since)
        return Update(
            self, row, contents, settings, basis, loaded, counts, masks, releases, watches
        )

    @contextmanager
    def current(self, update: Update, *, adopts: bool = False) -> Iterator[DecisionMaker]:
        """An agent that knows at least `update`, for this thread alone. Open no transaction first.

        A read leaves `adopts` off, and changes nothing: the posterior is a function of the totals.
        With it, the guard judges, and its releases and the bounds in use are stored.
        """
        with self._lock:
            loaded = update.loaded = update.loaded or self._load(update, adopts)
            _catch_up(loaded, update)
            if update.model is not None:
                self._next_measure *= update.model.fitted is not None
                self._fitted = update.model.apply(update.contents.problem)
                loaded.agent.fitted = self._fitted
            if update.row.learned >= self._next_measure:
                self._next_measure = int(1.1 * update.row.learned) + _OUTCOMES_BETWEEN_MEASURES
                self._on_growth(self)
            if adopts:
                self._adopt(loaded, update)
            yield loaded.agent

    def _load(self, update: Update, adopts: bool) -> Loaded:
        settings, contents = update.settings, self._catalog.by_segment(update.contents)
        bounds = self._catalog.evidence(
            contents, settings.datasets, settings.confidence, served=adopts
        )
        released = update.releases.get(bounds.version, ())
        method = learner_options(settings, update.contents.problem)
        agent = DecisionMaker(bounds.evidence, settings, bounds.version, released, method)
        loaded = Loaded(update.basis, contents, agent, bounds.served, agent.learner.released)
        _catch_up(loaded, update)
        self._loaded, self._next_measure = loaded, 0
        return loaded

    def _adopt(self, loaded: Loaded, update: Update, again: bool = False) -> None:
        agent, row, settings = loaded.agent, update.row, update.settings
        if again or not loaded.bounds_are_kept:
            kept = self._catalog.evidence(
                loaded.contents, settings.datasets, settings.confidence, served=True, again=again
            )
            agent.bounds_version, loaded.bounds_are_kept = kept.version, True
        agent.learner.apply_guard()
        version, released = agent.bounds_version, agent.learner.released
        if version == row.bounds_version and released == loaded.stored_releases:
            return

        def store(connection: sa.Connection) -> bool:
            locked = agent_store.lock(connection, row)
            if not bounds_store.take_up(connection, row.problem_id, version):
                return False
            locked.revision += 1
            experience.add_releases(connection, locked, version, released - loaded.stored_releases)
            if locked.bounds_version == row.bounds_version != version:
                experience.drop_releases(connection, row.id, except_version=version)
                agent_store.update(connection, row.id, bounds_version=version)
            agent_store.save_counters(connection, locked)
            return True

        if self._database.write(store):
            loaded.stored_releases, row.bounds_version = released, version
        else:
            self._adopt(loaded, update, again=True)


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
