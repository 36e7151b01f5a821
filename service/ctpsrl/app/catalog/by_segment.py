"""Above horizon 1: datasets counted by segment, from their stored lines, and kept in memory."""

from collections.abc import Iterable
from dataclasses import dataclass

from ctpsrl.agent.logged_steps import StoredSteps
from ctpsrl.app.catalog.stored_rows import uploads_of
from ctpsrl.app.runtime.caches import Cache
from ctpsrl.domain.problem import ProblemSpec, Reward
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.segments.episodes import EpisodeSegments, search_episodes
from ctpsrl.inference.segments.steps import SegmentedCounts
from ctpsrl.storage.sql.database import Database
from ctpsrl.storage.sql.datasets import DatasetRow


@dataclass(frozen=True)
class _Held:
    row: DatasetRow
    counted: SegmentedCounts


class SegmentCounts:
    """Open no transaction first."""

    def __init__(self, database: Database, cache_bytes: float) -> None:
        self._database = database
        self._searches: Cache[object, EpisodeSegments] = Cache(cache_bytes / 4)
        self._held: Cache[tuple[int, EpisodeSegments, Reward], _Held] = Cache(cache_bytes * 3 / 4)

    def search(
        self, problem: ProblemSpec, datasets: Iterable[tuple[DatasetRow, Dataset]]
    ) -> EpisodeSegments:
        used = [(row, dataset) for row, dataset in datasets if row.rows]

        def search() -> EpisodeSegments:
            steps = {r.name: StoredSteps(uploads_of(self._database, r), problem) for r, _ in used}
            return search_episodes(problem, [dataset for _, dataset in used], steps)

        return self._searches.get_or_make((problem, *(row.state for row, _ in used)), search)

    def count(
        self, problem: ProblemSpec, segments: EpisodeSegments, row: DatasetRow
    ) -> SegmentedCounts:
        """Reads only the uploads that the cached counts lack."""
        held = self._held.get((row.id, segments, problem.reward))
        if held and not row.shrunk_revision <= held.row.revision <= row.revision:
            held = None
        if held and held.row.revision == row.revision:
            return held.counted
        uploads = uploads_of(self._database, row, held.row if held else None)
        counted = segments.count(problem, StoredSteps(uploads, problem))
        counted = SegmentedCounts.sum([held.counted, counted]) if held else counted
        return self._held.put((row.id, segments, problem.reward), _Held(row, counted)).counted
