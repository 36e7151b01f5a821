"""Analyse the logs: bounds, reports, comparisons, segments and the value of a policy."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.agent.segments import place_cases
from ctpsrl.app.catalog.audits import audited_state
from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.catalog.fits import episodes_of, fits_of
from ctpsrl.app.catalog.segments import partition_of
from ctpsrl.app.catalog.upload_causes import doubts_of_uploads, recent_decisions
from ctpsrl.app.context import Context
from ctpsrl.domain.comparison_requests import EvaluationIn
from ctpsrl.domain.declaration import cost_labels, version_not_found
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.live_requests import CaseIn
from ctpsrl.domain.pagination import PageRequest
from ctpsrl.domain.problem import Reward
from ctpsrl.domain.queries import (
    BoundsQuery,
    ReportQuery,
    SegmentsQuery,
    Selection,
)
from ctpsrl.inference.bounds import Dataset, Evidence, bounds_of_cells
from ctpsrl.inference.segments.partition import Partition
from ctpsrl.reports.build import findings_of
from ctpsrl.reports.comparisons.data import ComparisonData
from ctpsrl.reports.comparisons.requests import ComparisonOptions
from ctpsrl.reports.findings import Findings
from ctpsrl.reports.pages import (
    UNSTORED,
    Basis,
    BoundsPage,
    CaseSegments,
    EvaluationPage,
    ReportPage,
    VersionedBounds,
)

_UPLOADS_FOR_NAMES = 20


@dataclass(frozen=True)
class SelectedBounds(VersionedBounds):
    """Bounds with a `key` that is equal only for the same bounds, problem and costs."""

    key: Hashable


def select_bounds(context: Context, problem: str, selection: Selection) -> SelectedBounds:
    """Return the present bounds from the selected datasets."""
    return _select(context, audited_state(context, problem), selection)


def select_for_values(context: Context, problem: str, selection: Selection) -> SelectedBounds:
    """Return the present bounds with the logs' episodes, as the value of a whole episode needs."""
    state = audited_state(context, problem)
    bounds, names = _select(context, state, selection), selection.datasets
    if state.problem.horizon == 1:
        return bounds
    episodes = episodes_of(context, state, names, partition_of(context, state, names, None))
    return replace(bounds, episodes=episodes)


def _select(context: Context, state: ProblemState, selection: Selection) -> SelectedBounds:
    catalog = context.catalog
    state = catalog.by_segment(state)
    names, confidence, gamma = selection.datasets, selection.confidence, selection.gamma
    if gamma is None:
        found = catalog.evidence(state, names, confidence)
        version, evidence = found.version, found.evidence
    else:
        version, evidence = UNSTORED, catalog.evidence_at(state, names, confidence, gamma)
    used = [dataset.name for dataset in evidence.datasets]
    basis = Basis(version, used, confidence, gamma, cost_labels(state.problem))
    key = version if gamma is None else (state.fingerprint(names, confidence), gamma)
    return SelectedBounds(
        state.problem, evidence, basis, (state.problem_id, key, *state.problem.costs)
    )


def _stored_version(context: Context, problem: str, version: int) -> SelectedBounds:
    """Return bounds as they were stored, without the datasets and costs, which can change."""
    with context.storage.read() as tx:
        row = tx.problems.require(problem)
        spec = context.catalog.problem(tx, row.id, row.revision)
        if (record := tx.bounds.get(row.id, version)) is None:
            raise version_not_found(version)
    widened = record.reward_range
    reward = Reward(tuple(widened), is_range=True) if widened else spec.stored_reward
    spec = SegmentedProblem.of_data(replace(spec, reward=reward, costs=()), record.segments)
    bounds = bounds_of_cells(spec.shape, *record.cells)
    evidence = Evidence(spec.shape, (), record.confidence, bounds)
    basis = Basis(version, record.dataset_names, record.confidence, None, {})
    return SelectedBounds(spec, evidence, basis, (row.id, version))


