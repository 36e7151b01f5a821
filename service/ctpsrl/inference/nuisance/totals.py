"""Sums over all the rows of a log, in bounded memory, that still give clustered errors.

Clusters are hashed into buckets. The buckets are independent, so their sums give a valid variance.
"""

import numpy as np

from ctpsrl.inference.arrays import group_sums
from ctpsrl.inference.segments.sample import Keys
from ctpsrl.jit import Floats, Integers

_MAX_BUCKETS, _MIN_BUCKETS, _MAX_SUMS = 4096, 64, 2_000_000


class Totals:
    """The sums of a value in each cell.

    `by_bucket` (buckets, cells) holds the rows that have a cluster. The independent rows are in
    `rows`, `sums` and `squares`.
    """

    def __init__(self, cells: int, is_clustered: bool) -> None:
        buckets = int(np.clip(_MAX_SUMS // cells, _MIN_BUCKETS, _MAX_BUCKETS)) * is_clustered
        self.by_bucket = np.zeros((buckets, cells))
        self.rows, self.sums, self.squares = np.zeros((3, cells))

    @property
    def total(self) -> Floats:
        return np.asarray(self.sums + self.by_bucket.sum(axis=0))

    def bucket_of(self, clusters: Keys) -> Integers:
        """Return each row's bucket, or -1 if it has no cluster."""
        if not (buckets := len(self.by_bucket)):
            return np.full(len(clusters), -1)
        return np.where(clusters > 0, (clusters % np.uint64(buckets)).astype(np.int64), -1)

    def add(self, cells: Integers, clusters: Keys, values: Floats, weights: Floats) -> None:
        buckets = self.bucket_of(clusters)
        alone = buckets < 0
        np.add.at(self.by_bucket, (buckets[~alone], cells[~alone]), (weights * values)[~alone])
        for power, sums in enumerate((self.rows, self.sums, self.squares)):
            sums += group_sums(cells[alone], (weights * values**power)[alone], len(sums))
