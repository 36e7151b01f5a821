"""Divide logs into segments, find a context's segment, and rank its actions for safe mode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from ctpsrl.agent.feature_values import Given, checked_features
from ctpsrl.agent.features import values_of
from ctpsrl.agent.logged_steps import StoredSteps, Uploaded
from ctpsrl.agent.safe_mode import worst_cases
from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Costs, ProblemSpec
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.rows import Categories, Column
from ctpsrl.inference.segments.partition import (
    Partition,
    group_by,
    learn_segments,
    profile_of,
    undivided,
    with_observations,
)
from ctpsrl.inference.segments.steps import SegmentedCounts
from ctpsrl.inference.segments.trees import Segmentation
from ctpsrl.inference.values import safe_ranking
from ctpsrl.jit import Flags, Floats, Integers
from ctpsrl.learners.base import Case
from ctpsrl.reports.pages import CaseSegment, CaseSegments
from ctpsrl_client.messages import Message, Operation, Option

_COSTS = TypeAdapter[Costs](Costs)

Values = Mapping[str, Any]
"""A case's validated features by name. A missing feature is absent or None."""


def features_named(problem: ProblemSpec, by: Sequence[str]) -> tuple[int, ...]:
    """Return the indices of the features in `by`, without repeats."""
    found = dict.fromkeys(map(problem.feature_index, by))
    for name in (problem.features[k].name for k in found if k not in problem.features_in_use):
        detail = Message(
            "The rows cannot be grouped by {name!r}, which is removed or may have been recorded "
            "after the action. To use it, list it in {known} and not in {removed}, {where}.",
            name=name,
            known=Option("known_beforehand"),
            removed=Option("removed_features"),
            where=Operation("declare_features"),
        )
        raise Invalid("feature_not_in_use", detail)
    what = Message("The number of features in {option}", option=Option("by"))
    limits.require_within(what, len(found), limits.BY, "Give fewer.")
    return tuple(found)


def divide(
    problem: ProblemSpec,
    datasets: Sequence[Dataset],
    stored: Mapping[str, Uploaded],
    by: Sequence[int] = (),
) -> Partition:
    """Group the logs by the features `by`. If `by` is empty, learn segments for horizon 1.

    If `stored` lacks a dataset's rows, as for an agent loaded from a file, each observation stays
    one segment.
    """
    rows = steps_of(problem, stored)
    if not problem.features:
        starts = {name: own.count_starts() for name, own in rows.items() if problem.horizon > 1}
        return replace(undivided(problem, datasets), starts=starts)
    if lacking := [dataset.name for dataset in datasets if dataset.name not in stored]:
        return replace(undivided(problem, datasets), without_rows=lacking)
    if by:
        return group_by(problem, datasets, rows, by)
    return learn_segments(problem, datasets, rows)


def division_of_episodes(
    problem: SegmentedProblem,
    datasets: Sequence[Dataset],
    counted: Mapping[str, SegmentedCounts],
    stored: Mapping[str, Uploaded],
) -> Partition:
    """Build the partition of a problem above horizon 1, whose segments are already known.

    `datasets` has the counts by observation label, and `counted` has them by segment.
    """
    declared, trees = problem.declared, problem.trees
    with_rows = [dataset for dataset in datasets if dataset.name in stored]
    profile = profile_of(declared, with_rows, steps_of(declared, stored))
    return Partition(
        with_observations(declared, problem.observations, trees.observations),
        trees.observations,
        [replace(dataset, counts=counted[dataset.name].counts) for dataset in datasets],
        trees,
        problem.segments.searched,
        round(sum(counted[dataset.name].set_aside for dataset in datasets)),
        without_rows=[dataset.name for dataset in datasets if dataset.name not in stored],
        starts={d.name: counted[d.name].starts_in(len(trees.observations)) for d in with_rows},
        profile=profile,
        searched_share=problem.segments.share,
    )


def steps_of(problem: ProblemSpec, stored: Mapping[str, Uploaded]) -> dict[str, StoredSteps]:
    return {name: StoredSteps(uploads, problem) for name, uploads in stored.items()}


def columns_of(problem: ProblemSpec, cases: Sequence[Values]) -> list[Column]:
    return [
        np.array([case.get(name) for case in cases], np.float64)
        if kind == "number"
        else Categories.of(case.get(name) for case in cases)
        for name, kind in problem.features
    ]


class CaseRequest(Protocol):
    @property
    def observation(self) -> str | None: ...
    @property
    def features(self) -> Given | None: ...


