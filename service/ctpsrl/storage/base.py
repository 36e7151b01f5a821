"""The interface between the use cases and wherever their data is kept.

A `Storage` gives transactions, and a transaction has one repository for each kind of data. Before a
use case changes a problem's data or an agent's, it locks that problem or agent. A use case must
check its input before its first change, because `MemoryStorage` cannot roll back.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from ctpsrl.agent.records import Plan
from ctpsrl.storage.agent_data import Agents, Decisions, Experiences, Launches, Models
from ctpsrl.storage.erasure_data import Erasures
from ctpsrl.storage.policy_data import Policies
from ctpsrl.storage.problem_data import BoundsVersions, Datasets, Problems, Uploads

T = TypeVar("T")


class Transaction(Protocol):
    """A consistent view of all the data."""

    problems: Problems
    datasets: Datasets
    uploads: Uploads
    erasures: Erasures
    bounds: BoundsVersions
    agents: Agents
    decisions: Decisions
    experience: Experiences
    launches: Launches
    models: Models
    policies: Policies


class Storage(Protocol):
    """The source of truth. Everything else that a process holds is a cache."""

    def read(self) -> AbstractContextManager[Transaction]:
        """Open a transaction for reading. Do not call `write` inside it."""

    def write(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` atomically, and return its result once the changes are stored."""

    def prepare_plans(self, plans: Iterable[Plan]) -> None:
        """Do the slow part of storing these plans now, while no lock is held."""
        return

    def purge_overwritten(self) -> None:
        """Destroy any remaining copies of data that was overwritten by an erasure."""
        return
