"""An agent, and an episode with it."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack, cast

from ctpsrl_client import types
from ctpsrl_client.cases import questions_of
from ctpsrl_client.drivers import Handle, Mode, call
from ctpsrl_client.fallbacks import Fallbacks
from ctpsrl_client.files import FileName, download, trail_media_type
from ctpsrl_client.flows import Caller, Flow, given
from ctpsrl_client.sources import Table, items_of
from ctpsrl_client.types import Label
from ctpsrl_client.values import case, live_fields, plain, transition


def _new_id() -> str:
    """Made here, so that a retry replays. The time first keeps the service's index compact."""
    return f"{time.time_ns() // 1000:014x}{os.urandom(9).hex()}"


def _question(given: Mapping[str, object]) -> dict[str, Any]:
    question = live_fields(given)
    return question if "episode" in question else question | {"episode": _new_id()}


def _decide(agent: Handle[Any], fields: Mapping[str, object]) -> Flow[types.Decision]:
    fallbacks: Fallbacks = agent._driver.fallbacks
    return fallbacks.decide(agent._caller, agent._path, _question(fields))


def _record(agent: Handle[Any], transitions: Iterable[Mapping[str, object]]) -> Flow[Any]:
    items = list(map(live_fields, transitions))
    yield from agent._driver.fallbacks.tell(agent._caller, agent._path)
    return (yield from agent._caller.batch(f"{agent._path}/transitions", items))


class Episode(Handle[Mode]):
    """Counts the steps for you. A call that failed may be made again: `step` has not moved."""

    def __init__(self, driver: Mode, caller: Caller, path: str, id: Label, step: int) -> None:
        super().__init__(driver, caller, path)
        self.id = id
        self.step = step

    def _decide(self, features: types.Features | None, **fields: object) -> Flow[types.Decision]:
        return _decide(self, given(episode=self.id, step=self.step, **fields) | case(features))

    @call
    def decide(
        self,
        observation: Label | None = None,
        *,
        allowed: Iterable[Label] | None = None,
        features: types.Features | None = None,
        baseline: Label | None = None,
        unit: Label | None = None,
    ) -> Flow[types.Decision]:
        """The whole decision for the current step, `action_index` included."""
        return self._decide(
            features, observation=observation, allowed=allowed, baseline=baseline, unit=unit
        )

    @call
    def act(
        self,
        observation: Label | None = None,
        *,
        allowed: Iterable[Label] | None = None,
        features: types.Features | None = None,
        baseline: Label | None = None,
        unit: Label | None = None,
    ) -> Flow[str]:
        """The action for the current step."""
        fields = {
            "observation": observation,
            "allowed": allowed,
            "baseline": baseline,
            "unit": unit,
        }
        return (yield from self._decide(features, **fields))["action"]

    @call
    def record(
        self,
        reward: float | None = None,
        next_observation: Label | None = None,
        terminated: bool = False,
        truncated: bool = False,
        *,
        next_features: types.Features | None = None,
        action: Label | None = None,
    ) -> Flow[types.Status]:
        """Reports what came of the current step, and moves on to the next. `action` is what was
        really done, if someone overrode the decision."""
        outcome = reward, next_observation, terminated, truncated, next_features, action
        fields = transition(self.id, self.step, *outcome)
        [result] = yield from _record(self, [fields])
        self.step += 1
        return cast(types.Status, result["status"])


class Agent(Handle[Mode]):
    def episode(self, id: Label | None = None, *, step: int = 0) -> Episode[Mode]:
        """A new episode or, with its `id` and `step`, one begun elsewhere."""
        named = _new_id() if id is None or plain(id) is None else id
        return Episode(self._driver, self._caller, self._path, named, step)

    @call
    def put(self, **settings: Unpack[types.Settings]) -> Flow[types.AgentInfo]:
        """Creates or changes the agent. A setting left out keeps its value."""
        return self._caller.ask("PUT", self._path, plain(settings))

    @call
    def get(self) -> Flow[types.AgentInfo]:
        return self._caller.ask("GET", self._path)

    @call
    def delete(self) -> Flow[None]:
        return self._caller.delete(self._path)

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
    ) -> Flow[types.Decision]:
        body = given(episode=episode, step=step, observation=observation, allowed=allowed)
        return _decide(self, body | given(baseline=baseline, unit=unit) | case(features))

    @call
    def decide_batch(
        self, questions: Iterable[types.Question] | Table
    ) -> Flow[list[types.Decision]]:
        """Decisions in the order asked. Raises `RejectedError` if any was rejected."""
        named = list(map(_question, questions_of(questions)))
        return self._caller.batch(f"{self._path}/decisions/batch", named)

    @call
    def record(
        self, transitions: Iterable[types.Transition] | Table
    ) -> Flow[list[types.TransitionResult]]:
        """Reports outcomes. Raises `RejectedError` if any was rejected; the others stand."""
        return _record(self, items_of(transitions))

    @call
    def lift(self) -> Flow[types.Lift]:
        """The agent's gain over the baseline. The interval holds however often you look."""
        return self._caller.ask("GET", f"{self._path}/lift")

    @call
    def policy(
        self,
        *,
        step: int = 0,
        observations: Label | Sequence[Label] | None = None,
        draws: int | None = None,
        baseline: Label | None = None,
    ) -> Flow[types.Policy]:
        path = f"{self._path}/policy"
        return self._caller.pages(
            "GET", path, step=step, observation=observations, draws=draws, baseline=baseline
        )

    @call
    def odds(
        self,
        observation: Label | None = None,
        *,
        allowed: Iterable[Label] | None = None,
        features: types.Features | None = None,
        step: int = 0,
    ) -> Flow[types.ObservationPolicy]:
        """With features: how likely each action is for one case, and its value."""
        asked = given(observation=observation, allowed=allowed, step=step)
        body = live_fields(asked | case(features))
        return self._caller.ask("POST", f"{self._path}/odds", body)

    @call
    def decisions(
        self, *, episode: Label | None = None, arm: types.ArmName | None = None
    ) -> Flow[list[types.AuditEntry]]:
        """The audit trail, oldest first. For a long one, use `export_decisions`."""
        return self._caller.items(f"{self._path}/decisions", episode=episode, arm=arm)

    @call
    def export_decisions(self, file: FileName, *, arm: types.ArmName | None = None) -> Flow[Path]:
        """Saves the audit trail as .csv, .ndjson or .parquet."""
        return download(
            self._caller, f"{self._path}/decisions", given(arm=arm), file, trail_media_type(file)
        )

    @call
    def save(self, file: FileName) -> Flow[Path]:
        """Saves a snapshot of the agent, which `ctpsrl.Agent.load` serves in process."""
        return download(self._caller, f"{self._path}/snapshot", {}, file, "*/*")
