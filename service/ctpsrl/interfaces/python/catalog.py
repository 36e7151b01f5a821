"""A problem, its datasets and the versions of its bounds, in memory."""

import threading
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from cachetools import LRUCache

from ctpsrl.agent.logged_steps import StoredSteps, Uploaded
from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.agent.segments import divide, division_of_episodes, features_named, steps_of
from ctpsrl.domain.declaration import (
    UNUSED_VERSIONS_KEPT,
    require_datasets,
    require_room_for_datasets,
    version_not_found,
)
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import (
    Dataset,
    Evidence,
    at_gamma,
    bounds_as_cells,
    bounds_of_cells,
    weigh_evidence,
)
from ctpsrl.inference.counts import CELL, Counts, total
from ctpsrl.inference.reward_range import rescaled
from ctpsrl.inference.segments.episodes import EpisodeSegments, search_episodes
from ctpsrl.inference.segments.partition import Partition
from ctpsrl.inference.segments.steps import SegmentedCounts
from ctpsrl.reports.pages import UNSTORED, Basis, VersionedBounds


@dataclass
class HeldDataset:
    """`parts` has each upload's counts and decisions. `changed` is the revision that made them."""

    name: str
    changed: int
    confounded: bool = True
    gamma: float | None = None
    parts: dict[int, tuple[Counts, int]] = field(default_factory=dict)
    created_at: float = field(default_factory=time.time)
    # Each upload's stored lines.
    chunks: dict[int, list[bytes]] = field(default_factory=dict)
    # Each upload as it was last counted by segment.
    by_segment: dict[int, tuple[EpisodeSegments, SegmentedCounts]] = field(default_factory=dict)

    @property
    def state(self) -> tuple[object, ...]:
        return self.name, self.changed, self.confounded, self.gamma

    @property
    def has_lines(self) -> bool:
        """A saved agent brings only counts."""
        return all(self.chunks[upload] or not rows for upload, (_, rows) in self.parts.items())

    def dataset(self, problem: ProblemSpec | None = None) -> Dataset:
        """By label, or by the segments that `problem` has."""
        if isinstance(problem, SegmentedProblem):
            return replace(self.dataset(), counts=self.counted(problem).counts)
        counts = total([np.empty(0, CELL), *(counts for counts, _ in self.parts.values())])
        return Dataset(self.name, counts, self.confounded, self.gamma)

    def counted(self, problem: SegmentedProblem) -> SegmentedCounts:
        segments, declared = problem.segments, problem.declared
        for upload, chunks in self.chunks.items():
            if upload not in self.by_segment or self.by_segment[upload][0] != segments:
                # Counts without lines meet no other segments than their own, or whole labels.
                counted = SegmentedCounts(self.parts[upload][0], total([]), 0)
                if chunks:
                    counted = segments.count(declared, StoredSteps([chunks], declared))
                self.by_segment[upload] = segments, counted
        return SegmentedCounts.sum([self.by_segment[upload][1] for upload in self.chunks])


