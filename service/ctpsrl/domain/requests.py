"""The bodies of requests, which are the same over HTTP and in process."""

from dataclasses import fields
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    create_model,
    model_validator,
)
from pydantic_core import PydanticCustomError

from ctpsrl.domain import limits
from ctpsrl.domain.action_limit import Cost
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.declaration import DatasetChange, ProblemChange
from ctpsrl.domain.fields import (
    LARGEST_ID,
    Actions,
    Body,
    Declared,
    Features,
    Gamma,
    HeaderLine,
    Label,
    Metrics,
    Name,
    OptionText,
    ReadOnly,
    RewardValue,
    Rule,
    Share,
    StepNumber,
    Text,
    Time,
    UploadKey,
)
from ctpsrl.domain.problem import (
    REWARD_TOLERANCE,
    FeatureKind,
    Goal,
    Metric,
    Reward,
    canonical,
)
from ctpsrl.domain.validation import invalid_request

__all__ = [
    "LARGEST_ID",
    "AgentIn",
    "Body",
    "Gamma",
    "HeaderLine",
    "Label",
    "Name",
    "OptionText",
    "Rule",
    "StepNumber",
    "Text",
    "UploadKey",
    "invalid_request",
]

SideGiven = str | dict[str, str | dict[str, str] | dict[str, float]] | dict[str, Any]
"""An action, or an object with the fields of `SideIn`. Only `rules` need the last of these."""

AmongGiven = Literal["all", "overlap"] | dict[str, str]
"""The cases that a comparison averages over. An object names the `action` that they got."""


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


class EvaluationIn(Body):
    policy: dict[Rule, Label] = Field(description="The action for each observation.")


class RuleIn(Body):
    """An action for the cases that meet a condition and no earlier rule."""

    when: Rule | None = Field(
        None,
        description="A condition such as `history >= 350 and channel in (Web, Phone)`. Only the "
        "last rule may have none.",
    )
    action: Label | None = Field(description="Null leaves the decision to whoever makes it today.")
    lottery_share: ReadOnly = None
    share: ReadOnly = None
    values: ReadOnly = None
    statement: ReadOnly = None

    @model_validator(mode="after")
    def _require_no_lottery(self) -> Self:
        if self.lottery_share is not None:
            raise ValueError(
                "This rule applies only to the winners of a lottery, which the rules do not "
                'define. Compare the stored policy itself, as `{"policy": NAME}`'
            )
        return self


class SideIn(Body):
    """A policy, given by exactly one of these fields besides `otherwise`."""

    actions: dict[str, Label] | None = Field(
        None,
        max_length=limits.OBSERVATIONS,
        description="The action for each observation, or for each segment by its rule.",
    )
    shares: dict[Text, Share] | None = Field(
        None, max_length=limits.ACTIONS, description="The probability of each action."
    )
    dataset: Name | None = Field(None, description="Follow the policy that logged this dataset.")
    rules: list[RuleIn] | None = Field(
        None, max_length=limits.RULES, description="The first rule that applies gives the action."
    )
    column: Text | None = Field(
        None, description="Take each row's action from this column, mapped as a `candidate`."
    )
    policy: Name | None = Field(None, description="Follow this stored policy.")
    agent: Name | None = Field(None, description="Take this agent's best action.")
    otherwise: Label | None = Field(
        None, description="The action where none of the `rules` applies, or the `column` is empty."
    )

    @model_validator(mode="before")
    @classmethod
    def _one_kind(cls, given: object) -> object:
        kinds = [name for name in cls.model_fields if name != "otherwise"]
        if isinstance(given, dict) and sum(given.get(kind) is not None for kind in kinds) != 1:
            raise ValueError(f"Give an action, or one of `{'`, `'.join(kinds)}`")
        return given

    @model_validator(mode="after")
    def _require_one_default(self) -> Self:
        if self.rules is None:
            if self.otherwise is not None and self.column is None:
                raise ValueError("`otherwise` belongs with `rules` or `column`")
            return self
        conditions = [rule.when for rule in self.rules] + [None] * self._has_otherwise
        if None not in conditions:
            raise ValueError("Give `otherwise`, the action for the cases that meet no rule")
        if None in conditions[:-1]:
            raise ValueError("A rule without `when` applies to all cases, so nothing can follow it")
        if sum(len(each or "") for each in conditions) > limits.RULE_CHARACTERS:
            message = "The conditions may have at most {limit} characters in all"
            raise PydanticCustomError("too_long", message, {"limit": f"{limits.RULE_CHARACTERS:,}"})
        return self

    @property
    def _has_otherwise(self) -> bool:
        """Whether it was given. A null counts only if the rules would be incomplete without it."""
        is_open = all(rule.when is not None for rule in self.rules or ())
        return self.otherwise is not None or (is_open and "otherwise" in self.model_fields_set)

    def given(self) -> SideGiven:
        if self.rules is None:
            return self.model_dump(exclude_none=True)
        default = {"otherwise": self.otherwise} if self._has_otherwise else {}
        return {"rules": [rule.model_dump() for rule in self.rules], **default}


