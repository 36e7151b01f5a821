"""Outcomes into the store and the posterior: each in one transaction with its count, so once."""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from ctpsrl import limits
from ctpsrl.agent import outcomes
from ctpsrl.agent.outcomes import Status, Transition
from ctpsrl.errors import NotFound, Refusal
from ctpsrl.services.context import Context
from ctpsrl.services.runtime.metrics import LEARNED
from ctpsrl.store import agents as agent_store
from ctpsrl.store import decisions as decision_store
from ctpsrl.store import episodes as episode_store
from ctpsrl.store import experience
from ctpsrl.store.agents import AgentRow
from ctpsrl.store.decisions import Decision, DecisionKey

_SETTLED_AT_ONCE = 1000


class _Ledger:
    """The changes that one transaction makes to a locked agent."""

    def __init__(self, context: Context, connection: sa.Connection, agent: AgentRow) -> None:
        self._connection = connection
        self._agent = agent
        self._problem = context.catalog.problem(
            connection, agent.problem_id, agent.problem_revision
        )
        self._changed: dict[DecisionKey, Decision] = {}
        self.learned: list[Decision] = []

    def settle(self, decisions: Iterable[Decision]) -> None:
        """Learns those whose deadline has passed, from what had arrived by then."""
        now = self._agent.now
        due = [d for d in decisions if d.learned_at is None and (d.deadline or now + 1) <= now]
        last = self._problem.horizon - 1
        wanted = [(d.episode, d.step + 1) for d in due if d.following is None and d.step < last]
        next_steps = decision_store.by_key(self._connection, self._agent.id, wanted)
        for decision in due:
            self._learn(decision, next_steps.get((decision.episode, decision.step + 1)))

    def report(
        self, transition: Transition, decisions: dict[DecisionKey, Decision]
    ) -> Status | Refusal:
        try:
            key = transition.episode, self._problem.step_of(transition.step)
            if (decision := decisions.get(key)) is None:
                raise NotFound(
                    "decision_not_found",
                    f"Step {key[1]} of episode {key[0]!r} has no decision with this agent, or it "
                    "is past the agent's retention. Report only steps that were decided.",
                )
            was_late = decision.reward_late or decision.following_late
            status = outcomes.report(self._problem, decision, transition, self._agent.now)
        except Refusal as refusal:
            return refusal
        if status != "duplicate":
            self._changed[key] = decision
            self._agent.late += status == "late" and not was_late
            if decision.deadline is None:
                self._learn(decision, None)
        return status

    def _learn(self, decision: Decision, next_step: Decision | None) -> None:
        outcomes.learn(self._problem, decision, next_step, self._agent.now)
        self._changed[decision.episode, decision.step] = decision
        self.learned.append(decision)

    def save(self) -> None:
        connection, agent, problem = self._connection, self._agent, self._problem
        if not self._changed:
            return
        changed = list(self._changed.values())
        decision_store.save_outcomes(connection, changed)
        if self.learned:
            agent.revision += 1
            agent.learned += len(self.learned)
            agent.pending -= len(self.learned)
            experience.add_counts(connection, agent, outcomes.counts_of(problem, self.learned))
        if problem.horizon > 1:
            ended = {d.episode for d in changed if outcomes.ends_episode(problem, d)}
            episode_store.end(connection, agent.id, ended)
        agent_store.save_counters(connection, agent)


def record(
    context: Context, problem: str, agent: str, calls: Sequence[Sequence[Transition]]
) -> list[list[Status | Refusal]]:
    """For each call, what became of each of its transitions."""
    # A step past every horizon finds nothing, and must not overflow the column's type.
    keys = {(item.episode, min(item.step or 0, limits.HORIZON)) for call in calls for item in call}

    def work(connection: sa.Connection) -> tuple[list[list[Status | Refusal]], int]:
        locked = agent_store.require(connection, problem, agent, lock=True)
        ledger = _Ledger(context, connection, locked)
        decisions = decision_store.by_key(connection, locked.id, keys)
        ledger.settle(decisions.values())
        results = [[ledger.report(item, decisions) for item in call] for call in calls]
        ledger.save()
        return results, len(ledger.learned)

    results, learned = context.database.write(work)
    LEARNED.inc(learned)
    return results


def settle_due(context: Context, agent: AgentRow) -> bool:
    """Learns some of the decisions that are past their deadline. True if more may be waiting."""

    def work(connection: sa.Connection) -> int:
        locked = agent_store.lock(connection, agent)
        ledger = _Ledger(context, connection, locked)
        ledger.settle(decision_store.due(connection, locked, _SETTLED_AT_ONCE))
        ledger.save()
        return len(ledger.learned)

    LEARNED.inc(learned := context.database.write(work))
    return learned == _SETTLED_AT_ONCE
