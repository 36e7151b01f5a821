"""What the logs tell: bounds, the report, and the value of a policy."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctpsrl.causal.bounds import Evidence
from ctpsrl.declaration import version_not_found
from ctpsrl.report.findings import Findings
from ctpsrl.report.pages import Basis, VersionedBounds
from ctpsrl.services.catalog.problems import problem_definition
from ctpsrl.services.context import Context
from ctpsrl.store import bounds as bounds_store


@dataclass(frozen=True)
class Selection:
    """Which datasets to use (None for all), and how surely the bounds should hold."""

    datasets: Sequence[str] | None = None
    confidence: float = 0.95


@dataclass(frozen=True)
class Consulted(VersionedBounds):
    problem_id: int


def consult(context: Context, problem: str, selection: Selection) -> Consulted:
    contents = context.catalog.contents_named(problem)
    found = context.catalog.evidence(contents, selection.datasets, selection.confidence)
    names = [dataset.name for dataset in found.evidence.datasets]
    basis = Basis(found.version, names, selection.confidence)
    return Consulted(contents.problem, found.evidence, basis, contents.problem_id)


def consult_version(context: Context, problem: str, version: int) -> Consulted:
    """Bounds as they were stored. The datasets behind them may have changed since."""
    head, definition = problem_definition(context, problem)
    with context.database.read() as connection:
        stored = bounds_store.find(connection, head.id, definition.shape, version=version)
    if stored is None:
        raise version_not_found(version)
    evidence = Evidence(definition.shape, (), stored.confidence, stored.bounds)
    basis = Basis(version, stored.dataset_names, stored.confidence)
    return Consulted(definition, evidence, basis, head.id)


def findings_at(context: Context, consulted: Consulted, step: int) -> Findings:
    key = consulted.problem_id, consulted.basis.version, step
    return context.findings.get_or_make(key, lambda: consulted.findings(step))
