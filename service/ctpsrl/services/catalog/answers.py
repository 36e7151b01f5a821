"""What the logs tell: bounds, the report, and the value of a policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ctpsrl import report
from ctpsrl.causal.bounds import Evidence
from ctpsrl.errors import NotFound
from ctpsrl.problem import Definition
from ctpsrl.report import Findings, ObservationReport, PolicyValue, RowBounds, Summary
from ctpsrl.services.agents import labels
from ctpsrl.services.catalog.problems import problem_definition
from ctpsrl.services.context import Context
from ctpsrl.services.paging import Page, PageRequest
from ctpsrl.store import bounds as bounds_store


@dataclass(frozen=True)
class Selection:
    """Which datasets to hear (None for all), and how surely the bounds should hold."""

    datasets: Sequence[str] | None = None
    confidence: float = 0.95


@dataclass(frozen=True)
class Basis:
    """The version of the bounds behind an answer, and what it was computed from."""

    version: int
    datasets: list[str]
    confidence: float


@dataclass(frozen=True)
class BoundsPage(Basis, Page[RowBounds]):
    pass


@dataclass(frozen=True)
class ReportPage(Basis, Page[ObservationReport]):
    step: int
    summary: Summary
    advice: list[str]


@dataclass(frozen=True)
class EvaluationPage(Basis, Page[PolicyValue]):
    pass


@dataclass(frozen=True)
class Consulted:
    problem_id: int
    problem: Definition
    evidence: Evidence
    basis: Basis


def consult(context: Context, problem: str, selection: Selection) -> Consulted:
    shelf = context.library.shelf_named(problem)
    found = context.library.evidence(shelf, selection.datasets, selection.confidence)
    names = [dataset.name for dataset in found.evidence.datasets]
    basis = Basis(found.version, names, selection.confidence)
    return Consulted(shelf.problem_id, shelf.problem, found.evidence, basis)


def consult_version(context: Context, problem: str, version: int) -> Consulted:
    """Bounds as they were stored. The datasets behind them may have changed since."""
    head, definition = problem_definition(context, problem)
    with context.database.read() as connection:
        stored = bounds_store.find(connection, head.id, definition.shape, version=version)
    if stored is None:
        detail = f"There are no bounds of version {version}. Only those that agents used are kept."
        raise NotFound("version_not_found", detail)
    evidence = Evidence(definition.shape, (), stored.confidence, stored.bounds)
    basis = Basis(version, stored.dataset_names, stored.confidence)
    return Consulted(head.id, definition, evidence, basis)


def bounds_page(consulted: Consulted, observations: Sequence[str], page: PageRequest) -> BoundsPage:
    problem = consulted.problem
    chosen, actions = labels.observations_among(problem, observations), len(problem.actions)
    places, cursor = page.of_slice(range(len(chosen) * actions))
    rows = [chosen[place // actions] * actions + place % actions for place in places]
    items = report.describe_bounds(problem, consulted.evidence, rows)
    return BoundsPage(items, cursor, **vars(consulted.basis))


def findings_at(context: Context, consulted: Consulted, step: int) -> Findings:
    labels.step_of(consulted.problem, step)
    return context.findings.get_or_make(
        (consulted.problem_id, consulted.basis.version, step),
        lambda: Findings(consulted.problem, consulted.evidence, step),
    )


def report_page(
    context: Context,
    consulted: Consulted,
    step: int,
    observations: Sequence[str],
    page: PageRequest,
) -> ReportPage:
    shown, cursor = page.of_slice(labels.observations_among(consulted.problem, observations))
    found = findings_at(context, consulted, step)
    return ReportPage(
        found.items(shown),
        cursor,
        **vars(consulted.basis),
        step=step,
        summary=found.summary,
        advice=found.advice,
    )


def evaluation_page(
    consulted: Consulted, policy: Mapping[str, str], page: PageRequest
) -> EvaluationPage:
    shown, cursor = page.of_slice(report.evaluate(consulted.problem, consulted.evidence, policy))
    return EvaluationPage(list(shown), cursor, **vars(consulted.basis))
