"""What the logs tell: bounds, the report, and the value of a policy."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.agent.segments import place_cases
from ctpsrl.app.catalog.cache import Contents
from ctpsrl.app.catalog.problems import problem_definition
from ctpsrl.app.catalog.segments import division_of
from ctpsrl.app.context import Context
from ctpsrl.domain.declaration import version_not_found
from ctpsrl.domain.problem import Reward
from ctpsrl.domain.requests import CaseIn, SideGiven
from ctpsrl.inference.bounds import Dataset, Evidence
from ctpsrl.inference.counts import Counts
from ctpsrl.reports.build import findings_of
from ctpsrl.reports.comparisons import compare as answering
from ctpsrl.reports.comparisons.records import Comparison
from ctpsrl.reports.comparisons.requests import ComparisonOptions
from ctpsrl.reports.comparisons.subject import ComparisonData, live_outcomes
from ctpsrl.reports.findings import Findings
from ctpsrl.reports.pages import UNSTORED, Basis, CaseSegments, VersionedBounds
from ctpsrl.storage.sql import bounds as bounds_store
from ctpsrl.storage.sql import experience


@dataclass(frozen=True)
class Selection:
    """Which datasets to use (None for all), how surely the bounds should hold, and a `gamma` to
    try on the confounded ones."""

    datasets: Sequence[str] | None = None
    confidence: float = 0.95
    gamma: float | None = None

    def terms(self, sequential: bool = False) -> ComparisonOptions:
        return ComparisonOptions(self.confidence, self.gamma, sequential)


@dataclass(frozen=True)
class Consulted(VersionedBounds):
    """Within a problem, equal `key`s mean equal bounds."""

    problem_id: int
    key: Hashable


def consult(context: Context, problem: str, selection: Selection) -> Consulted:
    return _consulted(context, context.catalog.contents_named(problem), selection)


def _consulted(context: Context, contents: Contents, selection: Selection) -> Consulted:
    contents = context.catalog.by_segment(contents)
    names, confidence, gamma = selection.datasets, selection.confidence, selection.gamma
    if gamma is None:
        found = context.catalog.evidence(contents, names, confidence)
        version, evidence = found.version, found.evidence
    else:
        version, evidence = (
            UNSTORED,
            context.catalog.evidence_at(contents, names, confidence, gamma),
        )
    basis = Basis(version, [dataset.name for dataset in evidence.datasets], confidence, gamma)
    key = version if gamma is None else (contents.fingerprint(names, confidence), gamma)
    return Consulted(contents.problem, evidence, basis, contents.problem_id, key)


def consult_version(context: Context, problem: str, version: int) -> Consulted:
    """Bounds as they were stored. The datasets behind them may have changed since."""
    head, definition = problem_definition(context, problem)
    with context.database.read() as connection:
        segments, ends = bounds_store.terms(connection, head.id, version)
        reward = Reward(tuple(ends), is_range=True) if ends else definition.stored_reward
        definition = SegmentedProblem.of_data(replace(definition, reward=reward), segments)
        stored = bounds_store.find(connection, head.id, definition.shape, version=version)
    if stored is None:
        raise version_not_found(version)
    evidence = Evidence(definition.shape, (), stored.confidence, stored.bounds)
    basis = Basis(version, stored.dataset_names, stored.confidence, None)
    return Consulted(definition, evidence, basis, head.id, version)


def findings_at(context: Context, consulted: Consulted, step: int) -> Findings:
    key = consulted.problem_id, consulted.key, step
    return context.findings.get_or_make(key, lambda: consulted.findings(step))


def report(
    context: Context, problem: str, selection: Selection, step: int, by: Sequence[str]
) -> tuple[Consulted, Findings]:
    """By observation or, where the problem has features, by segment."""
    contents = context.catalog.contents_named(problem)
    contents.problem.step_of(step)
    contents, division = division_of(context, contents, selection.datasets, by)
    consulted, terms = _consulted(context, contents, selection), selection.terms()

    def make() -> Findings:
        subject = ComparisonData(contents.problem, _datasets(contents, selection), division)
        return findings_of(subject, consulted, terms, step)

    return consulted, context.findings.get_or_make((division, terms, step), make)


def compare(
    context: Context,
    problem: str,
    policy: SideGiven,
    against: SideGiven,
    selection: Selection,
    observations: Sequence[str] = (),
    by: Sequence[str] = (),
    sequential: bool = False,
) -> Comparison:
    contents = context.catalog.contents_named(problem)
    contents, division = division_of(context, contents, selection.datasets, by)
    live = live_outcomes(contents.problem, _live_counts(context, contents))
    subject = ComparisonData(contents.problem, _datasets(contents, selection), division, live)
    return answering.compare(subject, policy, against, selection.terms(sequential), observations)


def _datasets(contents: Contents, selection: Selection) -> list[Dataset]:
    return [dataset for _, dataset in contents.chosen(selection.datasets)]


def _live_counts(context: Context, contents: Contents) -> list[Counts]:
    with context.database.read() as connection:
        return [experience.rewards_of_problem(connection, contents.problem_id, contents.problem)]


def segments_of(
    context: Context,
    problem: str,
    datasets: Sequence[str] | None,
    by: Sequence[str],
    cases: Sequence[CaseIn],
) -> CaseSegments:
    contents, division = division_of(context, context.catalog.contents_named(problem), datasets, by)
    return place_cases(contents.problem, division, cases)