def _policy_kind(given: object) -> str:
    return "object" if isinstance(given, dict | SideIn) else "action"


Side = Annotated[
    Annotated[Label, Tag("action")] | Annotated[SideIn, Tag("object")], Discriminator(_policy_kind)
]


class AmongIn(Body):
    """The cases in which the log took one action."""

    action: Label


def _among_kind(given: object) -> str:
    return "object" if isinstance(given, dict | AmongIn) else "word"


Among = Annotated[
    Annotated[Literal["all", "overlap"], Tag("word")] | Annotated[AmongIn, Tag("object")],
    Discriminator(_among_kind),
]


class ComparisonIn(Body):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"policy": "coupon", "against": {"dataset": "staff"}}]}
    )

    policy: Side
    against: Side
    among: Among = Field(
        "all",
        description="The cases to average over: `all`, those in which both policies' actions "
        "were tried (`overlap`), or those in which the log took an `action`.",
    )

    def question(self) -> tuple[SideGiven, SideGiven, AmongGiven]:
        sides = self.policy, self.against
        policy, against = (each if isinstance(each, str) else each.given() for each in sides)
        return policy, against, self.model_dump(include={"among"})["among"]


class CaseIn(Body):
    """The context of a decision."""

    observation: Label | None = Field(None, description="Optional if the problem has only one.")
    features: Features | None = Field(None, description="The values of the features, by name.")


class _ChoiceIn(CaseIn):
    allowed: list[Label] | None = Field(
        None, min_length=1, max_length=limits.ACTIONS, description="The actions to choose from."
    )


class OddsIn(_ChoiceIn):
    """A context for which to estimate the probability of each action."""

    step: StepNumber = 0
    previous_action: Label | None = Field(None, description="The action of the step before.")
    previous_reward: float | None = Field(None, description="The reward of the step before.")


class DecisionIn(_ChoiceIn):
    """A request for an action."""

    episode: Label | None = Field(None, description="The episode's id. Generated if left out.")
    step: StepNumber | None = Field(None, description="Counts from 0. Optional at horizon 1.")
    baseline: Label | None = Field(None, description="The action you would take by yourself.")
    unit: Label | None = Field(None, description="The customer's id. A unit stays in its arm.")
    fallback: bool = Field(False, description="You timed out, and served `baseline`.")


class TransitionIn(Body):
    """The outcome of a decision, which is identified by `episode` or else by `unit`."""

    episode: Label | None = Field(None, description="The episode of the decision.")
    step: StepNumber | None = Field(None, description="Its step. Optional at horizon 1.")
    reward: float | None = Field(None, description="The reward that the decision earned.")
    next_observation: Label | None = Field(None, description="The observation that followed.")
    next_features: Features | None = Field(None, description="Default: the next decision's.")
    terminated: bool = Field(False, description="The episode ended with this step.")
    truncated: bool = Field(False, description="The episode was cut short after this step.")
    action: Label | None = Field(None, description="The action taken, if it was overridden.")
    metrics: Metrics | None = Field(None, description="The values of metrics, by name.")
    unit: Label | None = Field(None, description="Refers to this customer's latest decision.")
    event: Label | None = Field(
        None, description="Your id for this outcome, such as an order's. Different events add up."
    )
    time: Time | None = Field(
        None, description="When it happened: ISO 8601 with a zone, or Unix time. Default: now."
    )
    correction: int | None = Field(
        None,
        ge=1,
        le=limits.CORRECTIONS,
        description="1 to replace the given reward and metrics, 2 to do so again.",
    )

    @model_validator(mode="after")
    def _names_a_decision(self) -> Self:
        if (self.episode is None) == (self.unit is None):
            raise ValueError("Give either `episode` or `unit`")
        return self


class ErasureIn(Body):
    """The customers and the episodes whose ids and features are to be erased."""

    units: list[Label] = Field([], max_length=limits.BATCH_ITEMS)
    episodes: list[Label] = Field([], max_length=limits.BATCH_ITEMS)

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if not (self.units or self.episodes):
            raise ValueError("Give `units` or `episodes`")
        return self
