"""The estimators that comparisons are made with."""

from ctpsrl.inference.comparison.estimator import Estimator
from ctpsrl.inference.comparison.policies import Logs
from ctpsrl.inference.estimators.counts.estimator import CountEstimator
from ctpsrl.inference.estimators.episodes.estimator import EpisodeEstimator
from ctpsrl.inference.estimators.episodes.joined_steps import JoinedStepsEstimator
from ctpsrl.inference.estimators.episodes.unlinked import UnlinkedEstimator
from ctpsrl.inference.estimators.rows.estimator import RowEstimator

# In order of preference. The last one applies to any logs.
ESTIMATORS: list[type[Estimator]] = [
    RowEstimator,
    EpisodeEstimator,
    JoinedStepsEstimator,
    UnlinkedEstimator,
    CountEstimator,
]


def estimator_for(logs: Logs) -> Estimator:
    """Create the first of `ESTIMATORS` that applies to the logs."""
    return next(each(logs) for each in ESTIMATORS if each.applies_to(logs))
