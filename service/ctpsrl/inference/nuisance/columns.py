"""The columns that a comparison holds equal: the features, the observation and the time."""

from collections.abc import Sequence

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.nuisance.design import Design, Encoder
from ctpsrl.inference.nuisance.sample import Sample
from ctpsrl.inference.rows import TIMESTAMPS, Categories, Column, RowBatch, is_missing
from ctpsrl.jit import Floats, Integers

_HOUR, _DAY, _WEEK = 3600, 86_400, 604_800
# A period gets an effect of its own only if periods have this many rows on average.
_MIN_ROWS_PER_PERIOD = 4


class Covariates:
    """Encode the rows of the logs.

    Some columns are private to each log: a feature that another log lacks, and usually the time,
    because logs from different periods should still speak for each other's cases. But if no log
    has all the actions, actions are compared across logs, and that must happen at equal times.
    """

    def __init__(self, problem: ProblemSpec, sample: Sample, features: Sequence[int]) -> None:
        self._labels, self._features, rows = problem.observations, features, sample.rows
        logs = {k: sample.datasets == k for k in np.unique(sample.datasets).tolist()}
        times = _times_of(rows)
        known = np.sort(times[~np.isnan(times)])
        self.has_times = bool(len(known) and np.ptp(known))
        self._times = {k: np.sort(times[own & ~np.isnan(times)]) for k, own in logs.items()}
        tried = [len(np.unique(rows.actions[own])) for own in logs.values()]
        is_across = max(tried) < len(np.unique(rows.actions)) or len(logs) == 1
        if is_shared := is_across and all(map(len, self._times.values())):
            self._times = dict.fromkeys(logs, known)
        self._cycles: list[tuple[int, int]] = []
        self._period: float | None = None
        if self.has_times:
            is_dated, cycles = known[0] > TIMESTAMPS[0], ((_DAY, _HOUR), (_WEEK, _DAY))
            self._cycles = [each for each in cycles if is_dated and np.ptp(known) > 2 * each[0]]
            period = _DAY if is_dated else 1
            if 2 < len(np.unique(known // period)) <= len(known) / _MIN_ROWS_PER_PERIOD:
                self._period = period
        columns = self._columns(rows, sample.datasets)
        untimed = len(features) + (len(self._labels) > 1)
        self._private = [
            k >= untimed and not is_shared
            if k >= len(features)
            else 0 < sum(is_missing(each)[own].all() for own in logs.values()) < len(logs)
            for k, each in enumerate(columns)
        ]
        self.encoder = Encoder(columns, len(rows))

    def of_rows(self, rows: RowBatch, datasets: Integers) -> Design:
        return self.encoder(self._columns(rows, datasets), len(rows))

    def shared(self, sample: Sample) -> Design | None:
        """Encode the sample with a typical value in each private column, if there is any."""
        if not any(self._private):
            return None
        each = zip(self._columns(sample.rows, sample.datasets), self._private, strict=True)
        columns = [_typical(column) if is_private else column for column, is_private in each]
        return self.encoder(columns, len(sample.rows))

    def _columns(self, rows: RowBatch, datasets: Integers) -> list[Column]:
        columns = [rows.features[k] for k in self._features]
        if len(self._labels) > 1:
            columns.append(Categories(rows.observations, self._labels))
        if not self.has_times:
            return columns
        times, ranks = _times_of(rows), np.full(len(rows), np.nan)
        for dataset, known in self._times.items():
            own = (datasets == dataset) & ~np.isnan(times)
            ranks[own] = np.searchsorted(known, times[own]) / max(len(known), 1)
        columns += [ranks, *(times % cycle // unit for cycle, unit in self._cycles)]
        if self._period:
            periods, codes = np.unique(times // self._period, return_inverse=True)
            names = [str(each) for each in periods[~np.isnan(periods)].tolist()]
            columns.append(Categories(np.where(np.isnan(times), -1, codes), names))
        return columns


def _times_of(rows: RowBatch) -> Floats:
    return np.full(len(rows), np.nan) if rows.times is None else rows.times


def _typical(column: Column) -> Column:
    if isinstance(column, Categories):
        size = len(column.codes)
        return Categories(np.zeros(size, np.int64), column.most_common(np.ones(size), 1))
    known = column[~np.isnan(column)]
    return np.full(len(column), np.median(known) if len(known) else np.nan)
