"""The problem that logs go into: one proposed from them, or a stored one with their labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ctpsrl.domain.declaration import ProblemChange, constrained
from ctpsrl.domain.errors import Conflict, Invalid
from ctpsrl.domain.problem import Feature, Goal, ProblemSpec, Reward
from ctpsrl.ingest.importer.features import Offered, described
from ctpsrl.ingest.importer.proposal import look_alikes
from ctpsrl.ingest.importer.summary import direction
from ctpsrl.ingest.options import feature_option
from ctpsrl.ingest.validation_errors import listed

_GROUPS_SHOWN = 5


@dataclass(frozen=True)
class Stated:
    """What the user said of the problem. None leaves it to the logs, or as it is stored."""

    horizon: int | None = None
    reward: Reward | None = None
    goal: Goal | None = None
    features: Offered = field(default_factory=dict)
    returns: tuple[float, float] | tuple[()] | None = None
    available: Mapping[str, Sequence[str]] | None = None

    def constrain(self, problem: ProblemSpec) -> ProblemSpec:
        return constrained(problem, ProblemChange(returns=self.returns, available=self.available))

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
                f"In the problem {name!r}, {direction(problem.goal).lower()} That cannot change: "
                f"leave `goal={self.goal}` out, or name a new problem.",
            )


def refuse_look_alikes(before: ProblemSpec | None, after: ProblemSpec) -> None:
    """A label can never be removed, and an agent would serve a mistyped action."""
    known = (len(before.observations), len(before.actions)) if before else (0, 0)
    groups = [*look_alikes(after.observations, known[0]), *look_alikes(after.actions, known[1])]
    if groups:
        shown = "; ".join(map(listed, groups[:_GROUPS_SHOWN]))
        more = "; and more" * (len(groups) > _GROUPS_SHOWN)
        raise Invalid(
            "similar_labels",
            f"These labels look alike and would be kept apart: {shown}{more}. Spell each one way, "
            "or give `allow_similar_labels` if they do differ.",
        )


def remarks(before: ProblemSpec | None, after: ProblemSpec, stated: Stated) -> Iterator[str]:
    """What a user should know before the problem is created or extended, since that is for ever."""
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
                f"New features: {described(appended)}. Lines that are stored lack them, until "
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
        assumption += (
            " This is only what the logs happen to show. If rewards can go further, give "
            "`reward=MIN..MAX`."
        )
    yield assumption
    yield from _about_types(after.features, stated)
    if len(after.observations) == 1 and not after.features:
        yield (
            "With one observation, all cases are treated alike. To tell them apart, give "
            "`features=COLUMN,COLUMN`, or give `map=observation:COLUMN` now: stored lines cannot "
            "be split later."
        )


def _about_constraints(before: ProblemSpec | None, after: ProblemSpec) -> Iterator[str]:
    if after.returns and after.returns != (before and before.returns):
        least, most = after.returns
        yield f"The report will assume that episodes return between {least:.15g} and {most:.15g}."
    if after.available and after.available != (before and before.available):
        places = listed([after.observations[observation] for observation, _ in after.available], 5)
        yield f"Only the listed actions will be available at {places}, and all of them elsewhere."


def _about_types(new: Sequence[Feature], stated: Stated) -> Iterator[str]:
    if numbers := [name for name, kind in new if kind == "number" and not stated.features[name]]:
        yield (
            f"Taken to be numbers, which cannot change later: {listed(numbers, 8)}. If a column's "
            f"numbers are only codes, give {feature_option('COLUMN', 'category')}."
        )
