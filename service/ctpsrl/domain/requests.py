"""What callers send, over HTTP and in process.

Types are strict: `true` is no number, and `"1"` is no reward.
"""

import math
import re
from collections.abc import Mapping, Sequence, Set
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    StringConstraints,
    Tag,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from ctpsrl.domain import limits
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.declaration import DatasetChange, ProblemChange
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import (
    NAME_PATTERN,
    REWARD_TOLERANCE,
    UNPRINTABLE,
    FeatureKind,
    Goal,
    Reward,
    canonical,
)

LARGEST_ID = 2**53

SideGiven = str | dict[str, str | dict[str, str] | dict[str, float]]
"""An action, or an object with one of `actions`, `shares` and `dataset`."""

_FAULTS_SHOWN = 10
_CENTURY_SECONDS = 100 * 365 * 86_400
_DEFAULT = AgentSettings()


def _as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _printable(text: str) -> str:
    if (not text.isprintable() and UNPRINTABLE.search(text)) or not text.strip():
        raise ValueError("It must be printable text on one line, and not blank")
    return text


def _distinct(labels: list[str]) -> list[str]:
    seen: set[str] = set()
    for label in labels:
        if canonical(label) in seen:
            raise ValueError(f"{label!r} is listed twice, spaces around it and Unicode form aside")
        seen.add(canonical(label))
    return labels


def _feature_value(value: object) -> object:
    """One message, where a union would give one for each of its types."""
    if isinstance(value, str) and len(value) > limits.LABEL_LENGTH:
        raise ValueError(f"It must have at most {limits.LABEL_LENGTH} characters")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("It must be a finite number, or null")
    if not isinstance(value, str | float | int | None):
        raise ValueError("It must be a number, text, a flag or null")
    return value


def _numbered(value: object) -> object:
    if type(value) is not int:
        return value
    if value > limits.OBSERVATIONS:
        limit = f"{limits.OBSERVATIONS:,} observations and {limits.ACTIONS:,} actions"
        raise PydanticCustomError("too_long", "The limits are {limit}", {"limit": limit})
    return [str(index) for index in range(value)]


_TEXT_SCHEMA = {"type": "string", "minLength": 1, "maxLength": limits.LABEL_LENGTH}
_LABEL_SCHEMA = {"anyOf": [_TEXT_SCHEMA, {"type": "integer"}]}

Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
Text = Annotated[
    str, StringConstraints(min_length=1, max_length=limits.LABEL_LENGTH), AfterValidator(_printable)
]
Label = Annotated[Text, BeforeValidator(_as_text), WithJsonSchema(_LABEL_SCHEMA)]
# An observation or a segment, whose rule can be longer than a label.
Rule = Annotated[str, BeforeValidator(_as_text)]
Declared = Annotated[
    list[Label],
    Field(min_length=1, max_length=limits.OBSERVATIONS),
    AfterValidator(_distinct),
    BeforeValidator(_numbered),
    WithJsonSchema(
        {
            "description": 'Labels, or a number n for the labels "0" to "n-1".',
            "anyOf": [
                {"type": "array", "items": _LABEL_SCHEMA, "minItems": 1, "uniqueItems": True},
                {"type": "integer", "minimum": 1, "maximum": limits.OBSERVATIONS},
            ],
        }
    ),
]
Actions = Annotated[list[Label], Field(min_length=1, max_length=limits.ACTIONS, fail_fast=True)]
RewardValue = Annotated[float, Field(ge=-limits.REWARD_MAGNITUDE, le=limits.REWARD_MAGNITUDE)]
FeatureValue = Annotated[
    str | float | None,
    PlainValidator(_feature_value, json_schema_input_type=str | float | bool | None),
]
Gamma = Annotated[float, Field(ge=1, allow_inf_nan=False)]
Features = Annotated[dict[Text, FeatureValue], Field(max_length=limits.FEATURES)]
StepNumber = Annotated[int, Field(ge=0, le=LARGEST_ID)]
Seconds = Annotated[float, Field(gt=0, le=_CENTURY_SECONDS)]
# Accepted and ignored, so that a GET can be put back.
ReadOnly = Annotated[Any, Field(exclude=True, json_schema_extra={"readOnly": True})]


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class RewardIn(Body):
    """Either `values`, or `min` and `max`."""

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
    def _ordered(self) -> Self:
        reward = self.declared()
        if any(high - low <= 2 * REWARD_TOLERANCE for low, high in pairwise(reward.values)):
            raise ValueError("`max` must be above `min`" if reward.is_range else "A value repeats")
        return self


