"""Evaluate an agent as a feature flag: repeat a decision that is current, or else make one.

A repeat needs only a read. Whether a decision is new is settled again under the agent's lock, so
concurrent evaluations, on any replicas, share one decision.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

from ctpsrl.agent import flags
from ctpsrl.agent.decision_requests import (
    DecisionContext,
    DecisionRequest,
    DecisionResponse,
    context_of,
)
from ctpsrl.agent.decisions import response_of
from ctpsrl.agent.journal import Journal
from ctpsrl.agent.records import Decision
from ctpsrl.app.agents import decisions
from ctpsrl.app.agents.ids import respell_contexts
from ctpsrl.app.agents.journal import open_journal
from ctpsrl.app.context import Context
from ctpsrl.domain import limits
from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.flags import FlagContext, FlagRequest
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow


class _Earlier:
    """The stored decisions that some contexts may repeat."""

    def __init__(
        self, tx: Transaction, row: AgentRow, journal: Journal, contexts: Iterable[DecisionContext]
    ) -> None:
        self._journal = journal
        units, episodes = set(), set()
        for each in contexts:
            if not each.is_new:
                episodes.add(each.key[0])
            elif each.unit:
                units.add(each.unit)
        self._by_key = {(d.episode, d.step): d for d in tx.decisions.of_episodes(row.id, episodes)}
        self._by_unit = {d.unit: d for d in tx.decisions.of_units(row.id, units, 1)}

    def add(self, decision: Decision) -> None:
        self._by_key[decision.episode, decision.step] = self._by_unit[decision.unit] = decision

    def repeat(self, context: DecisionContext) -> DecisionResponse | None:
        if not context.is_new:
            earlier = self._by_key.get(context.key)
            return flags.repeat_for_episode(self._journal, context, earlier) if earlier else None
        last = self._by_unit.get(context.unit) if context.unit else None
        return flags.repeat_for_unit(self._journal, context, last) if last else None


def evaluate(
    context: Context,
    problem: str,
    agent: str,
    items: Sequence[DecisionRequest | FlagContext],
    check_size: decisions.SizeCheck | None = None,
) -> decisions.Results:
    """Return a decision or an error for each item. Ordinary requests share the transaction."""
    results: dict[int, DecisionResponse | Refusal] = {}
    requests: dict[int, DecisionRequest] = {}
    contexts: dict[int, DecisionContext] = {}
    with context.storage.read() as tx:
        row = tx.agents.require(problem, agent)
        journal = open_journal(context, tx, row)
        journal.logged_rows = partial(decisions.logged_rows, context, tx, row)
        retired = row.settings.retired_actions(journal.problem)
        for k, item in enumerate(items):
            if not isinstance(item, FlagContext):
                requests[k] = item
                continue
            try:
                requests[k] = item.request(journal.problem, retired)
            except Refusal as refusal:
                results[k] = refusal
                continue
            # `decide` reports an invalid request, unless it can add the unknown observation.
            if isinstance(parsed := context_of(journal.problem, requests[k]), DecisionContext):
                contexts[k] = parsed
        respell_contexts(tx, row, list(contexts.values()))
        earlier = _Earlier(tx, row, journal, contexts.values())
        for k, each in contexts.items():
            try:
                if repeated := earlier.repeat(each):
                    results[k] = repeated
            except Refusal as refusal:
                results[k] = refusal
    if new := {k: request for k, request in requests.items() if k not in results}:
        made = decisions.decide(
            context, problem, agent, list(new.values()), check_size, around=_decide_once
        )
        results.update(zip(new, made, strict=True))
    return [results[k] for k in range(len(items))]


def _decide_once(
    tx: Transaction,
    locked: AgentRow,
    journal: Journal,
    batch: decisions.Batch,
    erased: Collection[int],
    respond: decisions.Respond,
) -> decisions.Results:
    """Decide the requests in turn, except those of flags that another has decided meanwhile."""
    of_flags = {
        id(each): each
        for request, each in batch
        if isinstance(request, FlagRequest) and isinstance(each, DecisionContext)
    }
    earlier, count = _Earlier(tx, locked, journal, of_flags.values()), journal.counters.decisions
    results: decisions.Results = []
    for _, each in batch:
        result: DecisionResponse | Refusal | None = None
        try:
            if flag := of_flags.get(id(each)):
                # Nothing is stored for an erased customer, so an agent's choice would flicker.
                is_erased = id(flag) in erased
                result = (
                    flags.unrecorded_baseline(journal, flag) if is_erased else earlier.repeat(flag)
                )
        except Refusal as refusal:
            result = refusal
        results.append(result or respond([each], erased)[0])
        if journal.counters.decisions > count and isinstance(each, DecisionContext):
            earlier.add(journal.decisions[each.key])
            count = journal.counters.decisions
    return results


def current_decisions(
    context: Context, unit: str, only: str | None
) -> dict[tuple[str, str], DecisionResponse | None]:
    """Return a unit's current decision, if any, by problem and agent. This decides nothing.

    `only` is the one problem that a restricted key may see.
    """
    found = {}
    with context.storage.read() as tx:
        for problem in tx.problems.listed(0, limits.PAGE_ITEMS, only):
            for row in tx.agents.of_problem(problem.id):
                journal, asked = open_journal(context, tx, row), DecisionContext(0, unit=unit)
                respell_contexts(tx, row, [asked])
                latest = tx.decisions.of_units(row.id, [asked.unit or ""], 1)
                is_current = latest and flags.is_current(journal, latest[0])
                response = response_of(journal, latest[0], replayed=True) if is_current else None
                found[problem.name, row.name] = response
    return found
