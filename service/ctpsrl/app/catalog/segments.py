"""Split a problem's logs into segments, and freeze the segments that agents use."""

from collections.abc import Sequence

from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.agent.segments import divide, division_of_episodes, features_named
from ctpsrl.app.catalog.audits import audited_state
from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.catalog.stored_rows import chunks_by_upload
from ctpsrl.app.context import Context
from ctpsrl.inference.segments.partition import Partition
from ctpsrl.storage.base import Transaction


def partition_of(
    context: Context, state: ProblemState, names: Sequence[str] | None, by: Sequence[str] | None
) -> Partition:
    """Split the named datasets (all if None) into learned segments, or by the features `by`."""
    problem, features = state.usable, features_named(state.usable, by or ())
    segmented = state if features else context.catalog.by_segment(state)
    is_frozen = state.frozen is not None
    key = state.problem_id, segmented.fingerprint(names, 0), problem, features, is_frozen

    def make() -> Partition:
        chosen = state.chosen(names)
        datasets = [dataset for _, dataset in chosen]
        with_rows = (row for row, _ in chosen if row.restored is None)
        stored = {
            row.name: chunks_by_upload(context.storage, row, summarised=not problem.features)
            for row in with_rows
        }
        if isinstance(states := segmented.problem, SegmentedProblem):
            counted = segmented.counted
            return context.offload(
                division_of_episodes, states, datasets, counted, stored, is_frozen
            )
        if problem.features or problem.horizon > 1:
            return context.offload(divide, problem, datasets, stored, features)
        return divide(problem, datasets, stored)

    if found := context.partitions.get(key):
        return found
    # The lock limits the memory in use, and lets concurrent callers share one computation.
    with context.partitioning:
        return context.partitions.get_or_make(key, make)


def freeze_segments(context: Context, problem: str, *, even_undivided: bool) -> None:
    """Store the current segments for an agent that is about to use them, so that they stay fixed.

    If several replicas try, the first one wins. Segments that split no observation are stored only
    if `even_undivided` is set.
    """
    state = context.catalog.state_named(problem)
    if state.frozen or not state.problem.goes_by_segments:
        return
    state = audited_state(context, problem)
    segmented = context.catalog.by_segment(state).problem
    if not isinstance(segmented, SegmentedProblem):
        return
    data = segmented.segments.as_data()

    def store(tx: Transaction) -> None:
        tx.problems.lock(problem, state.problem_id)
        has_agents = tx.agents.of_problem(state.problem_id, limit=1)
        if has_agents and tx.problems.segments(state.problem_id) is None:
            tx.problems.set_segments(state.problem_id, data)

    if even_undivided or segmented.trees.divided.any():
        context.storage.write(store)


def release_unused_segments(tx: Transaction, problem_id: int) -> None:
    """Unfreeze the segments, unless an agent or the counts from a saved agent depend on them."""
    if tx.problems.segments(problem_id) is None or tx.agents.of_problem(problem_id, limit=1):
        return
    if all(row.restored is None for row in tx.datasets.of_problem(problem_id).values()):
        tx.problems.set_segments(problem_id, None)
