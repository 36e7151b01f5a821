"""An agent's settings, and the checks that need the problem or several of them at once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from ctpsrl import limits
from ctpsrl.errors import Invalid
from ctpsrl.learning import Method
from ctpsrl.problem import Definition, Shape


@dataclass(frozen=True)
class AgentSettings:
    """Stored as JSON, so a field added later needs a default that keeps the old behaviour."""

    datasets: list[str] | None = None
    confidence: float = 0.95
    prior: Literal["adaptive", "uniform"] = "adaptive"
    guard: bool = True
    doubt: float = 0.02
    seed: int | None = None
    max_staleness: float = 0
    reward_window: float | None = None
    default_reward: float | None = None
    episode_timeout: float = 604_800
    retention: float | None = None
    mode: Literal["learn", "safe"] = "learn"
    traffic: float = 1.0
    default_action: str | None = None
    min_probability: float = 0.0
    halt_on_harm: bool = False
    adaptive_doubt: bool = True

    def changed(self, changes: Mapping[str, Any]) -> "AgentSettings":
        """A `doubt` that is stated is kept to, unless it is said to adapt."""
        implied: dict[str, Any] = {"adaptive_doubt": False} if "doubt" in changes else {}
        return replace(self, **{**implied, **changes})

    @property
    def method(self) -> Method:
        return Method(self.prior, self.guard, self.doubt, self.adaptive_doubt)

    def method_for(self, problem: Definition) -> Method:
        """With features, an action is served where it suits. Its live mean may then pass bounds
        that are true of all cases, so the guard cannot judge them."""
        return Method(guard=False) if problem.fits_features else self.method

    def idle_with_features(self) -> list[str]:
        """Those that were changed, though only the learner for labels goes by them."""
        names = ("prior", "guard", "doubt", "max_staleness")
        return [name for name in names if getattr(self, name) != getattr(AgentSettings, name)]

    def require_fit(self, problem: Definition) -> None:
        self.require_affordable(problem.shape)
        if (self.reward_window is None) != (self.default_reward is None):
            detail = "Set `reward_window` and `default_reward` together, or both to null."
            raise Invalid("invalid_settings", detail)
        if self.default_reward is not None and not problem.reward.admits(self.default_reward):
            detail = f"`default_reward` is {self.default_reward:g}; it must be {problem.reward}."
            raise Invalid("reward_out_of_range", detail)
        if self.retention is not None and self.retention < (self.reward_window or 0):
            detail = "`retention` must be at least `reward_window`, or rewards could be lost."
            raise Invalid("invalid_settings", detail)
        if self.default_action is not None:
            problem.actions.require(self.default_action, "action")
        if self.min_probability * len(problem.actions) > 1 + 1e-9:
            detail = f"With {len(problem.actions):,} actions, `min_probability` is at most "
            raise Invalid("invalid_settings", f"{detail}1/{len(problem.actions)}.")

    def require_affordable(self, shape: Shape) -> None:
        if self.prior == "uniform" and shape.horizon > 1:
            limits.require_within(
                "For an agent with the uniform prior, observations^2 x actions",
                shape.observations * shape.pairs,
                limits.UNIFORM_TRANSITION_CELLS,
                "Use the adaptive prior.",
            )
