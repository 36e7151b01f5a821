"""Keep the account of an agent's `limit`, in the transactions that store its decisions."""

from dataclasses import replace

from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.limit.choices import hold_limit
from ctpsrl.agent.limit.pacing import Demand, Spending
from ctpsrl.agent.records import Decision, DecisionKey
from ctpsrl.domain.action_limit import Limit
from ctpsrl.storage.agent_data import SPENDING
from ctpsrl.storage.base import Transaction
from ctpsrl.storage.records import AgentRow


def apply_limit(
    tx: Transaction, locked: AgentRow, journal: Journal, changes: JournalChanges
) -> dict[DecisionKey, Decision]:
    """Hold the journal's `choices` to the limit, and return their decisions."""
    choices, journal.choices = journal.choices or [], None
    if choices or changes.withdrawn:
        spending = tx.launches.read(locked.id, SPENDING)
        hold_limit(journal, choices, changes, spending)
        tx.launches.write(locked.id, SPENDING, spending)
    return {(each.decision.episode, each.decision.step): each.decision for each in choices}


def restart_if_changed(tx: Transaction, locked: AgentRow, limit: Limit | None) -> None:
    """Begin a new account, unless the agent already has this limit."""

    def terms(each: Limit | None) -> object:
        return each and {**each, "actions": set(each.get("actions", ()))}

    if terms(limit) != terms(locked.settings.limit):
        tx.launches.write(locked.id, SPENDING, Spending(since=locked.decisions))


def forget_demand(tx: Transaction, agent: AgentRow) -> None:
    """Drop the price, which new costs have outdated. What was used so far still counts."""
    tx.agents.lock(agent)
    spending = tx.launches.read(agent.id, SPENDING)
    tx.launches.write(agent.id, SPENDING, replace(spending, price=0.0, demand=Demand()))
