"""Convert stored rows to the input of the feature learner."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from ctpsrl.agent.logged_steps import StoredSteps
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.audit.correction import ReweightedRows
from ctpsrl.inference.audit.records import Design
from ctpsrl.inference.rows import RowBatch
from ctpsrl.learners.linear.cases import TrainingRows


@dataclass(frozen=True)
class StoredRows:
    """The rows of a dataset's `stored` chunks, decoded again on each pass.

    Removed features are missing. With a `design`, rows have the weights of their effective counts.
    """

    stored: Iterable[bytes]
    problem: ProblemSpec
    design: Design | None = None

    @cached_property
    def _batches(self) -> Iterable[RowBatch]:
        batches = StoredSteps([self.stored], self.problem)
        return ReweightedRows(self.problem, batches, self.design) if self.design else batches

    def __iter__(self) -> Iterator[TrainingRows]:
        for batch in self._batches:
            yield TrainingRows.of_batch(batch.with_only(self.problem.features_in_use), self.problem)
