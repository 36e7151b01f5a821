"""Storage in this process's memory, for the library.

It has no clock-driven maintenance, so it holds no decision with a deadline. Transactions exclude
each other and cannot be rolled back, and they return the stored objects themselves, not copies.
"""

import threading
from collections.abc import Callable
from typing import Self

from ctpsrl.storage.base import Storage, T, Transaction
from ctpsrl.storage.memory.agents import MemoryAgents, MemoryLaunches, MemoryModels
from ctpsrl.storage.memory.catalog import (
    MemoryBounds,
    MemoryDatasets,
    MemoryProblems,
    MemoryUploads,
)
from ctpsrl.storage.memory.decisions import MemoryDecisions
from ctpsrl.storage.memory.erasures import MemoryErasures
from ctpsrl.storage.memory.experience import MemoryExperiences
from ctpsrl.storage.memory.policies import MemoryPolicies
from ctpsrl.storage.memory.tables import Tables


class MemoryStorage(Storage, Transaction):
    """A storage that is also its own transaction."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.tables = tables = Tables()
        self.problems = MemoryProblems(tables)
        self.datasets = MemoryDatasets(tables)
        self.uploads = MemoryUploads(tables)
        self.erasures = MemoryErasures(tables)
        self.bounds = MemoryBounds(tables)
        self.agents = MemoryAgents(tables)
        self.decisions = MemoryDecisions(tables)
        self.experience = MemoryExperiences(tables)
        self.launches = MemoryLaunches(tables)
        self.models = MemoryModels(tables)
        self.policies = MemoryPolicies(tables)

    def read(self) -> Self:
        return self

    def __enter__(self) -> Self:
        self.lock.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def write(self, work: Callable[[Transaction], T]) -> T:
        with self.lock:
            return work(self)
