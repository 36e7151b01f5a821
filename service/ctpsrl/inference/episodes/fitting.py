"""Sample the episodes of some logs, and fit the models of their actions and returns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from ctpsrl.domain.problem import ProblemSpec, Reward
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.episodes.drawing import draw_episodes
from ctpsrl.inference.episodes.sample import Episodes
from ctpsrl.inference.nuisance.columns import Covariates
from ctpsrl.inference.nuisance.fitting import sample_limit
from ctpsrl.inference.nuisance.log_models import LogModels
from ctpsrl.inference.nuisance.sample import Sample
from ctpsrl.inference.rows import Categories, Column, RowsByDataset

_MAX_ROWS_WITHOUT_FEATURES = 500_000


def fit_episodes(
    problem: ProblemSpec,
    datasets: Sequence[Dataset],
    logged: RowsByDataset,
    feature_sets: Sequence[Sequence[int]],
) -> Episodes | None:
    """Fit once for each set of features. Logs with no features and no times need no models.

    The models are those of horizon 1, with a summary of the history as further features, and with
    the logged return from each step onwards as the reward. They do not depend on the question.
    """
    limit = sample_limit(problem, datasets) if problem.features else _MAX_ROWS_WITHOUT_FEATURES
    episodes = draw_episodes(problem, datasets, logged, limit)
    if episodes and episodes.rows.times is not None and limit > sample_limit(problem, datasets):
        episodes = draw_episodes(problem, datasets, logged, sample_limit(problem, datasets))
    if episodes is None or not (any(feature_sets) or episodes.rows.times is not None):
        return episodes
    rows = episodes.rows
    history: list[Column] = [
        episodes.steps.astype(np.float64),
        Categories(episodes.previous(rows.actions, -1).astype(np.int64), problem.actions),
        episodes.previous(rows.rewards),
        episodes.earned,
    ]
    returns = episodes.sum_onwards(np.nan_to_num(rows.rewards))
    # Rounding removes the error of the running sums, so that returns of 0 and 1 stay binary.
    returns = returns.round(6) + 0.0
    problem = replace(problem, reward=Reward((returns.min(), returns.max()), is_range=True))
    steps = replace(rows, rewards=returns, features=[*rows.features, *history])
    sample = Sample(steps, episodes.datasets, episodes.keys, episodes.keys, (), ())
    added, models = range(len(rows.features), len(steps.features)), []
    with threadpool_limits(1):
        for features in feature_sets:
            covariates = Covariates(problem, sample, [*features, *added])
            models.append(LogModels(problem, datasets, sample, covariates).own_arms())
    return replace(
        episodes, models=models, features=feature_sets[0], has_times=covariates.has_times
    )