class ReturnsIn(Body):
    """The least and the most that the rewards of one episode can add up to."""

    min: RewardValue
    max: RewardValue

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max <= self.min:
            raise ValueError("`max` must be above `min`")
        return self


class ProblemIn(Body):
    """A new problem needs `actions` and `reward`. Later, labels that it lacks are appended."""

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
    horizon: int | None = Field(None, ge=1, le=limits.HORIZON)
    reward: RewardIn | None = None
    goal: Goal | None = Field(None, description="`min` if lower is better. At first `max`.")
    features: dict[Text, FeatureKind] | None = Field(
        None, max_length=limits.FEATURES, description="What is known of a case, by name."
    )
    returns: ReturnsIn | None = Field(None, description="Null takes it back.")
    available: dict[Text, Actions] | None = Field(
        None,
        max_length=limits.OBSERVATIONS,
        description="The only actions that exist at these observations. It replaces the earlier "
        "one, and {} or null takes that back.",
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
            ends if "returns" in given else None,
            self.available or {} if "available" in given else None,
        )


class DatasetIn(Body):
    confounded: bool | None = Field(
        None, description="False if the policy used nothing beyond the observation. At first true."
    )
    gamma: Gamma | None = Field(
        None,
        description="The most by which what went unrecorded multiplied or divided the odds of an "
        "action. Null, as at first, is no limit. If it is left out, it keeps its value.",
    )
    name: ReadOnly = None
    rows: ReadOnly = None
    uploads: ReadOnly = None
    created_at: ReadOnly = None

    def change(self) -> DatasetChange:
        clears = self.gamma is None and "gamma" in self.model_fields_set
        return DatasetChange(self.confounded, self.gamma, clears)


class AgentIn(Body):
    """Defaults apply at creation. Later, a setting that is left out keeps its value."""

    datasets: list[Name] | None = Field(
        None, max_length=limits.DATASETS, description="Null for all, now and later; [] for none."
    )
    confidence: float = Field(_DEFAULT.confidence, ge=0, lt=1)
    prior: Literal["adaptive", "uniform"] = _DEFAULT.prior
    guard: bool = Field(
        _DEFAULT.guard, description="Drop logs and past outcomes where new ones refute them."
    )
    doubt: float = Field(
        _DEFAULT.doubt, ge=0, le=1, description="With `guard`, how often a draw ignores the logs."
    )
    adaptive_doubt: bool = Field(
        _DEFAULT.adaptive_doubt,
        description="Doubt less where the logs are confirmed. Stating `doubt` alone turns it off.",
    )
    seed: int | None = Field(None, ge=0, le=2**63 - 1)
    max_staleness: float = Field(
        _DEFAULT.max_staleness,
        ge=0,
        le=_CENTURY_SECONDS,
        description="Seconds for which episodes may share a draw.",
    )
    reward_window: Seconds | None = Field(
        None, description="Seconds from a decision to its deadline. Set with `default_reward`."
    )
    default_reward: RewardValue | None = None
    episode_timeout: Seconds = _DEFAULT.episode_timeout
    retention: Seconds | None = Field(None, description="Seconds for which decisions are kept.")
    mode: Literal["learn", "safe"] = _DEFAULT.mode
    traffic: float = Field(
        _DEFAULT.traffic, ge=0, le=1, description="The share of episodes that the agent decides."
    )
    default_action: Label | None = Field(None, description="The baseline of a request with none.")
    min_probability: float = Field(
        _DEFAULT.min_probability, ge=0, le=1, description="The least chance of an allowed action."
    )
    halt_on_harm: bool = Field(
        _DEFAULT.halt_on_harm, description="Serve the baseline to all once the lift is harmful."
    )
    uses_baseline: bool = Field(
        _DEFAULT.uses_baseline, description="Take each request's `baseline` as evidence."
    )
    baseline_dataset: Name | None = Field(None, description="The log of whoever picks it.")
    half_life: Seconds | None = Field(
        None, description="Seconds in which an outcome's weight halves."
    )
    retired: list[Label] = Field(
        [], max_length=limits.ACTIONS, description="Actions that the agent no longer serves."
    )
    unknown_observations: Literal["refuse", "add"] = _DEFAULT.unknown_observations
    clip_rewards: bool = Field(
        _DEFAULT.clip_rewards, description="Learn a reward outside the range as its nearest end."
    )
    changes: ReadOnly = None
    halted: ReadOnly = None
    name: ReadOnly = None
    counts: ReadOnly = None
    released: ReadOnly = None
    fitting: ReadOnly = None
    bounds_version: ReadOnly = None
    warnings: ReadOnly = None
    created_at: ReadOnly = None


