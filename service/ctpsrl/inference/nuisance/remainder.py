"""The rows of a log that remain when some rows of its sample are left out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.nuisance.sample import Sample
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.segments.sample import Keys, RowHasher, cluster_hashes, without_totals
from ctpsrl.jit import Flags, Integers


@dataclass(frozen=True, eq=False)
class LeftOut:
    """Whole `clusters`, and so many `copies` of the rows with each of the ascending `keys`."""

    clusters: Keys
    keys: Keys
    copies: Integers

    @classmethod
    def of(cls, problem: ProblemSpec, sample: Sample, rows: Flags, by_cluster: bool) -> Self:
        in_cluster = by_cluster & (sample.clusters > 0)
        keys = _keys(problem, sample.rows.as_logged[rows & ~in_cluster])
        return cls(np.unique(sample.clusters[rows & in_cluster]), *np.unique_counts(keys))


def _keys(problem: ProblemSpec, rows: RowBatch) -> Keys:
    # A sample has its rows' times, but not their ids.
    anonymous = replace(rows, units=None, episodes=None, cluster_codes=None)
    return RowHasher(problem, "", ids=True).keys(anonymous)


@dataclass(frozen=True)
class Remainder:
    """A log without some rows. Equal rows are interchangeable, so any of them may be dropped."""

    problem: ProblemSpec
    batches: Iterable[RowBatch]
    left_out: LeftOut

    def __iter__(self) -> Iterator[RowBatch]:
        known = np.append(self.left_out.keys, np.uint64(0))
        owed = np.append(self.left_out.copies, 0.0)
        for batch in without_totals(self.problem, self.batches):
            weights = batch.weights * ~np.isin(cluster_hashes(batch), self.left_out.clusters)
            places = np.searchsorted(known[:-1], keys := _keys(self.problem, batch))
            rows = np.flatnonzero(known[places] == keys)
            rows = rows[np.argsort(places[rows], kind="stable")]
            places, before = places[rows], np.cumsum(weights[rows]) - weights[rows]
            before -= before[np.searchsorted(places, places)]
            dropped = np.clip(owed[places] - before, 0, weights[rows])
            np.subtract.at(owed, places, dropped)
            weights[rows] -= dropped
            if weights.any():
                yield replace(batch, weights=weights)[weights > 0]
