"""Problems, their datasets' counts and their bounds, cached by the problem's revision."""

import hashlib
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.app.catalog.segment_counts import SegmentCountCache
from ctpsrl.app.runtime.jobs import Offload, in_this_thread
from ctpsrl.cache import Cache
from ctpsrl.domain.declaration import require_datasets
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.audit.records import Suspect
from ctpsrl.inference.bounds import (
    Dataset,
    Evidence,
    at_gamma,
    bounds_as_cells,
    bounds_of_cells,
    weigh_evidence,
)
from ctpsrl.inference.counts import Counts, Table, lines_per_pair, total
from ctpsrl.inference.reward_range import rescaled
from ctpsrl.inference.segments.steps import SegmentedCounts
from ctpsrl.jit import Floats
from ctpsrl.storage.base import Storage, Transaction
from ctpsrl.storage.records import AgentRow, BoundsRecord, DatasetRow

# Raise this when the same counts should give different bounds, so that they are computed again.
_BOUNDS_METHOD = 2
# Each cache's share of the catalog's memory. `_TRIED` is for bounds with a gamma from the request.
_PROBLEMS, _STATES, _BOUNDS, _TRIED, _SEGMENTS = 0.1, 0.3, 0.35, 0.1, 0.15


@dataclass(frozen=True, eq=False)
class VersionedEvidence:
    """Bounds with the version under which they are stored."""

    version: int
    evidence: Evidence
    served: bool
    fingerprint: str


@dataclass(frozen=True, eq=False)
class ProblemState:
    """One revision of a problem, with all its datasets.

    In the result of `Catalog.by_segment`, the problem's observations are its segments, and
    `counted` holds each dataset's counts by segment.
    """

    problem_id: int
    name: str
    revision: int
    problem: ProblemSpec
    datasets: Mapping[str, tuple[DatasetRow, Dataset]]
    counted: Mapping[str, SegmentedCounts] = field(default_factory=dict)
    segmented: list["ProblemState"] = field(default_factory=list)
    segmenting: threading.Lock = field(default_factory=threading.Lock)

    @cached_property
    def rows(self) -> Floats:
        """The number of logged rows, as (observations, actions)."""
        shape, datasets = self.problem.shape, self.datasets.values()
        counts = total(each.logged_counts for _, each in datasets)
        return lines_per_pair(shape, counts, Table.REWARDS).reshape(-1, shape.actions)

    @cached_property
    def suspects(self) -> list[Suspect]:
        """The features that may have been recorded after the action, in any of the datasets."""
        return [each for row, _ in self.datasets.values() for each in row.suspects(self.problem)]

    @cached_property
    def usable(self) -> ProblemSpec:
        """The problem for segments and agents' models, in which the suspects are removed too."""
        problem = self.problem
        names = sorted({problem.features[each.feature].name for each in self.suspects})
        removed = (*problem.removed_features, *names)
        return replace(problem, removed_features=removed) if names else problem

    @cached_property
    def awaits_audit(self) -> bool:
        """Whether some dataset has changed too much for its audit to be relied on."""
        return any(row.needs_audit(self.problem, may_lag=True) for row, _ in self.datasets.values())

    def chosen(self, names: Collection[str] | None) -> list[tuple[DatasetRow, Dataset]]:
        """Return the datasets with these names, or all of them."""
        require_datasets(self.datasets, names or ())
        return [pair for name, pair in self.datasets.items() if names is None or name in names]

    def datasets_for(self, agent: AgentRow) -> list[str] | None:
        """Return the datasets that an agent learns from, which leave out its own decisions."""
        names, rows = agent.settings.datasets, (row for row, _ in self.datasets.values())
        own = {row.name for row in rows if row.learned_by and agent.mark in row.learned_by.split()}
        if not own:
            return names
        return [name for name in (self.datasets if names is None else names) if name not in own]

    def fingerprint(self, names: Collection[str] | None, confidence: float) -> str:
        """Return a hash of everything that these datasets' bounds depend on.

        That leaves out the costs, which apply when values are computed from the bounds.
        """
        shape = self.problem.shape
        states = [row.state for row, _ in self.chosen(names)]
        facts = (_BOUNDS_METHOD, shape.observations, shape.actions, float(confidence), states)
        segments = (self.problem.segments,) if isinstance(self.problem, SegmentedProblem) else ()
        text = repr(facts + self.problem.constraints + segments)
        return hashlib.sha256(text.encode()).hexdigest()


