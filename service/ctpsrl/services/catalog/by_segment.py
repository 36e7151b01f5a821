"""Above horizon 1: datasets counted by segment, from their stored lines, and kept in memory."""

from collections.abc import Iterable
from dataclasses import dataclass

from ctpsrl.agent.logged import StoredSteps
from ctpsrl.causal.bounds import Dataset
from ctpsrl.causal.segments.episodes import EpisodeSegments, search_episodes
from ctpsrl.causal.segments.steps import Counted
from ctpsrl.problem import Definition, Reward
from ctpsrl.services.catalog.lines import uploads_of
from ctpsrl.services.runtime.caches import Cache
from ctpsrl.store.database import Database
from ctpsrl.store.datasets import DatasetRow


@dataclass(frozen=True)
class _Held:
    row: DatasetRow
    counted: Counted


class SegmentCounts:
    """Open no transaction first."""

    def __init__(self, database: Database, cache_bytes: float) -> None:
        self._database = database
        self._searches: Cache[object, EpisodeSegments] = Cache(cache_bytes / 4)
        self._held: Cache[tuple[int, EpisodeSegments, Reward], _Held] = Cache(cache_bytes * 3 / 4)

    def search(
        self, problem: Definition, datasets: Iterable[tuple[DatasetRow, Dataset]]
    ) -> EpisodeSegments:
        used = [(row, dataset) for row, dataset in datasets if row.rows]

        def search() -> EpisodeSegments:
            steps = {r.name: StoredSteps(uploads_of(self._database, r), problem) for r, _ in used}
            return search_episodes(problem, [dataset for _, dataset in used], steps)

        return self._searches.get_or_make((problem, *(row.state for row, _ in used)), search)

    def count(self, problem: Definition, segments: EpisodeSegments, row: DatasetRow) -> Counted:
        """Reads only the uploads that the cached counts lack."""
        held = self._held.get((row.id, segments, problem.reward))
        if held and not row.shrunk_revision <= held.row.revision <= row.revision:
            held = None
        if held and held.row.revision == row.revision:
            return held.counted
        uploads = uploads_of(self._database, row, held.row if held else None)
        counted = segments.count(problem, StoredSteps(uploads, problem))
        counted = Counted.sum([held.counted, counted]) if held else counted
        return self._held.put((row.id, segments, problem.reward), _Held(row, counted)).counted
