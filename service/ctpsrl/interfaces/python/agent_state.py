"""An agent with its whole journal and all that it learned, in memory."""

import time
from collections.abc import Collection, Sequence
from functools import partial
from itertools import takewhile

import numpy as np

from ctpsrl.agent import decisions, outcomes
from ctpsrl.agent import transitions as recording
from ctpsrl.agent.count_updates import CountDelta, count_delta_of
from ctpsrl.agent.decision_maker import DecisionMaker, learner_options
from ctpsrl.agent.decision_requests import (
    DecisionContext,
    DecisionRequest,
    DecisionResponse,
    context_of,
)
from ctpsrl.agent.erasure import CLEARED, new_name
from ctpsrl.agent.journal import Journal, JournalChanges
from ctpsrl.agent.launch.assignment import plans_with_votes, salt_of, unit_key
from ctpsrl.agent.launch.totals import Launch, finished_episodes, note_traffic
from ctpsrl.agent.masks import MaskCounts, count_masks
from ctpsrl.agent.outcomes import Step, Transition, TransitionResponse
from ctpsrl.agent.records import Counters, Plan
from ctpsrl.agent.snapshot import Snapshot
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.errors import Refusal
from ctpsrl.inference.counts import CELL, Counts, pair_of, total
from ctpsrl.inference.reward_range import not_below_zero, rescaled
from ctpsrl.interfaces.python.catalog import Catalog
from ctpsrl.interfaces.python.fitting import Fitter, KeptOutcomes
from ctpsrl.learners.change_detection import ChangeDetectors
from ctpsrl.learners.tabular import Release

_STEPS_BEFORE_SUMMING = 10_000


