"""An agent in this process."""

import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from pydantic import TypeAdapter

from ctpsrl.agent.action_probabilities import PolicyQuery, estimate_policy
from ctpsrl.agent.case_probabilities import case_odds
from ctpsrl.agent.decision_log import AuditEntry, entry_of, export_decision_log
from ctpsrl.agent.launch.lift import lift_of
from ctpsrl.agent.records import Arm
from ctpsrl.agent.results import decision_results, transition_results
from ctpsrl.agent.snapshot import read_snapshot, write_snapshot
from ctpsrl.agent.status import view_of
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.declaration import require_datasets
from ctpsrl.domain.errors import Invalid, NotFound
from ctpsrl.domain.requests import AgentIn, DecisionIn, OddsIn, QueryIn, TransitionIn
from ctpsrl.ingest import Format
from ctpsrl.interfaces.python.agent_state import AgentState
from ctpsrl.interfaces.python.calls import EVERYTHING, as_answer, as_json, call, save_as, validated
from ctpsrl.interfaces.python.episode import Episode
from ctpsrl_client import RefusedError, RejectedError, types, values
from ctpsrl_client.answers import Items
from ctpsrl_client.cases import questions_of
from ctpsrl_client.files import FileName, trail_media_type
from ctpsrl_client.flows import given
from ctpsrl_client.sources import Table, items_of
from ctpsrl_client.types import Label

if TYPE_CHECKING:
    from ctpsrl.interfaces.python.problem import Problem

_SETTINGS = TypeAdapter(AgentIn)
_CASE = TypeAdapter(OddsIn)
_QUERY = TypeAdapter(QueryIn)
_QUESTION, _QUESTIONS = TypeAdapter(DecisionIn), TypeAdapter(list[DecisionIn])
_TRANSITIONS = TypeAdapter(list[TransitionIn])
_ARM: TypeAdapter[Arm | None] = TypeAdapter(Arm | None)
_EXACT = (float, int)

# What a service does by its clock, between calls.
_SERVICE_ONLY: dict[str, Any] = {
    "reward_window": None,
    "default_reward": None,
    "retention": None,
    "max_staleness": 0,
}