class Catalog:
    """A process's cache of problems, datasets and bounds.

    A method without a transaction argument opens its own, so it must be called outside one.
    """

    def __init__(
        self, storage: Storage, cache_bytes: float, offload: Offload = in_this_thread
    ) -> None:
        self._storage = storage
        self._problems: Cache[int, tuple[int, ProblemSpec]] = Cache(_PROBLEMS * cache_bytes)
        self._states: Cache[int, ProblemState] = Cache(_STATES * cache_bytes)
        self._bounds: Cache[tuple[int, str], VersionedEvidence] = Cache(_BOUNDS * cache_bytes)
        self._tried: Cache[tuple[int, str, float], Evidence] = Cache(_TRIED * cache_bytes)
        self._segment_counts = SegmentCountCache(storage, _SEGMENTS * cache_bytes, offload)

    def forget(self, problem_id: int) -> None:
        """Drop everything that is cached about a deleted problem."""
        for by_id in (self._problems, self._states):
            by_id.drop(lambda key: key == problem_id)
        self._bounds.drop(lambda key: key[0] == problem_id)
        self._tried.drop(lambda key: key[0] == problem_id)

    def problem(self, tx: Transaction, problem_id: int, revision: int) -> ProblemSpec:
        """Return the problem's declaration at this revision."""
        cached = self._problems.get(problem_id)
        if cached is None or cached[0] != revision:
            problem = tx.problems.spec(problem_id)
            # An upload leaves the problem unchanged, and the old object has its labels indexed.
            problem = cached[1] if cached and cached[1] == problem else problem
            cached = self._problems.put(problem_id, (revision, problem))
        return cached[1]

    def state(self, tx: Transaction, problem_id: int, name: str, revision: int) -> ProblemState:
        """Return the problem with its datasets. `revision` must have been read in `tx`."""
        earlier = self._states.get(problem_id)
        if earlier is not None and earlier.revision == revision:
            return earlier
        problem = self.problem(tx, problem_id, revision)
        known = earlier.datasets if earlier and earlier.problem.reward == problem.reward else {}
        datasets = {
            name: (
                row,
                _load_dataset(tx, problem, row, _logged_counts(tx, problem, row, known.get(name))),
            )
            for name, row in tx.datasets.of_problem(problem_id).items()
        }
        state = ProblemState(problem_id, name, revision, problem, datasets)
        return self._states.put(problem_id, state)

    def state_named(self, name: str) -> ProblemState:
        """Return the present state of the problem with this name."""
        with self._storage.read() as tx:
            row = tx.problems.require(name)
            return self.state(tx, row.id, row.name, row.revision)

    def by_segment(self, state: ProblemState) -> ProblemState:
        """Return the state with any segments as its observations. This may read all the logs."""
        if not state.problem.goes_by_segments:
            return state
        with state.segmenting:
            if not state.segmented:
                state.segmented.append(self._count_by_segment(state))
        return state.segmented[0]

    def _count_by_segment(self, state: ProblemState) -> ProblemState:
        problem, cache = state.problem, self._segment_counts
        segments = cache.search(state.usable, state.datasets.values())
        counted, datasets = {}, {}
        for name, (row, dataset) in state.datasets.items():
            counted[name] = cache.count(problem, segments, row)
            datasets[name] = row, replace(dataset, counts=counted[name].counts)
        identity = state.problem_id, state.name, state.revision
        segmented = SegmentedProblem.of(problem, segments)
        return ProblemState(*identity, segmented, datasets, counted)

    def evidence(
        self,
        state: ProblemState,
        names: Sequence[str] | None,
        confidence: float,
        *,
        served: bool = False,
        store_again: bool = False,
    ) -> VersionedEvidence:
        """Return the bounds from some datasets, or from all.

        New bounds are stored even for a read, because the caller may ask for their version later.
        `served` marks them as used by an agent, and `store_again` stores them even if they are
        cached, in case they were deleted.
        """
        key = state.problem_id, state.fingerprint(names, confidence)
        found = cached = self._bounds.get(key)
        if found is None:
            found = self._load_or_compute(state, names, confidence, served)
        if found.evidence.shape.costs != state.problem.costs:
            found = replace(found, evidence=replace(found.evidence, shape=state.problem.shape))
        if served and (store_again or not found.served):
            found = self._store(state, found.evidence, found.fingerprint, served=True)
        return found if found is cached else self._bounds.put(key, found)

    def evidence_at(
        self, state: ProblemState, names: Collection[str] | None, confidence: float, gamma: float
    ) -> Evidence:
        """Return the bounds with `gamma` applied to every confounded dataset, and store nothing."""
        datasets = at_gamma((dataset for _, dataset in state.chosen(names)), gamma)
        found = self._tried.get_or_make(
            (state.problem_id, state.fingerprint(names, confidence), gamma),
            lambda: weigh_evidence(state.problem.shape, datasets, confidence),
        )
        return replace(found, shape=state.problem.shape)

    def _load_or_compute(
        self, state: ProblemState, names: Sequence[str] | None, confidence: float, served: bool
    ) -> VersionedEvidence:
        shape, datasets = state.problem.shape, tuple(each for _, each in state.chosen(names))
        fingerprint = state.fingerprint(names, confidence)
        with self._storage.read() as tx:
            record = tx.bounds.find(state.problem_id, fingerprint)
        if record is None:
            return self._store(
                state, weigh_evidence(shape, datasets, confidence), fingerprint, served
            )
        evidence = Evidence(shape, datasets, confidence, bounds_of_cells(shape, *record.cells))
        return VersionedEvidence(record.version, evidence, record.served, fingerprint)

    def _store(
        self, state: ProblemState, evidence: Evidence, fingerprint: str, served: bool
    ) -> VersionedEvidence:
        problem = state.problem
        record = BoundsRecord(
            fingerprint,
            [dataset.name for dataset in evidence.datasets],
            evidence.confidence,
            bounds_as_cells(evidence),
            problem.segments.as_data() if isinstance(problem, SegmentedProblem) else None,
            problem.reward.values if problem.first_reward else None,
            served,
        )
        with self._storage.read() as tx:
            record = tx.bounds.compress(state.problem_id, record, evidence.shape)

        def add(tx: Transaction) -> int:
            tx.problems.lock(state.name, state.problem_id)
            return tx.bounds.add(state.problem_id, record)

        return VersionedEvidence(self._storage.write(add), evidence, served, fingerprint)


