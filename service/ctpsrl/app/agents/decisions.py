"""Decisions, a batch at a time: read, draw with no lock held, then commit under the agent's."""

import time
from collections.abc import Mapping, Sequence
from functools import partial

import sqlalchemy as sa

from ctpsrl.agent import decisions
from ctpsrl.agent.decision_requests import (
    DecisionContext,
    DecisionRequest,
    DecisionResponse,
    context_of,
)
from ctpsrl.agent.decisions import is_replay, needing_plans
from ctpsrl.agent.journal import JournalChanges
from ctpsrl.agent.launch.assignment import plans_with_votes
from ctpsrl.agent.records import Counters, Plan
from ctpsrl.app.agents.draws import draw_plans, require_short_turn, too_costly
from ctpsrl.app.agents.new_labels import NewLabels, require_known
from ctpsrl.app.agents.stored_journal import StoredJournal
from ctpsrl.app.catalog.segments import freeze_segments
from ctpsrl.app.context import Context
from ctpsrl.app.runtime.metrics import DECISIONS, LEARNED
from ctpsrl.domain.errors import Refusal
from ctpsrl.storage.sql import agents as agent_store

Answers = list[DecisionResponse | Refusal]


def decide(
    context: Context,
    problem: str,
    agent: str,
    calls: Sequence[Sequence[DecisionRequest]],
    may_add: bool = True,
) -> list[Answers | Refusal]:
    """For each call, an answer for each of its requests, or a refusal of the whole call."""
    known_at = time.monotonic()
    with context.database.read() as connection:
        row = agent_store.require(connection, problem, agent)
        stored = StoredJournal(context, connection, row)
        journal = stored.journal
        asked = {
            call: [context_of(journal.problem, request) for request in requests]
            for call, requests in enumerate(calls)
        }
        stored.read_for(connection, _questions(asked))
        needing = needing_plans(journal, _questions(asked))
        update = context.agent(row).read_update(connection, row) if needing else None
    try:
        if may_add:
            require_known(journal, (each.observation for call in calls for each in call))
    except NewLabels as new:
        new.declare(context, problem)
        return decide(context, problem, agent, calls, may_add=False)
    if update and update.contents.problem.goes_by_segments and not update.contents.frozen:
        freeze_segments(context, problem, even_undivided=True)
        return decide(context, problem, agent, calls)

    refused: dict[int, Refusal] = {}
    plans: dict[str, Plan] = {}
    counters = Counters(row.draws, learned=row.learned, observed=row.observed)
    if update is not None:
        batches = {call: each for call, each in asked.items() if len(each) > 1}
        sizes = {c: len(needing_plans(journal, _questions({c: q}))) for c, q in batches.items()}
        if refused := too_costly(update, {c: n for c, n in sizes.items() if n > 1}):
            asked = {call: each for call, each in asked.items() if call not in refused}
            needing = needing_plans(journal, _questions(asked))
        require_short_turn(update, len(_questions(asked)), len(needing))
        draw = partial(draw_plans, context, update, counters=counters, known_at=known_at)
        horizon = journal.problem.horizon
        drawn = plans_with_votes(update.settings, horizon, list(needing.values()), draw)
        plans = dict(zip(needing, drawn, strict=True))
        stored.pack(drawn)
        journal.servable = update.servable

    if all(is_replay(journal, each) for each in _questions(asked)):
        answers = _answer(stored, asked, plans, JournalChanges())
    else:
        commit = partial(_commit, stored, asked, plans, counters.draws - row.draws)
        answers, changes = context.database.write(commit)
        DECISIONS.inc(len(changes.decided))
        LEARNED.inc(len(changes.learned))
        for episode in changes.started.values():
            context.policies.put(episode.policy.id, episode.policy)
    return [refused.get(call) or answers[call] for call in range(len(calls))]


def _questions(asked: Mapping[int, Sequence[DecisionContext | Refusal]]) -> list[DecisionContext]:
    return [each for call in asked.values() for each in call if isinstance(each, DecisionContext)]


def _answer(
    stored: StoredJournal,
    asked: Mapping[int, Sequence[DecisionContext | Refusal]],
    plans: Mapping[str, Plan],
    changes: JournalChanges,
) -> dict[int, Answers]:
    answer = partial(decisions.decide, stored.journal)
    return {
        call: [each if isinstance(each, Refusal) else answer(each, plans, changes) for each in own]
        for call, own in asked.items()
    }


def _commit(
    stored: StoredJournal,
    asked: Mapping[int, Sequence[DecisionContext | Refusal]],
    plans: Mapping[str, Plan],
    draws: int,
    connection: sa.Connection,
) -> tuple[dict[int, Answers], JournalChanges]:
    decisions_seen = stored.row.decisions
    stored.lock(connection)
    # A fallback must find its decision as it is now: it may have been learned meanwhile.
    if stored.row.decisions != decisions_seen or any(q.fallback for q in _questions(asked)):
        # Another replica has decided since we looked. Its decisions and draws stand.
        stored.read_for(connection, _questions(asked))
    stored.read_neighbours(connection, (q.key for q in _questions(asked) if q.key[1]), -1)
    answers = _answer(stored, asked, plans, changes := JournalChanges())
    stored.row.draws += draws
    stored.write(connection, changes)
    return answers, changes