class Agent:
    """Chooses actions, and learns from what came of them. Get one from `Problem.agent` or `load`.

    Its calls, answers and errors are those of `ctpsrl_client.Agent`. Threads may share it.
    """

    problem: "Problem"
    name: str
    _state: AgentState | None

    def __init__(self) -> None:
        raise TypeError("An agent comes from problem.agent(...) or from Agent.load(file).")

    @classmethod
    def _new(cls, problem: "Problem", name: str, settings: Mapping[str, Any]) -> Self:
        agent = cls._of(problem, AgentState(problem._catalog, name, AgentSettings()))
        agent.put(**settings)
        return agent

    @classmethod
    def _of(cls, problem: "Problem", state: AgentState) -> Self:
        agent = cls.__new__(cls)
        agent.problem, agent.name, agent._state = problem, state.name, state
        return agent

    @classmethod
    @call
    def load(cls, file: FileName) -> Self:
        """What `save` wrote, or a service's snapshot. `problem` has its datasets' counts."""
        from ctpsrl.interfaces.python.problem import Problem

        with Path(file).open("rb") as opened:
            saved = read_snapshot(opened)
        if left := _service_only(saved.settings):
            remedy = " Report every reward, zeros included." * ("reward_window" in left)
            told = f"Only a service can keep {', '.join(left)}, so this agent does not.{remedy}"
            warnings.warn(told, stacklevel=3)
        problem = Problem._of_saved(saved)
        state = AgentState(problem._catalog, saved.name, replace(saved.settings, **_SERVICE_ONLY))
        state.restore(saved)
        state.current()
        agent = problem._agents[saved.name] = cls._of(problem, state)
        return agent

    @call
    def save(self, file: FileName) -> Path:
        """All that the agent needs to go on as it would have, as data."""
        with self.problem._catalog.lock:
            snapshot = self._alive.snapshot()
            return save_as(file, lambda scratch: write_snapshot(snapshot, scratch / "agent"))

    def __reduce__(self) -> Any:
        raise TypeError("An agent is not pickled or copied. Use agent.save and Agent.load.")

    def __repr__(self) -> str:
        return f"<ctpsrl.Agent {self.name!r} of {self.problem._catalog.name!r}>"

    @property
    def _alive(self) -> AgentState:
        if self._state is None:
            raise NotFound("agent_not_found", f"The agent {self.name!r} was deleted.")
        return self._state

    @property
    def _settings(self) -> AgentSettings:
        return self._alive.journal.settings

    def episode(self, id: Label | None = None, *, step: int = 0) -> Episode:
        """A new episode or, with its `id` and `step`, one begun earlier."""
        return Episode(self, id, step)

    @call
    def put(self, **settings: Unpack[types.Settings]) -> types.AgentInfo:
        """Changes the agent. A setting left out keeps its value."""
        changes = validated(_SETTINGS, settings, values.plain).model_dump(exclude_unset=True)
        catalog = self.problem._catalog
        with catalog.lock:
            changed = self._settings.changed(changes)
            if asked := _service_only(changed):
                detail = f"Only a service can keep {', '.join(asked)}: use `ctpsrl serve`."
                raise Invalid("needs_service", detail)
            changed.require_fit(catalog.problem)
            require_datasets(catalog.datasets, changed.named_datasets)
            catalog.freeze_segments(even_undivided=False)
            self._alive.configure(changed)
            return self.get()

    @call
    def get(self) -> types.AgentInfo:
        with self.problem._catalog.lock:
            state = self._alive
            agent, journal = state.current(), state.journal
            view = view_of(
                self.name, journal.problem, agent, journal.counters, state.created_at, time.time()
            )
        return cast(types.AgentInfo, as_json(view))

    @call
    def delete(self) -> None:
        with self.problem._catalog.lock:
            del self.problem._agents[self._alive.name]
            self.problem._named.pop(self.name, None)
            self._state = None
            if not self.problem._agents:
                self.problem._catalog.thaw_segments()

    @call
    def decide(
        self,
        observation: Label | None = None,
        *,
        episode: Label | None = None,
        step: int | None = None,
        allowed: Iterable[Label] | None = None,
        features: types.Features | None = None,
        baseline: Label | None = None,
        unit: Label | None = None,
    ) -> types.Decision:
        fields = given(episode=episode, step=step, observation=observation, allowed=allowed)
        fields |= given(baseline=baseline, unit=unit) | values.case(features)
        request = validated(_QUESTION, fields, values.live_fields)
        with self.problem._catalog.lock:
            self._declare([request.observation])
            return cast(types.Decision, vars(self._alive.decide_one(request)))

    @call
    def decide_batch(self, questions: Iterable[types.Question] | Table) -> list[types.Decision]:
        """Decisions in the order asked. Raises `RejectedError` if any was rejected."""
        requests = validated(_QUESTIONS, questions_of(questions), _each_plain)
        with self.problem._catalog.lock:
            self._declare(each.observation for each in requests)
            return _unless_rejected(decision_results(requests, self._alive.decide(requests)))

    @call
    def record(
        self, transitions: Iterable[types.Transition] | Table
    ) -> list[types.TransitionResult]:
        """Reports outcomes. Raises `RejectedError` if any was rejected; the others stand."""
        items = items_of(transitions)
        # A float32 would pass as a number, though not as the one that its digits say.
        if any(type(i) is dict and not isinstance(i.get("reward"), _EXACT) for i in items):
            items = _each_plain(items)
        told = validated(_TRANSITIONS, items, _each_plain)
        with self.problem._catalog.lock:
            self._declare(each.next_observation for each in told)
            return _unless_rejected(transition_results(told, self._alive.record(told)))

    def _declare(self, met: Iterable[str | None]) -> None:
        if labels := self._settings.labels_to_add(self.problem._catalog.problem, met):
            # Past the limits, only the items that name them are refused.
            with suppress(RefusedError):
                self.problem.put(observations=labels)

    @call
    def lift(self) -> types.Lift:
        """The agent's gain over the baseline. The interval holds however often you look."""
        with self.problem._catalog.lock:
            found = lift_of(self.problem._catalog.problem, self._alive.launch)
        return cast(types.Lift, as_json(found))

    @call
    def policy(
        self,
        *,
        step: int = 0,
        observations: Label | Sequence[Label] | None = None,
        draws: int | None = None,
        baseline: Label | None = None,
    ) -> types.Policy:
        """How likely a new episode is to take each action, if all are allowed. With
        `uses_baseline`, given that pick."""
        asked = validated(
            _QUERY, given(step=step, observation=observations, draws=draws), values.query
        )
        with self.problem._catalog.lock:
            agent, problem = self._alive.current().copy(), self._alive.journal.problem
        pick = None if baseline is None else values.label(baseline)
        query = PolicyQuery(asked.step, asked.observation, asked.draws, baseline=pick)
        return cast(types.Policy, as_answer(estimate_policy(problem, agent, query, EVERYTHING)))

    @call
    def odds(
        self,
        observation: Label | None = None,
        *,
        allowed: Iterable[Label] | None = None,
        features: types.Features | None = None,
        step: int = 0,
    ) -> types.ObservationPolicy:
        """With features: how likely each action is for one case, and its value."""
        fields = given(observation=observation, allowed=allowed, step=step) | values.case(features)
        case = validated(_CASE, fields, values.live_fields)
        with self.problem._catalog.lock:
            agent, problem = self._alive.current(), self._alive.journal.problem
            own = agent.copy() if problem.goes_by_segments else agent
            odds = case_odds(problem, own, case, case.step)
        return cast(types.ObservationPolicy, as_json(odds))

    def _trail(self, episode: str | None, arm: types.ArmName | None) -> list[AuditEntry]:
        arm = validated(_ARM, arm, values.plain)
        with self.problem._catalog.lock:
            problem = self.problem._catalog.problem_of_agents()
            kept = self._alive.journal.decisions.values()
            return [
                entry_of(problem, each)
                for each in kept
                if episode in (None, each.episode) and arm in (None, each.arm)
            ]

    @call
    def decisions(
        self, *, episode: Label | None = None, arm: types.ArmName | None = None
    ) -> list[types.AuditEntry]:
        """The audit trail, oldest first."""
        return Items(as_json(self._trail(None if episode is None else values.label(episode), arm)))

    @call
    def export_decisions(self, file: FileName, *, arm: types.ArmName | None = None) -> Path:
        """Saves the audit trail as .csv, .ndjson or .parquet."""
        return save_as(
            file,
            partial(export_decision_log, self._trail(None, arm), Format(trail_media_type(file))),
        )

    @call
    def forget_decisions(self) -> int:
        """Frees the memory of the decisions that are done with, and returns their number.

        What was learned stays. As past a service's `retention`, they can no longer be replayed.
        """
        with self.problem._catalog.lock:
            return self._alive.forget_finished()


def _service_only(settings: AgentSettings) -> list[str]:
    return [name for name, off in _SERVICE_ONLY.items() if getattr(settings, name) != off]


def _each_plain(items: Sequence[Any]) -> list[Any]:
    return [values.live_fields(item) if isinstance(item, Mapping) else item for item in items]


def _unless_rejected(results: list[dict[str, Any]]) -> list[Any]:
    if any(result["status"] == "rejected" for result in results):
        raise RejectedError(results)
    return Items(results)
