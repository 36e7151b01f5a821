"""Convert stored rows to the input of the feature learner."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ctpsrl.agent.logged_steps import StoredSteps
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.learners.linear.cases import TrainingRows


@dataclass(frozen=True)
class StoredRows:
    """The rows of a dataset's `stored` chunks, decoded again on each pass."""

    stored: Iterable[bytes]
    problem: ProblemSpec

    def __iter__(self) -> Iterator[TrainingRows]:
        batches = StoredSteps([self.stored], self.problem)
        return (TrainingRows.of_batch(batch, self.problem) for batch in batches)