class Catalog:
    """`revision` rises with every change. One lock serves the problem and all its agents."""

    def __init__(self, name: str, problem: ProblemSpec, last_version: int = 0) -> None:
        self.name = name
        self.problem = problem
        self.created_at = time.time()
        self.datasets: dict[str, HeldDataset] = {}
        self.revision = 0
        self.lock = threading.RLock()
        self._last_version = last_version
        self._versions: dict[tuple[object, ...], VersionedBounds] = {}
        self._divisions: LRUCache[tuple[object, ...], Partition] = LRUCache(8)
        self._served: set[int] = set()
        self.frozen: EpisodeSegments | None = None
        self._searches: LRUCache[tuple[object, ...], EpisodeSegments] = LRUCache(1)
        self._of_agents = -1, problem

    def declare(self, extended: ProblemSpec) -> None:
        old, new, self.problem = self.problem.reward, extended.reward, extended
        self.revision += 1
        for held in self.datasets.values() if old != new else ():
            for upload, (counts, rows) in held.parts.items():
                held.parts[upload] = total([rescaled(counts, old, new)]), rows
            held.by_segment = {
                upload: (
                    segments,
                    replace(counted, counts=total([rescaled(counted.counts, old, new)])),
                )
                for upload, (segments, counted) in held.by_segment.items()
                if not held.chunks[upload]
            }

    def problem_of_agents(self) -> ProblemSpec:
        """By segment, where those stand in for the observations. So are the bounds."""
        if not self.problem.goes_by_segments:
            return self.problem
        if self._of_agents[0] != self.revision:
            segments = self.frozen or self._searched()
            self._of_agents = self.revision, SegmentedProblem.of(self.problem, segments)
        return self._of_agents[1]

    def _searched(self) -> EpisodeSegments:
        chosen = self.chosen(None)
        if not all(held.has_lines for held in chosen):
            return EpisodeSegments.none(self.problem)
        key = self.problem, *(held.state for held in chosen)
        if key not in self._searches:
            steps = steps_of(self.problem, _stored(chosen))
            datasets = [held.dataset() for held in chosen]
            self._searches[key] = search_episodes(self.problem, datasets, steps)
        return self._searches[key]

    def freeze_segments(self, *, even_undivided: bool) -> None:
        """For an agent that is about to use them."""
        if self.frozen is None and isinstance(
            problem := self.problem_of_agents(), SegmentedProblem
        ):
            self.frozen = (
                problem.segments if even_undivided or problem.trees.divided.any() else None
            )

    def thaw_segments(self) -> None:
        """Once there is no agent. Counts that came without lines could follow no new segments."""
        if self.frozen and all(held.has_lines for held in self.datasets.values()):
            self.frozen = None
            self.revision += 1

    def ensure_datasets(self, names: Collection[str]) -> None:
        require_room_for_datasets(len({*self.datasets, *names}))
        self.revision += 1
        for name in names:
            self.datasets.setdefault(name, HeldDataset(name, self.revision))

    def add_part(
        self, dataset: str, upload: int, counts: Counts, rows: int, chunks: Iterable[bytes] = ()
    ) -> None:
        self.revision += 1
        held = self.datasets[dataset]
        held.parts[upload], held.changed = (counts, rows), self.revision
        held.chunks[upload] = list(chunks)

    def replace_chunks(self, dataset: str, upload: int, chunks: Iterable[bytes]) -> None:
        held = self.datasets[dataset]
        held.chunks[upload] = list(chunks)
        if self.problem.features:
            held.by_segment.pop(upload, None)
            held.changed = self.revision = self.revision + 1

    def chunks(self, dataset: str) -> Iterable[bytes]:
        """The dataset's stored lines as they are now, whatever happens to it later."""
        with self.lock:
            return [data for each in self.datasets[dataset].chunks.values() for data in each]

    def remove_parts(self, upload: int) -> None:
        self.revision += 1
        for held in self.datasets.values():
            held.chunks.pop(upload, None)
            held.by_segment.pop(upload, None)
            if held.parts.pop(upload, None):
                held.changed = self.revision

    def chosen(self, names: Collection[str] | None) -> list[HeldDataset]:
        require_datasets(self.datasets, names or ())
        return [held for name, held in self.datasets.items() if names is None or name in names]

    def bounds_at(
        self, names: Collection[str] | None, confidence: float, gamma: float
    ) -> VersionedBounds:
        """With `gamma` tried on every confounded dataset. Such bounds are never kept."""
        problem = self.problem_of_agents()
        datasets = at_gamma((held.dataset(problem) for held in self.chosen(names)), gamma)
        evidence = weigh_evidence(problem.shape, datasets, confidence)
        basis = Basis(UNSTORED, [each.name for each in datasets], confidence, gamma)
        return VersionedBounds(problem, evidence, basis)

    def bounds(
        self, names: Collection[str] | None, confidence: float, *, served: bool = False
    ) -> VersionedBounds:
        """From some datasets, or all. Those that an agent has `served` from are kept."""
        chosen, problem = self.chosen(names), self.problem_of_agents()
        key = (problem.shape, _segments(problem), confidence, *(held.state for held in chosen))
        if (found := self._versions.get(key)) is None:
            datasets = [held.dataset(problem) for held in chosen]
            evidence = weigh_evidence(problem.shape, datasets, confidence)
            self._last_version += 1
            basis = Basis(self._last_version, [held.name for held in chosen], confidence, None)
            found = self._versions[key] = VersionedBounds(problem, evidence, basis)
            self._drop_unused()
        if served:
            self._served.add(found.basis.version)
        # Features may have been appended since, which changes no bound.
        return replace(found, problem=problem)

    def division(self, names: Collection[str] | None, by: Sequence[str]) -> Partition:
        """Some datasets, or all, by learned segment or by the groups of some features."""
        chosen = self.chosen(names)
        features, states = features_named(self.problem, by), (held.state for held in chosen)
        problem, frozen = self.problem if by else self.problem_of_agents(), self.frozen is not None
        key = (problem, features, frozen, *states)
        if key not in self._divisions:
            datasets, stored = [held.dataset() for held in chosen], _stored(chosen)
            if isinstance(problem, SegmentedProblem):
                counted = {held.name: held.counted(problem) for held in chosen}
                made = division_of_episodes(problem, datasets, counted, stored, frozen)
            else:
                made = divide(problem, datasets, stored, features)
            self._divisions[key] = made
        return self._divisions[key]

    def _drop_unused(self) -> None:
        outdated = self._last_version - UNUSED_VERSIONS_KEPT
        self._versions = {
            key: each
            for key, each in self._versions.items()
            if each.basis.version > outdated or each.basis.version in self._served
        }

    def version(self, number: int) -> VersionedBounds:
        """The bounds as they were, without the datasets, which may have changed since."""
        for each in self._versions.values():
            if each.basis.version == number:
                segments = _segments(each.problem)
                problem = replace(self.problem, reward=each.problem.reward)
                problem = SegmentedProblem.of(problem, segments) if segments else problem
                shape, confidence = problem.shape, each.basis.confidence
                bounds = bounds_of_cells(shape, *bounds_as_cells(each.evidence))
                return VersionedBounds(problem, Evidence(shape, (), confidence, bounds), each.basis)
        raise version_not_found(number)


def _segments(problem: ProblemSpec) -> EpisodeSegments | None:
    return problem.segments if isinstance(problem, SegmentedProblem) else None


def _stored(datasets: Iterable[HeldDataset]) -> dict[str, Uploaded]:
    return {held.name: list(held.chunks.values()) for held in datasets if held.has_lines}
