"""Decisions in SQL. A journal holds only the decisions and episodes that one batch touches."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import sqlalchemy as sa

from ctpsrl.agent.attribution import corrects_metrics_by_unit
from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.erasure import CLEARED
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.outcomes import Transition, needs_next_step
from ctpsrl.agent.records import Arm, Decision, DecisionKey, OpenEpisode
from ctpsrl.agent.reports import search_text
from ctpsrl.domain import limits
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.storage.agent_data import Decisions
from ctpsrl.storage.records import AgentRow
from ctpsrl.storage.sql.agents import SqlAgents
from ctpsrl.storage.sql.dialect import BulkLatest, BulkLookup, BulkWrite
from ctpsrl.storage.sql.episodes import Episodes, PolicyCache
from ctpsrl.storage.sql.tables import decisions

DECISIONS = sa.select(*decisions.c[1:])
# A query must repeat the condition of a partial index, or the planner does not use the index.
IN_ORDER = sa.text("decisions.number > 0")
AWAITING_DEADLINE = sa.and_(decisions.c.deadline.is_not(None), decisions.c.learned_at.is_(None))

_ALL = 2**31
_COLUMNS = decisions.columns.keys()
_BY_KEY = BulkLookup(decisions, "episode", "step")
_BY_EPISODE = BulkLookup(decisions, "episode")
_LATEST_OF_UNIT = BulkLatest(decisions, "unit")
_LATEST_BEFORE = BulkLatest(
    decisions,
    "unit",
    "({time} IS NULL OR t.decided_at <= {time}) AND ({step} IS NULL OR t.step = {step})",
    time="DOUBLE PRECISION",
    step="BIGINT",
)
_WITH_EVENT = BulkLatest(
    decisions,
    "unit",
    "t.event = {event} OR {position}(t.reports, {text}) > 0",
    event="TEXT",
    text="TEXT",
)
_WITH_METRICS = BulkLatest(decisions, "unit", "t.metrics IS NOT NULL")
_INSERT = BulkWrite(decisions)
_SAVE_OUTCOMES = BulkWrite(
    decisions,
    replace=[
        *_COLUMNS[_COLUMNS.index("default_reward") : _COLUMNS.index("features")],
        *("next_features", "taken", "event", "corrections", "corrected_number", "cost"),
        *("metrics", "reports"),
    ],
)
_SAVE_FALLBACKS = BulkWrite(
    decisions, replace=["action", "source", "arm", "traffic", "recommended", "probability", "cost"]
)


class SqlDecisions(Decisions):
    def __init__(self, connection: sa.Connection, policies: PolicyCache) -> None:
        self._connection, self._policies = connection, policies

    def episodes(self, agent_id: int) -> Episodes:
        return Episodes(self._connection, self._policies, agent_id)

    def _by_key(self, agent_id: int, keys: Iterable[DecisionKey]) -> dict[DecisionKey, Decision]:
        rows = _BY_KEY(self._connection, agent_id, keys)
        return {(row[0], row[1]): Decision(*row) for row in rows}

    def of_episodes(self, agent_id: int, names: Iterable[str]) -> list[Decision]:
        rows = _BY_EPISODE(self._connection, agent_id, ((name,) for name in names))
        return [Decision(*row) for row in rows]

    def journal(self, agent: AgentRow, problem: ProblemSpec) -> Journal:
        design = agent.model.design
        return Journal(problem, agent.settings, agent, agent.now, agent.salt, design=design)

    def load_for_decisions(
        self, agent: AgentRow, journal: Journal, contexts: Sequence[DecisionContext]
    ) -> None:
        # Nothing leaves the journal, so a policy that was deleted meanwhile can serve its step.
        keys = {context.key for context in contexts if not context.is_new}
        previous = {(name, step - 1) for name, step in keys if step and journal.problem.features}
        journal.decisions |= self._by_key(agent.id, keys | previous)
        if journal.problem.horizon == 1:
            return
        names, episodes = (
            {key[0] for key in keys - journal.decisions.keys()},
            self.episodes(agent.id),
        )
        found = episodes.by_name(names)
        found = {name: row for name, row in found.items() if row.expires_at > agent.now}
        for step in self.of_episodes(agent.id, names - found.keys()):
            journal.decisions[step.episode, step.step] = step
        journal.begun |= found.keys() | {episode for episode, _ in journal.decisions}
        journal.episodes |= {name: episodes.with_policy(row) for name, row in found.items()}

    def lock_for_decisions(
        self, agent: AgentRow, journal: Journal, contexts: Sequence[DecisionContext]
    ) -> AgentRow:
        locked = SqlAgents(self._connection).lock(agent)
        journal.counters, journal.settings, journal.now = locked, locked.settings, locked.now
        # Another replica may have decided meanwhile, or learned a decision that a fallback changes.
        if locked.decisions != agent.decisions or any(each.fallback for each in contexts):
            self.load_for_decisions(locked, journal, contexts)
        elif journal.problem.features:
            # The previous step's outcome may have arrived, and be waiting for this step's features.
            steps = (journal.decisions.get((c.key[0], c.step - 1)) for c in contexts if c.step)
            waiting = {(d.episode, d.step) for d in steps if d and d.learned_at is None}
            journal.decisions |= self._by_key(agent.id, waiting)
        return locked

    def load_for_transitions(
        self, agent: AgentRow, journal: Journal, transitions: Sequence[Transition]
    ) -> Sequence[Decision]:
        # A step beyond every horizon finds nothing, and must not overflow the column's type.
        keys = {(t.episode, min(t.step or 0, limits.HORIZON)) for t in transitions if t.episode}
        journal.decisions = self._by_key(agent.id, keys)
        if of_units := self._of_units(agent.id, transitions):
            journal.decisions = {(d.episode, d.step): d for d in of_units} | journal.decisions
            journal.index_units()
        has_states = journal.problem.features and journal.problem.horizon > 1
        if has_states and any(not t.terminated and t.next_features is None for t in transitions):
            self.load_next_steps(agent, journal, journal.decisions.values())
        return self.prepare_due(agent, journal)

    def prepare_due(self, agent: AgentRow, journal: Journal) -> list[Decision]:
        """Return the journal's overdue decisions, having loaded the next steps that they need."""
        due, last = journal.due(), journal.problem.horizon - 1
        lacking = (d for d in due if d.following is None or needs_next_step(journal.problem, d))
        self.load_next_steps(agent, journal, (each for each in lacking if each.step < last))
        return due

    def load_next_steps(self, agent: AgentRow, journal: Journal, steps: Iterable[Decision]) -> None:
        following = self._by_key(agent.id, {(each.episode, each.step + 1) for each in steps})
        journal.decisions = following | journal.decisions if following else journal.decisions

    def _of_units(self, agent_id: int, transitions: Sequence[Transition]) -> list[Decision]:
        """Return every decision that a transition by unit could refer to, some more than once."""
        by_unit = [each for each in transitions if each.unit is not None]
        times = {(t.unit, t.time, t.step) for t in by_unit}
        times |= {(u, at + limits.CLOCK_BEHIND, step) for u, at, step in times if at is not None}
        events = {(t.unit, t.event, search_text(t.event)) for t in by_unit if t.event}
        latest = _LATEST_BEFORE(self._connection, agent_id, times, 1)
        with_event = _WITH_EVENT(self._connection, agent_id, events, _ALL)
        corrected = {(t.unit,) for t in by_unit if corrects_metrics_by_unit(t)}
        with_metrics = _WITH_METRICS(self._connection, agent_id, corrected, _ALL)
        return [Decision(*row) for row in (*latest, *with_event, *with_metrics)]

    def load_episodes(self, agent: AgentRow, journal: Journal, names: Collection[str]) -> None:
        for step in self.of_episodes(agent.id, names):
            journal.decisions.setdefault((step.episode, step.step), step)

    def save(self, agent: AgentRow, changes: JournalChanges) -> None:
        _INSERT(self._connection, agent.id, changes.decided)
        _SAVE_OUTCOMES(self._connection, agent.id, list(changes.reported.values()))
        _SAVE_FALLBACKS(self._connection, agent.id, list(changes.fell_back.values()))
        if changes.started:
            self.episodes(agent.id).start(changes.started)
        self.episodes(agent.id).end(changes.ended)

    def in_order(
        self,
        agent_id: int,
        numbers: range,
        limit: int,
        episode: str | None = None,
        arm: Arm | None = None,
    ) -> list[Decision]:
        if episode is not None:
            steps = self.of_episodes(agent_id, [episode])
            chosen = [each for each in steps if each.number in numbers and arm in (None, each.arm)]
            return sorted(chosen, key=lambda each: each.number * numbers.step)[:limit]
        if not numbers:
            return []
        number = decisions.c.number
        query = (
            DECISIONS.where(decisions.c.agent_id == agent_id, IN_ORDER)
            .where(number.between(min(numbers[0], numbers[-1]), max(numbers[0], numbers[-1])))
            .order_by(number if numbers.step > 0 else number.desc())
        )
        query = query.where(decisions.c.arm == arm) if arm else query
        return [Decision(*row) for row in self._connection.execute(query.limit(limit))]

    def unfinished(self, agent: AgentRow) -> tuple[list[Decision], dict[str, OpenEpisode]]:
        episodes = self.episodes(agent.id)
        rows = (row for row in episodes.still_open(agent) if row.reward_window is None)
        still_open = {row.episode: episodes.with_policy(row) for row in rows}
        waiting = decisions.c.learned_at.is_(None), decisions.c.deadline.is_(None)
        query = DECISIONS.where(decisions.c.agent_id == agent.id, IN_ORDER, *waiting)
        newest = query.order_by(decisions.c.number.desc()).limit(agent.pending)
        found = self.of_episodes(agent.id, still_open)
        found += [Decision(*row) for row in self._connection.execute(newest)]
        by_number = {each.number: each for each in found if each.deadline is None}
        return [by_number[number] for number in sorted(by_number)], still_open

    def action_counts(self, agent_id: int, after: int, since: float) -> Counter[tuple[int, int]]:
        own = decisions.c.agent_id == agent_id, IN_ORDER, decisions.c.number > after
        served = sa.select(*decisions.c["observation", "action"])
        rows = self._connection.execute(served.where(*own, decisions.c.decided_at >= since))
        return Counter((observation, action) for observation, action in rows)

    def of_units(self, agent_id: int, units: Collection[str], most: int = _ALL) -> list[Decision]:
        rows = _LATEST_OF_UNIT(self._connection, agent_id, ((unit,) for unit in units), most)
        return [Decision(*row) for row in rows]

    def erase(self, agent: AgentRow, names: Mapping[str, str]) -> None:
        self.episodes(agent.id).end(names.keys())
        own = decisions.c.agent_id == agent.id, decisions.c.episode == sa.bindparam("old")
        values: dict[str, object] = dict.fromkeys(CLEARED) | {"episode": sa.bindparam("new")}
        values["learned_at"] = sa.func.coalesce(decisions.c.learned_at, agent.now)
        pairs = [{"old": old, "new": new} for old, new in names.items()]
        self._connection.execute(decisions.update().where(*own).values(values), pairs)
