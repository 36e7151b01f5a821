"""Decisions in memory. Each agent has one complete journal, so there is nothing to load."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice, product, takewhile

from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.erasure import CLEARED
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.outcomes import Transition
from ctpsrl.agent.records import Arm, Decision, OpenEpisode
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.storage.agent_data import Decisions
from ctpsrl.storage.memory.tables import AgentEntry, MemoryRepository
from ctpsrl.storage.records import AgentRow


def reindex(entry: AgentEntry) -> None:
    """Rebuild an agent's indexes after decisions were added to its journal or removed from it."""
    decisions = entry.journal.decisions.values()
    entry.journal.index_units()
    entry.outcomes = dict(sorted((d.learned_number, d) for d in decisions if d.learned_number))
    entry.corrected = {d.corrected_number: d for d in decisions if d.corrected_number}


class MemoryDecisions(MemoryRepository, Decisions):
    def journal(self, agent: AgentRow, problem: ProblemSpec) -> Journal:
        journal = self._agents[agent.id].journal
        journal.problem, journal.settings, journal.now = problem, agent.settings, agent.now
        journal.salt, journal.unlogged, journal.design = agent.salt, None, agent.model.design
        return journal

    def load_for_decisions(
        self, agent: AgentRow, journal: Journal, contexts: Sequence[DecisionContext]
    ) -> None:
        """Drop the requested episodes that have timed out, and the oldest abandoned ones."""
        if episodes := journal.episodes:
            oldest = takewhile(lambda name: episodes[name].expires_at <= agent.now, episodes)
            for name in [*oldest, *(context.key[0] for context in contexts)]:
                if name in episodes and episodes[name].expires_at <= agent.now:
                    del episodes[name]

    def lock_for_decisions(
        self, agent: AgentRow, journal: Journal, contexts: Sequence[DecisionContext]
    ) -> AgentRow:
        return agent

    def load_for_transitions(
        self, agent: AgentRow, journal: Journal, transitions: Sequence[Transition]
    ) -> Sequence[Decision]:
        return ()

    def load_episodes(self, agent: AgentRow, journal: Journal, names: Collection[str]) -> None:
        return None

    def save(self, agent: AgentRow, changes: JournalChanges) -> None:
        for decision in changes.learned:
            if decision.learned_number:
                self._agents[agent.id].outcomes[decision.learned_number] = decision
        if changes.corrected:
            for decision, _ in changes.corrected.values():
                self._agents[agent.id].corrected[decision.corrected_number or 0] = decision

    def in_order(
        self,
        agent_id: int,
        numbers: range,
        limit: int,
        episode: str | None = None,
        arm: Arm | None = None,
    ) -> list[Decision]:
        decisions = self._agents[agent_id].journal.decisions.values()
        chosen = (
            each
            for each in (decisions if numbers.step > 0 else reversed(decisions))
            if each.number in numbers
            and episode in (None, each.episode)
            and arm in (None, each.arm)
        )
        return list(islice(chosen, limit))

    def unfinished(self, agent: AgentRow) -> tuple[list[Decision], dict[str, OpenEpisode]]:
        journal = self._agents[agent.id].journal
        episodes = {name: e for name, e in journal.episodes.items() if e.expires_at > agent.now}
        decisions = journal.decisions.values()
        return [d for d in decisions if d.learned_at is None or d.episode in episodes], episodes

    def action_counts(self, agent_id: int, after: int, since: float) -> Counter[tuple[int, int]]:
        newest = reversed(self._agents[agent_id].journal.decisions.values())
        return Counter(
            (each.observation, each.action)
            for each in takewhile(lambda each: each.number > after, newest)
            if each.decided_at >= since
        )

    def of_episodes(self, agent_id: int, names: Iterable[str]) -> list[Decision]:
        journal = self._agents[agent_id].journal
        keys = product(names, range(journal.problem.horizon))
        return [journal.decisions[key] for key in keys if key in journal.decisions]

    def of_units(self, agent_id: int, units: Collection[str], most: int = 2**31) -> list[Decision]:
        by_unit = self._agents[agent_id].journal.by_unit
        return [each for unit in units for each in by_unit.get(unit, [])[-most:]]

    def erase(self, agent: AgentRow, names: Mapping[str, str]) -> None:
        journal = self._agents[agent.id].journal
        for decision in self.of_episodes(agent.id, names.keys()):
            decision.learned_at = decision.learned_at or agent.now
            journal.episodes.pop(decision.episode, None)
            journal.begun.discard(decision.episode)
            decision.episode = names[decision.episode]
            for field in CLEARED:
                setattr(decision, field, None)
        journal.decisions = {(each.episode, each.step): each for each in journal.decisions.values()}
        journal.index_units()
