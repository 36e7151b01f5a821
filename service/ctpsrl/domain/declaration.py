"""The rules for declaring and changing a problem and its datasets."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Conflict, Invalid, NotFound
from ctpsrl.domain.pagination import utc_datetime
from ctpsrl.domain.problem import (
    UNPRINTABLE,
    Available,
    Costs,
    Feature,
    FeatureKind,
    Goal,
    Labels,
    Metric,
    ProblemSpec,
    Reward,
    canonical,
    folded,
)
from ctpsrl_client.fields import SHARED_NAMES, Field
from ctpsrl_client.messages import Message, Option, give

# Columns of these names mean something else in a log or an export.
RESERVED_COLUMNS = frozenset({*Field, "upload", "features"}) - {
    *SHARED_NAMES,
    Field.REWARD_EPISODE,
    Field.CANDIDATE,
}

_COSTS_NAMED = 5


@dataclass(frozen=True)
class ProblemChange:
    """A change to a problem. None leaves a field as it is, or at its default."""

    observations: list[str] | None = None
    actions: list[str] | None = None
    horizon: int | None = None
    reward: Reward | None = None
    goal: Goal | None = None
    features: dict[str, FeatureKind] | None = None
    metrics: Sequence[Metric] | None = None
    # Each of these fields replaces the declared value, and an empty value removes it.
    returns: tuple[float, float] | tuple[()] | None = None
    available: Mapping[str, Sequence[str]] | None = None
    known_beforehand: Sequence[str] | None = None
    removed_features: Sequence[str] | None = None
    costs: Mapping[str, float] | None = None


@dataclass(frozen=True)
class RewardValues:
    values: list[float]


@dataclass(frozen=True)
class RewardRange:
    min: float
    max: float


@dataclass(frozen=True)
class MetricView:
    min: float
    max: float
    goal: Goal
    default: float | None


@dataclass(frozen=True)
class ProblemView:
    """A problem as it is declared."""

    name: str
    observations: list[str]
    actions: list[str]
    horizon: int
    reward: RewardValues | RewardRange
    goal: Goal
    features: dict[str, FeatureKind]
    returns: RewardRange | None
    available: dict[str, list[str]]
    known_beforehand: list[str]
    removed_features: list[str]
    costs: dict[str, float]
    metrics: dict[str, MetricView]
    created_at: datetime

    @classmethod
    def of(cls, name: str, problem: ProblemSpec, created_at: float) -> "ProblemView":
        reward = problem.reward
        return cls(
            name,
            list(problem.observations),
            list(problem.actions),
            problem.horizon,
            RewardRange(*reward.values) if reward.is_range else RewardValues([*reward.values]),
            problem.goal,
            dict(problem.features),
            RewardRange(*problem.returns) if problem.returns else None,
            available_labels(problem),
            list(problem.known_beforehand),
            list(problem.removed_features),
            cost_labels(problem),
            {m.name: MetricView(m.low, m.high, m.goal, m.default) for m in problem.metrics},
            utc_datetime(created_at),
        )


@dataclass(frozen=True)
class DatasetView:
    """The log of one behaviour policy: its number of decisions (`rows`) and of `uploads`.

    `warnings` has the ways in which an unconfounded log does not look like a sound experiment.
    """

    name: str
    confounded: bool
    gamma: float | None
    rows: int
    uploads: int
    created_at: datetime
    warnings: list[str]


@dataclass(frozen=True)
class DatasetChange:
    """A change to a dataset. None keeps a field. Only a confounded dataset has a `gamma`."""

    confounded: bool | None = None
    gamma: float | None = None
    clears_gamma: bool = False

    def __post_init__(self) -> None:
        if self.gamma is not None and not 1 <= self.gamma < math.inf:
            raise _invalid_gamma(
                "{gamma} must be a finite number of 1 or more, and {value:g} is not. It is the "
                "largest factor by which unrecorded information changed an action's odds.",
                value=self.gamma,
            )
        if self.gamma is not None and self.confounded is False:
            raise _invalid_gamma(
                "{gamma} limits hidden bias, and {other} says that there is none. "
                "Leave one of them out.",
                other=Option("confounded", False),
            )

    @classmethod
    def typed(cls, confounded: bool | None, gamma: str | None) -> Self:
        """Parse `gamma` as a user types it: a number, "none" for no limit, or nothing."""
        text = (gamma or "").strip()
        if text.lower() in ("", "none"):
            return cls(confounded, clears_gamma=bool(text))
        try:
            return cls(confounded, float(text))
        except ValueError:
            template = "{gamma} must be a number such as 1.5, or none, and {value!r} is not."
            raise _invalid_gamma(template, value=text[:40]) from None

    def applied(
        self, name: str, confounded: bool, gamma: float | None
    ) -> tuple[bool, float | None]:
        """Return a dataset's `confounded` and `gamma` after this change."""
        confounded = confounded if self.confounded is None else self.confounded
        if self.gamma is None:
            return confounded, gamma if confounded and not self.clears_gamma else None
        if not confounded:
            raise _invalid_gamma(
                "The dataset {name!r} is declared unconfounded, so it has no hidden bias to "
                "limit. {fix} as well as {gamma}.",
                name=name,
                fix=give("confounded", True),
            )
        return confounded, self.gamma


