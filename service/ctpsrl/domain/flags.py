"""A request to evaluate an agent as a feature flag, and its conversion to a decision request."""

import math
from collections.abc import Collection
from functools import lru_cache
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field, WithJsonSchema, field_validator

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.fields import LARGEST_ID, Body, FeatureValue, Label, StepNumber
from ctpsrl.domain.live_requests import DecisionIn
from ctpsrl.domain.problem import Labels, ProblemSpec
from ctpsrl.domain.validation import parse_body
from ctpsrl_client.identity import NO_UNIT, identity

FlagValue = str | bool | int | float


def _as_label(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return repr(value) if isinstance(value, float) and not value.is_integer() else value


_ANY_SCALAR = WithJsonSchema({"anyOf": [{"type": t} for t in ("string", "number", "boolean")]})


class FlagContext(Body):
    """The evaluation context. Declared features are read too, and other attributes are ignored."""

    model_config = ConfigDict(extra="allow")

    unit: Label | None = Field(None, alias="targetingKey", description="The customer's id.")
    observation: Annotated[Label, BeforeValidator(_as_label), _ANY_SCALAR] | None = Field(
        None, description="Optional if the problem has only one."
    )
    baseline: FeatureValue = Field(
        None, description="The action you would take by yourself. The value gets the same type."
    )
    episode: Label | None = Field(None, description="The episode's id. Generated if left out.")
    step: StepNumber | None = Field(None, description="Counts from 0. Optional at horizon 1.")

    @field_validator("unit", mode="before")
    @classmethod
    def _empty_as_missing(cls, given: object) -> object:
        """Some of OpenFeature's SDKs send an empty key when there is none."""
        return None if given == "" else given

    @property
    def has_unit(self) -> bool:
        return self.unit is not None and identity(self.unit) not in NO_UNIT

    def require_subject(self) -> None:
        """Refuse a context whose evaluations could not be told from another customer's."""
        if self.episode is None and not self.has_unit:
            raise Invalid(
                "targeting_key_missing",
                "Give a `targetingKey` that identifies one customer or visitor, or an `episode`. "
                "Otherwise every evaluation would be a new decision.",
            )
        if self.episode is None and self.step:
            raise Invalid("episode_required", "After step 0, give the `episode` that continues.")

    def request(self, problem: ProblemSpec, retired: Collection[int]) -> "FlagRequest":
        """Return the decision request that this context stands for."""
        names, attributes = problem.feature_names, self.model_extra or {}
        # A feature that records the staff's choice may well be called `baseline`.
        given = (attributes | {"baseline": self.baseline}).items()
        fields = {
            "unit": self.unit,
            "observation": self.observation,
            "baseline": self._baseline_label(problem.actions, retired),
            "episode": self.episode,
            "step": self.step,
            "features": {name: value for name, value in given if names.find(name) is not None},
        }
        return parse_body(FlagRequest, fields)

    def _baseline_label(self, actions: Labels, retired: Collection[int]) -> str | None:
        if self.baseline is None or isinstance(self.baseline, str):
            return self.baseline
        kind: type = type(self.baseline)
        values = _values(actions, kind)
        for index, value in enumerate(values):
            # A provider would serve its default in place of this action, and nobody would know.
            if isinstance(value, str) and index not in retired:
                wanted = "true or false" if isinstance(self.baseline, bool) else "a number"
                raise Invalid(
                    "type_mismatch",
                    f"The `baseline` is {wanted}, but the action {value!r} is not. Give the "
                    "`baseline` as text, and evaluate the flag as a string.",
                )
        if self.baseline in values:
            return actions[values.index(self.baseline)]
        return str(self.baseline)

    def value_of(self, action: str) -> FlagValue:
        """Return an action in the type of the `baseline`, since a provider converts nothing."""
        return _value(action, type(self.baseline))


class FlagRequest(DecisionIn):
    """A request for a decision, which an earlier decision that is still current answers too."""


@lru_cache(64)
def _values(actions: Labels, kind: type) -> list[FlagValue]:
    return [_value(action, kind) for action in actions]


def _value(label: str, kind: type) -> FlagValue:
    """Convert a label to a boolean or a number. It stays text if it is not of that kind."""
    if kind is bool:
        return {"true": True, "false": False}.get(identity(label), label)
    if kind not in (int, float):
        return label
    try:
        number = float(label)
    except ValueError:
        return label
    if not math.isfinite(number) or abs(number) >= LARGEST_ID:
        return label
    return int(number) if kind is int and number.is_integer() else number
