"""The rules for declaring a problem and its datasets, wherever they are kept."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime

from ctpsrl import limits
from ctpsrl.errors import Conflict, Invalid, NotFound
from ctpsrl.paging import moment
from ctpsrl.problem import Definition, Goal, Labels, Reward

# Bounds that were only looked at are a cache; those that agents served from are a record.
UNUSED_VERSIONS_KEPT = 16


@dataclass(frozen=True)
class ProblemChange:
    """None leaves a field as it is, or at its default."""

    observations: list[str] | None = None
    actions: list[str] | None = None
    horizon: int | None = None
    reward: Reward | None = None
    goal: Goal | None = None


@dataclass(frozen=True)
class RewardValues:
    values: list[float]


@dataclass(frozen=True)
class RewardRange:
    min: float
    max: float


@dataclass(frozen=True)
class ProblemView:
    name: str
    observations: list[str]
    actions: list[str]
    horizon: int
    reward: RewardValues | RewardRange
    goal: Goal
    created_at: datetime

    @classmethod
    def of(cls, name: str, problem: Definition, created_at: float) -> "ProblemView":
        reward = problem.reward
        return cls(
            name,
            list(problem.observations),
            list(problem.actions),
            problem.horizon,
            RewardRange(*reward.values) if reward.is_range else RewardValues([*reward.values]),
            problem.goal,
            moment(created_at),
        )


@dataclass(frozen=True)
class DatasetView:
    """What one behaviour policy logged: `rows` decisions, from so many `uploads`."""

    name: str
    confounded: bool
    rows: int
    uploads: int
    created_at: datetime


def declared(change: ProblemChange) -> Definition:
    if change.actions is None or change.reward is None:
        raise Invalid("invalid_request", "A new problem needs `actions` and `reward`.")
    observations = Labels(change.observations or ["all"])
    problem = Definition(
        observations,
        Labels(change.actions),
        change.horizon or 1,
        change.reward,
        change.goal or "max",
    )
    problem.shape.require_within_limits()
    return problem


def extended(problem: Definition, change: ProblemChange) -> Definition:
    remedy = "What was learned rests on it: declare another problem, or delete this one."
    if change.horizon not in (None, problem.horizon):
        raise Conflict("problem_conflict", f"The horizon is {problem.horizon}. {remedy}")
    if change.reward not in (None, problem.reward):
        raise Conflict("problem_conflict", f"The reward is {problem.reward}. {remedy}")
    if change.goal not in (None, problem.goal):
        raise Conflict("problem_conflict", f"The goal is {problem.goal!r}. {remedy}")
    longer = replace(
        problem,
        observations=problem.observations.extended(change.observations or ()),
        actions=problem.actions.extended(change.actions or ()),
    )
    longer.shape.require_within_limits()
    return longer


def require_datasets(existing: Collection[str], names: Collection[str]) -> None:
    if unknown := [name for name in names if name not in existing]:
        listed = ", ".join(existing) or "none"
        raise Invalid(
            "unknown_dataset",
            f"There is no dataset {unknown[0]!r}; the problem has {listed}. "
            "Upload logs to it, or declare it, first.",
        )


def dataset_not_found(name: str) -> NotFound:
    return NotFound("dataset_not_found", f"There is no dataset {name!r}. An upload creates it.")


def version_not_found(version: int) -> NotFound:
    detail = f"There are no bounds of version {version}. Only those that agents used are kept."
    return NotFound("version_not_found", detail)


def require_room_for_datasets(count: int) -> None:
    remedy = "A dataset is one behaviour policy: merge those that are alike, or delete some."
    limits.require_within("The number of datasets", count, limits.DATASETS, remedy)


def require_unused(dataset: str, agents: dict[str, list[str] | None]) -> None:
    """`agents` has the datasets that each agent names."""
    if users := [agent for agent, named in agents.items() if dataset in (named or ())]:
        raise Conflict(
            "dataset_in_use",
            f"These agents name the dataset {dataset!r}: {', '.join(users[:10])}. "
            "Take it out of their `datasets` first.",
        )