class EvaluationIn(Body):
    policy: dict[Rule, Label] = Field(description="The action for each observation.")


class SideIn(Body):
    """One of `actions`, `shares` and `dataset`."""

    actions: dict[str, Label] | None = Field(
        None,
        max_length=limits.OBSERVATIONS,
        description="The action for each observation, or for each segment by its rule.",
    )
    shares: dict[Text, Annotated[float, Field(ge=0, le=1)]] | None = Field(
        None, max_length=limits.ACTIONS, description="The probability of each action."
    )
    dataset: Name | None = Field(None, description="What this log's own policy did.")

    @model_validator(mode="before")
    @classmethod
    def _one_kind(cls, given: object) -> object:
        if isinstance(given, dict) and sum(given.get(k) is not None for k in cls.model_fields) != 1:
            raise ValueError("Give an action, or one of `actions`, `shares` and `dataset`")
        return given


def _kind_of_side(given: object) -> str:
    return "object" if isinstance(given, dict | SideIn) else "action"


Side = Annotated[
    Annotated[Label, Tag("action")] | Annotated[SideIn, Tag("object")], Discriminator(_kind_of_side)
]


class ComparisonIn(Body):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"policy": "coupon", "against": {"dataset": "staff"}}]}
    )

    policy: Side
    against: Side

    def sides(self) -> tuple[SideGiven, SideGiven]:
        given = self.model_dump(exclude_none=True)
        return given["policy"], given["against"]


class QueryIn(Body):
    """The query parameters of reads, for a caller in process."""

    dataset: list[Name] | None = None
    confidence: float = Field(_DEFAULT.confidence, ge=0, lt=1)
    gamma: Gamma | None = None
    observation: list[Rule] = []
    step: StepNumber = 0
    version: int | None = Field(None, ge=1)
    draws: int | None = Field(None, ge=1)


class ReportQueryIn(QueryIn):
    by: list[Label] = []
    sequential: bool = False


class CaseIn(Body):
    observation: Label | None = Field(None, description="Optional if the problem has only one.")
    features: Features | None = None


OptionText = Annotated[str, Field(min_length=1, max_length=1024)]
HeaderLine = Annotated[int, Field(ge=0, le=10**6)]


def _unquoted(key: str) -> str:
    """The draft standard sends the key as a quoted string (RFC 8941), and most callers bare."""
    is_quoted = re.fullmatch(r'"(?:[^"\\]|\\["\\])+"', key)
    return re.sub(r"\\(.)", r"\1", key[1:-1]) if is_quoted else key


