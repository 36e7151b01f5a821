"""Open an agent's journal for a batch, and store the batch's changes to it."""

from dataclasses import replace
from functools import partial

from ctpsrl.agent.count_updates import count_delta_of
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.masks import count_masks
from ctpsrl.app.agents.launch import count_metrics, count_returns, enrol
from ctpsrl.app.agents.model_fits import fit_if_due
from ctpsrl.app.context import Context
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow


def open_journal(context: Context, tx: Transaction, row: AgentRow) -> Journal:
    problem = context.catalog.problem(tx, row.problem_id, row.problem_revision)
    if problem.features and context.is_embedded:
        fit_if_due(context, tx, row)
    return tx.decisions.journal(row, problem)


def save_journal(
    context: Context, tx: Transaction, locked: AgentRow, journal: Journal, changes: JournalChanges
) -> None:
    """Store decisions, outcomes and the counts that they add to.

    All of it is one transaction, which is why an outcome counts exactly once.
    """
    if not (changes.decided or changes.reported or changes.fell_back):
        return
    if changes.enrolled or journal.problem.costs:
        # This gives the new decisions their covariates, so it comes before they are stored.
        enrol(tx, locked.id, journal, changes)
    tx.decisions.save(locked, changes)
    if journal.problem.metrics:
        count_metrics(tx, locked, journal, changes)
    if changes.settled or changes.corrected or changes.recharged:
        count_returns(tx, locked, journal, changes, keeps_history=not context.is_embedded)
        has_rewards = changes.settled or changes.corrected
        if has_rewards and (detectors := tx.experience.detectors_for(locked, journal, changes)):
            of_units = partial(tx.decisions.of_units, locked.id)
            delta = count_delta_of(journal, changes, detectors, of_units)
            locked.revision += 1
            tx.experience.add(locked, journal.problem, delta, detectors)
            if delta.forgotten and journal.problem.horizon > 1 and locked.model.version:
                # This model drops the outcomes from before a change only when it is fitted again.
                tx.agents.update(locked.id, model=replace(locked.model, next_tuning=0))
    if changes.decided and journal.problem.horizon > 1 and not journal.problem.features:
        locked.revision += 1
        tx.experience.add_masks(locked, count_masks(changes.decided, {}))
    tx.agents.save_counters(locked)
