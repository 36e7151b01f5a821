"""Bounds, the report and a policy's value, as they are answered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ctpsrl.domain.pagination import Page, PageRequest
from ctpsrl.domain.problem import Goal, ProblemSpec
from ctpsrl.inference.bounds import Evidence
from ctpsrl.reports.comparisons.records import NO_LEAD, Assumption, Comparison, Lead
from ctpsrl.reports.evaluation import PolicyValue, evaluate
from ctpsrl.reports.findings import Findings, ObservationReport
from ctpsrl.reports.pairs import RowBounds, describe_bounds
from ctpsrl.reports.summary import Summary

# The version of bounds that are not stored. Those that are count from 1.
UNSTORED = 0


@dataclass(frozen=True)
class Basis:
    """The version of the bounds behind an answer, and what it was computed from. `gamma` is one
    that the request tried. Such bounds are not stored, and their `version` is 0."""

    version: int
    datasets: list[str]
    confidence: float
    gamma: float | None


@dataclass(frozen=True)
class BoundsPage(Basis, Page[RowBounds]):
    items: list[RowBounds]


@dataclass(frozen=True)
class ReportPage(Basis, Page[ObservationReport]):
    """`goal` is `min` where lower is better. Figures are in the reward's own sign. `answer` is
    for people, and states the first of the `comparisons`, which were picked from the data."""

    items: list[ObservationReport]
    step: int
    summary: Summary
    advice: list[str]
    horizon: int
    goal: Goal
    answer: str
    comparisons: list[Comparison]
    assumptions: list[Assumption]
    warnings: list[str]


@dataclass(frozen=True)
class EvaluationPage(Basis, Page[PolicyValue]):
    items: list[PolicyValue]


@dataclass(frozen=True)
class CaseSegment:
    """The rule of the segment that a case falls in."""

    observation: str


@dataclass(frozen=True)
class CaseSegments:
    items: list[CaseSegment]


_BYTES_AN_INTERVAL, _BYTES_AN_ACTION = 80, 130


def bytes_of_actions(problem: ProblemSpec) -> int:
    """About, of an item that has some figures for each action."""
    return _BYTES_AN_ACTION * len(problem.actions) + problem.actions.bytes


@dataclass(frozen=True)
class VersionedBounds:
    problem: ProblemSpec
    evidence: Evidence
    basis: Basis

    def bounds_page(self, observations: Sequence[str], page: PageRequest) -> BoundsPage:
        chosen, shape = (
            np.asarray(self.problem.observations_among(observations)),
            self.problem.shape,
        )
        pairs = (chosen[:, None] * shape.actions + np.arange(shape.actions))[
            shape.available[chosen]
        ]
        places, cursor = page.of_slice(range(len(pairs)), self._bytes_of_a_pair())
        items = describe_bounds(self.problem, self.evidence, pairs[list(places)].tolist())
        return BoundsPage(items, cursor, **vars(self.basis))

    def _bytes_of_a_pair(self) -> float:
        """An interval for each reward, and for each next observation that has a bound."""
        problem, label = (
            self.problem,
            self.problem.observations.bytes / len(self.problem.observations),
        )
        lengths = (
            np.diff(each.lower.indptr).max(initial=0) for each in self.evidence.bounds.values()
        )
        intervals = len(problem.reward.values) + 2 + int(max(lengths))
        return intervals * (1 + len(self.evidence.datasets)) * (_BYTES_AN_INTERVAL + label)

    def findings(self, step: int, lead: Lead = NO_LEAD) -> Findings:
        return Findings(self.problem, self.evidence, self.problem.step_of(step), lead=lead)

    def report_page(
        self, findings: Findings, observations: Sequence[str], page: PageRequest
    ) -> ReportPage:
        shown, cursor = page.of_slice(findings.among(observations), bytes_of_actions(self.problem))
        return ReportPage(
            findings.items(shown),
            cursor,
            **vars(self.basis),
            step=findings.facts.step,
            summary=findings.summary,
            advice=findings.advice,
            horizon=self.problem.horizon,
            goal=self.problem.goal,
            **vars(findings.lead),
        )

    def evaluation_page(self, policy: Mapping[str, str], page: PageRequest) -> EvaluationPage:
        shown, cursor = page.of_slice(evaluate(self.problem, self.evidence, policy))
        return EvaluationPage(list(shown), cursor, **vars(self.basis))
