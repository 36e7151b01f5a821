"""Set rows aside, so that a policy's gain is estimated on rows that did not choose it.

A row's side follows from a hash of its cluster or of its content. So the split can be repeated
after the logs have grown, although nothing about any row is stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.nuisance.fit import Fit
from ctpsrl.inference.rows import RowBatch
from ctpsrl.inference.segments.sample import (
    Keys,
    RowHasher,
    hash_texts,
    mix_bits,
    ranks_among_equals,
    to_uniform,
)
from ctpsrl.jit import Flags

HELD_OUT_SHARE = 0.3


@dataclass(frozen=True)
class Holdout:
    """The split of the `datasets` that a policy was fitted to. Field names are stored keys.

    The `salt` is the number of rows. Without it, all logs with few distinct rows would be split by
    the same random numbers.
    """

    datasets: tuple[str, ...]
    features: tuple[int, ...]
    by_cluster: bool
    salt: int
    share: float = HELD_OUT_SHARE

    @classmethod
    def of(cls, fit: Fit, datasets: Sequence[str]) -> Self:
        sample = fit.sample
        by_cluster = bool(np.any(sample.keys == sample.clusters))
        return cls(tuple(datasets), tuple(fit.features), by_cluster, len(sample.keys))

    def keys(self, problem: ProblemSpec, fit: Fit, datasets: Sequence[str]) -> Keys:
        """Return a random key for each sampled row, which the rows of a cluster share."""
        sample, rows = fit.sample, fit.sample.rows.as_logged.with_only(self.features)
        content = RowBatch(
            rows.observations, rows.actions, rows.rewards, rows.weights, rows.features
        )
        keys = RowHasher(problem, "").keys(content) + hash_texts(datasets)[sample.datasets]
        # Equal rows are interchangeable, so it does not matter which of them gets which rank.
        keys = mix_bits(keys) + ranks_among_equals(keys)
        # Clusters that had several rows when the policy was fitted may have one in this sample.
        clusters = sample.clusters if sample.lone_clusters is None else sample.lone_clusters
        keys = np.where(self.by_cluster & (clusters > 0), clusters, keys)
        return mix_bits(mix_bits(keys) + np.uint64(self.salt))

    def unseen(self, problem: ProblemSpec, fit: Fit, datasets: Sequence[str]) -> Flags:
        """Return the sampled rows that cannot have chosen the policy. `datasets` are the fit's."""
        is_other = np.array([name not in self.datasets for name in datasets])[fit.sample.datasets]
        return np.asarray(is_other | (to_uniform(self.keys(problem, fit, datasets)) < self.share))