UploadKey = Annotated[
    str, Field(max_length=limits.LABEL_LENGTH, pattern=r"^[ -~]+$"), AfterValidator(_unquoted)
]


class UploadIn(Body):
    """The parameters of an upload, for a caller in process."""

    dataset: Name | None
    last_row: Literal["terminated"] | None
    empty_labels: Literal["refuse", "skip"] | None
    missing_reward: float | None
    sheet: OptionText | None
    header_line: HeaderLine | None
    charset: OptionText | None
    file: OptionText | None
    idempotency_key: UploadKey | None


def require_version_alone(parameters: Set[str]) -> None:
    if parameters & {"dataset", "confidence", "gamma"}:
        detail = "A `version` has its own datasets, confidence and gamma. Leave those out."
        raise Invalid("invalid_request", detail)


class _ChoiceIn(CaseIn):
    allowed: list[Label] | None = Field(None, min_length=1, max_length=limits.ACTIONS)


class OddsIn(_ChoiceIn):
    step: StepNumber = 0


class DecisionIn(_ChoiceIn):
    episode: Label | None = Field(None, description="Your id for it. Made up if left out.")
    step: StepNumber | None = Field(None, description="From 0. Optional at horizon 1.")
    baseline: Label | None = Field(None, description="What you would do without the agent.")
    unit: Label | None = Field(None, description="The customer's id. A unit stays in its arm.")
    fallback: bool = Field(False, description="You had no answer in time, and served `baseline`.")


class TransitionIn(Body):
    """It names its decision by `episode`, or else by `unit`."""

    episode: Label | None = None
    step: StepNumber | None = None
    reward: float | None = None
    next_observation: Label | None = None
    next_features: Features | None = Field(None, description="Or else the next decision's count.")
    terminated: bool = False
    truncated: bool = False
    action: Label | None = Field(None, description="What was really done, if someone overrode it.")
    unit: Label | None = Field(None, description="For the latest decision of this customer.")
    event: Label | None = Field(
        None, description="With `unit`: your id for it, such as the order's."
    )
    correction: int | None = Field(
        None, ge=1, le=limits.CORRECTIONS, description="1 to replace the reward, 2 to do so again."
    )

    @model_validator(mode="after")
    def _names_a_decision(self) -> Self:
        if (self.episode is None) == (self.unit is None):
            raise ValueError("Give either `episode` or `unit`")
        if self.unit is None and self.event is not None:
            raise ValueError("An `event` goes with a `unit`")
        return self


class ErasureIn(Body):
    units: list[Label] = Field([], max_length=limits.BATCH_ITEMS)
    episodes: list[Label] = Field([], max_length=limits.BATCH_ITEMS)

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if not (self.units or self.episodes):
            raise ValueError("Give `units` or `episodes`")
        return self


def invalid_request(faults: Sequence[Mapping[str, Any]]) -> Invalid:
    """From pydantic's errors, without the input that they carry: it may be huge or not text."""
    listed = [
        {"field": ".".join(str(part)[:80] for part in fault["loc"]), "detail": _message(fault)}
        for fault in faults[:_FAULTS_SHOWN]
    ]
    detail = " ".join(f"{each['field'] or 'body'}: {each['detail']}." for each in listed)
    over_limit = any(map(_is_over_limit, faults))
    return Invalid("limit_exceeded" if over_limit else "invalid_request", detail, errors=listed)


def _is_over_limit(fault: Mapping[str, Any]) -> bool:
    if fault["type"] == "less_than_equal":
        # That a share is at most 1 is no limit of ours.
        return bool(fault["ctx"]["le"] != 1)
    return fault["type"] in ("too_long", "string_too_long")


def _message(fault: Mapping[str, Any]) -> str:
    if fault["type"] == "extra_forbidden":
        return "There is no such field; the API's reference lists those that exist"
    return str(fault["msg"]).removeprefix("Value error, ")
