"""Rows that share a unit or an episode, and how far they also share their action."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow.compute as pc

from ctpsrl.inference.arrays import group_sums
from ctpsrl.inference.audit.sampling import Tally, cluster_keys, places_in
from ctpsrl.inference.rows import RowBatch
from ctpsrl.jit import Floats, Integers

# In a test that was randomised by customer, at most this share of repeat customers changed arms.
_MAX_SWITCHERS = 0.02


def has_repeats(rows: RowBatch) -> bool:
    if (clusters := rows.clusters) is None:
        return False
    has_cluster = np.asarray(clusters.is_valid())
    return bool(rows.weights[has_cluster].sum() > pc.count_distinct(clusters).as_py())


@dataclass(frozen=True)
class Clusters:
    """Each cluster's number of rows and first time, by its ascending key.

    `is_sticky` means that clusters keep one action, and so were assigned when they first came.
    """

    keys: Integers
    sizes: Floats
    entries: Floats
    is_sticky: bool

    @classmethod
    def of(cls, batches: Iterable[RowBatch]) -> Self:
        sums, minima = Tally(1), Tally(3, np.fmin)
        for batch in batches:
            keys = cluster_keys(batch)
            times = np.full(len(batch), np.nan) if batch.times is None else batch.times
            sums.add(keys, batch.weights)
            minima.add(keys, times, batch.actions, -batch.actions)
        (keys, sizes), (entries, least, negated) = sums.result(), minima.result()[1].T
        repeats = (sizes[:, 0] > 1) & (keys != 0)
        switchers = (least != -negated)[repeats].sum()
        return cls(keys, sizes[:, 0], entries, bool(switchers <= _MAX_SWITCHERS * repeats.sum()))

    def as_assigned(self, batch: RowBatch) -> RowBatch:
        """If clusters were assigned whole, make each count once, at the time when it entered."""
        if not self.is_sticky:
            return batch
        keys = cluster_keys(batch)
        places, is_alone = places_in(self.keys, keys), keys == 0
        weights = batch.weights / np.where(is_alone, 1, self.sizes[places])
        times = batch.times
        if times is not None:
            times = np.where(is_alone, times, self.entries[places])
        return replace(batch, weights=weights, times=times)


def independent_weights(rows: RowBatch) -> Floats:
    """Return weights with which rows carry no more evidence about actions than independent ones.

    A row in a cluster of m rows gets 1 / (1 + rho (m - 1)), the inverse of the design effect. The
    correlation rho is how far two rows of a cluster agree in their action beyond chance.
    """
    keys, cluster = np.unique(cluster_keys(rows), return_inverse=True)
    weights, actions = rows.weights * (keys[cluster] != 0), int(rows.actions.max()) + 1
    sizes = group_sums(cluster, weights, len(keys))
    alike = np.bincount(
        np.unique(cluster * actions + rows.actions, return_inverse=True)[1], weights
    )
    pairs, shares = sizes @ (sizes - 1), np.bincount(rows.actions, rows.weights)
    chance = shares @ shares / shares.sum() ** 2
    if pairs <= 0 or chance >= 1:
        return rows.weights
    rho = max((alike @ (alike - 1) / pairs - chance) / (1 - chance), 0)
    return np.asarray(rows.weights / (1 + rho * np.maximum(sizes[cluster] - 1, 0)))