def place_cases(
    problem: ProblemSpec, partition: Partition, cases: Sequence[CaseRequest]
) -> CaseSegments:
    observations, values = [], []
    for index, case in enumerate(cases):
        try:
            observations.append(problem.observation_of(case.observation))
            values.append(checked_features(problem, case.features))
        except Invalid as fault:
            raise Invalid(fault.code, f"Item {index}: " + fault.detail) from None
    rules = partition.rules_of(
        problem, np.array(observations, np.int64), columns_of(problem, values)
    )
    return CaseSegments([CaseSegment(rule) for rule in rules])


@dataclass(frozen=True, eq=False)
class SafePolicy:
    """Safe mode's `rankings` (horizon x segments, actions), with the best worst case first.

    The worst cases are net of these `costs`. At horizon 1, `worst` has them (segments, actions)
    before costs. Earlier releases did not store those.
    """

    segments: Segmentation
    rankings: NDArray[np.uint16]
    costs: Costs = ()
    worst: Floats | None = None

    @classmethod
    def of(cls, learned: Partition, confidence: float) -> Self:
        """Rank the actions as the report does at the same confidence."""
        assert isinstance(learned.segments, Segmentation)
        evidence, shape, worst = learned.evidence(confidence), learned.problem.shape, None
        if shape.horizon == 1:
            worst = worst_cases(evidence) - shape.net_shifts
        rankings = np.concatenate(safe_ranking(evidence))
        return cls(learned.segments, rankings, learned.problem.costs, worst)

    def rank(self, problem: ProblemSpec, cases: Sequence[Case]) -> NDArray[np.uint16]:
        """Return rankings (cases, actions). Actions that were declared later come last.

        At an observation that was declared later, the actions keep their declared order.
        """
        known, segments = self._places(problem, cases)
        ranked = np.tile(np.arange(len(problem.actions), dtype=np.uint16), (len(cases), 1))
        ranked[known, : self.rankings.shape[1]] = self.rankings[segments]
        if self.worst is not None and self.costs != problem.costs:
            # New costs apply at once, while the actions are ranked again in the background.
            losses = -problem.shape.sign * np.take_along_axis(
                self.values(problem, cases), ranked, 1
            )
            return np.take_along_axis(ranked, losses.argsort(kind="stable"), 1)
        return ranked

    def values(self, problem: ProblemSpec, cases: Sequence[Case]) -> Floats:
        """At horizon 1, return the worst cases (cases, actions) net of the present costs."""
        worst = problem.reward.low if problem.goal == "max" else problem.reward.high
        values = np.full((len(cases), len(problem.actions)), worst, np.float64)
        if self.worst is not None:
            known, segments = self._places(problem, cases)
            values[known, : self.worst.shape[1]] = self.worst[segments]
        return values + problem.shape.net_shifts

    def _places(self, problem: ProblemSpec, cases: Sequence[Case]) -> tuple[Flags, Integers]:
        """Return which cases have a known observation, and the rows of `rankings` for those."""
        labels, steps = np.array([(case.observation, case.step) for case in cases], np.int64).T
        values = [values_of(case.features) for case in cases]
        known = labels < len(self.segments.trees)
        segments = self.segments.segment_of(labels * known, columns_of(problem, values))
        return known, (segments + steps * len(self.segments.observations))[known]

    def as_data(self) -> dict[str, Any]:
        trees, rankings = self.segments.as_data(), self.rankings.tolist()
        worst = None if self.worst is None else self.worst.tolist()
        return {"trees": trees, "rankings": rankings, "costs": self.costs, "worst": worst}

    @classmethod
    def of_data(cls, data: object, problem: ProblemSpec) -> Self:
        """Read the result of `as_data`. Raise ValueError if it does not fit the problem."""
        actions = len(problem.actions)
        match data:
            case {"trees": trees, "rankings": [list(first), *_] as rows, **rest}:
                segments, order = Segmentation.of_data(trees, problem), list(range(len(first)))
                fits = (
                    len(rows) == problem.horizon * len(segments.observations)
                    and len(order) <= actions
                )
                if fits and order and all(_is_ranking(row, order) for row in rows):
                    costs = _COSTS.validate_python(rest.get("costs", ()))
                    rankings, worst = np.array(rows, np.uint16), None
                    if rest.get("worst") is not None:
                        worst = np.asarray_chkfinite(rest["worst"], float).reshape(rankings.shape)
                    return cls(segments, rankings, costs, worst)
        raise ValueError("A safe policy needs a ranking of the actions for each segment.")


def _is_ranking(row: object, order: list[int]) -> bool:
    return isinstance(row, list) and all(type(a) is int for a in row) and sorted(row) == order
