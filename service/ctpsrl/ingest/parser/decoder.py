"""Decode the text of each field into validated rows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Labels, ProblemSpec
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser import times, values
from ctpsrl.ingest.parser.cells import Batch, Cells
from ctpsrl.ingest.parser.datasets import Datasets
from ctpsrl.ingest.parser.features import FeatureReader
from ctpsrl.ingest.parser.identities import CLUSTER_BITS, cluster_codes
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.metrics import MetricReader
from ctpsrl.ingest.parser.propensities import read_propensities
from ctpsrl.ingest.parser.rewards import RewardReader
from ctpsrl.ingest.parser.rows import NO_CLUSTER, NO_TIME, Rows
from ctpsrl.ingest.parser.sampling_rates import read_sampling_rates
from ctpsrl.ingest.parser.values import EMPTY, UNDECLARED
from ctpsrl.ingest.stored.chunks import with_nulls
from ctpsrl.ingest.validation_errors import VALUES_KEPT, Faults, Rule, listed, shown
from ctpsrl_client.fields import CANDIDATE_PREFIX, candidate_name
from ctpsrl_client.messages import Message, Option, give

_SPELLINGS_KEPT = 5
_LARGE_FLOAT = r"^-?[0-9](\.[0-9]+)?[eE]\+[1-9][0-9]$"
SKIP = give("empty_labels", "skip")

_NO_LABEL = Rule(
    "empty_label",
    "is not a label",
    Message("Fill it in or, to skip such rows and rows of totals, {fix}.", fix=SKIP),
)
_NEGATIVE = Rule("negative", "is negative", "Correct it.")
_COUNTED_EPISODE = Rule(
    "count_with_episode",
    "is a count on a row of an episode",
    Message(
        "Leave the episode out of grouped rows or, to ignore the column, {fix}.",
        fix=give("map", Field.COUNT),
    ),
)
_LONG_ID = Rule(
    "episode_too_long", f"is over the limit of {limits.LABEL_LENGTH} characters", "Shorten it."
)
_ROUNDED_ID = Rule(
    "rounded_id",
    "is an id that was held as a float, and has lost its last digits",
    "Export the column again, as text or as whole numbers.",
)


class UnusableTimeError(Exception):
    """An unmapped column that is called `time` has values that are not times."""


class Decoder:
    """An iterable that reads the log once, and then raises an error that lists any bad values."""

    def __init__(self, layout: Layout, problem: ProblemSpec, options: ReadOptions) -> None:
        self.layout = layout
        self._source = layout.source
        self.problem = problem
        self._skips_empty = options.skip_empty_labels
        self._observation = cache(partial(values.label_index, problem.observations))
        self._action = cache(partial(values.label_index, problem.actions))
        self.datasets = Datasets(options.dataset)
        self.empty_counts = 0
        # Labels such as NULL that were taken to be empty.
        self.skipped_labels: set[str] = set()
        _require_usable_candidates(layout, problem)
        if options.dataset is None and Field.DATASET not in layout.indices:
            raise Invalid(
                "missing_dataset",
                Message(
                    "The log needs a dataset, which names the policy that chose its actions: "
                    "{fix}, or add a 'dataset' column.",
                    fix=give("dataset", ...),
                ),
            )

    def __iter__(self) -> Iterator[Rows]:
        faults, self.empty_counts = Faults(), 0
        rewards = RewardReader(self.problem.reward, self._source.decimal_mark)
        features = FeatureReader(self.problem.features, self._source.decimal_mark)
        propensities = values.Decimals(self._source.decimal_mark)
        rates = values.Decimals(self._source.decimal_mark)
        metrics = MetricReader(self.layout)
        for batch in self.layout.reader:
            rows = self._decode(batch, rewards, faults)
            if cells := batch.fields.get(Field.PROPENSITY):
                rows = replace(rows, propensity=read_propensities(cells, propensities, faults))
            if cells := batch.fields.get(Field.ROW_SAMPLING_RATE):
                rows = replace(rows, row_sampling_rate=read_sampling_rates(cells, rates, faults))
            if batch.features:
                rows = replace(rows, features=features.read(batch, faults))
            if batch.candidates:
                rows = replace(rows, candidates=self._candidates(batch, rows, faults))
            if batch.metrics:
                rows = metrics.read(batch, rows, faults)
            if not faults:
                yield rows
            elif faults.overflowed:
                break
        rewards.finish(faults)
        propensities.finish(faults)
        rates.finish(faults)
        features.finish(faults)
        metrics.finish(faults)
        self.refuse(faults)

    def refuse(self, faults: Faults) -> None:
        if faults:
            raise faults.refusal(self._source.locate, self._source.unit)

    def _decode(self, batch: Batch, rewards: RewardReader, faults: Faults) -> Rows:
        readers: dict[Field, Callable[[Cells, Faults], Any]] = {
            Field.DATASET: self.datasets.read,
            Field.EPISODE: _ids,
            Field.UNIT: _ids,
            Field.CLUSTER: self._clusters,
            Field.TOO_RECENT: values.read_flags,
            Field.STEP: self._steps,
            Field.EPISODE_POSITION: self._amounts,
            Field.TERMINATED: values.read_flags,
            Field.TRUNCATED: values.read_flags,
            Field.COUNT: self._amounts,
        }
        given = batch.fields
        columns: dict[str, Any] = self._labels(batch, faults)
        columns |= {f.value: read(given[f], faults) for f, read in readers.items() if f in given}
        counts = columns.get(Field.COUNT)
        if not given.keys().isdisjoint((Field.REWARD, Field.REWARD_SUM)):
            columns |= rewards.read(batch, counts, faults)
        if counts is not None:
            self.empty_counts += int(np.isnan(counts).sum())
            columns[Field.COUNT] = np.where(counts >= 0, counts, 1.0)
        if self.layout.time_column:
            columns[Field.TIME] = times.ranks(batch.times[Field.TIME])
        if self.layout.stored_time:
            columns["seconds"] = times.seconds(batch.times[Field.TIME])
        if self.layout.reward_time:
            columns[Field.REWARD_TIME] = arrived = times.seconds(batch.times[Field.REWARD_TIME])
            if not self.layout.guesses_reward_time:
                times.require_times(given[Field.REWARD_TIME], arrived, faults)
        if batch.probes is not None:
            columns["probes"] = batch.probes
        rows = Rows.of(batch.records, **columns)
        if Field.EPISODE in given and counts is not None:
            grouped = rows.in_episode & (rows.count != 1)
            given[Field.COUNT].report_records(faults, _COUNTED_EPISODE, grouped)
        if self.layout.orders_by_time or (self.layout.stored_time and self.layout.maps_time):
            self._require_times(given[Field.TIME], rows, faults)
        if cells := given.get(Field.NEXT_OBSERVATION):
            return replace(rows, next_observation=self._next(cells, rows.terminated, faults))
        return rows

    def _labels(self, batch: Batch, faults: Faults) -> dict[str, NDArray[np.int16]]:
        """Decode the labels. A row with an empty label is not checked for other errors."""
        fields = [field for field in (Field.OBSERVATION, Field.ACTION) if field in batch.fields]
        indices = {field: self._label_indices(field, batch.fields[field]) for field in fields}
        labels = {field.value: batch.fields[field].spread(indices[field]) for field in fields}
        if any((each == EMPTY).any() for each in indices.values()):
            for field in () if self._skips_empty else fields:
                batch.fields[field].report(faults, _NO_LABEL, indices[field] == EMPTY)
            batch.skip_validation(np.any([each == EMPTY for each in labels.values()], axis=0))
        for field in fields:
            cells, undeclared = batch.fields[field], indices[field] == UNDECLARED
            if undeclared.any():
                known = getattr(self.problem, f"{field}s")
                rule, missing = _undeclared_label_rule(field, known), _seem_missing(cells)
                cells.report(faults, rule, undeclared & ~missing)
                remedy = (
                    Message("If it stands for a missing value, {fix}. ", fix=SKIP) + rule.remedy
                )
                cells.report(faults, replace(rule, remedy=remedy), undeclared & missing)
        if self.problem.available:
            self._require_available(batch.fields[Field.ACTION], labels, faults)
        return labels

    def _candidates(self, batch: Batch, rows: Rows, faults: Faults) -> pa.StructArray:
        rule, columns = _undeclared_label_rule("action", self.problem.actions), {}
        for cells in batch.candidates:
            indices = cells.map_distinct(self._action, np.int16)
            cells.report(faults, rule, (indices == UNDECLARED) & ~_seem_missing(cells))
            picks = cells.spread(indices)
            if self.problem.available:
                labels = {"observation": rows.observation, "action": picks}
                self._require_available(cells, labels, faults)
            name = CANDIDATE_PREFIX + candidate_name(cells.column)
            columns[name] = with_nulls(picks, picks < 0, pa.int32())
        return pa.StructArray.from_arrays([*columns.values()], [*columns])

    def _require_available(
        self, cells: Cells, labels: dict[str, NDArray[np.int16]], faults: Faults
    ) -> None:
        actions = labels[Field.ACTION]
        observations = labels.get(Field.OBSERVATION, np.zeros_like(actions))
        lacking = ~self.problem.shape.available[observations.clip(0), actions.clip(0)]
        lacking &= (observations >= 0) & (actions >= 0)
        for observation in np.unique(observations[lacking])[: VALUES_KEPT + 1].tolist():
            rule = Rule(
                "unavailable_action",
                f"is not available at {shown(self.problem.observations[observation])}",
                Message("Correct it, or list it there in {option}.", option=Option("available")),
            )
            cells.report_records(faults, rule, lacking & (observations == observation))

    def _label_indices(self, field: Field, cells: Cells) -> NDArray[np.int16]:
        indices = cells.map_distinct(
            self._action if field == Field.ACTION else self._observation, np.int16
        )
        if field == Field.OBSERVATION and len(self.problem.observations) == 1:
            indices[indices == EMPTY] = 0
        if self._skips_empty and (undeclared := indices == UNDECLARED).any():
            missing = undeclared & _seem_missing(cells)
            indices[missing] = EMPTY
            texts = cells.distinct.filter(pa.array(missing))[:_SPELLINGS_KEPT].to_pylist()
            self.skipped_labels.update(map(values.label_text, texts))
        return indices

    def _next(
        self, cells: Cells, terminated: NDArray[np.bool_], faults: Faults
    ) -> NDArray[np.int16]:
        indices = cells.map_distinct(self._observation, np.int16)
        undeclared = indices == UNDECLARED
        if undeclared.any() and self.problem.horizon > 1:
            undeclared &= ~cells.map_distinct(values.is_missing, np.bool_)
            rule = _undeclared_label_rule("observation", self.problem.observations)
            cells.report_records(faults, rule, cells.spread(undeclared) & ~terminated)
        return cells.spread(np.maximum(indices, EMPTY))

    def _require_times(self, cells: Cells, rows: Rows, faults: Faults) -> None:
        """Require a time where it orders an episode. Elsewhere, a time may be missing."""
        if not self.layout.orders_by_time:
            if (lacking := np.isnan(rows.seconds)).any():
                lacking &= ~cells.spread(cells.map_distinct(values.is_missing, np.bool_))
        else:
            lacking = rows.time == NO_TIME
            if not self.layout.splits_at_flags:
                lacking &= np.asarray(rows.episode.is_valid())
        found = Faults()
        cells.report_records(found, times.NOT_A_TIME, lacking)
        if found:
            if not self.layout.maps_time:
                raise UnusableTimeError
            cells.report_records(faults, times.NOT_A_TIME, lacking)

    def _clusters(self, cells: Cells, _: Faults) -> NDArray[np.int32]:
        if self.layout.is_export_of_logs and cells.column == Field.CLUSTER:
            with suppress(pa.ArrowInvalid):
                codes = np.asarray(cells.texts.cast(pa.int32()).fill_null(NO_CLUSTER))
                if codes.min() >= NO_CLUSTER and codes.max() < 2**CLUSTER_BITS:
                    return codes
        return cluster_codes(cells.texts)

    def _steps(self, cells: Cells, faults: Faults) -> NDArray[np.float64]:
        fix = give("map", Field.TIME, cells.column)
        remedy = Message("Correct it or, if the column holds times, {fix} instead.", fix=fix)
        rule = replace(values.NOT_WHOLE, remedy=remedy)
        mark = self._source.decimal_mark
        return cells.spread(values.read_whole_numbers(cells, faults, mark, rule))

    def _amounts(self, cells: Cells, faults: Faults) -> NDArray[np.float64]:
        numbers = values.read_whole_numbers(cells, faults, self._source.decimal_mark)
        cells.report(faults, _NEGATIVE, numbers < 0)
        return cells.spread(numbers)


def _require_usable_candidates(layout: Layout, problem: ProblemSpec) -> None:
    columns = {layout.source.columns[i] for i in layout.indices.get(Field.CANDIDATE, ())}
    limits.require_within("The number of candidates", len(columns), limits.CANDIDATES, "Map fewer.")
    if columns and problem.horizon > 1:
        raise Invalid(
            "invalid_mapping",
            f"A candidate's picks can be compared only at horizon 1, and this problem's horizon is "
            f"{problem.horizon}. Do not map {listed(sorted(columns))}.",
        )
    if len(set(map(candidate_name, columns))) < len(columns):
        detail = f"Some of the candidates {listed(sorted(columns))} have the same name. Rename one."
        raise Invalid("ambiguous_columns", detail)


def _seem_missing(cells: Cells) -> NDArray[np.bool_]:
    labels = list(map(values.label_text, cells.distinct.to_pylist()))
    return np.array(values.seems_missing(labels), np.bool_)


def _undeclared_label_rule(kind: str, labels: Labels) -> Rule:
    remedy = f"Correct it, or add it to the problem's {kind}s: {listed(labels)}."
    return Rule("undeclared_label", f"is not a declared {kind}", remedy)


def _ids(cells: Cells, faults: Faults) -> pa.StringArray:
    if (pc.max(pc.binary_length(cells.texts)).as_py() or 0) > limits.LABEL_LENGTH:
        lengths = np.asarray(pc.utf8_length(cells.texts).fill_null(0))
        cells.report_records(faults, _LONG_ID, lengths > limits.LABEL_LENGTH)
    if b"+" in bytes(cells.texts.buffers()[2] or b""):
        # Smaller numbers have been written out in full by now.
        is_rounded = pc.match_substring_regex(cells.texts, _LARGE_FLOAT).fill_null(False)
        cells.report_records(faults, _ROUNDED_ID, np.asarray(is_rounded))
    return cells.texts
