"""An agent's settings, and the checks that need the problem or several of them at once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec, canonical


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
    uses_baseline: bool = False
    baseline_dataset: str | None = None
    half_life: float | None = None
    retired: list[str] = field(default_factory=list)
    unknown_observations: Literal["refuse", "add"] = "refuse"
    clip_rewards: bool = False

    def changed(self, changes: Mapping[str, Any]) -> "AgentSettings":
        """A `doubt` that is stated is kept to, unless it is said to adapt."""
        implied: dict[str, Any] = {"adaptive_doubt": False} if "doubt" in changes else {}
        return replace(self, **{**implied, **changes})

    def idle_with_features(self) -> list[str]:
        """Those that were changed, though only the learner for labels goes by them."""
        names = ("prior", "doubt", "max_staleness")
        changed = [name for name in names if getattr(self, name) != getattr(AgentSettings, name)]
        return [name for name in changed if name != "doubt" or self.doubt]

    @property
    def named_datasets(self) -> list[str]:
        return [*(self.datasets or ()), *filter(None, [self.baseline_dataset])]

    def retired_actions(self, problem: ProblemSpec) -> frozenset[int]:
        return frozenset(problem.actions.require(label, "action") for label in self.retired)

    def labels_to_add(self, problem: ProblemSpec, met: Iterable[str | None]) -> list[str]:
        if self.unknown_observations == "refuse":
            return []
        known = problem.declared.observations
        return list({canonical(each): None for each in met if each and known.find(each) is None})

    def require_fit(self, problem: ProblemSpec) -> None:
        self.require_suited(problem)
        if (self.reward_window is None) != (self.default_reward is None):
            detail = "Set `reward_window` and `default_reward` together, or both to null."
            raise Invalid("invalid_settings", detail)
        if self.default_reward is not None and not problem.reward.admits(self.default_reward):
            detail = f"`default_reward` is {self.default_reward:g}; it must be {problem.reward}."
            raise Invalid("reward_out_of_range", detail)
        if self.retention is not None and self.retention < (self.reward_window or 0):
            detail = "`retention` must be at least `reward_window`, or rewards could be lost."
            raise Invalid("invalid_settings", detail)
        retired = self.retired_actions(problem)
        if len(retired) == len(problem.actions):
            detail = "Some action must stay in use. To stop the agent, set `traffic` to 0."
            raise Invalid("invalid_settings", detail)
        if (
            self.default_action
            and problem.actions.require(self.default_action, "action") in retired
        ):
            raise Invalid("invalid_settings", "The `default_action` cannot be `retired`.")
        if self.baseline_dataset and not self.uses_baseline:
            raise Invalid("invalid_settings", "A `baseline_dataset` needs `uses_baseline`.")
        if (
            self.baseline_dataset
            and self.baseline_dataset not in (self.datasets or ())
            and self.datasets is not None
        ):
            raise Invalid(
                "invalid_settings", "The `baseline_dataset` must be among the `datasets`."
            )
        if self.min_probability * len(problem.actions) > 1 + 1e-9:
            detail = f"With {len(problem.actions):,} actions, `min_probability` is at most "
            raise Invalid("invalid_settings", f"{detail}1/{len(problem.actions)}.")

    def require_suited(self, problem: ProblemSpec) -> None:
        """What may cease to hold when a problem is extended."""
        shape = problem.shape
        if self.uses_baseline and (problem.features or shape.horizon > 1):
            raise Invalid(
                "invalid_settings",
                "`uses_baseline` is for horizon 1 without features. With features, declare the "
                "staff's pick as a category among them, and send it with each request.",
            )
        if self.uses_baseline:
            what, cells = (
                "With `uses_baseline`, observations x actions^2",
                shape.pairs * shape.actions,
            )
            limits.require_within(what, cells, limits.PAIRS_AT_HORIZON_1, "Use fewer labels.")
        if self.prior == "uniform" and shape.horizon > 1:
            limits.require_within(
                "For an agent with the uniform prior, observations^2 x actions",
                shape.observations * shape.pairs,
                limits.UNIFORM_TRANSITION_CELLS,
                "Use the adaptive prior.",
            )
