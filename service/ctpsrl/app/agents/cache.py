"""An agent's posterior in this process, kept in step with the storage.

Using it takes two steps, so that no transaction stays open during a draw. `read_update` reads what
has changed, inside a transaction. `apply` then brings the posterior up to date, under `lock`.
"""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ctpsrl.agent.decision_maker import DecisionMaker, create_learner, learner_options
from ctpsrl.agent.draw_ranker import DrawRanker
from ctpsrl.agent.feature_model import FittedModel
from ctpsrl.agent.limit.pacing import Spending
from ctpsrl.app.agents.model_cache import ModelUpdate, read_model
from ctpsrl.app.agents.shared_draws import SharedDraws
from ctpsrl.app.catalog.cache import Catalog, ProblemState
from ctpsrl.cache import footprint
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.learners.base import LiveCounts, Release
from ctpsrl.storage.agent_data import SPENDING
from ctpsrl.storage.base import Storage, Transaction
from ctpsrl.storage.records import AgentRow, Experience

# From this many pairs, bounds are slow to recompute. If the logs have grown by less than this
# share, the old bounds are still valid and almost as tight, so they are used for this much longer.
_MANY_PAIRS, _SMALL_GROWTH, _LONGEST_LAG_SECONDS = 10_000, 0.01, 60
_OUTCOMES_BETWEEN_MEASUREMENTS = 1000


@dataclass(frozen=True)
class Configuration:
    """A problem's state and an agent's settings. The posterior is rebuilt when `basis` changes."""

    state: ProblemState
    settings: AgentSettings
    datasets: list[str] | None
    basis: tuple[object, ...]

    @classmethod
    def of(cls, state: ProblemState, agent: AgentRow) -> "Configuration":
        problem, settings, datasets = state.problem, agent.settings, state.datasets_for(agent)
        basis: tuple[object, ...] = (
            state.fingerprint(datasets, settings.confidence),
            learner_options(settings),
            problem.features,
            problem.costs,
            settings.uses_baseline,
            settings.baseline_dataset,
            # Only with a limit do shared draws keep their values.
            settings.limit is None,
        )
        return cls(state, settings, datasets, basis)

    def differs_only_in_logs(self, state: ProblemState, agent: AgentRow) -> bool:
        return (self.state.problem, self.settings) == (state.problem, agent.settings)


@dataclass
class LoadedAgent:
    """An agent's posterior, which includes all live outcomes up to `revision`.

    `state` is the one that its bounds came from.
    """

    configuration: Configuration
    state: ProblemState
    maker: DecisionMaker
    bounds_are_marked: bool
    stored_releases: frozenset[Release]
    revision: int = 0
    loaded_at: float = field(default_factory=time.monotonic)
    # The problem's latest revision at which the logs were found to have grown only a little.
    may_lag_until: int = 0
    shared: SharedDraws = field(default_factory=SharedDraws)
    ranker: DrawRanker | None = None

    @property
    def problem(self) -> ProblemSpec:
        return self.configuration.state.problem


@dataclass(slots=True)
class Update:
    """The changes that bring `loaded` up to `revision`, or the whole state if it is None."""

    row: AgentRow
    revision: int
    configuration: Configuration
    loaded: LoadedAgent | None
    changes: Sequence[Experience]
    model: ModelUpdate | None
    spending: Spending | None


