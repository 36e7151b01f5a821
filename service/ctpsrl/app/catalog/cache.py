"""Problems, their datasets' counts and their bounds: read from the store, cached by revision."""

import hashlib
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import sqlalchemy as sa

from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.app.catalog.by_segment import SegmentCounts
from ctpsrl.app.runtime.caches import Cache
from ctpsrl.domain.declaration import require_datasets
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Dataset, Evidence, at_gamma, same_bounds, weigh_evidence
from ctpsrl.inference.counts import total
from ctpsrl.inference.reward_range import rescaled
from ctpsrl.inference.segments.episodes import EpisodeSegments
from ctpsrl.inference.segments.steps import SegmentedCounts
from ctpsrl.storage.sql import bounds as bounds_store
from ctpsrl.storage.sql import datasets as dataset_store
from ctpsrl.storage.sql import problems as problem_store
from ctpsrl.storage.sql.database import Database
from ctpsrl.storage.sql.datasets import DatasetRow

# Raise this when the same counts should give other bounds: stored ones are then checked anew.
_BOUNDS_METHOD = 2
# Shares of the catalog's memory.
_PROBLEMS, _CONTENTS, _BOUNDS, _TRIED, _SEGMENTS = 0.1, 0.3, 0.35, 0.1, 0.15


@dataclass(frozen=True, eq=False)
class VersionedEvidence:
    version: int
    evidence: Evidence
    served: bool
    fingerprint: str


@dataclass(frozen=True, eq=False)
class Contents:
    """One revision of a problem with all its datasets, and its segments if they are `frozen`.

    From `Catalog.by_segment`, the problem and the datasets are by segment, as they were `counted`.
    """

    problem_id: int
    name: str
    revision: int
    problem: ProblemSpec
    datasets: Mapping[str, tuple[DatasetRow, Dataset]]
    frozen: EpisodeSegments | None = None
    counted: Mapping[str, SegmentedCounts] = field(default_factory=dict)
    segmented: list["Contents"] = field(default_factory=list)
    segmenting: threading.Lock = field(default_factory=threading.Lock)

    def chosen(self, names: Collection[str] | None) -> list[tuple[DatasetRow, Dataset]]:
        require_datasets(self.datasets, names or ())
        return [pair for name, pair in self.datasets.items() if names is None or name in names]

    def fingerprint(
        self, names: Collection[str] | None, confidence: float, method: int = _BOUNDS_METHOD
    ) -> str:
        """Equal for equal bounds, so that an upload to another dataset makes no new version."""
        shape = self.problem.shape
        states = [row.state for row, _ in self.chosen(names)]
        facts = (method, shape.observations, shape.actions, float(confidence), states)
        segments = (self.problem.segments,) if isinstance(self.problem, SegmentedProblem) else ()
        named = repr(facts + self.problem.constraints + segments)
        return hashlib.sha256(named.encode()).hexdigest()


