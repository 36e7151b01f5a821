"""The columns that a comparison holds equal: the features, the observation and the time."""

from collections.abc import Sequence

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.nuisance.design import Design, Encoder
from ctpsrl.inference.nuisance.sample import Sample
from ctpsrl.inference.rows import TIMESTAMPS, Categories, Column, RowBatch
from ctpsrl.jit import Floats, Integers

_HOUR, _DAY, _WEEK = 3600, 86_400, 604_800


class Covariates:
    """Encode the rows of the logs.

    Logs from different periods must still be able to speak for each other's cases. So a time is
    its rank within its own log, from 0 to 1, which has the same distribution in every log.
    """

    def __init__(self, problem: ProblemSpec, sample: Sample, features: Sequence[int]) -> None:
        self._labels, self._features, rows = problem.observations, features, sample.rows
        times = np.full(len(rows), np.nan) if rows.times is None else rows.times
        own = (times[(sample.datasets == k) & ~np.isnan(times)] for k in range(len(sample.sizes)))
        self._times = {k: np.sort(t) for k, t in enumerate(own) if len(t) and np.ptp(t) > 0}
        self._is_alone = np.count_nonzero(sample.sizes) == 1
        self._cycles: list[tuple[int, int]] = []
        for known in self._times.values() if self._is_alone else ():
            is_dated = known[0] > TIMESTAMPS[0]
            cycles = (_DAY, _HOUR), (_WEEK, _DAY)
            self._cycles = [each for each in cycles if is_dated and np.ptp(known) > 2 * each[0]]
        self._random = np.random.default_rng(0)
        self._ranks = self._time_ranks(rows, sample.datasets)
        self.encoder = Encoder(self._columns(rows, self._ranks), len(rows))

    @property
    def has_times(self) -> bool:
        return bool(self._times)

    def is_timed(self, dataset: int) -> bool:
        return dataset in self._times

    def of_rows(self, rows: RowBatch, dataset: int) -> Design:
        """Encode rows of one log that need not be in the sample."""
        ranks = self._time_ranks(rows, np.full(len(rows), dataset))
        return self.encoder(self._columns(rows, ranks), len(rows))

    def of_sample(self, sample: Sample, as_timed: bool | None = None) -> Design:
        """Encode the sample as it was logged, or as cases of a log with or without times."""
        ranks = self._ranks
        if as_timed is not None:
            is_timed = np.isin(sample.datasets, list(self._times))
            drawn = np.random.default_rng(1).random(len(ranks))
            ranks = np.where(is_timed, ranks, drawn) if as_timed else np.full(len(ranks), 0.5)
        return self.encoder(self._columns(sample.rows, ranks), len(ranks))

    def _time_ranks(self, rows: RowBatch, datasets: Integers) -> Floats:
        ranks = np.full(len(rows), 0.5)
        for dataset, known in self._times.items():
            own = np.flatnonzero(datasets == dataset)
            times = np.full(len(own), np.nan) if rows.times is None else rows.times[own]
            low, high = np.searchsorted(known, times), np.searchsorted(known, times, "right")
            # Breaking ties at random makes the ranks uniform, even in a log of a few days.
            within = 0.5 if self._is_alone else self._random.random(len(own))
            ranks[own] = np.where(
                np.isnan(times), np.nan, (low + within * (high - low)) / len(known)
            )
        return ranks

    def _columns(self, rows: RowBatch, ranks: Floats) -> list[Column]:
        columns = [rows.features[k] for k in self._features]
        if len(self._labels) > 1:
            columns.append(Categories(rows.observations, self._labels))
        times = np.full(len(rows), np.nan) if rows.times is None else rows.times
        cycles = (times % cycle // unit for cycle, unit in self._cycles)
        return [*columns, *[ranks] * self.has_times, *cycles]
