"""The requests that evaluate a policy or compare two, over HTTP and in process."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)
from pydantic_core import PydanticCustomError

from ctpsrl.domain import limits
from ctpsrl.domain.fields import (
    Body,
    Label,
    Name,
    ReadOnly,
    Rule,
    Share,
    Text,
)

SideGiven = str | dict[str, str | dict[str, str] | dict[str, float]] | dict[str, Any]
"""An action, or an object with the fields of `SideIn`. Only `rules` need the last of these."""

AmongGiven = Literal["all", "overlap"] | dict[str, str]
"""The cases that a comparison averages over. An object names the `action` that they got."""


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
