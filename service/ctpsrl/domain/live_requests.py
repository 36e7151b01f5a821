"""The requests about single cases and customers, over HTTP and in process."""

from typing import Self

from pydantic import (
    Field,
    model_validator,
)

from ctpsrl.domain import limits
from ctpsrl.domain.fields import (
    Body,
    Features,
    Label,
    Metrics,
    StepNumber,
    Time,
)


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
