"""Decisions, a batch at a time: read, draw with no lock held, then commit under the agent's."""

import os
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import sqlalchemy as sa

from ctpsrl.errors import Conflict, Refusal
from ctpsrl.problem import Definition
from ctpsrl.services.agents.drawing import Choice, Drawer, choice_of
from ctpsrl.services.context import Context
from ctpsrl.services.runtime.metrics import DECISIONS
from ctpsrl.store import agents as agent_store
from ctpsrl.store import decisions as decision_store
from ctpsrl.store import episodes as episode_store
from ctpsrl.store import experience
from ctpsrl.store.agents import AgentRow
from ctpsrl.store.decisions import Decision, DecisionKey
from ctpsrl.store.episodes import Episode, Policy


class DecisionRequest(Protocol):
    @property
    def episode(self) -> str | None: ...
    @property
    def step(self) -> int | None: ...
    @property
    def observation(self) -> str | None: ...
    @property
    def allowed(self) -> Sequence[str] | None: ...


@dataclass
class Decided:
    """The action to carry out. `replayed` says that this step had been decided before."""

    episode: str
    step: int
    observation: str
    action: str
    action_index: int
    replayed: bool


@dataclass
class _Question:
    episode: str
    step: int
    observation: int
    allowed: frozenset[int] | None
    # An id that we made up is known to no one else, so nothing need be looked up for it.
    made_up: bool
    call: int
    choice: Choice | None = None
    answer: Decided | Refusal | None = None

    @property
    def key(self) -> DecisionKey:
        return self.episode, self.step

    def fits(self, policy: Policy | None) -> bool:
        """False once the episode meets a label that was appended after its draw."""
        if policy is None:
            return False
        _, observations, actions = policy.ranking.shape
        return bool(self.observation < observations and max(self.allowed or (0,)) < actions)


@dataclass
class _Stored:
    """What the database holds about the episodes of a batch."""

    decisions: dict[DecisionKey, Decision] = field(default_factory=dict)
    episodes: dict[str, Episode] = field(default_factory=dict)
    policies: dict[str, Policy] = field(default_factory=dict)
    begun: set[str] = field(default_factory=set)


def decide(
    context: Context, problem: str, agent: str, calls: Sequence[Sequence[DecisionRequest]]
) -> list[list[Decided | Refusal] | Refusal]:
    """For each call, an answer for each of its requests, or a refusal of the whole call."""
    known_at = time.monotonic()
    with context.database.read() as connection:
        row = agent_store.require(connection, problem, agent)
        definition = context.catalog.problem(connection, row.problem_id, row.problem_revision)
        asked = [
            [_question(definition, request, call) for request in requests]
            for call, requests in enumerate(calls)
        ]
        batch = _Batch(context, definition, row, [q for call in asked for q in call])
        batch.look_up(connection)
        lacking = batch.lacking_policy()
        news = context.mind(row).read_news(connection, row) if lacking else None
    if news is not None:
        batch.draw(Drawer(context, news, known_at), lacking)
    batch.finish()
    return [
        batch.refused_calls.get(call) or [_answer(question) for question in questions]
        for call, questions in enumerate(asked)
    ]


def _answer(question: _Question | Refusal) -> Decided | Refusal:
    if isinstance(question, Refusal):
        return question
    assert question.answer is not None
    return question.answer


def _question(problem: Definition, request: DecisionRequest, call: int) -> _Question | Refusal:
    try:
        step = problem.step_of(request.step)
        observation = problem.observation_of(request.observation)
        allowed = None
        if request.allowed is not None:
            allowed = frozenset(
                problem.actions.require(label, "action") for label in request.allowed
            )
    except Refusal as refusal:
        return refusal
    # The time comes first so that new ids fall at one end of the index.
    episode = request.episode or f"{time.time_ns() // 1000:014x}{os.urandom(9).hex()}"
    return _Question(episode, step, observation, allowed, request.episode is None, call)