class CachedAgent:
    """One agent's posterior in this process, which is updated from the storage before each use.

    `on_growth` is called when the posterior may have grown, so that a cache can measure it again.
    """

    def __init__(
        self, storage: Storage, catalog: Catalog, on_growth: Callable[["CachedAgent"], object] = id
    ) -> None:
        self.lock = threading.Lock()
        self._storage, self._catalog = storage, catalog
        self._on_growth, self._next_measurement = on_growth, 0
        self._loaded: LoadedAgent | None = None
        self._fitted: FittedModel | None = None

    def footprint(self) -> int:
        """Estimate the memory in use, in bytes."""
        return footprint((self._loaded, self._fitted))

    def ranker(self, row: AgentRow) -> DrawRanker | None:
        """Return what ranks the steps of open episodes, unless it needs an update first.

        It does not depend on the latest outcomes, so most steps need neither a read nor the lock.
        """
        if not ((loaded := self._loaded) and (ranker := loaded.ranker)):
            return None
        return ranker if ranker.version == (row.problem_revision, row.model.version) else None

    def read_update(self, tx: Transaction, row: AgentRow, *, may_lag: bool = True) -> Update:
        """Read what has changed since the last update. `row` must have been read in `tx`."""
        loaded = self._loaded
        known = loaded.configuration if loaded else None
        if known and (known.state.revision, known.settings) == (row.problem_revision, row.settings):
            configuration = known
        else:
            identity = row.problem_id, row.problem_name, row.problem_revision
            lagging = self._lagging_state(tx, row) if may_lag else None
            state = lagging or self._catalog.state(tx, *identity)
            if may_lag and known and state.awaits_audit and known.differs_only_in_logs(state, row):
                # The audit that is under way may correct the new counts, so they are not used yet.
                state = known.state
            configuration = Configuration.of(state, row)
            loaded = loaded if known and known.basis == configuration.basis else None

        problem, since = configuration.state.problem, loaded.revision if loaded else 0
        changes = tx.experience.since(row, problem, since) if row.revision > since else ()
        for change in changes:
            if loaded and change.releases and _has_unknown_release(loaded, change):
                loaded, changes = None, tx.experience.since(row, problem, 0)
        model = read_model(tx, row, problem, self._fitted) if problem.features else None
        spending = tx.launches.read(row.id, SPENDING) if row.settings.limit else None
        return Update(row, row.revision, configuration, loaded, changes, model, spending)

    def _lagging_state(self, tx: Transaction, row: AgentRow) -> ProblemState | None:
        """Return the older problem state that the posterior uses, if a rebuild can be put off."""
        loaded = self._loaded
        if loaded is None or row.problem_revision <= (state := loaded.state).revision:
            return None
        is_costly = state.problem.shape.pairs >= _MANY_PAIRS and not state.problem.features
        is_recent = time.monotonic() - loaded.loaded_at < _LONGEST_LAG_SECONDS
        is_in_use = row.bounds_version == loaded.maker.bounds_version
        if not (is_costly and is_recent and is_in_use) or row.settings.seed is not None:
            return None
        if loaded.may_lag_until != row.problem_revision:
            problem = self._catalog.problem(tx, row.problem_id, row.problem_revision)
            datasets, earlier = tx.datasets.of_problem(row.problem_id), state.datasets
            if problem != state.problem or datasets.keys() != earlier.keys():
                return None
            if not all(
                datasets[name].only_grew(earlier[name][0], _SMALL_GROWTH) for name in earlier
            ):
                return None
            loaded.may_lag_until = row.problem_revision
        return state

    def apply(self, update: Update, *, to_serve: bool = False) -> LoadedAgent:
        """Apply `update` and return the posterior. The caller holds `lock`, and no transaction.

        By default this stores nothing. With `to_serve`, the guard releases the pairs
        that live outcomes have refuted, and those releases and the bounds in use are stored.
        """
        loaded = update.loaded = update.loaded or self._load(update, to_serve)
        maker = loaded.maker
        if loaded.configuration is not update.configuration:
            loaded.configuration = update.configuration
            maker.configure(loaded.problem, update.configuration.settings)
        maker.price = update.spending.price if update.spending else 0.0
        if update.revision > loaded.revision:
            for change in update.changes:
                learn(maker, change)
            loaded.revision = update.revision
        if update.model is not None:
            self._next_measurement *= update.model.fitted is not None
            self._fitted = update.model.apply(update.configuration.state.problem)
            maker.learner.load(self._fitted)
        if update.row.learned >= self._next_measurement:
            self._next_measurement = int(1.1 * update.row.learned) + _OUTCOMES_BETWEEN_MEASUREMENTS
            self._on_growth(self)
        if to_serve:
            maker.learner.apply_guard()
            is_stored = (
                loaded.bounds_are_marked and maker.bounds_version == update.row.bounds_version
            )
            if not is_stored or maker.learner.released != loaded.stored_releases:
                self._store_bounds_in_use(loaded, update.row)
        if self._fitted and loaded.problem.horizon > 1:
            loaded.ranker = DrawRanker(
                maker, loaded.problem, self._fitted, update.row.problem_revision
            )
        return loaded

    def _load(self, update: Update, to_serve: bool) -> LoadedAgent:
        configuration, settings = update.configuration, update.configuration.settings
        state = configuration.state
        bounds = self._catalog.evidence(
            state, configuration.datasets, settings.confidence, served=to_serve
        )
        releases = (change.releases or {} for change in update.changes)
        released = [pair for each in releases for pair in each.get(bounds.version, ())]
        learner = create_learner(configuration.state.problem, bounds.evidence, settings, released)
        maker = DecisionMaker(learner, bounds.evidence, settings, bounds.version)
        loaded = LoadedAgent(configuration, state, maker, bounds.served, learner.released)
        maker.configure(loaded.problem, settings)
        for change in update.changes:
            learn(maker, change)
        loaded.revision = update.revision
        self._loaded, self._next_measurement = loaded, 0
        return loaded

    def _store_bounds_in_use(self, loaded: LoadedAgent, row: AgentRow, again: bool = False) -> None:
        maker, settings, earlier = loaded.maker, loaded.configuration.settings, row.bounds_version
        if again or not loaded.bounds_are_marked:
            marked = self._catalog.evidence(
                loaded.state,
                loaded.configuration.datasets,
                settings.confidence,
                served=True,
                store_again=again,
            )
            maker.bounds_version, loaded.bounds_are_marked = marked.version, True
        version, released = maker.bounds_version, maker.learner.released
        if version == earlier and released == loaded.stored_releases:
            return

        def store(tx: Transaction) -> bool:
            locked = tx.agents.lock(row)
            if not tx.bounds.mark_in_use(row.problem_id, version):
                return False
            locked.revision += 1
            tx.experience.add_releases(locked, version, released - loaded.stored_releases)
            # If another replica has switched to other bounds in the meantime, keep its choice.
            if locked.bounds_version == earlier != version:
                tx.experience.drop_releases(row.id, except_version=version)
                tx.agents.update(row.id, bounds_version=version)
            tx.agents.save_counters(locked)
            return True

        if self._storage.write(store):
            loaded.stored_releases, row.bounds_version = released, version
        else:
            self._store_bounds_in_use(loaded, row, again=True)


def _has_unknown_release(loaded: LoadedAgent, change: Experience) -> bool:
    """Return whether another replica's guard released a pair that this one's has not.

    The release must be loaded, because the current counts may no longer contradict the logs.
    """
    releases = (change.releases or {}).get(loaded.maker.bounds_version, set())
    return not releases <= loaded.stored_releases


def learn(maker: DecisionMaker, change: Experience) -> None:
    masks = maker.merge_masks(change.masks) if change.masks else {}
    effects = maker.detectors.merge(change.detectors)
    maker.learner.update(LiveCounts(change.totals, change.added, change.steps, masks, effects))
