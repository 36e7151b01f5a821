"""The paginated responses for bounds, reports and policy values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ctpsrl.domain.pagination import Page, PageRequest
from ctpsrl.domain.problem import Goal, ProblemSpec
from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.episodes.placing import PlacedEpisodes
from ctpsrl.reports.comparisons.records import NO_LEAD, Assumption, Comparison, Lead
from ctpsrl.reports.evaluation import PolicyValue, evaluate
from ctpsrl.reports.facts import Facts
from ctpsrl.reports.findings import Findings, ObservationReport
from ctpsrl.reports.pairs import RowBounds, describe_bounds
from ctpsrl.reports.summary import Summary
from ctpsrl_client.display.naming import Naming

# The version of bounds that are not stored. Stored versions start at 1.
UNSTORED = 0


@dataclass(frozen=True)
class Basis:
    """The version of the bounds behind a response, and what they were computed from.

    If the request tried a `gamma`, the bounds are not stored and their `version` is 0. Values
    are net of `costs`, which are not part of a version.
    """

    version: int
    datasets: list[str]
    confidence: float
    gamma: float | None
    costs: dict[str, float]


@dataclass(frozen=True)
class BoundsPage(Basis, Page[RowBounds]):
    items: list[RowBounds]


@dataclass(frozen=True)
class ReportPage(Basis, Page[ObservationReport]):
    """A page of a report. Figures have the reward's own sign, whatever the `goal`.

    `answer` states the first of the `comparisons`, which were chosen from the data. `advice` has
    the two most important points, and `more_advice` the rest. `columns` and `short_names` are as
    in a comparison.
    """

    items: list[ObservationReport]
    step: int
    summary: Summary
    advice: list[str]
    more_advice: list[str]
    horizon: int
    goal: Goal
    answer: str
    comparisons: list[Comparison]
    assumptions: list[Assumption]
    warnings: list[str]
    columns: dict[str, str]
    short_names: dict[str, str]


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


_BYTES_PER_INTERVAL, _BYTES_PER_ACTION = 80, 130


def bytes_of_actions(problem: ProblemSpec) -> int:
    """Estimate the size of a response item that has a few figures for each action."""
    return _BYTES_PER_ACTION * len(problem.actions) + problem.actions.bytes


@dataclass(frozen=True)
class VersionedBounds:
    """A problem's bounds, from which pages of each kind are made.

    Above horizon 1, values also need the logs' `episodes`, if there are any.
    """

    problem: ProblemSpec
    evidence: Evidence
    basis: Basis
    episodes: PlacedEpisodes | None = field(default=None, kw_only=True)

    def bounds_page(self, observations: Sequence[str], page: PageRequest) -> BoundsPage:
        shape = self.problem.shape
        chosen = np.asarray(self.problem.observations_among(observations))
        pairs = chosen[:, None] * shape.actions + np.arange(shape.actions)
        pairs = pairs[shape.available[chosen]]
        places, cursor = page.of_slice(range(len(pairs)), self._bytes_per_pair())
        items = describe_bounds(self.problem, self.evidence, pairs[list(places)].tolist())
        return BoundsPage(items, cursor, **vars(self.basis))

    def _bytes_per_pair(self) -> float:
        """Estimate an item's size, from one interval for each reward and next observation."""
        problem, tables = self.problem, self.evidence.bounds.values()
        label = problem.observations.bytes / len(problem.observations)
        lengths = (np.diff(each.lower.indptr).max(initial=0) for each in tables)
        intervals = len(problem.reward.values) + 2 + int(max(lengths))
        return intervals * (1 + len(self.evidence.datasets)) * (_BYTES_PER_INTERVAL + label)

    def findings(self, step: int, lead: Lead = NO_LEAD, naming: Naming | None = None) -> Findings:
        step = self.problem.step_of(step)
        facts = Facts(self.problem, self.evidence, step, naming=naming or Naming())
        return Findings(replace(facts, episodes=self.episodes), lead)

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
            more_advice=findings.more_advice,
            horizon=self.problem.horizon,
            goal=self.problem.goal,
            **vars(findings.lead),
            columns=dict(findings.facts.naming.columns),
            short_names=dict(findings.facts.naming.short_names),
        )

    def evaluation_page(self, policy: Mapping[str, str], page: PageRequest) -> EvaluationPage:
        shown, cursor = page.of_slice(evaluate(self.problem, self.evidence, policy, self.episodes))
        return EvaluationPage(list(shown), cursor, **vars(self.basis))
