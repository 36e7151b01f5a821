"""Where an import goes: one named problem, which may not exist yet, in a database or a service."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ctpsrl.domain.declaration import DatasetChange
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.ingest.importer.open_log import OpenLog
from ctpsrl.ingest.parser.read_log import ParsedLog


@dataclass(frozen=True)
class StoredDataset:
    confounded: bool
    decisions: int
    gamma: float | None


@dataclass(frozen=True)
class StoredUpload:
    """`datasets` has the decisions that it still gives to each. `meaning` is its options."""

    upload: int
    datasets: Mapping[str, int]
    digest: str
    parts: Sequence[str]
    meaning: Mapping[str, Any]
    file: str | None
    # Those that it had a column for.
    features: Sequence[str] = ()


@dataclass(frozen=True)
class StoredProblem:
    name: str
    definition: ProblemSpec
    datasets: Mapping[str, StoredDataset]
    uploads: Sequence[StoredUpload]


@dataclass(frozen=True)
class Outcome:
    upload: int
    duplicate: bool
    warnings: Sequence[str]


class Destination(Protocol):
    def find(self) -> StoredProblem | None: ...

    def put_problem(self, problem: ProblemSpec) -> None: ...

    def put_dataset(self, name: str, change: DatasetChange) -> None: ...

    def upload(self, log: OpenLog, parsed: ParsedLog | None) -> Outcome:
        """`parsed` spares a second reading. It is None for a log that is stored already."""

    def withdraw(self, upload: int) -> None: ...
