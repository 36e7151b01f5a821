"""Sample some logs, fit their models, and score the rest of their rows."""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import has_propensities
from ctpsrl.inference.nuisance.all_rows import add_totals
from ctpsrl.inference.nuisance.columns import Covariates
from ctpsrl.inference.nuisance.fit import Fit
from ctpsrl.inference.nuisance.log_models import MAX_MODELLED, LogModels
from ctpsrl.inference.nuisance.sample import draw
from ctpsrl.inference.rows import RowsByDataset

# The limits on the sample: on its rows, and on its rows times its features or its modelled arms.
MAX_ROWS, _MIN_ROWS, _MAX_VALUES = 200_000, 10_000, 4_000_000


def fit_logs(
    problem: ProblemSpec,
    datasets: Sequence[Dataset],
    rows: RowsByDataset,
    feature_sets: Sequence[Sequence[int]],
    is_required: bool = False,
) -> list[Fit]:
    """Fit once for each set of features.

    Unless a fit `is_required`, return none if the counts hold all that the rows could tell.
    """
    logs = [(each.name, rows.get(each.name, ())) for each in datasets]
    if not logs or not (sample := draw(problem, logs, sample_limit(problem, datasets))):
        return []
    fits = []
    # The sample is small enough that more threads would mostly wait for each other.
    with threadpool_limits(1):
        for features in feature_sets:
            covariates = Covariates(problem, sample, features)
            is_varied = any(feature_sets) or covariates.has_times or sample.clusters.any()
            if is_required or is_varied or needs_rows(datasets):
                models = LogModels(problem, datasets, sample, covariates)
                fit = models.predict(features)
                fits.append(add_totals(problem, fit, models, [batches for _, batches in logs]))
    return fits


def sample_limit(problem: ProblemSpec, datasets: Sequence[Dataset]) -> int:
    arms = sum(np.count_nonzero(each.rows(problem.shape).sum(axis=0)) for each in datasets)
    width = max(len(problem.features), min(arms, MAX_MODELLED), 1)
    return int(np.clip(_MAX_VALUES // width, _MIN_ROWS, MAX_ROWS))


def needs_rows(datasets: Sequence[Dataset]) -> bool:
    """Return whether counts are too little even for logs with no features, units or times.

    Rows can be missing from a log with propensities, and experiments can differ in their base rate.
    """
    experiments = sum(not each.confounded for each in datasets if each.size)
    return experiments > 1 or any(has_propensities(each.logged_counts) for each in datasets)
