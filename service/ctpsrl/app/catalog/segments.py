"""Split a problem's logs into segments."""

from collections.abc import Sequence

from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.agent.segments import divide, division_of_episodes, features_named
from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.catalog.stored_rows import chunks_by_upload
from ctpsrl.app.context import Context
from ctpsrl.inference.segments.partition import Partition


def partition_of(
    context: Context, state: ProblemState, names: Sequence[str] | None, by: Sequence[str] | None
) -> Partition:
    """Split the named datasets (all if None) into learned segments, or by the features `by`."""
    gross, costs = _gross_partition(context, state, names, by), state.problem.costs
    if not costs:
        return gross
    return context.partitions.get_or_make((gross, costs), lambda: gross.with_costs(costs))


def _gross_partition(
    context: Context, state: ProblemState, names: Sequence[str] | None, by: Sequence[str] | None
) -> Partition:
    """A cost shifts an action's reward equally everywhere, so it cannot change a segment."""
    problem, features = state.usable.for_fitting, features_named(state.usable, by or ())
    segmented = state if features else context.catalog.by_segment(state)
    key = state.problem_id, segmented.fingerprint(names, 0), problem, features

    def make() -> Partition:
        chosen = state.chosen(names)
        datasets = [dataset for _, dataset in chosen]
        with_rows = (row for row, _ in chosen if row.restored is None)
        stored = {
            row.name: chunks_by_upload(context.storage, row, summarised=not problem.features)
            for row in with_rows
        }
        if isinstance(states := segmented.problem.for_fitting, SegmentedProblem):
            return context.offload(
                division_of_episodes, states, datasets, segmented.counted, stored
            )
        if problem.features or problem.horizon > 1:
            return context.offload(divide, problem, datasets, stored, features)
        return divide(problem, datasets, stored)

    if found := context.partitions.get(key):
        return found
    # The lock limits the memory in use, and lets concurrent callers share one computation.
    with context.partitioning:
        return context.partitions.get_or_make(key, make)
