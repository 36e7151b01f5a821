"""The settings of a stored policy."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from ctpsrl.domain import limits
from ctpsrl.domain.action_limit import LimitIn
from ctpsrl.domain.fields import Body, Gamma, Name

Form = Literal["rules", "model"]


class PolicyIn(Body):
    """Defaults apply at creation. Later, a setting that is left out keeps its value."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"limit": {"actions": ["coupon"], "share": 0.2}}]}
    )

    form: Form = Field(
        "rules", description="`rules` can be read. A `model` gains more, and is used by `assign`."
    )
    depth: Annotated[int, Field(ge=0, le=limits.RULE_DEPTH)] = Field(
        3, description="The most levels of the tree of rules. 0 does not target."
    )
    limit: LimitIn | None = Field(
        None, description="The greatest share of some actions, or the greatest mean cost."
    )
    gamma: Gamma | None = Field(
        None,
        description="Change today's decision only where that gains under any hidden bias up to "
        "this. Elsewhere the action is null.",
    )
    datasets: list[Name] | None = Field(
        None, max_length=limits.DATASETS, description="The datasets to learn from. Null means all."
    )
