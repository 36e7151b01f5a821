"""Make a batch of decisions: read, draw while holding no storage lock, and then commit."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

from ctpsrl.agent import decisions, plain_batches
from ctpsrl.agent.decision_requests import (
    DecisionContext,
    DecisionRequest,
    DecisionResponse,
    context_of,
)
from ctpsrl.agent.erasure import throwaway
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.records import Counters, Plan
from ctpsrl.app.agents.cache import LoadedAgent
from ctpsrl.app.agents.draws import draw_plans
from ctpsrl.app.agents.erased_customers import erased_requests
from ctpsrl.app.agents.ids import echo_episodes, respell_contexts
from ctpsrl.app.agents.journal import open_journal, save_journal
from ctpsrl.app.agents.new_labels import add_observations
from ctpsrl.app.agents.spending import apply_limit
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import Refusal, Unavailable
from ctpsrl.jit import Floats
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow

Results = list[DecisionResponse | Refusal]
SizeCheck = Callable[[LoadedAgent, int], None]
"""Given the agent and the number of episodes to draw for, raises if the batch is too large."""
Batch = Sequence[tuple[DecisionRequest, DecisionContext | Refusal]]
Respond = Callable[[Sequence[DecisionContext | Refusal], Collection[int]], Results]
Around = Callable[[Transaction, AgentRow, Journal, Batch, Collection[int], Respond], Results]
"""Answers a batch under the agent's lock, and calls `Respond` for the requests that it leaves."""


def logged_rows(context: Context, tx: Transaction, row: AgentRow) -> Floats:
    return context.catalog.state(tx, row.problem_id, row.problem_name, row.problem_revision).rows


def decide(
    context: Context,
    problem: str,
    agent: str,
    requests: Sequence[DecisionRequest],
    check_size: SizeCheck | None = None,
    may_add_labels: bool = True,
    may_retry: bool = True,
    around: Around | None = None,
) -> Results:
    """Return a decision or an error for each request. A retry gets its earlier decision."""
    read_at, storage = time.monotonic(), context.storage
    with storage.read() as tx:
        row = tx.agents.require(problem, agent)
        journal, cached = open_journal(context, tx, row), context.agent(row)
        resolved = [context_of(journal.problem, request) for request in requests]
        contexts = [each for each in resolved if isinstance(each, DecisionContext)]
        is_respelled = respell_contexts(tx, row, contexts)
        tx.decisions.load_for_decisions(row, journal, contexts)
        plain = plain_batches.new_episodes(journal, contexts)
        needing = plain or decisions.needing_plans(journal, contexts)
        is_safe, decided = row.settings.mode == "safe", row.decisions
        has_draws = journal.problem.horizon > 1 and bool(journal.problem.features)
        ranker = cached.ranker(row) if has_draws else None
        is_needed = needing or is_safe or (has_draws and not ranker)
        update = cached.read_update(tx, row) if is_needed else None
    for each in contexts if has_draws else ():
        journal.recall(each)

    if may_add_labels and len(contexts) < len(requests):
        observations = (request.observation for request in requests)
        if labels := row.settings.labels_to_add(journal.problem, observations):
            add_observations(context, problem, labels)
            return decide(context, problem, agent, requests, check_size, False, around=around)

    plans: dict[str, Plan] = {}
    counters = Counters(row.draws, learned=row.learned, observed=row.observed)
    if update is not None:
        with cached.lock:
            loaded = cached.apply(update, to_serve=True)
            ranker = loaded.ranker
            if check_size:
                check_size(loaded, len(needing))
            starts = list(needing.values())
            drawn = draw_plans(context, cached, loaded, starts, counters, read_at) if starts else ()
            journal.unlogged = loaded.maker.rank_unlogged(contexts) if is_safe else None
        plans = dict(zip(needing, drawn, strict=True))
        storage.prepare_plans(drawn)
    if ranker:
        journal.follow = ranker.prepared([c for c in contexts if c.key not in journal.decisions])
    draws, changes = counters.draws - row.draws, JournalChanges()

    def respond(some: Sequence[DecisionContext | Refusal], erased: Collection[int] = ()) -> Results:
        return [
            each
            if isinstance(each, Refusal)
            else decisions.decide(throwaway(journal), each, plans, JournalChanges())
            if id(each) in erased
            else decisions.decide(journal, each, plans, changes)
            for each in some
        ]

    def echoed(results: Results) -> Results:
        if is_respelled:
            echo_episodes(requests, results)
        return results

    def commit(tx: Transaction) -> Results:
        locked = tx.decisions.lock_for_decisions(row, journal, contexts)
        journal.logged_rows = partial(logged_rows, context, tx, locked)
        # Plans do not suit a limit that was set after they were drawn, so those are drawn again.
        if is_new_limit := locked.settings.limit != row.settings.limit:
            plans.clear()
        journal.choices = [] if locked.settings.limit and not is_new_limit else None
        erased = erased_requests(tx, locked, journal, contexts) if locked.erasure_salt else ()
        is_as_read = (locked.decisions, locked.settings) == (decided, row.settings)
        if around:
            batch = list(zip(requests, resolved, strict=True))
            results = around(tx, locked, journal, batch, erased, respond)
        elif plain and is_as_read and not erased and len(contexts) == len(resolved):
            results = plain_batches.decide(journal, contexts, plans, changes)
        else:
            results = respond(resolved, erased)
        if journal.choices is not None:
            priced = apply_limit(tx, locked, journal, changes)
            results = [decisions.revised(journal, each, priced) for each in results]
        locked.draws += draws
        save_journal(context, tx, locked, journal, changes)
        return echoed(results)

    if not (needing or around) and all(decisions.is_replay(journal, each) for each in contexts):
        return echoed(respond(resolved))
    results = storage.write(commit)
    if context.count:
        context.count("decisions", len(changes.decided))
        context.count("learned", len(changes.learned))
        stored = {(d.episode, d.step) for d in changes.decided if d.source == "fallback"}
        context.count("fallbacks", len(stored | changes.fell_back.keys()))
    # Another replica gave such an episode a draw for a newer model, or the settings changed.
    overtaken = [k for k, r in enumerate(results) if isinstance(r, Unavailable)]
    if overtaken and may_retry:
        again = [requests[k] for k in overtaken]
        retried = decide(context, problem, agent, again, may_retry=False, around=around)
        for k, result in zip(overtaken, retried, strict=True):
            results[k] = result
    return results
