"""What is kept from fitting the models of some logs: predictions for a sample of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctpsrl.inference.arrays import ratio
from ctpsrl.inference.nuisance.sample import Sample
from ctpsrl.inference.nuisance.totals import Totals
from ctpsrl.jit import Floats, Integers

MIN_PROBABILITY = 1e-9


@dataclass(frozen=True, eq=False)
class Arm:
    """One action in one log, with out-of-fold predictions for every case in the sample.

    Attributes:
        rows: The indices of the sampled rows that belong to the arm.
        chances: The probability of the action, divided by `part`.
        part: Arms with few rows share the models of their log. This is the arm's share of them.
        is_adjusted: Whether the log's choice of this action could be modelled or is known.
        missing: The share of the cases for which the arm's rows are missing from the log.
        shared: If some columns are private to each log, the arm with predictions that ignore them.
    """

    rows: Integers
    chances: NDArray[np.float32]
    means: Floats
    part: float
    is_adjusted: bool
    missing: float = 0.0
    shared: "Arm | None" = None

    @property
    def propensities(self) -> Floats:
        return np.maximum(self.chances.astype(np.float64) * self.part, MIN_PROBABILITY)


@dataclass(frozen=True)
class Unsampled:
    """The weighted residuals of the logs that are larger than their samples.

    `totals` sums them over all rows, by cell. `cells` and `residuals` are the sampled rows'.
    """

    totals: Totals
    cells: Integers
    residuals: Floats


@dataclass(frozen=True, eq=False)
class Fit:
    """A sample of the logs, with predictions.

    Attributes:
        arms: The arms that have sampled rows, by dataset and action.
        memberships: For each log that has rows, the probability that a sampled case came from it.
        spreads: The predicted size of each case's residual, relative to the mean size.
        features: The indices of the features that the models use.
        is_weighted: Whether each log has its own propensities.
        is_randomised: Whether each log is declared unconfounded.
    """

    sample: Sample
    arms: dict[tuple[int, int], Arm]
    memberships: dict[int, Floats]
    spreads: Floats
    features: Sequence[int]
    has_times: bool
    is_weighted: Sequence[bool]
    is_randomised: Sequence[bool]
    unsampled: Unsampled | None = None

    @cached_property
    def expansions(self) -> Floats:
        """The number of logged rows that one sampled row of each dataset stands for."""
        sizes = np.asarray(self.sample.sizes)
        return ratio(sizes, np.bincount(self.sample.datasets, None, len(sizes)).astype(float))

    @property
    def weights(self) -> Floats:
        """The number of logged rows that each sampled row stands for."""
        return self.expansions[self.sample.datasets]

    @cached_property
    def mean_expansions(self) -> Floats:
        """The expected expansion of each case, over the logs that it could have come from."""
        return np.asarray(sum(self.expansions[k] * each for k, each in self.memberships.items()))

    @cached_property
    def clusters(self) -> Integers:
        """Each row's cluster, numbered from 0. In a large log it is the bucket of `Totals`."""
        hashes = self.sample.clusters
        if self.unsampled:
            numbers = self.unsampled.totals.bucket_of(hashes)
            first = len(self.unsampled.totals.by_bucket)
        else:
            numbers = np.where(hashes > 0, np.unique(hashes, return_inverse=True)[1], -1)
            first = int(numbers.max()) + 1
        return np.where(numbers < 0, first + np.cumsum(numbers < 0) - 1, numbers)

    @cached_property
    def cluster_size(self) -> float:
        """The mean size of a sampled row's cluster."""
        hashes = self.sample.clusters
        sizes = np.unique(hashes[hashes > 0], return_counts=True)[1]
        return float(1 + sizes @ (sizes - 1) / len(hashes))
