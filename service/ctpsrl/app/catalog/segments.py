"""A problem's logs by segment, worked out from the stored lines, and the freezing of segments."""

from collections.abc import Sequence

import sqlalchemy as sa

from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.agent.segments import divide, division_of_episodes, features_named
from ctpsrl.app.catalog.cache import Contents
from ctpsrl.app.catalog.stored_rows import uploads_of
from ctpsrl.app.context import Context
from ctpsrl.inference.segments.partition import Partition
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import problems as problem_store


def division_of(
    context: Context, contents: Contents, names: Sequence[str] | None, by: Sequence[str]
) -> tuple[Contents, Partition]:
    """With the contents that it is of, by label."""
    problem, features = contents.problem, features_named(contents.problem, by)
    segmented = contents if features else context.catalog.by_segment(contents)
    frozen = contents.frozen is not None
    key = contents.problem_id, segmented.fingerprint(names, 0), problem, features, frozen

    def make() -> Partition:
        chosen = contents.chosen(names)
        datasets = [dataset for _, dataset in chosen]
        stored = {row.name: uploads_of(context.database, row) for row, _ in chosen}
        if isinstance(states := segmented.problem, SegmentedProblem):
            return division_of_episodes(states, datasets, segmented.counted, stored, frozen)
        return divide(problem, datasets, stored, features)

    if found := context.divisions.get(key):
        return contents, found
    # One at a time bounds the memory, and callers who ask for the same one share the work.
    with context.dividing:
        return contents, context.divisions.get_or_make(key, make)


def freeze_segments(context: Context, problem: str, *, even_undivided: bool) -> None:
    """For an agent that is about to use them. The first replica to store its own prevails."""
    contents = context.catalog.contents_named(problem)
    if contents.frozen or not isinstance(
        states := context.catalog.by_segment(contents).problem, SegmentedProblem
    ):
        return

    def store(connection: sa.Connection) -> None:
        problem_store.lock_same(connection, problem, contents.problem_id)
        has_agents = agent_store.of_problem(connection, contents.problem_id, limit=1)
        if has_agents and problem_store.segments(connection, contents.problem_id) is None:
            data = states.segments.as_data()
            problem_store.revise(connection, contents.problem_id, segments=data)

    if even_undivided or states.trees.divided.any():
        context.database.write(store)