def get_bounds(
    context: Context, problem: str, query: BoundsQuery, page: PageRequest
) -> tuple[BoundsPage, Hashable]:
    """Return a page of bounds, and a key that is equal for pages that belong together."""
    if query.version is None:
        bounds = select_bounds(context, problem, query)
    elif query.model_fields_set & Selection.model_fields.keys():
        detail = "A stored version has its own datasets, confidence and gamma. Leave those out."
        raise Invalid("invalid_request", detail)
    else:
        bounds = _stored_version(context, problem, query.version)
    return bounds.bounds_page(query.observations or (), page), bounds.key


def evaluate_policy(
    context: Context, problem: str, body: EvaluationIn, query: Selection, page: PageRequest
) -> tuple[EvaluationPage, Hashable]:
    """Return a page of intervals for a policy's value, and a key as `get_bounds` does."""
    bounds = select_for_values(context, problem, query)
    return bounds.evaluation_page(body.policy, page), bounds.key


def findings_at(context: Context, bounds: SelectedBounds, step: int) -> Findings:
    """Return what the bounds decide at one step, without a report's comparisons."""
    return context.findings.get_or_make((bounds.key, step), lambda: bounds.findings(step))


def report_findings(
    context: Context, problem: str, query: ReportQuery
) -> tuple[SelectedBounds, Findings]:
    """Return the content of a report: by observation or, with features, by segment."""
    state = audited_state(context, problem)
    step = state.problem.step_of(query.step)
    partition = partition_of(context, state, query.datasets, query.by)
    bounds = _select(context, state, query)
    options = ComparisonOptions(query.confidence, query.gamma)

    def make() -> Findings:
        data = comparison_data(context, state, query, partition)
        return findings_of(data, bounds, options, step)

    return bounds, context.findings.get_or_make((partition, options, step), make)


def get_report(
    context: Context, problem: str, query: ReportQuery, page: PageRequest
) -> tuple[ReportPage, Hashable]:
    """Return a page of the report, and a key as `get_bounds` does."""
    bounds, findings = report_findings(context, problem, query)
    return bounds.report_page(findings, query.observations or (), page), bounds.key


def comparison_data(
    context: Context,
    state: ProblemState,
    selection: Selection,
    partition: Partition,
    needs_rows: bool = False,
    observations: Sequence[str] = (),
) -> ComparisonData:
    chosen = state.chosen(selection.datasets)
    with context.storage.read() as tx:
        uploads = tx.uploads.latest(state.problem_id, _UPLOADS_FOR_NAMES)
        causes, untimed = doubts_of_uploads(tx, uploads, [row for row, _ in chosen])
    causes += recent_decisions(state.problem.shape, chosen)
    mappings = [upload.options.get("mapping", {}) for upload in uploads]
    # A column's name is used only if these uploads all read the field from that one column.
    columns = {
        field: names[0]
        for field, names in next(iter(mappings), {}).items()
        if len(names) == 1 and all(each.get(field) == names for each in mappings)
    }

    def doubted(datasets: Iterable[Dataset]) -> list[Dataset]:
        return [replace(d, confounded=True) if d.name in untimed else d for d in datasets]

    episodes = episodes_of(context, state, selection.datasets, partition)
    datasets = doubted(dataset for _, dataset in chosen)
    partition = replace(partition, datasets=doubted(partition.datasets)) if untimed else partition
    fits = fits_of(context, state, selection.datasets, needs_rows, observations)
    return ComparisonData(
        state.problem,
        datasets,
        partition,
        fits=fits,
        episodes=episodes,
        columns=columns,
        suspects=state.suspects,
        causes=causes,
    )


def find_segments(
    context: Context, problem: str, cases: Sequence[CaseIn], query: SegmentsQuery
) -> CaseSegments:
    """Return the segment that each context falls in."""
    state = audited_state(context, problem)
    return place_cases(state.problem, partition_of(context, state, query.datasets, query.by), cases)
