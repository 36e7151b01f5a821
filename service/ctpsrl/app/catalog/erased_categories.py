"""Removing from models, segments and policies the categories that only erased customers had."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ctpsrl.agent import model_erasure
from ctpsrl.agent.erasure import new_name
from ctpsrl.app.context import Context
from ctpsrl.app.targeting import erased_names
from ctpsrl.domain import limits
from ctpsrl.domain.tombstones import CATEGORY
from ctpsrl.ingest.stored import chunks
from ctpsrl.ingest.stored.anonymise import tombstones_for
from ctpsrl.ingest.stored.text_index import Search
from ctpsrl.learners.linear.tuning import TUNING
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow, ProblemRow

# A common category is found among the first few entries of the index.
_FIRST_ENTRIES = 32
# A category that 1.5% of the customers have is absent from this many rows 1 time in 20.
_ROWS_TO_SHOW_RARITY = 200


def forget_own_categories(
    context: Context, problem: ProblemRow, erased: Counter[str], ids: Collection[str]
) -> None:
    """Forget each category that is an erased id, or that only the `erased` rows had."""
    with context.storage.read() as tx:
        spec = tx.problems.spec(problem.id)
        if not any(kind == "category" for _, kind in spec.features):
            return
        agents = tx.agents.of_problem(problem.id)
        datasets = tx.datasets.of_problem(problem.id).values()
        named = set[str]().union(
            *(model_erasure.categories_in(tx.models.load(agent.id)) for agent in agents)
        )
        # These had enough rows for a model to name them, even one that is still being fitted.
        suspects = {name for name, rows in erased.items() if rows >= TUNING.min_level_count}
        suspects |= named.intersection(ids)
        # Any other name came from more rows. If those are gone, they may have been anybody's.
        if not any(_has_too_few_rows_left(tx, agent) for agent in agents):
            suspects |= named & erased.keys()
        for _, policy in erased_names.stored_policies(tx, problem.id):
            in_policy = erased_names.categories_in(policy)
            suspects |= in_policy.intersection(ids)
            # With fewer rows left than a policy needs, its logs have been withdrawn.
            if sum(each.rows for each in datasets) >= limits.LEAST_POLICY_ROWS:
                suspects |= in_policy & erased.keys()
        suspects.difference_update(spec.observations)
        # A model takes its categories from the latest outcomes, and above horizon 1 from any.
        recent = TUNING.last_fit if spec.horizon == 1 else None
        own = [name for name in suspects if not _is_in_use(tx, problem.id, agents, name, recent)]
    if own:
        context.storage.write(partial(_forget, problem, own))


def _has_too_few_rows_left(tx: Transaction, agent: AgentRow) -> bool:
    """Return whether an agent has lost rows, and those it has cannot show a category to be rare."""
    first = tx.models.first_outcome(agent.id) or agent.learned + 1
    datasets = tx.datasets.of_problem(agent.problem_id).values()
    has_lost = first > 1 or any(dataset.restored is not None for dataset in datasets)
    return has_lost and agent.learned - first < _ROWS_TO_SHOW_RARITY


def _is_in_use(
    tx: Transaction, problem_id: int, agents: list[AgentRow], category: str, recent: int | None
) -> bool:
    search = Search([category])
    for limit in (_FIRST_ENTRIES, None):
        for address in search.chunks(tx.erasures.index_entries(problem_id, search.shards, limit)):
            table = (
                chunks.as_stored(data) if (data := tx.erasures.chunk(*address)) else pa.table({})
            )
            features = (table[n] for n in table.column_names if chunks.is_feature(n))
            if any(
                pc.any(pc.equal(c, category)).as_py() for c in features if c.type == pa.string()
            ):
                return True
    return any(
        tx.erasures.has_category(agent.id, category, agent.decisions - recent if recent else 0)
        for agent in agents
    )


def _forget(problem: ProblemRow, categories: list[str], tx: Transaction) -> None:
    tx.problems.lock(problem.name, problem.id)
    salt = tx.erasures.ensure_salt(problem.id)
    tx.erasures.add(problem.id, tombstones_for(salt, CATEGORY, categories))
    names = {category: new_name() for category in categories}
    tx.erasures.rewrite_segments(problem.id, partial(model_erasure.renamed_in_segments, names))
    erased_names.rename_in_stored(tx, problem.id, names)
    for agent in tx.agents.of_problem(problem.id):
        state, parts = tx.agents.lock(agent).model, tx.models.load(agent.id)
        if not model_erasure.categories_in(parts).isdisjoint(names):
            newer = replace(state, version=state.version + 1)
            tx.models.save(agent.id, newer, model_erasure.renamed(names, parts))


def without_erased_categories(
    tx: Transaction, problem_id: int, last: int, parts: dict[str, bytes]
) -> dict[str, bytes]:
    """Remove from a new model the categories that were forgotten after the tombstone `last`."""
    if erased := tx.erasures.since(problem_id, last):
        named = model_erasure.categories_in(parts)
        if names := {each: new_name() for each in named if erased.covers(CATEGORY, each)}:
            return model_erasure.renamed(names, parts)
    return parts