def _invalid_gamma(template: str, **params: object) -> Invalid:
    return Invalid("invalid_request", Message(template, code="", gamma=Option("gamma"), **params))


def declared(change: ProblemChange) -> ProblemSpec:
    """Build a new problem from its declaration."""
    if change.actions is None or change.reward is None:
        raise Invalid("invalid_request", "A new problem needs `actions` and `reward`.")
    labels = Labels(change.observations or ["all"]), Labels(change.actions)
    problem = ProblemSpec(*labels, change.horizon or 1, change.reward, change.goal or "max")
    problem.shape.require_within_limits()
    problem = with_features(problem, change.features or {})
    return constrained(with_metrics(problem, change.metrics or ()), change)


def extended(problem: ProblemSpec, change: ProblemChange) -> ProblemSpec:
    """Apply a change to an existing problem, refusing any that would invalidate its data."""
    remedy = "What was learned depends on it: declare another problem, or delete this one."
    if change.horizon not in (None, problem.horizon):
        raise Conflict("problem_conflict", f"The horizon is {problem.horizon}. {remedy}")
    if change.reward is not None and change.reward != problem.reward:
        if change.reward.holds(problem.reward):
            problem = replace(problem, reward=change.reward, first_reward=problem.stored_reward)
        # Declaring the original range again is allowed, so that a program can be rerun unchanged.
        elif not (
            problem.reward.holds(change.reward) and change.reward.holds(problem.stored_reward)
        ):
            only = " A range can only be widened." * problem.reward.is_range
            raise Conflict("problem_conflict", f"The reward is {problem.reward}.{only} {remedy}")
    if change.goal not in (None, problem.goal):
        raise Conflict("problem_conflict", f"The goal is {problem.goal!r}. {remedy}")
    longer = replace(
        problem,
        observations=problem.observations.extended(change.observations or ()),
        actions=problem.actions.extended(change.actions or ()),
    )
    longer.shape.require_within_limits()
    longer = with_features(longer, change.features or {})
    return constrained(with_metrics(longer, change.metrics or ()), change)


def constrained(problem: ProblemSpec, change: ProblemChange) -> ProblemSpec:
    """Apply the fields of the change that replace their declared value, where it has them."""
    if change.returns is not None:
        problem = replace(problem, returns=change.returns or None)
        _require_reachable(problem)
    if change.available is not None:
        problem = replace(problem, available=_available(problem, change.available))
    if change.known_beforehand is not None:
        problem = replace(problem, known_beforehand=_features(problem, change.known_beforehand))
    if change.removed_features is not None:
        problem = replace(problem, removed_features=_features(problem, change.removed_features))
    if change.costs is not None:
        problem = replace(problem, costs=_costs(problem, change.costs))
    return problem


def _costs(problem: ProblemSpec, stated: Mapping[str, float]) -> Costs:
    found: dict[int, float] = {}
    for label, cost in stated.items():
        if (action := problem.actions.require(label, "action")) in found:
            detail = Message("{option} lists {label!r} twice.", option=Option("costs"), label=label)
            raise Invalid("invalid_request", detail)
        found[action] = float(cost)
    return tuple(sorted((action, cost) for action, cost in found.items() if cost))


def cost_labels(problem: ProblemSpec) -> dict[str, float]:
    return {problem.actions[action]: cost for action, cost in problem.costs}


def about_costs(problem: ProblemSpec) -> str:
    """Say what the actions cost, and how that enters the figures."""
    costs = [f"{action!r} costs {cost:.15g}" for action, cost in cost_labels(problem).items()]
    shown, more = costs[:_COSTS_NAMED], len(costs[_COSTS_NAMED:])
    shown += [f"{more:,} more {'has a cost' if more == 1 else 'have costs'}"] * bool(more)
    listed = " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
    change = "subtracted from" if problem.goal == "max" else "added to"
    return f"Each time an action is taken, its cost is {change} the reward: {listed}."


def _features(problem: ProblemSpec, names: Iterable[str]) -> tuple[str, ...]:
    """Return the declared names of these features, in their declared order."""
    return tuple(problem.feature_names[k] for k in sorted(set(map(problem.feature_index, names))))


def _require_reachable(problem: ProblemSpec) -> None:
    low, high, horizon = problem.reward.low, problem.reward.high, problem.horizon
    least, most = min(low, horizon * low), max(high, horizon * high)
    if problem.returns and (problem.returns[0] > most or problem.returns[1] < least):
        raise Invalid(
            "invalid_returns",
            f"No episode can have such a return: with a horizon of {horizon} and a reward that is "
            f"{problem.reward}, it lies between {least:.15g} and {most:.15g}.",
        )


def _available(problem: ProblemSpec, stated: Mapping[str, Sequence[str]]) -> Available:
    found: dict[int, tuple[int, ...]] = {}
    for label, actions in stated.items():
        if (observation := problem.observations.require(label, "observation")) in found:
            detail = Message(
                "{option} lists {label!r} twice.", option=Option("available"), label=label
            )
            raise Invalid("invalid_request", detail)
        found[observation] = tuple(sorted({problem.actions.require(a, "action") for a in actions}))
    return tuple(sorted(found.items()))


