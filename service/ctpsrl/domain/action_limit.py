"""A limit on the share of cases that get some actions, or on the mean cost of a case."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, WithJsonSchema, with_config
from typing_extensions import TypedDict

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.fields import Actions, Share
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl_client.messages import Message, Option

Cost = Annotated[float, Field(ge=0, le=limits.REWARD_MAGNITUDE)]


@with_config(ConfigDict(strict=True, extra="forbid", allow_inf_nan=False))
class Limit(TypedDict, total=False):
    """Either the greatest `share` of the cases that get these `actions`, or their mean `cost`."""

    # One schema serves requests and responses, so that generated clients get a single type.
    actions: Annotated[Actions, WithJsonSchema(TypeAdapter(Actions).json_schema())]
    share: Share
    cost: Cost


def _require_one_kind(limit: Limit) -> Limit:
    if set(limit) not in ({"actions", "share"}, {"cost"}):
        raise ValueError("Give either `actions` and `share`, or `cost`")
    return limit


LimitIn = Annotated[Limit, AfterValidator(_require_one_kind)]


@dataclass(frozen=True, eq=False)
class Budget:
    """Either kind of limit in one form: the mean of `usage[action]` is at `most` this much."""

    usage: NDArray[np.float64]
    most: float

    @classmethod
    def unlimited(cls, problem: ProblemSpec) -> Self:
        return cls(np.zeros(len(problem.actions)), np.inf)

    @classmethod
    def of(cls, problem: ProblemSpec, limit: Limit) -> Self:
        """Convert a limit, and refuse one that no policy could meet or that limits nothing."""
        if "cost" in limit:
            budget = cls(problem.shape.action_costs, limit["cost"])
            if not budget.usage.any():
                template = "A limit on cost needs the problem's {costs}, and it has none."
                raise Invalid("invalid_limit", Message(template, costs=Option("costs")))
        else:
            limited = [problem.actions.require(each, "action") for each in limit["actions"]]
            is_limited = np.isin(np.arange(len(problem.actions)), limited)
            budget = cls(is_limited.astype(np.float64), limit["share"])
        if (least := float(budget.usage.min())) > budget.most:
            raise unreachable(limit, least, "every case must get some action")
        return budget


def unreachable(limit: Limit, least: float, reason: str) -> Invalid:
    """Return the error for a limit that is below the `least` that is possible."""
    if "cost" in limit:
        figures = f"mean cost is {least:.4g}, and the limit is {limit['cost']:g}"
    else:
        figures = f"share is {least:.1%}, and the limit is {limit['share']:.1%}"
    detail = f"The limit cannot be met, because {reason}. The lowest possible {figures}."
    return Invalid("limit_unreachable", detail)