class Catalog:
    def __init__(self, database: Database, cache_bytes: float) -> None:
        self._database = database
        self._problems: Cache[int, tuple[int, ProblemSpec]] = Cache(_PROBLEMS * cache_bytes)
        self._contents: Cache[int, Contents] = Cache(_CONTENTS * cache_bytes)
        self._bounds: Cache[tuple[int, str], VersionedEvidence] = Cache(_BOUNDS * cache_bytes)
        self._tried: Cache[tuple[int, str, float], Evidence] = Cache(_TRIED * cache_bytes)
        self._segment_counts = SegmentCounts(database, _SEGMENTS * cache_bytes)

    def forget(self, problem_id: int) -> None:
        for by_id in (self._problems, self._contents):
            by_id.drop(lambda key: key == problem_id)
        self._bounds.drop(lambda key: key[0] == problem_id)
        self._tried.drop(lambda key: key[0] == problem_id)

    def problem(self, connection: sa.Connection, problem_id: int, revision: int) -> ProblemSpec:
        return self.problem_of_agents(connection, problem_id, revision).declared

    def problem_of_agents(
        self, connection: sa.Connection, problem_id: int, revision: int
    ) -> ProblemSpec:
        """By its frozen segments, if it has any. They are frozen before any decision."""
        cached = self._problems.get(problem_id)
        if cached is None or cached[0] != revision:
            definition = problem_store.definition(connection, problem_id)
            if definition.goes_by_segments:
                definition = SegmentedProblem.of_data(
                    definition, problem_store.segments(connection, problem_id)
                )
            # After an upload it is the same, and has its labels indexed already.
            definition = cached[1] if cached and cached[1] == definition else definition
            cached = self._problems.put(problem_id, (revision, definition))
        return cached[1]

    def contents(
        self, connection: sa.Connection, problem_id: int, name: str, revision: int
    ) -> Contents:
        """`connection` is the snapshot in which `revision` was read."""
        earlier = self._contents.get(problem_id)
        if earlier is not None and earlier.revision == revision:
            return earlier
        problem = self.problem_of_agents(connection, problem_id, revision)
        known = earlier.datasets if earlier and earlier.problem.reward == problem.reward else {}
        datasets = {
            row.name: (row, _load(connection, problem, row, known.get(row.name)))
            for row in dataset_store.of_problem(connection, problem_id).values()
        }
        frozen = problem.segments if isinstance(problem, SegmentedProblem) else None
        return self._contents.put(
            problem_id, Contents(problem_id, name, revision, problem.declared, datasets, frozen)
        )

    def by_segment(self, contents: Contents) -> Contents:
        """As agents and bounds take them. This may read logs, so open no transaction first."""
        if not contents.problem.goes_by_segments:
            return contents
        with contents.segmenting:
            if not contents.segmented:
                contents.segmented.append(self._segmented(contents))
        return contents.segmented[0]

    def _segmented(self, contents: Contents) -> Contents:
        problem, held, counts = contents.problem, contents.datasets, self._segment_counts
        segments = contents.frozen or counts.search(problem, held.values())
        counted = {name: counts.count(problem, segments, row) for name, (row, _) in held.items()}
        datasets = {
            name: (row, replace(dataset, counts=counted[name].counts))
            for name, (row, dataset) in held.items()
        }
        identity = contents.problem_id, contents.name, contents.revision
        states = SegmentedProblem.of(problem, segments)
        return Contents(*identity, states, datasets, contents.frozen, counted)

    def contents_named(self, name: str) -> Contents:
        with self._database.read() as connection:
            head = problem_store.require(connection, name)
            return self.contents(connection, head.id, head.name, head.revision)

    def evidence(
        self,
        contents: Contents,
        names: Sequence[str] | None,
        confidence: float,
        *,
        served: bool = False,
        again: bool = False,
    ) -> VersionedEvidence:
        """The bounds from some datasets, or all.

        New ones are stored even for a read, since an answer's `version` can be asked for later.
        They are stored `again` if the caller has found them gone.
        """
        key = contents.problem_id, contents.fingerprint(names, confidence)
        found = held = self._bounds.get(key)
        if found is None:
            found = self._stored_or_computed(contents, names, confidence, served)
        if served and (again or not found.served):
            found = self._keep(contents, found.evidence, found.fingerprint, served=True)
        return found if found is held else self._bounds.put(key, found)

    def evidence_at(
        self, contents: Contents, names: Collection[str] | None, confidence: float, gamma: float
    ) -> Evidence:
        """With `gamma` tried on every confounded dataset. Such bounds are never stored."""
        datasets = at_gamma((dataset for _, dataset in contents.chosen(names)), gamma)
        return self._tried.get_or_make(
            (contents.problem_id, contents.fingerprint(names, confidence), gamma),
            lambda: weigh_evidence(contents.problem.shape, datasets, confidence),
        )

    def _stored_or_computed(
        self, contents: Contents, names: Sequence[str] | None, confidence: float, served: bool
    ) -> VersionedEvidence:
        shape = contents.problem.shape
        datasets = tuple(dataset for _, dataset in contents.chosen(names))

        def stored(method: int) -> VersionedEvidence | None:
            fingerprint = contents.fingerprint(names, confidence, method)
            with self._database.read() as connection:
                row = bounds_store.find(
                    connection, contents.problem_id, shape, fingerprint=fingerprint
                )
            if row is None:
                return None
            evidence = Evidence(shape, datasets, confidence, row.bounds)
            return VersionedEvidence(row.version, evidence, row.served, fingerprint)

        if found := stored(_BOUNDS_METHOD):
            return found
        evidence = weigh_evidence(shape, datasets, confidence)
        # What an earlier method got right keeps its version, and agents their releases.
        for earlier in filter(None, map(stored, range(1, _BOUNDS_METHOD))):
            if same_bounds(earlier.evidence.bounds, evidence.bounds):
                return earlier
        return self._keep(contents, evidence, contents.fingerprint(names, confidence), served)

    def _keep(
        self, contents: Contents, evidence: Evidence, fingerprint: str, served: bool
    ) -> VersionedEvidence:
        with self._database.read() as connection:
            base = bounds_store.base_for(connection, contents.problem_id, evidence)
        columns = bounds_store.encode(evidence)
        if isinstance(contents.problem, SegmentedProblem):
            columns["segments"] = contents.problem.segments.as_data()
        if contents.problem.first_reward:
            columns["reward_range"] = contents.problem.reward.values

        difference = base and bounds_store.difference(base, columns, evidence.shape)

        def keep(connection: sa.Connection) -> int:
            problem_store.lock_same(connection, contents.name, contents.problem_id)
            return bounds_store.keep(
                connection, contents.problem_id, fingerprint, columns, difference, served
            )

        return VersionedEvidence(self._database.write(keep), evidence, served, fingerprint)


def _load(
    connection: sa.Connection,
    problem: ProblemSpec,
    row: DatasetRow,
    cached: tuple[DatasetRow, Dataset] | None,
) -> Dataset:
    """Reads only the parts that the cached counts lack, so a stream of small uploads is cheap."""
    counts, since = [], 0
    if cached and cached[0].id == row.id:
        if cached[0].revision == row.revision:
            return replace(cached[1], confounded=row.confounded, gamma=row.gamma)
        if row.shrunk_revision <= cached[0].revision < row.revision:
            counts, since = [cached[1].counts], cached[0].revision
    added = dataset_store.counts_since(connection, row.id, since)
    added = rescaled(added, problem.stored_reward, problem.reward)
    return Dataset(row.name, total([*counts, added]), row.confounded, row.gamma)
