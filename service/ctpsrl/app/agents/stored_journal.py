"""The part of an agent's journal that one batch touches, from the database and back to it."""

from collections.abc import Iterable, Sequence
from functools import partial

import sqlalchemy as sa

from ctpsrl.agent import outcomes
from ctpsrl.agent.count_updates import count_delta_of, detectors_needed
from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.launch.assignment import salt_of
from ctpsrl.agent.masks import count_masks
from ctpsrl.agent.outcomes import Transition
from ctpsrl.agent.records import DecisionKey, Plan, Policy
from ctpsrl.app.agents.launch import count_returns
from ctpsrl.app.context import Context
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.learners.change_detection import ChangeDetectors
from ctpsrl.storage.sql import agents as agent_store
from ctpsrl.storage.sql import decisions as decision_store
from ctpsrl.storage.sql import episodes as episode_store
from ctpsrl.storage.sql import experience
from ctpsrl.storage.sql import watches as watch_store
from ctpsrl.storage.sql.agents import AgentRow


class StoredJournal:
    def __init__(self, context: Context, connection: sa.Connection, row: AgentRow) -> None:
        problem = context.catalog.problem_of_agents(
            connection, row.problem_id, row.problem_revision
        )
        self.row = row
        salt = salt_of(row.problem_name, row.name)
        self.journal = Journal(problem, AgentSettings(**row.settings), row, row.now, salt)
        self._policies = context.policies
        self._policy_ids: dict[str, int] = {}
        self._packed: dict[int, bytes] = {}

    def lock(self, connection: sa.Connection) -> None:
        """Goes on from the agent as it is now, which stays locked until the transaction ends."""
        self.row = self.journal.counters = row = agent_store.lock(connection, self.row)
        self.journal.settings, self.journal.now = AgentSettings(**row.settings), row.now

    def read_for(self, connection: sa.Connection, questions: Sequence[DecisionContext]) -> None:
        """Adds to what is known, so that a policy dropped meanwhile can still serve its step."""
        journal, row = self.journal, self.row
        keys = {question.key for question in questions if not question.is_new}
        journal.decisions |= decision_store.by_key(connection, row.id, keys)
        if journal.problem.horizon == 1:
            return
        names = {episode for episode, _ in keys - journal.decisions.keys()}
        found = episode_store.by_name(connection, row.id, names)
        for step in decision_store.of_episodes(connection, row.id, names - found.keys()):
            journal.decisions[step.episode, step.step] = step
        journal.begun |= found.keys() | {episode for episode, _ in journal.decisions}
        for name, each in found.items():
            self._policy_ids[name] = each.policy_id
            if each.expires_at > row.now:
                load = partial(episode_store.load_policy, connection, each.policy_id)
                journal.episodes[name] = each.opened(
                    self._policies.get_or_make(each.policy_id, load)
                )

    def read_neighbours(
        self, connection: sa.Connection, keys: Iterable[DecisionKey], offset: int
    ) -> None:
        """With segments, an outcome may need its next step's decision, and either may come first.
        The caller holds the agent's lock."""
        if self.journal.problem.goes_by_segments:
            near = {(episode, step + offset) for episode, step in keys if step + offset >= 0}
            found = decision_store.by_key(connection, self.row.id, near)
            held = self.journal.decisions
            # Looking ahead, all were read under the lock, and may be known by unit as well.
            self.journal.decisions = found | held if offset > 0 else held | found

    def pack(self, plans: Iterable[Plan]) -> None:
        """Ahead of `write`, so that no lock is held meanwhile."""
        for policy in {plan.id: plan for plan in plans if isinstance(plan, Policy)}.values():
            if self._policies.get(policy.id) is None:
                self._packed[policy.id] = episode_store.pack(policy)

    def write(self, connection: sa.Connection, changes: JournalChanges) -> None:
        """The caller holds the agent's lock."""
        row, problem = self.row, self.journal.problem
        if not (changes.decided or changes.reported or changes.fell_back):
            return
        decision_store.insert(connection, row.id, changes.decided)
        decision_store.save_outcomes(connection, row.id, list(changes.reported.values()))
        decision_store.save_fallbacks(connection, row.id, list(changes.fell_back.values()))
        if changes.settled or changes.corrected:
            count_returns(connection, row, self.journal, changes)
            self._learn(connection, changes)
        if changes.decided and problem.horizon > 1:
            replaced = {self._policy_ids[n] for n in changes.started.keys() & self._policy_ids}
            episode_store.start(connection, row.id, changes.started, replaced, self._packed)
            row.revision += 1
            experience.add_masks(connection, row, count_masks(changes.decided, {}))
        episode_store.end(connection, row.id, changes.ended)
        agent_store.save_counters(connection, row)

    def _learn(self, connection: sa.Connection, changes: JournalChanges) -> None:
        row, problem = self.row, self.journal.problem
        watches = ChangeDetectors(problem.shape, problem.fits_features)
        if not (needed := detectors_needed(self.journal, changes, watches)):
            return
        watches.by_key = watch_store.by_key(connection, row.id, needed)
        lesson = count_delta_of(self.journal, changes, watches)
        row.revision += 1
        watch_store.save(connection, row, {key: watches.by_key[key] for key in lesson.watched})
        if lesson.ageing < 1:
            experience.age(connection, row, lesson.ageing)
        if lesson.forgotten:
            experience.forget(connection, row, lesson.forgotten)
        counts = outcomes.counts_of(problem, lesson.steps) if lesson.steps else lesson.counts
        if counts is not None:
            experience.add_counts(connection, row, problem, counts)

    def read_units(self, connection: sa.Connection, transitions: Sequence[Transition]) -> None:
        """For those that name no episode. The caller holds the agent's lock."""
        by_unit: dict[str, list[Transition]] = {}
        for each in transitions:
            if each.unit is not None:
                by_unit.setdefault(each.unit, []).append(each)
        by_size: dict[int, dict[str, set[str]]] = {}
        for unit, own in by_unit.items():
            events = {each.event for each in own if each.event is not None}
            by_size.setdefault(len(own), {})[unit] = events
        for size, units in by_size.items():
            most = size * self.journal.problem.horizon + 1
            for found in decision_store.of_units(connection, self.row.id, units, most):
                self.journal.decisions.setdefault((found.episode, found.step), found)
        if by_unit:
            self.journal.index_units()
