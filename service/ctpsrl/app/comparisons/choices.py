"""The stored policies, agents and columns that a comparison can name."""

from dataclasses import dataclass

from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.catalog.stored_rows import by_part
from ctpsrl.app.context import Context
from ctpsrl.domain import limits
from ctpsrl.ingest.stored import chunks
from ctpsrl_client.fields import CANDIDATE_PREFIX

_AGENTS_LISTED, _UPLOADS_READ = 100, 20


@dataclass(frozen=True)
class Choices:
    policies: list[str]
    agents: list[str]
    columns: list[str]


def choices_of(context: Context, state: ProblemState) -> Choices:
    if state.problem.horizon > 1:
        return Choices([], [], [])
    with context.storage.read() as tx:
        policies = [row.name for row in tx.policies.listed(state.problem_id, 0, limits.POLICIES)]
        agents = [row.name for row in tx.agents.of_problem(state.problem_id, 0, _AGENTS_LISTED)]
    key = "candidates", state.problem_id, state.revision
    return Choices(
        policies, agents, context.fits.get_or_make(key, lambda: _columns(context, state))
    )


def _columns(context: Context, state: ProblemState) -> list[str]:
    """Return the candidates of each dataset's latest uploads. All chunks of one have the same."""
    names = set[str]()
    for row, _ in state.datasets.values():
        revisions = range(max(row.revision - _UPLOADS_READ, 0), row.revision + 1)
        with context.storage.read() as tx:
            for first, *_ in by_part(tx.uploads.chunk_addresses([row.id], revisions)).values():
                if data := tx.uploads.chunk(first):
                    names.update(filter(chunks.is_candidate, chunks.column_names(data)))
    return sorted(name.removeprefix(CANDIDATE_PREFIX) for name in names)
