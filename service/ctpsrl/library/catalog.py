"""A problem, its datasets and the versions of its bounds, in memory."""

import threading
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from cachetools import LRUCache

from ctpsrl.agent.segments import divide, features_named
from ctpsrl.causal.bounds import (
    Dataset,
    Evidence,
    at_gamma,
    bounds_as_cells,
    bounds_of_cells,
    weigh_evidence,
)
from ctpsrl.causal.counts import CELL, Counts, total
from ctpsrl.causal.segments.dividing import Division
from ctpsrl.declaration import (
    UNUSED_VERSIONS_KEPT,
    require_datasets,
    require_room_for_datasets,
    version_not_found,
)
from ctpsrl.problem import Definition
from ctpsrl.report.pages import UNSTORED, Basis, VersionedBounds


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

    @property
    def state(self) -> tuple[object, ...]:
        return self.name, self.changed, self.confounded, self.gamma

    @property
    def has_lines(self) -> bool:
        """A saved agent brings only counts."""
        return all(self.chunks[upload] or not rows for upload, (_, rows) in self.parts.items())

    def dataset(self) -> Dataset:
        counts = total([np.empty(0, CELL), *(counts for counts, _ in self.parts.values())])
        return Dataset(self.name, counts, self.confounded, self.gamma)


class Catalog:
    """`revision` rises with every change. One lock serves the problem and all its agents."""

    def __init__(self, name: str, problem: Definition, last_version: int = 0) -> None:
        self.name = name
        self.problem = problem
        self.created_at = time.time()
        self.datasets: dict[str, HeldDataset] = {}
        self.revision = 0
        self.lock = threading.RLock()
        self._last_version = last_version
        self._versions: dict[tuple[object, ...], VersionedBounds] = {}
        self._divisions: LRUCache[tuple[object, ...], Division] = LRUCache(8)
        self._served: set[int] = set()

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

    def chunks(self, dataset: str) -> Iterable[bytes]:
        """The dataset's stored lines as they are now, whatever happens to it later."""
        with self.lock:
            return [data for each in self.datasets[dataset].chunks.values() for data in each]

    def remove_parts(self, upload: int) -> None:
        self.revision += 1
        for held in self.datasets.values():
            held.chunks.pop(upload, None)
            if held.parts.pop(upload, None):
                held.changed = self.revision

    def chosen(self, names: Collection[str] | None) -> list[HeldDataset]:
        require_datasets(self.datasets, names or ())
        return [held for name, held in self.datasets.items() if names is None or name in names]

    def bounds_at(
        self, names: Collection[str] | None, confidence: float, gamma: float
    ) -> VersionedBounds:
        """With `gamma` tried on every confounded dataset. Such bounds are never kept."""
        datasets = at_gamma((held.dataset() for held in self.chosen(names)), gamma)
        evidence = weigh_evidence(self.problem.shape, datasets, confidence)
        basis = Basis(UNSTORED, [each.name for each in datasets], confidence, gamma)
        return VersionedBounds(self.problem, evidence, basis)

    def bounds(
        self, names: Collection[str] | None, confidence: float, *, served: bool = False
    ) -> VersionedBounds:
        """From some datasets, or all. Those that an agent has `served` from are kept."""
        chosen = self.chosen(names)
        states = (held.state for held in chosen)
        key = (self.problem.shape, confidence, *states)
        if (found := self._versions.get(key)) is None:
            datasets = [held.dataset() for held in chosen]
            evidence = weigh_evidence(self.problem.shape, datasets, confidence)
            self._last_version += 1
            basis = Basis(self._last_version, [held.name for held in chosen], confidence, None)
            found = self._versions[key] = VersionedBounds(self.problem, evidence, basis)
            self._drop_unused()
        if served:
            self._served.add(found.basis.version)
        return found

    def division(self, names: Collection[str] | None, by: Sequence[str]) -> Division:
        """Some datasets, or all, by learned segment or by the groups of some features."""
        chosen = self.chosen(names)
        features, states = features_named(self.problem, by), (held.state for held in chosen)
        key = (self.problem.shape, len(self.problem.features), features, *states)
        if key not in self._divisions:
            stored = {held.name: self.chunks(held.name) for held in chosen if held.has_lines}
            datasets = [held.dataset() for held in chosen]
            self._divisions[key] = divide(self.problem, datasets, stored, features)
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
                shape, confidence = self.problem.shape, each.basis.confidence
                bounds = bounds_of_cells(shape, *bounds_as_cells(each.evidence))
                return VersionedBounds(
                    self.problem, Evidence(shape, (), confidence, bounds), each.basis
                )
        raise version_not_found(number)
