"""Record a batch of outcomes."""

from collections.abc import Sequence

from ctpsrl.agent import plain_batches
from ctpsrl.agent import transitions as rules
from ctpsrl.agent.attribution import decision_of
from ctpsrl.agent.journal import JournalChanges
from ctpsrl.agent.outcomes import Transition, TransitionResponse
from ctpsrl.agent.records import Decision
from ctpsrl.app.agents.ids import echo_episodes, respelled_transitions
from ctpsrl.app.agents.journal import open_journal, save_journal
from ctpsrl.app.agents.new_labels import add_observations
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import Refusal
from ctpsrl.storage.base import Transaction

Results = list[TransitionResponse | Refusal]


def record(
    context: Context,
    problem: str,
    agent: str,
    transitions: Sequence[Transition],
    may_add_labels: bool = True,
) -> Results:
    """Join each transition to its decision, and return its status or its refusal."""
    changes = JournalChanges()
    new_labels: list[str] = []

    def work(tx: Transaction) -> Results:
        locked = tx.agents.require(problem, agent, lock=True)
        journal = open_journal(context, tx, locked)
        if may_add_labels and locked.settings.unknown_observations == "add":
            observations = (each.next_observation for each in transitions)
            new_labels.extend(locked.settings.labels_to_add(journal.problem, observations))
            if new_labels:
                return []
        respelled = respelled_transitions(tx, locked, transitions)
        if overdue := tx.decisions.load_for_transitions(locked, journal, respelled):
            rules.settle(journal, overdue, journal.decisions, changes)
        results = plain_batches.record(journal, respelled, changes)
        if respelled is not transitions:
            echo_episodes(transitions, results)
        save_journal(context, tx, locked, journal, changes)
        return results

    results = context.storage.write(work)
    if new_labels:
        add_observations(context, problem, new_labels)
        return record(context, problem, agent, transitions, may_add_labels=False)
    if context.count:
        context.count("learned", len(changes.learned))
    return results


def look_up(
    context: Context, problem: str, agent: str, transitions: Sequence[Transition]
) -> list[Decision | Refusal]:
    """Return the decision that each transition would go to, and store nothing."""
    with context.storage.read() as tx:
        row = tx.agents.require(problem, agent)
        journal = open_journal(context, tx, row)
        transitions = respelled_transitions(tx, row, transitions)
        tx.decisions.load_for_transitions(row, journal, transitions)
        found: list[Decision | Refusal] = []
        for transition in transitions:
            try:
                found.append(decision_of(journal, transition))
            except Refusal as refusal:
                found.append(refusal)
    return found
