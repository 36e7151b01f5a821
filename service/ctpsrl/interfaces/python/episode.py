"""An episode with an agent in this process.

Checking a request's form takes longer than a draw. So an id of our own with a declared label, or
with a plain number, which are valid as they stand, go to the journal unchecked.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from ctpsrl.agent.decision_requests import new_episode_id
from ctpsrl.agent.outcomes import TransitionResponse
from ctpsrl.domain.errors import Refusal
from ctpsrl_client import types, values
from ctpsrl_client.types import Label

if TYPE_CHECKING:
    from ctpsrl.interfaces.python.agent import Agent

_NUMBERS = (int, float)


@dataclass(slots=True)
class _Request:
    episode: str
    step: int
    observation: str | None
    allowed: None = None
    features: None = None
    baseline: None = None
    unit: None = None
    fallback: bool = False


@dataclass(slots=True)
class _Transition:
    episode: str
    step: int
    reward: float
    next_observation: str | None
    terminated: bool
    truncated: bool
    next_features: None = None
    action: None = None
    unit: None = None
    event: None = None
    correction: None = None


class Episode:
    """Counts the steps for you. A call that failed may be made again: `step` has not moved."""

    def __init__(self, agent: "Agent", id: Label | None, step: int) -> None:
        self._agent = agent
        self._own_id = new_episode_id() if id is None or values.plain(id) is None else ""
        self.id = self._own_id or cast(Label, id)
        self.step = step

    def _is_plain(self, label: object) -> bool:
        is_own = self._own_id and self.id is self._own_id and type(self.step) is int
        return bool(is_own) and self.step >= 0 and (label is None or type(label) is str)

    def decide(
        self,
        observation: Label | None = None,
        *,
        allowed: Iterable[Label] | None = None,
        features: types.Features | None = None,
        baseline: Label | None = None,
        unit: Label | None = None,
    ) -> types.Decision:
        """The whole decision for the current step, `action_index` included."""
        agent = self._agent
        is_bare = allowed is None and features is None and baseline is None and unit is None
        if is_bare and self._is_plain(observation):
            request = _Request(self._own_id, self.step, cast("str | None", observation))
            try:
                with agent.problem._catalog.lock:
                    return cast(types.Decision, vars(agent._alive.decide_one(request)))
            except Refusal:
                pass  # Nothing has changed, and the checked way says best what is wrong.
        return agent.decide(
            observation,
            episode=self.id,
            step=self.step,
            allowed=allowed,
            features=features,
            baseline=baseline,
            unit=unit,
        )

    def act(
        self,
        observation: Label | None = None,
        *,
        allowed: Iterable[Label] | None = None,
        features: types.Features | None = None,
        baseline: Label | None = None,
        unit: Label | None = None,
    ) -> str:
        """The action for the current step."""
        return self.decide(
            observation, allowed=allowed, features=features, baseline=baseline, unit=unit
        )["action"]

    def record(
        self,
        reward: float | None = None,
        next_observation: Label | None = None,
        terminated: bool = False,
        truncated: bool = False,
        *,
        next_features: types.Features | None = None,
        action: Label | None = None,
    ) -> types.Status:
        """Reports what came of the current step, and moves on to the next. `action` is what was
        really done, if someone overrode the decision."""
        agent, status = self._agent, None
        is_bare = next_features is None and action is None
        is_simple = is_bare and type(terminated) is type(truncated) is bool
        if type(reward) in _NUMBERS and is_simple and self._is_plain(next_observation):
            following = cast("str | None", next_observation)
            paid = float(cast(float, reward))
            told = _Transition(self._own_id, self.step, paid, following, terminated, truncated)
            with agent.problem._catalog.lock:
                [result] = agent._state.record([told]) if agent._state else [None]
            status = result.status if isinstance(result, TransitionResponse) else None
        if status is None:
            step = self.id, self.step, reward, next_observation, terminated, truncated
            fields = values.transition(*step, next_features, action)
            status = agent.record([cast(types.Transition, fields)])[0]["status"]
        self.step += 1
        return status