class _Batch:
    def __init__(
        self,
        context: Context,
        problem: Definition,
        agent: AgentRow,
        asked: Sequence[_Question | Refusal],
    ) -> None:
        self._context = context
        self._problem = problem
        self._agent = agent
        self._questions = [question for question in asked if isinstance(question, _Question)]
        self._stored = _Stored()
        self._drawn: dict[str, Policy] = {}
        self._draws = 0
        self.refused_calls: dict[int, Refusal] = {}

    def look_up(self, connection: sa.Connection) -> None:
        """Adds to what is known, so that a policy dropped meanwhile can still serve its step."""
        stored, agent = self._stored, self._agent
        keys = {question.key for question in self._questions if not question.made_up}
        stored.decisions |= decision_store.by_key(connection, agent.id, keys)
        if self._problem.horizon == 1:
            return
        names = {episode for episode, _ in keys - stored.decisions.keys()}
        stored.episodes |= (found := episode_store.by_name(connection, agent.id, names))
        stored.begun |= found.keys() | {episode for episode, _ in stored.decisions}
        stored.begun |= decision_store.begun(connection, agent.id, names - stored.begun)
        for name, episode in found.items():
            if episode.expires_at > agent.now:
                stored.policies[name] = self._policy(connection, episode.policy_id)

    def _policy(self, connection: sa.Connection, policy_id: int) -> Policy:
        return self._context.policies.get_or_make(
            policy_id, lambda: episode_store.load_policy(connection, policy_id)
        )

    def lacking_policy(self) -> list[_Question]:
        stored = self._stored
        return [
            question
            for question in self._questions
            if question.key not in stored.decisions
            and not question.fits(stored.policies.get(question.episode))
        ]

    def draw(self, drawer: Drawer, lacking: list[_Question]) -> None:
        self._refuse_costly_calls(drawer, lacking)
        first: dict[str, _Question] = {}
        for question in lacking:
            if question.call not in self.refused_calls:
                first.setdefault(question.episode, question)
        if not first:
            return
        if self._problem.horizon > 1:
            self._drawn = dict(zip(first, drawer.policies(len(first)), strict=True))
        else:
            choices = drawer.choices([question.observation for question in first.values()])
            for question, choice in zip(first.values(), choices, strict=True):
                question.choice = choice
        self._draws = drawer.draws

    def _refuse_costly_calls(self, drawer: Drawer, lacking: list[_Question]) -> None:
        episodes: dict[int, set[str]] = {}
        for question in lacking:
            episodes.setdefault(question.call, set()).add(question.episode)
        for call, names in episodes.items():
            try:
                if len(names) > 1:
                    drawer.require_affordable(len(names))
            except Refusal as refusal:
                self.refused_calls[call] = refusal
                self._questions = [q for q in self._questions if q.call != call]

    def finish(self) -> None:
        if all(question.key in self._stored.decisions for question in self._questions):
            for question in self._questions:
                question.answer = self._replay(question, self._stored.decisions[question.key])
            return
        DECISIONS.inc(self._context.database.write(self._commit))
        for policy in self._drawn.values():
            self._context.policies.put(policy.id, policy)

    def _commit(self, connection: sa.Connection) -> int:
        decisions_seen = self._agent.decisions
        self._agent = agent = agent_store.lock(connection, self._agent)
        if agent.decisions != decisions_seen:
            # Another replica has decided since we looked. Its decisions and draws stand.
            self.look_up(connection)

        made: list[Decision] = []
        started: dict[str, tuple[Episode, Policy]] = {}
        replaced: set[int] = set()
        for question in self._questions:
            if earlier := self._stored.decisions.get(question.key):
                question.answer = self._replay(question, earlier)
                continue
            if self._problem.horizon > 1:
                self._follow_policy(question, started, replaced)
            decision = self._stored.decisions[question.key] = self._decision(question)
            question.answer = self._decided(decision, replayed=False)
            made.append(decision)

        self._store(connection, made, list(started.values()), replaced)
        return len(made)

    def _follow_policy(
        self, question: _Question, started: dict[str, tuple[Episode, Policy]], replaced: set[int]
    ) -> None:
        stored, agent, name = self._stored, self._agent, question.episode
        if not question.fits(stored.policies.get(name)):
            if name in stored.episodes:
                replaced.add(stored.episodes[name].policy_id)
            policy = stored.policies[name] = self._drawn[name]
            settings = agent.settings
            episode = stored.episodes[name] = Episode(
                agent.id,
                name,
                policy.id,
                agent.now + settings["episode_timeout"],
                settings["reward_window"],
                settings["default_reward"],
            )
            started[name] = episode, policy
        question.choice = choice_of(stored.policies[name], question.step, question.observation)

    def _decision(self, question: _Question) -> Decision:
        agent, allowed = self._agent, question.allowed
        assert question.choice is not None
        ranking, source, bounds_version = question.choice
        if episode := self._stored.episodes.get(question.episode):
            window, default_reward = episode.reward_window, episode.default_reward
        else:
            window, default_reward = (
                agent.settings["reward_window"],
                agent.settings["default_reward"],
            )
        if question.episode not in self._stored.begun:
            self._stored.begun.add(question.episode)
            agent.episodes += 1
        agent.decisions += 1
        return Decision(
            agent.id,
            question.episode,
            question.step,
            agent.decisions,
            question.observation,
            _allowed_text(allowed),
            ranking[0] if allowed is None else next(a for a in ranking if a in allowed),
            source,
            bounds_version,
            agent.now,
            None if window is None else agent.now + window,
            default_reward,
        )

    def _store(
        self,
        connection: sa.Connection,
        made: list[Decision],
        started: list[tuple[Episode, Policy]],
        replaced: Collection[int],
    ) -> None:
        agent = self._agent
        decision_store.insert(connection, made)
        if self._problem.horizon > 1:
            episode_store.start(connection, started, replaced)
            agent.revision += 1
            experience.add_masks(connection, agent, ((d.observation, d.allowed) for d in made))
        agent.draws += self._draws
        agent.pending += len(made)
        agent_store.save_counters(connection, agent)

    def _replay(self, question: _Question, earlier: Decision) -> Decided | Refusal:
        if earlier.observation != question.observation:
            differs = "another observation"
        elif earlier.allowed != _allowed_text(question.allowed):
            differs = "other allowed actions"
        else:
            return self._decided(earlier, replayed=True)
        return Conflict(
            "decision_conflict",
            f"Step {earlier.step} of episode {earlier.episode!r} was decided for {differs}. "
            "Ask as before, or use a new step or episode.",
        )

    def _decided(self, decision: Decision, replayed: bool) -> Decided:
        observation = self._problem.observations[decision.observation]
        action = self._problem.actions[decision.action]
        return Decided(
            decision.episode, decision.step, observation, action, decision.action, replayed
        )


def _allowed_text(allowed: frozenset[int] | None) -> str | None:
    return None if allowed is None else decision_store.allowed_text(allowed)