def _load_dataset(
    tx: Transaction, problem: ProblemSpec, row: DatasetRow, logged: Counts
) -> Dataset:
    """Return a dataset with the effective counts of its latest audit, if that made any."""
    warnings, notes = row.warnings(problem), row.applied_audit.notes
    dataset = Dataset(
        row.name,
        logged,
        row.confounded,
        row.gamma,
        row.sampling_rate,
        warnings=warnings,
        notes=notes,
    )
    if row.design is None:
        return dataset
    parts = [
        each for each in (tx.datasets.effective_counts(row.id), row.restored) if each is not None
    ]
    counts = total(rescaled(each, problem.stored_reward, problem.reward) for each in parts)
    return replace(dataset, counts=counts, design=row.design, logged=logged)


def _logged_counts(
    tx: Transaction,
    problem: ProblemSpec,
    row: DatasetRow,
    cached: tuple[DatasetRow, Dataset] | None,
) -> Counts:
    """Sum a dataset's counts, reading only the uploads that the cached counts lack."""
    known, since = [], 0
    if cached and cached[0].id == row.id:
        if cached[0].revision == row.revision:
            return cached[1].logged_counts
        if row.shrunk_revision <= cached[0].revision < row.revision:
            known, since = [cached[1].logged_counts], cached[0].revision
    added = [tx.datasets.counts_since(row.id, since)]
    if row.restored is not None and not known:
        added.append(row.restored)
    converted = (rescaled(each, problem.stored_reward, problem.reward) for each in added)
    return total([*known, *converted])
