"""A problem's logs by segment: worked out from the stored lines, and kept only in memory."""

from collections.abc import Sequence

from ctpsrl.agent.segments import divide, features_named
from ctpsrl.causal.segments.dividing import Division
from ctpsrl.services.catalog.cached import Contents
from ctpsrl.services.catalog.lines import chunks_seen_by
from ctpsrl.services.context import Context
from ctpsrl.store import problems as problem_store


def division_of(
    context: Context, contents: Contents, names: Sequence[str] | None, by: Sequence[str]
) -> tuple[Contents, Division]:
    """With the contents that it is of, which are later ones if a log came meanwhile."""
    features = features_named(contents.problem, by)

    def key(of: Contents) -> tuple[object, ...]:
        return of.problem_id, of.fingerprint(names, 0), len(of.problem.features), features

    if found := context.divisions.get(key(contents)):
        return contents, found
    # One at a time bounds the memory, and callers who ask for the same one share the work.
    with context.dividing:
        if found := context.divisions.get(key(contents)):
            return contents, found
        with context.database.read() as connection:
            head = problem_store.require(connection, contents.name)
            contents = context.catalog.contents(connection, head.id, head.name, head.revision)
            chosen = contents.chosen(names)
            stored = {
                row.name: chunks_seen_by(context.database, connection, row.id) for row, _ in chosen
            }
        problem, datasets = contents.problem, [dataset for _, dataset in chosen]
        # The name may be another problem's by now.
        features = features_named(problem, by)
        return contents, context.divisions.get_or_make(
            key(contents), lambda: divide(problem, datasets, stored, features)
        )
