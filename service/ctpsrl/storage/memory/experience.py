"""What agents have learned, in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ctpsrl.agent.count_updates import CountDelta
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.masks import MaskCount
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.counts import Counts, Table, total
from ctpsrl.learners.base import Release
from ctpsrl.learners.change_detection import Change, ChangeDetectors
from ctpsrl.storage.agent_data import Experiences
from ctpsrl.storage.memory.tables import MemoryRepository
from ctpsrl.storage.records import AgentRow, Experience


class MemoryExperiences(MemoryRepository, Experiences):
    def since(self, agent: AgentRow, problem: ProblemSpec, revision: int) -> Sequence[Experience]:
        return self._agents[agent.id].learned.since(problem, revision)

    def detectors_for(
        self, agent: AgentRow, journal: Journal, changes: JournalChanges
    ) -> ChangeDetectors | None:
        if not (changes.learned or changes.corrected or journal.settings.uses_baseline):
            return None
        learned, problem = self._agents[agent.id].learned, journal.problem
        if learned.problem is not problem:
            # The pending changes are scaled to the earlier reward range, so sum them first.
            learned.sum_log(agent.revision)
            learned.problem = problem
            learned.detectors.configure(problem)
        return learned.detectors

    def add(
        self, agent: AgentRow, problem: ProblemSpec, delta: CountDelta, detectors: ChangeDetectors
    ) -> None:
        learned, by_key = self._agents[agent.id].learned, detectors.by_key
        is_reduced = delta.ageing < 1 or delta.forgotten
        if is_reduced:
            learned.reduce(agent.revision, delta)
        changed = {key: by_key[key] for key in delta.watched}
        learned.append(agent.revision, Experience(changed, delta.steps, delta.counts))
        # A posterior cannot subtract, so after a correction it is given the totals.
        if is_reduced or (delta.counts is not None and (delta.counts["weight"] < 0).any()):
            learned.sum_log(agent.revision)

    def add_masks(self, agent: AgentRow, counts: Iterable[MaskCount]) -> None:
        learned, totals = self._agents[agent.id].learned, []
        for each in counts:
            earlier = learned.masks.get(key := (each.observation, each.slot))
            learned.masks[key] = replace(each, seen=each.seen + earlier.seen) if earlier else each
            totals.append(learned.masks[key])
        learned.append(agent.revision, Experience({}, masks=totals))

    def add_releases(self, agent: AgentRow, version: int, releases: Iterable[Release]) -> None:
        learned, added = self._agents[agent.id].learned, set(releases)
        learned.releases.setdefault(version, set()).update(added)
        learned.append(agent.revision, Experience({}, releases={version: added}))

    def drop_releases(self, agent_id: int, except_version: int) -> None:
        learned = self._agents[agent_id].learned
        learned.releases = {except_version: learned.releases.get(except_version, set())}

    def detected_changes(self, agent_id: int) -> dict[tuple[int, int], Change]:
        return self._agents[agent_id].learned.detectors.changes()

    def counts_of_problem(self, problem_id: int, problem: ProblemSpec) -> Counts:
        own = (entry for entry in self._agents.values() if entry.row.problem_id == problem_id)
        counts = total(entry.learned.counts(problem) for entry in own)
        return np.compress(counts["table"] == Table.REWARDS, counts)
