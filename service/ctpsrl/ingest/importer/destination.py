"""Where an import goes: one named problem, which may not exist yet."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import NamedTuple

from ctpsrl.domain.declaration import DatasetChange, ProblemView, declared
from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.domain.requests import ProblemIn
from ctpsrl.ingest.importer.open_log import OpenLog
from ctpsrl.ingest.parser.read_log import ParsedLog
from ctpsrl.ingest.uploads.records import DryRun
from ctpsrl_client import Problem, RefusedError, Sync

Upload = Callable[[OpenLog, ParsedLog, bool], DryRun]
"""Stores a log that has been parsed or, if the last argument is true, makes a dry run."""


class StoredDataset(NamedTuple):
    confounded: bool
    decisions: int
    gamma: float | None


@dataclass(frozen=True)
class Destination:
    """A problem in a service or in this process."""

    name: str
    problem: Problem[Sync]
    upload: Upload

    def find(self) -> "StoredProblem | None":
        try:
            definition = declared(ProblemIn.model_validate(self.problem.get()).change())
        except RefusedError as error:
            if error.code != "problem_not_found":
                raise
            return None
        datasets = {
            each["name"]: StoredDataset(each["confounded"], each["rows"], each.get("gamma"))
            for each in self.problem.datasets()
        }
        return StoredProblem(self.name, definition, datasets)

    def put_problem(self, problem: ProblemSpec) -> None:
        fields = asdict(ProblemView.of(self.name, problem, created_at=0))
        del fields["name"], fields["created_at"]
        with as_refusals():
            self.problem.put(**fields)

    def put_dataset(self, name: str, change: DatasetChange) -> list[str]:
        """Declare a dataset, and return its warnings."""
        gamma = change.gamma if change.gamma or change.clears_gamma else ...
        with as_refusals():
            return self.problem.put_dataset(name, confounded=change.confounded, gamma=gamma)[
                "warnings"
            ]


@dataclass(frozen=True)
class StoredProblem:
    name: str
    definition: ProblemSpec
    datasets: Mapping[str, StoredDataset]


@contextmanager
def as_refusals() -> Iterator[None]:
    """Raise the client's errors as the importer raises its own."""
    try:
        yield
    except RefusedError as error:
        refusal = Refusal(error.code, error.detail)
        refusal.status = error.status
        raise refusal from None
