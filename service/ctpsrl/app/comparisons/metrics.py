"""A view of a problem and its logs in which a metric takes the place of the reward.

Nothing about the view is stored. Its counts and audits are computed from the stored rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ctpsrl.agent.logged_steps import StoredSteps
from ctpsrl.app.catalog.cache import ProblemState
from ctpsrl.app.catalog.stored_rows import chunks_by_upload
from ctpsrl.app.context import Context
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.audit.examine import audit_log
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.step_counter import StepCounter
from ctpsrl.ingest.validation_errors import counted
from ctpsrl.reports.comparisons.data import ComparisonData, MeasuredMetric
from ctpsrl.reports.comparisons.records import Cause
from ctpsrl.reports.comparisons.statements import listed
from ctpsrl.storage.base import Storage
from ctpsrl.storage.records import DatasetRow
from ctpsrl_client.messages import Message, Option


@dataclass(frozen=True)
class _Measured:
    """A dataset in the view, with the numbers of decisions whose metric is `known` and not."""

    row: DatasetRow
    dataset: Dataset
    known: int
    unknown: int
    is_binary: bool
    has_totals: bool


class MetricAsReward:
    """The `state` of a problem whose reward is the metric `name`, for the chosen `datasets`.

    Raises:
        Invalid: If the metric is not declared, or none of those datasets measured it.
    """

    def __init__(
        self, context: Context, original: ProblemState, name: str, datasets: Sequence[str] | None
    ) -> None:
        index = original.problem.metric_index(name)
        problem, self._name = (
            original.problem.measuring(index),
            original.problem.metric_names[index],
        )
        chosen = [row for row, _ in original.chosen(datasets)]
        self._saved = [row.name for row in chosen if row.restored is not None]

        def measure(row: DatasetRow) -> _Measured:
            key = "metric", problem, row.state, row.erased_revision, row.audit
            work = partial(context.offload, _measure, context.storage, problem, row)
            found: _Measured = context.fits.get_or_make(key, work)
            return found

        # Above horizon 1, segments are learned from all the datasets, whichever are chosen.
        used = (
            [row for row, _ in original.datasets.values()] if problem.goes_by_segments else chosen
        )
        measured = {row.name: measure(row) for row in used if row.restored is None}
        self._chosen = [measured[row.name] for row in chosen if row.name in measured]
        self.datasets = None if datasets is None else [each.row.name for each in self._chosen]
        if not any(each.known for each in self._chosen):
            where = f" of {listed(datasets)}" if datasets else ""
            saved = " A saved agent has only the counts of its logs' rewards." * bool(self._saved)
            raise Invalid(
                "metric_not_measured",
                f"No logged row{where} has a value of the metric {self._name!r}.{saved} Upload the "
                "logs again with a column of that name.",
            )
        pairs = {name: (each.row, each.dataset) for name, each in measured.items()}
        self.state = ProblemState(
            original.problem_id, original.name, original.revision, problem, pairs
        )

    def describe(self, data: ComparisonData) -> ComparisonData:
        """Make a comparison's sentences name the metric, and say where it is unknown."""
        is_binary = all(each.is_binary for each in self._chosen)
        totals = frozenset(each.row.name for each in self._chosen if each.has_totals)
        return replace(
            data,
            metric=MeasuredMetric(self._name, is_binary, totals),
            columns={**data.columns, "reward": self._name},
            causes=[*data.causes, *self._causes()],
        )

    def _causes(self) -> Iterator[Cause]:
        if lacking := [each for each in self._chosen if each.unknown]:
            unknown = sum(each.unknown for each in lacking)
            known = sum(each.known for each in lacking)
            text = Message(
                "The metric {name!r} is unknown for {share} of the {decisions} in {datasets}, "
                "where the interval allows for any value. Upload those rows again with it"
                + ", or use {option} to leave them out" * (len(lacking) < len(self._chosen))
                + ".",
                name=self._name,
                share=f"{unknown:,}" if known else "all",
                decisions=counted(known + unknown, "decision"),
                datasets=listed([each.row.name for each in lacking]),
                option=Option("dataset"),
            )
            yield Cause("metric_unknown", text)
        if self._saved:
            reason = "because a saved agent has only the counts of the rewards"
            yield Cause("counts_only", f"This leaves out {listed(self._saved)}, {reason}.")
        for each in self._chosen:
            if each.row.sampling_rate < 1:
                yield Cause(
                    "sampled",
                    f"Only a random sample of {each.row.rows:,} rows of {each.row.name!r} is used, "
                    "because the others were uploaded as counts of their rewards.",
                )


def _measure(storage: Storage, problem: ProblemSpec, row: DatasetRow) -> _Measured:
    """Count a dataset's metric, and audit the dataset as if that were its reward."""
    steps, counter = (
        StoredSteps(chunks_by_upload(storage, row), problem),
        StepCounter(problem.reward),
    )
    size, unknown, is_binary, has_totals = 0.0, 0.0, True, False
    for batch in steps:
        size += batch.weights.sum()
        has_totals |= batch.reward_sums is not None
        for part in batch.split_totals(problem.reward):
            counter.add_batch(part)
            is_unknown = np.isnan(part.rewards)
            unknown += part.weights[is_unknown].sum()
            is_whole = np.allclose(part.weights, np.rint(part.weights), rtol=0)
            is_binary &= is_whole and bool(np.isin(part.rewards[~is_unknown], (0, 1)).all())
    counts = counter.counts()
    dataset = Dataset(row.name, counts, row.confounded, row.gamma)
    if row.sampling_rate < 1:
        row = replace(row, rows=round(size))
    if row.audit and not row.confounded and size:
        batches = steps if problem.features or row.audit.has_ids_or_times else None
        audit, effective = audit_log(problem, dataset, batches)
        # Whether a feature came after the action does not depend on the outcome.
        row = replace(row, audit=replace(audit, findings=row.audit.findings))
        if effective is not None:
            dataset = replace(dataset, counts=effective, design=audit.design, logged=counts)
    dataset = replace(dataset, warnings=row.warnings(problem), notes=row.applied_audit.notes)
    return _Measured(row, dataset, round(size - unknown), round(unknown), is_binary, has_totals)
