"""Convert stored rows to the input of the feature learner."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from ctpsrl.agent.logged_steps import StoredSteps, Uploaded
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.audit.correction import ReweightedRows
from ctpsrl.inference.audit.records import Design
from ctpsrl.inference.nuisance.remainder import LeftOut, Remainder
from ctpsrl.inference.rows import RowBatch
from ctpsrl.learners.linear.cases import TrainingRows
from ctpsrl.learners.linear.transitions import Transitions


@dataclass(frozen=True)
class StoredRows:
    """The rows of a dataset's `stored` chunks, decoded again on each pass.

    Removed features are missing. With a `design`, rows have the weights of their effective counts.
    """

    stored: Uploaded
    problem: ProblemSpec
    design: Design | None = None
    left_out: LeftOut | None = None

    @cached_property
    def _batches(self) -> Iterable[RowBatch]:
        batches: Iterable[RowBatch] = StoredSteps(self.stored, self.problem)
        if self.left_out:
            batches = Remainder(self.problem, batches, self.left_out)
        return ReweightedRows(self.problem, batches, self.design) if self.design else batches

    def __iter__(self) -> Iterator[TrainingRows]:
        for batch in self._batches:
            yield TrainingRows.of_batch(batch.with_only(self.problem.features_in_use), self.problem)


def logged_transitions(stored: Uploaded, problem: ProblemSpec) -> Iterator[Transitions]:
    """Yield a dataset's episodes above horizon 1. Removed features are missing."""
    for batch in StoredSteps(stored, problem):
        yield Transitions.of_batch(batch.with_only(problem.features_in_use), problem)
