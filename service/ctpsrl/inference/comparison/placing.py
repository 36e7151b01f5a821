"""Place a fit's rows in segments, leaving out the rows that the search for segments saw."""

from collections.abc import Sequence

import numpy as np

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.comparison.policies import Placed
from ctpsrl.inference.nuisance.fit import Fit
from ctpsrl.inference.segments.partition import Partition
from ctpsrl.inference.segments.sample import RowHasher, ranks_among_equals


def place(
    problem: ProblemSpec, datasets: Sequence[Dataset], fit: Fit, partition: Partition
) -> Placed:
    whole, rows = Placed.by_label(fit), fit.sample.rows
    is_kept = np.ones(len(rows), bool)
    for k, dataset in enumerate(datasets):
        if (searched := partition.searched_rows.get(dataset.name)) is None:
            continue
        own = np.flatnonzero(fit.sample.datasets == k)
        keys, (known, counts) = RowHasher(problem, dataset.name).keys(rows[own]), searched
        places = np.minimum(np.searchsorted(known, keys), len(known) - 1)
        # Equal rows are interchangeable. If the log was sampled, so are those that were searched.
        seen = np.ceil(counts[places] / fit.expansions[k] - 1e-9) * (known[places] == keys)
        is_kept[own] = ranks_among_equals(keys) >= seen
    # The rows that remain stand for all the rows of their label.
    labels, kept = rows.observations, whole.weights * is_kept
    scale = ratio(group_sums(labels, whole.weights, 0), group_sums(labels, kept, 0))
    strata = partition.relabel(rows).observations
    return Placed(fit, strata, kept * scale[labels], bool(is_kept.all()))
