"""Recognising requests about erased customers, which are served but never recorded."""

from collections.abc import Sequence

from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.journal import Journal
from ctpsrl.domain.tombstones import EPISODE, UNIT, Tombstone, digest_of, scope_of_agent
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow


def erased_requests(
    tx: Transaction, locked: AgentRow, journal: Journal, contexts: Sequence[DecisionContext]
) -> set[int]:
    """Return the `id` of each request that names an erased unit or episode."""
    salt, own = locked.erasure_salt, scope_of_agent(locked.salt)
    assert salt is not None

    def digests(context: DecisionContext) -> list[int]:
        name, episode = context.key[0], journal.episodes.get(context.key[0])
        unit = context.unit or (episode.unit if episode else None)
        named = [] if context.is_new else [EPISODE] if unit else [EPISODE, UNIT, own]
        pairs = [*((scope, name) for scope in named), *([(UNIT, unit)] if unit else [])]
        return [digest_of(salt, scope, text) for scope, text in pairs]

    each = list(map(digests, contexts))
    found = tx.erasures.among(locked.problem_id, {digest for own in each for digest in own})
    erased = [c for c, mine in zip(contexts, each, strict=True) if not found.isdisjoint(mine)]
    if not erased:
        return set()
    # The later steps of an episode need not repeat its unit.
    names = {context.key[0] for context in erased} if journal.problem.horizon > 1 else set()
    tx.erasures.add(locked.problem_id, [Tombstone(digest_of(salt, own, name)) for name in names])
    later = (context for context in contexts if not context.unit and context.key[0] in names)
    return set(map(id, [*erased, *later]))