class AgentState:
    """The caller holds the catalog's lock."""

    def __init__(self, catalog: Catalog, name: str, settings: AgentSettings) -> None:
        self.name = name
        self.created_at = time.time()
        salt = salt_of(catalog.name, name)
        self.journal = Journal(catalog.problem, settings, Counters(), self.created_at, salt)
        self.launch = Launch()
        self._catalog = catalog
        self._agent: DecisionMaker | None = None
        self._revision = -1
        self._basis: tuple[object, ...] = ()
        self._watches = ChangeDetectors(catalog.problem.shape)
        self._counted_in = catalog.problem.reward
        # The live totals, from which the posterior is made anew when the logs change.
        self._counts: Counts = np.empty(0, CELL)
        self._steps: list[Step] = []
        self._parts: list[Counts] = []
        self._masks: MaskCounts = {}
        self._released: tuple[int, frozenset[Release]] = 0, frozenset()
        self._fitter: Fitter | None = None

    def restore(self, saved: Snapshot) -> None:
        journal = self.journal
        self.created_at, journal.counters = saved.created_at, saved.counters
        journal.decisions = {(each.episode, each.step): each for each in saved.decisions}
        journal.episodes, self.launch = saved.episodes, saved.launch
        journal.index_units()
        self._watches.by_key = saved.watches
        if saved.problem.horizon > 1:
            journal.begun = {each.episode for each in saved.decisions} | saved.episodes.keys()
        self._counts, self._released = saved.live, (saved.bounds_version, saved.released)
        self._masks = {(each.observation, each.slot): each for each in saved.masks}
        if saved.fitted is not None:
            self._fitter = Fitter(self._catalog, journal, self._watches, saved.fitted)

    def snapshot(self) -> Snapshot:
        agent, journal = self.current(), self.journal
        version, released = self._all_released()
        return Snapshot(
            self.name,
            self._catalog.name,
            self.created_at,
            journal.problem,
            agent.evidence.datasets,
            journal.settings,
            agent.bounds_version,
            journal.counters,
            self.live_counts(),
            list(self._masks.values()),
            released if version == agent.bounds_version else frozenset(),
            list(journal.decisions.values()),
            journal.episodes,
            agent.fitted,
            self.launch,
            self._watches.by_key,
        )

    def configure(self, settings: AgentSettings) -> None:
        self.journal.settings, self.journal.servable, self._revision = settings, None, -1
        self.current().learner.apply_guard()
        self.journal.now = time.time()
        note_traffic(self.journal, self.launch.totals, self.launch.changes)

    def current(self) -> DecisionMaker:
        """The agent on the problem's present labels and logs."""
        catalog, agent = self._catalog, self._agent
        if agent is not None and self._revision == catalog.revision:
            return agent
        settings, self.journal.problem = self.journal.settings, catalog.problem_of_agents()
        bounds = catalog.bounds(settings.datasets, settings.confidence, served=True)
        version = bounds.basis.version
        method = learner_options(settings, catalog.problem)
        basis = version, method, settings.uses_baseline, settings.baseline_dataset
        if not agent or basis != self._basis:
            judged_against, released = self._all_released()
            self._released = version, released if judged_against == version else frozenset()
            agent = DecisionMaker(bounds.evidence, settings, *self._released, method)
            agent.watches = self._watches
            agent.update(self.live_counts(), adds=False)
            agent.set_masks(list(self._masks.values()))
        if catalog.problem.fits_features:
            self._fitter = self._fitter or Fitter(catalog, self.journal, self._watches)
            agent.fitted = self._fitter.current()
        agent.configure(self.journal.problem, settings)
        self._basis, self._agent, self._revision = basis, agent, catalog.revision
        return agent

    def _all_released(self) -> tuple[int, frozenset[Release]]:
        """With the bounds that they were judged against. They outlast a pause of the guard."""
        version, released = self._released
        return version, released | self._agent.learner.released if self._agent else released

    def live_counts(self) -> Counts:
        problem = self._catalog.problem
        if self._counted_in != problem.reward:
            parts = [self._counts, *self._parts]
            self._counts, self._parts = rescaled(total(parts), self._counted_in, problem.reward), []
            self._counted_in, self.journal.counters.out_of_range = problem.reward, 0
        if self._steps:
            self._parts, self._steps = [*self._parts, outcomes.counts_of(problem, self._steps)], []
        if self._parts:
            self._counts, self._parts = not_below_zero(total([self._counts, *self._parts])), []
        return self._counts

    def decide(self, requests: Sequence[DecisionRequest]) -> list[DecisionResponse | Refusal]:
        agent, journal, changes = self.current(), self.journal, JournalChanges()
        problem, journal.now = journal.problem, time.time()
        asked = [context_of(problem, request) for request in requests]
        questions = [each for each in asked if isinstance(each, DecisionContext)]
        if journal.episodes:
            self._drop_expired(questions)
        plans: dict[str, Plan] = {}
        if needing := decisions.needing_plans(journal, questions):
            self._catalog.freeze_segments(even_undivided=True)
            draw = partial(agent.plans_for, counters=journal.counters)
            drawn = plans_with_votes(
                journal.settings, problem.horizon, list(needing.values()), draw
            )
            plans, journal.servable = dict(zip(needing, drawn, strict=True)), agent.servable
        answers = [
            decisions.decide(journal, each, plans, changes)
            if isinstance(each, DecisionContext)
            else each
            for each in asked
        ]
        if problem.horizon > 1:
            agent.set_masks(count_masks(changes.decided, self._masks))
        if changes.settled:
            self._take_in(changes)
        return answers

    def decide_one(self, request: DecisionRequest) -> DecisionResponse:
        """As `decide`, without a batch's lists where nothing needs them. A refusal is raised."""
        agent, journal = self.current(), self.journal
        answer: DecisionContext | DecisionResponse | Refusal
        settings = journal.settings
        is_launched = journal.traffic < 1 or settings.min_probability or settings.mode == "safe"
        if journal.problem.horizon > 1 or is_launched or request.baseline or request.fallback:
            [answer] = self.decide([request])
        elif isinstance(answer := context_of(journal.problem, request), DecisionContext):
            journal.now, plans = time.time(), {}
            if answer.key not in journal.decisions:
                [plans[answer.key[0]]] = agent.plans_for([answer], journal.counters)
            answer = decisions.decide(journal, answer, plans, JournalChanges())
        if isinstance(answer, Refusal):
            raise answer
        return answer

    def _drop_expired(self, questions: Sequence[DecisionContext]) -> None:
        """Those asked about, and the oldest, so that abandoned episodes do not pile up."""
        episodes, now = self.journal.episodes, self.journal.now
        oldest = takewhile(lambda name: episodes[name].expires_at <= now, episodes)
        for name in [*oldest, *(question.key[0] for question in questions)]:
            if name in episodes and episodes[name].expires_at <= now:
                del episodes[name]

    def record(self, transitions: Sequence[Transition]) -> list[TransitionResponse | Refusal]:
        journal, changes = self.journal, JournalChanges()
        journal.now = time.time()
        self.current()
        statuses = [recording.record(journal, transition, changes) for transition in transitions]
        self._take_in(changes)
        return statuses

    def _take_in(self, changes: JournalChanges) -> None:
        journal, launch, agent = self.journal, self.launch, self._agent
        assert agent is not None
        if changes.learned or changes.corrected or journal.settings.uses_baseline:
            self._learn(agent, count_delta_of(journal, changes, self._watches))
            if self._fitter:
                self._fitter.learn(changes)
                agent.fitted = self._fitter.current()
        if changes.corrected or any(each.traffic is not None for each in changes.settled):
            launch.totals.add(finished_episodes(journal, changes), launch.units)
            if point := launch.totals.new_point(journal.problem, journal.now):
                launch.points.append(point)
            note_traffic(journal, launch.totals, launch.changes)

    def _learn(self, agent: DecisionMaker, lesson: CountDelta) -> None:
        counts = lesson.counts
        if (
            lesson.ageing < 1
            or lesson.forgotten
            or (counts is not None and (counts["weight"] < 0).any())
        ):
            # The posterior is given whole totals, so that it has no count below 0.
            held = self.live_counts().copy()
            held["weight"] *= lesson.ageing
            shape = agent.evidence.shape
            forgotten = [o * shape.actions + a for o, a in lesson.forgotten]
            held["weight"][np.isin(pair_of(shape, held), forgotten)] = 0
            held = total([held] if counts is None else [held, counts], keeps_zeros=True)
            self._counts = not_below_zero(held)
            agent.update(self._counts, adds=False)
        elif counts is not None:
            self._parts.append(counts)
            agent.update(counts, adds=True)
        self._steps += lesson.steps
        agent.learner.add_steps(lesson.steps)
        if len(self._steps) + len(self._parts) >= _STEPS_BEFORE_SUMMING:
            self.live_counts()

    def episodes_of(self, units: Collection[str]) -> set[str]:
        return {each.episode for unit in units for each in self.journal.by_unit.get(unit, ())}

    def erase(self, units: Collection[str], episodes: Collection[str]) -> int:
        """Returns the number of their decisions."""
        journal = self.journal
        names = {old: new_name() for old in {*episodes, *self.episodes_of(units)}}
        found = [each for each in journal.decisions.values() if each.episode in names]
        for each in found:
            journal.episodes.pop(each.episode, None)
            journal.begun.discard(each.episode)
            each.episode = names[each.episode]
            for name in CLEARED:
                setattr(each, name, None)
        journal.decisions = {(each.episode, each.step): each for each in journal.decisions.values()}
        journal.index_units()
        for unit in units:
            self.launch.units.pop(unit_key(journal.salt, unit), None)
        return len(found)

    def forget_finished(self) -> int:
        forgotten = self.journal.forget_finished()
        if self._fitter:
            self._fitter.outcomes = KeptOutcomes(self.journal)
        return forgotten
