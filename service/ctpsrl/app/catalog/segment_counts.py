"""Segments above horizon 1, and each dataset's counts by segment, computed from its stored rows."""

from collections.abc import Iterable

from ctpsrl.agent.logged_steps import StoredSteps
from ctpsrl.app.catalog.stored_rows import chunks_by_upload
from ctpsrl.app.runtime.jobs import Offload
from ctpsrl.cache import Cache
from ctpsrl.domain.problem import ProblemSpec, Reward
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import total
from ctpsrl.inference.reward_range import rescaled
from ctpsrl.inference.segments.episodes import EpisodeSegments, search_episodes
from ctpsrl.inference.segments.steps import SegmentedCounts
from ctpsrl.storage.base import Storage
from ctpsrl.storage.records import DatasetRow

_Key = tuple[int, EpisodeSegments, Reward, int | None, float]


class SegmentCountCache:
    """A cache of learned segments and of the counts by segment. Its methods open transactions."""

    def __init__(self, storage: Storage, cache_bytes: float, offload: Offload) -> None:
        self._storage, self._offload = storage, offload
        self._searches: Cache[object, EpisodeSegments] = Cache(cache_bytes / 4)
        self._counts: Cache[_Key, tuple[DatasetRow, SegmentedCounts]] = Cache(cache_bytes * 3 / 4)

    def search(
        self, problem: ProblemSpec, datasets: Iterable[tuple[DatasetRow, Dataset]]
    ) -> EpisodeSegments:
        """Learn segments from the datasets, or none if a saved agent supplied only counts."""
        problem = problem.for_fitting
        used = [(row, dataset) for row, dataset in datasets if row.rows]
        if any(row.restored is not None for row, _ in used):
            return EpisodeSegments.none(problem)

        def search() -> EpisodeSegments:
            stored = {row.name: chunks_by_upload(self._storage, row) for row, _ in used}
            steps = {name: StoredSteps(uploads, problem) for name, uploads in stored.items()}
            return self._offload(search_episodes, problem, [dataset for _, dataset in used], steps)

        return self._searches.get_or_make((problem, *(row.state for row, _ in used)), search)

    def count(
        self, problem: ProblemSpec, segments: EpisodeSegments, row: DatasetRow
    ) -> SegmentedCounts:
        """Count a dataset by segment, reading only the uploads that the cached counts lack."""
        # If no observation is divided, no feature is read, so rows outside a sample count too.
        is_whole = not segments.trees.divided.any() and problem.measured is None
        rate = 1.0 if is_whole else row.sampling_rate
        key = row.id, segments, problem.reward, problem.measured, rate
        known, earlier = [], None
        cached = self._counts.get(key)
        if cached and row.rewritten_revision <= cached[0].revision <= row.revision:
            if cached[0].revision == row.revision:
                return cached[1]
            known, earlier = [cached[1]], cached[0]
        elif row.restored is not None:
            restored = rescaled(row.restored, problem.stored_reward, problem.reward)
            known = [SegmentedCounts(restored, total([]), 0)]
        uploads = chunks_by_upload(self._storage, row, earlier, summarised=is_whole)
        counted = self._offload(segments.count, problem, StoredSteps(uploads, problem))
        counted = SegmentedCounts.sum([*known, counted]) if known else counted
        return self._counts.put(key, (row, counted))[1]
