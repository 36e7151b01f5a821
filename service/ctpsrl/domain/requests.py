"""The requests that declare a problem, a dataset or an agent, over HTTP and in process."""

from dataclasses import fields
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

from pydantic import (
    ConfigDict,
    Field,
    create_model,
    model_validator,
)

from ctpsrl.domain import limits
from ctpsrl.domain.action_limit import Cost
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.declaration import DatasetChange, ProblemChange
from ctpsrl.domain.fields import (
    Actions,
    Body,
    Declared,
    Gamma,
    ReadOnly,
    RewardValue,
    Text,
)
from ctpsrl.domain.problem import (
    REWARD_TOLERANCE,
    FeatureKind,
    Goal,
    Metric,
    Reward,
    canonical,
)


class RewardIn(Body):
    """The rewards that can occur: either `values`, or the range from `min` to `max`."""

    values: list[RewardValue] | None = Field(None, min_length=1, max_length=limits.REWARD_VALUES)
    min: RewardValue | None = None
    max: RewardValue | None = None

    def declared(self) -> Reward:
        if self.values is not None and self.min is None and self.max is None:
            return Reward(tuple(sorted(self.values)))
        if self.values is None and self.min is not None and self.max is not None:
            return Reward((self.min, self.max), is_range=True)
        raise ValueError("Give either `values`, or both `min` and `max`")

    @model_validator(mode="after")
    def _require_ascending(self) -> Self:
        reward = self.declared()
        if any(high - low <= 2 * REWARD_TOLERANCE for low, high in pairwise(reward.values)):
            raise ValueError("`max` must be above `min`" if reward.is_range else "A value repeats")
        return self


class ReturnsIn(Body):
    """The least and the most that the rewards of one episode can add up to."""

    min: RewardValue
    max: RewardValue

    @model_validator(mode="after")
    def _require_ascending(self) -> Self:
        if self.max <= self.min:
            raise ValueError("`max` must be above `min`")
        return self


class MetricIn(Body):
    """A result that is measured beside the reward, such as whether a customer unsubscribed."""

    min: RewardValue
    max: RewardValue
    # A guardrail with the wrong goal would watch for the opposite of harm, so there is no default.
    goal: Goal = Field(description="`max` if higher is better, and `min` if lower is better.")
    default: RewardValue | None = Field(
        None, description="Its value where none is reported. Null means that it is then unknown."
    )

    @model_validator(mode="after")
    def _require_ascending(self) -> Self:
        if self.max <= self.min:
            raise ValueError("`max` must be above `min`")
        if self.default is not None and not self.min <= self.default <= self.max:
            raise ValueError("`default` must be between `min` and `max`")
        return self

    def declared(self, name: str) -> Metric:
        return Metric(canonical(name), self.min, self.max, self.goal, self.default)


class ProblemIn(Body):
    """A new problem needs `actions` and `reward`. An existing one gains the labels it lacks."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "observations": ["new", "returning"],
                    "actions": ["none", "coupon"],
                    "horizon": 5,
                    "reward": {"values": [0, 1]},
                }
            ]
        }
    )

    observations: Declared | None = None
    actions: Declared | None = None
    horizon: int | None = Field(
        None, ge=1, le=limits.HORIZON, description="The most steps in an episode. Default: 1."
    )
    reward: RewardIn | None = None
    goal: Goal | None = Field(None, description="`min` if lower is better. Default: `max`.")
    features: dict[Text, FeatureKind] | None = Field(
        None, max_length=limits.FEATURES, description="The type of each feature, by name."
    )
    metrics: dict[Text, MetricIn] | None = Field(
        None,
        max_length=limits.METRICS,
        description="Other results to measure, by name. An existing problem gains those that it "
        "lacks, and their ranges can be widened.",
    )
    returns: ReturnsIn | None = Field(None, description="Limits on the return. Null removes them.")
    available: dict[Text, Actions] | None = Field(
        None,
        max_length=limits.OBSERVATIONS,
        description="The only actions that exist at these observations. It replaces the earlier "
        "value, and {} or null removes that.",
    )
    known_beforehand: list[Text] | None = Field(
        None,
        max_length=limits.FEATURES,
        description="Features that were known before each action, although they predict it in a "
        "randomised log. It replaces the earlier list.",
    )
    removed_features: list[Text] | None = Field(
        None,
        max_length=limits.FEATURES,
        description="Features that nothing may use. Logs and requests can still carry them. It "
        "replaces the earlier list.",
    )
    costs: dict[Text, Cost] | None = Field(
        None,
        max_length=limits.ACTIONS,
        description="What it costs to take each action once, in the reward's units. It replaces "
        "the earlier value, and {} or null removes that.",
    )
    name: ReadOnly = None
    created_at: ReadOnly = None

    def change(self) -> ProblemChange:
        reward = self.reward.declared() if self.reward else None
        given = self.model_fields_set
        ends = (self.returns.min, self.returns.max) if self.returns else ()
        return ProblemChange(
            self.observations,
            self.actions,
            self.horizon,
            reward,
            self.goal,
            self.features,
            [metric.declared(name) for name, metric in (self.metrics or {}).items()],
            ends if "returns" in given else None,
            self.available or {} if "available" in given else None,
            self.known_beforehand or [] if "known_beforehand" in given else None,
            self.removed_features or [] if "removed_features" in given else None,
            self.costs or {} if "costs" in given else None,
        )


class DatasetIn(Body):
    """How much hidden bias a dataset may have. A field that is left out keeps its value."""

    confounded: bool | None = Field(
        None, description="False if the policy used only the observation. Default: true."
    )
    gamma: Gamma | None = Field(
        None,
        description="The largest factor by which unrecorded information changed the odds of an "
        "action. Null, the default, means no limit.",
    )
    name: ReadOnly = None
    rows: ReadOnly = None
    uploads: ReadOnly = None
    warnings: ReadOnly = None
    created_at: ReadOnly = None

    def change(self) -> DatasetChange:
        clears = self.gamma is None and "gamma" in self.model_fields_set
        return DatasetChange(self.confounded, self.gamma, clears)


# Each setting keeps the type, the limits and the default that `AgentSettings` declares.
_DEFAULT = AgentSettings()
_SETTINGS: dict[str, Any] = {
    each.name: (each.type, Field(getattr(_DEFAULT, each.name), **each.metadata))
    for each in fields(AgentSettings)
}
_AGENT_STATUS: dict[str, Any] = dict.fromkeys(
    (
        "name",
        "counts",
        "released",
        "bounds_version",
        "warnings",
        "created_at",
        "fitting",
        "halted",
        "halted_by",
        "changes",
        "limit_status",
    ),
    (ReadOnly, None),
)
if TYPE_CHECKING:

    class AgentIn(Body): ...
else:
    AgentIn = create_model(
        "AgentIn",
        __base__=Body,
        __module__=__name__,
        # Without an example, the interactive page would offer to overwrite every setting.
        __cls_kwargs__={"json_schema_extra": {"examples": [{"traffic": 0.1}]}},
        __doc__="Defaults apply at creation. Later, a setting that is left out keeps its value.",
        **_SETTINGS,
        **_AGENT_STATUS,
    )
