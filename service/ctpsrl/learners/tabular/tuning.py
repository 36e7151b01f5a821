"""The tabular learner's tuned constants."""

import math
from typing import NamedTuple


class TabularTuning(NamedTuple):
    """Constants that were chosen for low regret. The named module explains each one's role.

    The defaults as a whole were chosen with `benchmarks/regret`, on seeds from 1,000 up, without
    `FrozenLake8x8-v1` and `CliffWalkingSlippery-v1`. A constant has no tuning record of its own
    unless its comment gives one. Compiled code reads these values when it is compiled.
    """

    # `prior.dirichlet`, `prior.hyperprior` and `prior.borrowing`. Strengths and concentrations are
    # numbers of rows.
    strengths: tuple[float, ...] = (0.0, 8.0, 64.0, 512.0, 4096.0)
    outlier_shares: tuple[float, ...] = (0.0, 0.1, 0.5)
    unseen_weight_with_logs: float = 0.5
    concentrations: tuple[float, ...] = (0.25, 1.0, 4.0, 16.0, 64.0, 256.0, 1024.0)
    unforeseen_weight: float = 0.01
    # `prior.pooling`: the candidates for k, and the share of actions with a k of their own.
    pooling_levels: tuple[float, ...] = (0.25, 2.0, 8.0, 32.0, 128.0, 1024.0, math.inf)
    pooling_outlier_share: float = 0.02
    # `prior.coupling`: the most live rows that logs count as, for a mean and for a variance.
    max_rows_for_mean: float = 20.0
    max_rows_for_residual: float = 200.0
    # `prior.dispersion`, in informative rewards: the weight of the safe value phi = 1 in the prior,
    # the weight of that prior, and the most that one source adds to it.
    dispersion_caution: float = 2.0
    dispersion_prior_weight: float = 4.0
    dispersion_max_weight: float = 200.0
    # `posterior.mixture`: the share of served draws that allow for rewards not yet seen.
    unseen_reward_share: float = 0.02
    # `prior.exploration`. Doubling the evidence in nine draws of ten lowered regret on every
    # tuning domain.
    sharpness: float = 2
    plain_share: float = 0.1
    optimistic_sharpness_factor: float = 2
    optimism_deviations: float = 1.4
    optimism_successes: float = 3.5
    few_successes: float = 4.0
    few_visits: float = 30.0
    # `guard`. Small stakes win on small changes, and large ones win soonest. The logs only estimate
    # the size of their rewards, so that is multiplied by a safety factor.
    stakes: tuple[float, ...] = (0.01, 0.05, 0.2, 0.5, 0.8)
    size_safety_factor: float = 2.0
    # `posterior.from_logs`: this many unknown outcomes are tolerated however short the log is.
    tolerated_unknown: float = 3.0


TUNING = TabularTuning()
