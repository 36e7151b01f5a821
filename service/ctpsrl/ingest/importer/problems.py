"""Check and describe the problem that an import creates or extends."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ctpsrl.domain.declaration import ProblemChange, about_costs, constrained, with_metrics
from ctpsrl.domain.errors import Conflict, Invalid
from ctpsrl.domain.problem import Feature, Goal, Metric, ProblemSpec, Reward
from ctpsrl.ingest.importer.features import Offered, described
from ctpsrl.ingest.importer.metrics import about_metric
from ctpsrl.ingest.importer.proposal import look_alikes
from ctpsrl.ingest.uploads.summary import direction
from ctpsrl.ingest.validation_errors import listed
from ctpsrl_client.messages import Message, Option, give

_GROUPS_SHOWN = 5


@dataclass(frozen=True)
class Stated:
    """What the user stated about the problem. A field that is None is inferred or kept."""

    horizon: int | None = None
    reward: Reward | None = None
    goal: Goal | None = None
    features: Offered = field(default_factory=dict)
    returns: tuple[float, float] | tuple[()] | None = None
    available: Mapping[str, Sequence[str]] | None = None
    costs: Mapping[str, float] | None = None
    metrics: Sequence[Metric] = ()

    def constrain(self, problem: ProblemSpec) -> ProblemSpec:
        change = ProblemChange(returns=self.returns, available=self.available, costs=self.costs)
        return constrained(with_metrics(problem, self.metrics), change)

    def require_as_in(self, name: str, problem: ProblemSpec) -> None:
        if self.horizon not in (None, problem.horizon) or self.reward not in (None, problem.reward):
            raise Conflict(
                "problem_differs",
                f"The problem {name!r} has horizon {problem.horizon} and a reward that is "
                f"{problem.reward}, and neither can change. Leave those options out, or name a "
                "new problem.",
            )
        if self.goal not in (None, problem.goal):
            raise Conflict(
                "problem_differs",
                Message(
                    "In the problem {name!r}, {direction} That cannot change: leave {option} out, "
                    "or name a new problem.",
                    name=name,
                    direction=direction(problem.goal).lower(),
                    option=Option("goal", self.goal),
                ),
            )


def refuse_look_alikes(before: ProblemSpec | None, after: ProblemSpec) -> None:
    """Refuse likely typos. A label can never be removed, and an agent would serve it."""
    known = (len(before.observations), len(before.actions)) if before else (0, 0)
    groups = [*look_alikes(after.observations, known[0]), *look_alikes(after.actions, known[1])]
    if groups:
        shown = "; ".join(map(listed, groups[:_GROUPS_SHOWN]))
        raise Invalid(
            "similar_labels",
            Message(
                "These labels look alike and would be kept apart: {labels}. Spell each one way, or "
                "{fix} if they do differ.",
                labels=shown + "; and more" * (len(groups) > _GROUPS_SHOWN),
                fix=give("allow_similar_labels"),
            ),
        )


def remarks(before: ProblemSpec | None, after: ProblemSpec, stated: Stated) -> Iterator[str]:
    """Describe the permanent changes that the import makes to the problem."""
    yield from _about_constraints(before, after)
    if before is not None:
        for kind, old, new in (
            ("observations", before.observations, after.observations),
            ("actions", before.actions, after.actions),
        ):
            if added := new[len(old) :]:
                yield f"New {kind}: {listed(added)}."
        if appended := after.features[len(before.features) :]:
            yield (
                f"New features: {described(appended)}. Rows that are stored lack them, until "
                "their logs are imported again."
            )
            yield from _about_types(appended, stated)
        return
    assumption = (
        "The reward range is an assumption that the bounds rest on: they allow an action that was "
        f"not taken to have earned from {after.reward.low:.15g} to {after.reward.high:.15g}, "
        "and nothing beyond."
    )
    if stated.reward is None:
        assumption += Message(
            " This is only what the logs happen to show. If rewards can go further, {fix}.",
            code="assumed_reward_range",
            fix=give("reward", ...),
        )
    yield assumption
    yield from _about_types(after.features, stated)
    if len(after.observations) == 1 and not after.features:
        yield Message(
            "With one observation, all contexts are treated alike. To tell them apart, {features}, "
            "or {observation} now: stored rows cannot be split later.",
            code="one_observation",
            features=give("features", ..., ...),
            observation=give("map", "observation", ...),
        )


def _about_constraints(before: ProblemSpec | None, after: ProblemSpec) -> Iterator[str]:
    if after.returns and after.returns != (before and before.returns):
        least, most = after.returns
        yield f"The report will assume that episodes return between {least:.15g} and {most:.15g}."
    if after.available and after.available != (before and before.available):
        places = listed([after.observations[observation] for observation, _ in after.available], 5)
        yield f"Only the listed actions will be available at {places}, and all of them elsewhere."
    if after.costs != (before.costs if before else ()):
        yield about_costs(after) if after.costs else "No action will have a cost any more."
    for metric in after.metrics:
        if metric not in (before.metrics if before else ()):
            yield f"The metric {metric.name!r} is {about_metric(metric)}."


def about_absent_metrics(stated: Sequence[Metric], read: Collection[str]) -> Iterator[str]:
    """Warn of metrics that were declared with a log that lacks them, as a name may be mistyped."""
    if absent := [each.name for each in stated if each.name not in read]:
        yield (
            f"There is no column {listed(absent)} to read as a metric. Its value is unknown for "
            "these rows, even if it has a default."
        )


def _about_types(new: Sequence[Feature], stated: Stated) -> Iterator[str]:
    if numbers := [name for name, kind in new if kind == "number" and not stated.features[name]]:
        yield Message(
            "These features are taken to be numbers, which cannot change later: {names}. If a "
            "column's numbers are only codes, {fix}.",
            code="assumed_numbers",
            names=listed(numbers, 8),
            fix=give("features", "COLUMN:category"),
        )