def available_labels(problem: ProblemSpec) -> dict[str, list[str]]:
    return {
        problem.observations[o]: [problem.actions[a] for a in own] for o, own in problem.available
    }


def require_logs_available(
    problem: ProblemSpec, counts: Iterable[tuple[str, NDArray[np.void]]]
) -> None:
    """Refuse a problem in which a logged action is unavailable. `counts` are by dataset."""
    for name, own in counts:
        taken = own[~problem.shape.available[own["observation"], own["action"]]]
        if len(taken):
            observation, action = taken["observation"][0], taken["action"][0]
            detail = Message(
                "The dataset {name!r} took {action!r} at {observation!r}, so it exists there. List "
                "it in {option}, or withdraw those logs. An agent can retire it instead.",
                name=name,
                action=problem.actions[action],
                observation=problem.observations[observation],
                option=Option("available"),
            )
            raise Conflict("problem_conflict", detail)


def with_features(problem: ProblemSpec, stated: dict[str, FeatureKind]) -> ProblemSpec:
    """Append the features that the problem lacks."""
    kinds = dict(problem.features)
    for name, kind in stated.items():
        if kinds.setdefault(canonical(name), kind) != kind:
            detail = f"The feature {name!r} is a {kinds[canonical(name)]}, and that cannot change."
            raise Conflict("problem_conflict", detail)
    limits.require_within("The number of features", len(kinds), limits.FEATURES, "Use fewer.")
    for name in (name for name in kinds if folded(name) in map(folded, problem.metric_names)):
        detail = f"{name!r} is a metric, and so an outcome. A feature must be known beforehand."
        raise Invalid("invalid_feature", detail)
    require_column_names(kinds, problem.metric_names)
    return replace(problem, features=tuple(Feature(*each) for each in kinds.items()))


def with_metrics(problem: ProblemSpec, stated: Sequence[Metric]) -> ProblemSpec:
    """Append the metrics that the problem lacks, and widen the ranges of the others."""
    metrics = {metric.name: metric for metric in problem.metrics}
    for metric in stated:
        old = metrics.get(metric.name, metric)
        if (metric.goal, metric.default) != (old.goal, old.default):
            default = "no default" if old.default is None else f"the default {old.default:.15g}"
            raise Conflict(
                "problem_conflict",
                f"The metric {old.name!r} has the goal {old.goal!r} and {default}. What was "
                "measured depends on them, so declare a metric with another name.",
            )
        # A narrower range changes nothing, so that a program can be rerun after it was widened.
        metrics[old.name] = replace(
            old, low=min(old.low, metric.low), high=max(old.high, metric.high)
        )
    limits.require_within("The number of metrics", len(metrics), limits.METRICS, "Use fewer.")
    require_column_names(problem.feature_names, metrics)
    return replace(problem, metrics=tuple(metrics.values()))


def require_column_names(features: Iterable[str], metrics: Iterable[str] = ()) -> None:
    """Refuse names that could not each be a column of its own in a log and in an export."""
    seen: dict[str, str] = {}
    reserved = {"feature": RESERVED_COLUMNS, "metric": {*RESERVED_COLUMNS, *Field, "metrics"}}
    for kind, name in [*(("feature", n) for n in features), *(("metric", n) for n in metrics)]:
        # An export puts an apostrophe before a name that a spreadsheet would read as a formula.
        column = folded(name).removeprefix("'")
        reason = None
        if not column or len(name) > limits.LABEL_LENGTH or UNPRINTABLE.search(name):
            reason = f"a name is printable text of 1 to {limits.LABEL_LENGTH} characters"
        elif column in reserved[kind] or column.startswith(("features.", "metrics.")):
            reason = "in a log, a column of that name means something else. Rename the column"
        elif column in seen:
            reason = f"a log could not tell its column from that of the {seen[column]}"
        seen[column] = f"{kind} {name!r}"
        if reason:
            detail = f"A {kind} cannot be called {name[: limits.LABEL_LENGTH]!r}: {reason}."
            raise Invalid("invalid_feature" if kind == "feature" else "invalid_metric", detail)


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
    detail = f"There are no bounds of version {version}."
    reason = "Old bounds are kept only while a decision log refers to them."
    return NotFound("version_not_found", f"{detail} {reason}")


def require_room_for_datasets(count: int) -> None:
    remedy = "A dataset is one behaviour policy: merge those that are alike, or delete some."
    limits.require_within("The number of datasets", count, limits.DATASETS, remedy)


def require_unused(dataset: str, agents: Mapping[str, Collection[str]]) -> None:
    """Refuse to delete a dataset in use. `agents` maps each agent to the datasets it names."""
    if users := [agent for agent, named in agents.items() if dataset in named]:
        raise Conflict(
            "dataset_in_use",
            f"These agents name the dataset {dataset!r}: {', '.join(users[:10])}. "
            "Take it out of their settings first.",
        )
