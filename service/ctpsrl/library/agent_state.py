"""An agent with its whole journal and all that it learned, in memory."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import takewhile

import numpy as np

from ctpsrl.agent import outcomes
from ctpsrl.agent.core import Agent
from ctpsrl.agent.journal import Changes, Journal
from ctpsrl.agent.launch.choosing import plans_with_votes, salt_of
from ctpsrl.agent.launch.record import Launch, finished_episodes, note_traffic
from ctpsrl.agent.masks import MaskCounts, count_masks
from ctpsrl.agent.outcomes import Status, Step, Transition
from ctpsrl.agent.questions import Decided, DecisionRequest, Question, question_of
from ctpsrl.agent.records import Counters, Decision, Plan
from ctpsrl.agent.settings import AgentSettings
from ctpsrl.causal.counts import CELL, Counts, total
from ctpsrl.errors import Refusal
from ctpsrl.learning import Release
from ctpsrl.library.catalog import Catalog
from ctpsrl.library.fitting import Fitter, KeptOutcomes
from ctpsrl.snapshot import Snapshot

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
        self._agent: Agent | None = None
        self._revision = -1
        self._method = settings.method
        # The live totals, from which the posterior is made anew when the logs change.
        self._counts: Counts = np.empty(0, CELL)
        self._steps: list[Step] = []
        self._masks: MaskCounts = {}
        self._released: tuple[int, frozenset[Release]] = 0, frozenset()
        self._fitter: Fitter | None = None

    def restore(self, saved: Snapshot) -> None:
        journal = self.journal
        self.created_at, journal.counters = saved.created_at, saved.counters
        journal.decisions = {(each.episode, each.step): each for each in saved.decisions}
        journal.episodes, self.launch = saved.episodes, saved.launch
        if saved.problem.horizon > 1:
            journal.begun = {each.episode for each in saved.decisions} | saved.episodes.keys()
        self._counts, self._released = saved.live, (saved.bounds_version, saved.released)
        self._masks = {(each.observation, each.slot): each for each in saved.masks}
        if saved.fitted is not None:
            self._fitter = Fitter(self._catalog, journal, saved.fitted)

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
        )

    def configure(self, settings: AgentSettings) -> None:
        self.journal.settings, self._revision = settings, -1
        self.current().learner.apply_guard()
        self.journal.now = time.time()
        note_traffic(self.journal, self.launch.totals, self.launch.changes)

    def current(self) -> Agent:
        """The agent on the problem's present labels and logs."""
        catalog, agent = self._catalog, self._agent
        if agent is not None and self._revision == catalog.revision:
            return agent
        settings, self.journal.problem = self.journal.settings, catalog.problem_of_agents()
        bounds = catalog.bounds(settings.datasets, settings.confidence, served=True)
        version = bounds.basis.version
        method = settings.method_for(catalog.problem)
        if not agent or (agent.bounds_version, self._method) != (version, method):
            judged_against, released = self._all_released()
            self._released = version, released if judged_against == version else frozenset()
            agent = Agent(bounds.evidence, settings, *self._released, method)
            agent.learner.set_live(self.live_counts())
            agent.set_masks(list(self._masks.values()))
        if catalog.problem.fits_features:
            self._fitter = self._fitter or Fitter(catalog, self.journal)
            agent.use_features(catalog.problem, self._fitter.current())
        self._method = method
        agent.settings, self._agent, self._revision = settings, agent, catalog.revision
        return agent

    def _all_released(self) -> tuple[int, frozenset[Release]]:
        """With the bounds that they were judged against. They outlast a pause of the guard."""
        version, released = self._released
        return version, released | self._agent.learner.released if self._agent else released

    def live_counts(self) -> Counts:
        if self._steps:
            added = outcomes.counts_of(self.journal.problem, self._steps)
            self._counts, self._steps = total([self._counts, added]), []
        return self._counts

    def decide(self, requests: Sequence[DecisionRequest]) -> list[Decided | Refusal]:
        agent, journal, changes = self.current(), self.journal, Changes()
        problem, journal.now = journal.problem, time.time()
        asked = [question_of(problem, request) for request in requests]
        questions = [each for each in asked if isinstance(each, Question)]
        if journal.episodes:
            self._drop_expired(questions)
        plans: dict[str, Plan] = {}
        if needing := journal.needing_plans(questions):
            self._catalog.freeze_segments(even_undivided=True)
            draw = partial(agent.plans_for, counters=journal.counters)
            drawn = plans_with_votes(
                journal.settings, problem.horizon, list(needing.values()), draw
            )
            plans = dict(zip(needing, drawn, strict=True))
        answers = [
            journal.decide(each, plans, changes) if isinstance(each, Question) else each
            for each in asked
        ]
        if problem.horizon > 1:
            agent.set_masks(count_masks(changes.decided, self._masks))
        if changes.settled:
            self._take_in(changes)
        return answers

    def decide_one(self, request: DecisionRequest) -> Decided:
        """As `decide`, without a batch's lists where nothing needs them. A refusal is raised."""
        agent, journal = self.current(), self.journal
        answer: Question | Decided | Refusal
        is_launched = journal.traffic < 1 or journal.settings.min_probability
        if journal.problem.horizon > 1 or is_launched or request.baseline or request.fallback:
            [answer] = self.decide([request])
        elif isinstance(answer := question_of(journal.problem, request), Question):
            journal.now, plans = time.time(), {}
            if answer.key not in journal.decisions:
                [plans[answer.key[0]]] = agent.plans_for([answer], journal.counters)
            answer = journal.decide(answer, plans, Changes())
        if isinstance(answer, Refusal):
            raise answer
        return answer

    def _drop_expired(self, questions: Sequence[Question]) -> None:
        """Those asked about, and the oldest, so that abandoned episodes do not pile up."""
        episodes, now = self.journal.episodes, self.journal.now
        oldest = takewhile(lambda name: episodes[name].expires_at <= now, episodes)
        for name in [*oldest, *(question.key[0] for question in questions)]:
            if name in episodes and episodes[name].expires_at <= now:
                del episodes[name]

    def record(self, transitions: Sequence[Transition]) -> list[Status | Refusal]:
        journal, changes = self.journal, Changes()
        journal.problem, journal.now = self._catalog.problem, time.time()
        if journal.problem.features:
            journal.problem = self._catalog.problem_of_agents()
            self.current()
        statuses = [journal.record(transition, changes) for transition in transitions]
        self._take_in(changes)
        return statuses

    def _take_in(self, changes: Changes) -> None:
        journal, launch = self.journal, self.launch
        self._learn(changes.learned)
        if split := [each for each in changes.settled if each.traffic is not None]:
            launch.totals.add(finished_episodes(journal, split), launch.units)
            if point := launch.totals.new_point(journal.problem, journal.now):
                launch.points.append(point)
            note_traffic(journal, launch.totals, launch.changes)

    def _learn(self, learned: Sequence[Decision]) -> None:
        journal, steps = self.journal, list(map(outcomes.step_of, learned))
        self._steps += steps
        # With a new label, the posterior is too small for these, and is made anew before its use.
        if self._agent and (
            self._revision == self._catalog.revision
            or self._agent.evidence.shape == journal.problem.shape
        ):
            self._agent.learner.add_steps(steps)
        if len(self._steps) >= _STEPS_BEFORE_SUMMING:
            self.live_counts()
        if self._fitter and self._agent and learned:
            self._fitter.learn(learned)
            self._agent.use_features(journal.problem, self._fitter.current())

    def forget_finished(self) -> int:
        forgotten = self.journal.forget_finished()
        if self._fitter:
            self._fitter.outcomes = KeptOutcomes(self.journal)
        return forgotten
