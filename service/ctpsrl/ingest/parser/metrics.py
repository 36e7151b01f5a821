"""Parse the columns of metrics, and check them against the problem's declaration."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import REWARD_TOLERANCE, Metric
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.options import Field
from ctpsrl.ingest.parser.cells import Batch
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.rewards import Numbers
from ctpsrl.ingest.parser.rows import Rows
from ctpsrl.ingest.parser.values import Decimals
from ctpsrl.ingest.stored.chunks import metric_column, with_nulls
from ctpsrl.ingest.validation_errors import Faults, Rule, shown, shown_file
from ctpsrl_client.messages import Message, Operation

OUT_OF_RANGE = "metric_out_of_range"
WIDEN = Message("Correct it, or widen the metric's range {how}.", how=Operation("declare_metrics"))


class MetricReader:
    """Parse the metrics of one pass over a log. Call `finish` after the last batch.

    A metric is given as the row's reward is: for each of its decisions, or as their total.
    """

    def __init__(self, layout: Layout) -> None:
        require_in_all_parts(layout.source, layout.metrics)
        self._metrics, self._is_export = list(layout.metrics), layout.is_export
        self._has_only_totals = layout.indices.keys() & {Field.REWARD, Field.REWARD_SUM} == {
            Field.REWARD_SUM
        }
        mark = layout.source.decimal_mark
        self._decimals = [Decimals(mark, are_totals=self._has_only_totals) for _ in self._metrics]

    def read(self, batch: Batch, rows: Rows, faults: Faults) -> Rows:
        is_total = ~np.isnan(rows.reward_sum)
        sizes = np.where(is_total | self._has_only_totals, rows.count, 1.0)
        # Rows outside a sample have lost their metrics, and only its reward marks a stored total.
        is_lost = (rows.row_sampling_rate == 0) | ((sizes != 1) & ~is_total)
        columns = {}
        for index, cells in batch.metrics.items():
            metric = self._metrics[index]
            numbers = cells.spread(self._decimals[index].read(cells, faults))
            slack = REWARD_TOLERANCE * np.maximum(sizes, 1) + 1e-12 * np.abs(numbers)
            is_bad = (numbers < sizes * metric.low - slack) | (
                numbers > sizes * metric.high + slack
            )
            for complaint, chosen in (
                (f"is not {metric.range}", sizes == 1),
                (f"is not a total of the row's count of values, each {metric.range}", sizes != 1),
            ):
                cells.report_records(faults, Rule(OUT_OF_RANGE, complaint, WIDEN), is_bad & chosen)
            # An export has its defaults filled in, so what is empty there is unknown.
            if metric.default is not None and not self._is_export:
                numbers = np.where(np.isnan(numbers), sizes * metric.default, numbers)
            columns[index] = np.where(is_lost, np.nan, numbers)
        return with_metrics(rows, columns)

    def finish(self, faults: Faults) -> None:
        for each in self._decimals:
            each.finish(faults)


def with_metrics(rows: Rows, columns: Mapping[int, Numbers]) -> Rows:
    """Add metrics to rows, given their values by index."""
    arrays = {}
    if rows.has("metrics"):
        arrays = dict(zip(rows.metrics.type.names, rows.metrics.flatten(), strict=True))
    for index, numbers in columns.items():
        arrays[metric_column(index)] = with_nulls(numbers, np.isnan(numbers), pa.float64())
    return replace(rows, metrics=pa.StructArray.from_arrays([*arrays.values()], [*arrays]))


def require_in_all_parts(source: Source, metrics: Mapping[Metric, tuple[int, ...]]) -> None:
    """Refuse a log if some of its files lack a metric, whose rows would get its default."""
    for metric, columns in metrics.items():
        if columns and metric.default is not None and (lacking := source.parts_without(columns)):
            raise Invalid(
                "unrelated_files",
                f"{shown_file(lacking[0])} has no column {shown(metric.name)}, which other files "
                f"of the log have. If the metric was {metric.default:.15g} throughout that file, "
                "add the column. If it was not measured, upload such files as a log of their own.",
            )
