"""The linear learner's tuned constants."""

from typing import NamedTuple


class LinearTuning(NamedTuple):
    """Constants that were chosen for few wrong decisions. The named module explains each one.

    The defaults as a whole were tuned with `benchmarks/features`, on the KEEL data sets penbased,
    satimage, magic, mushroom and letter. No constant has a tuning record of its own. Stored models
    do not record `clip`, `shrinkage`, `common_functions` or `coarse_functions`, so changing one of
    those changes what a stored model predicts.
    """

    # `encoder`. A category needs `min_level_count` rows for a column, so an id gets none. Numbers
    # are clipped at `clip` standard deviations, measured with a `tail` clipped at each end.
    min_level_count: int = 3
    clip: float = 4.0
    tail: float = 0.01
    # `relevance`: a column's least weight in distances, since it may matter only with others.
    min_column_weight: float = 1.5
    # `basis`. The kernel falls to exp(-1 / bandwidth) at the mean squared distance.
    basis_size: int = 96
    centres: int = 256
    bandwidth: float = 0.6
    # `forest_fit`
    trees: int = 32
    min_leaf_rows: int = 4
    max_leaves: int = 1_024
    column_share: float = 0.4
    # `signals` and `fit`. An action with `shrinkage` of an even share of the log has its mean moved
    # halfway to the log's mean. A signal below `min_signal` of its natural size stays small.
    shrinkage: float = 0.3
    min_signal: float = 0.01
    summary_size: int = 32
    # `design` and `prior`. The leading basis functions also get a weight that all actions share,
    # and the first few get a spread of their own. The spreads are in the order of `prior.Group`.
    common_functions: int = 24
    coarse_functions: int = 12
    initial_spreads: tuple[float, ...] = (30.0, 0.15, 0.15, 0.15, 0.3, 0.3, 0.2)
    # The standard deviation of each log variance under the hyperprior.
    hyperprior_deviation: float = 1.5
    # Each signal's prior mean, in standard deviations of its log's rewards. It makes the first
    # decisions follow the logs, and a few dozen outcomes can overturn it.
    warm_start: float = 0.03
    # `model`: the live outcomes at the first and the last fit, and their growth between tunings.
    first_fit: int = 32
    last_fit: int = 16_384
    tuning_growth: float = 1.5
    # `thompson`
    narrowing: float = 0.2
    optimism: float = 0.6
    wide_share: float = 0.05


TUNING = LinearTuning()


class EpisodeTuning(NamedTuple):
    """The constants that differ above horizon 1.

    They were chosen as a whole with `benchmarks/episodes`, on dunning, cartpole and sales with the
    seeds from 100. Those runs are noisy, so no value is known to be better than its neighbours.
    """

    # `value_iteration`: lambda, the sweeps in each fit, and those that fit a log from scratch.
    trace_decay: float = 0.4
    sweeps: int = 6
    log_sweeps: int = 8
    # `agent/episode_fit`: the growth between fits, and the outcomes before the first. With logs,
    # the design is kept until there is one live outcome for `logged_per_live` sampled rows.
    growth: float = 0.1
    first_fit: int = 16
    logged_per_live: int = 20
    # `episode_design`: the share of the basis's states that are moved to a random step.
    other_steps: float = 0.2
    # `basis`: the widths of the Gaussian kernel and of each column's own, and the weights of the
    # columns' kernels beside the Gaussian one.
    bandwidth: float = 1.0
    curve_width: float = 1.0
    local_share: float = 0.7
    linear_share: float = 0.15
    # `prior`, in the order of `Group`. The errors of an episode's steps are correlated, which the
    # marginal likelihood mistakes for differences between actions. So only the common spread is
    # tuned. With logs it starts smaller, and the later ones are narrowed while a log has credit.
    spreads: tuple[float, ...] = (1000.0, 2.0, 0.15, 0.2, 0.5, 0.5, 0.2)
    hyperprior_deviation: float = 3.0
    common_spread_with_logs: float = 0.5
    narrowing_with_credit: float = 0.4
    # `signals`: the prior mean of the weight on a confounded log's advantage. Its prior deviation
    # is about `trust_scale` times the signals' spread.
    trust: float = 0.5
    trust_scale: float = 3.0
    # `thompson`
    narrowing: float = 0.3
    wide_share: float = 0.05
    # `agent/feature_learner`: the error of a value that more data would not remove, as a share of
    # the noise's standard deviation. It widens the intervals that are shown, and does not affect
    # draws.
    approximation_error: float = 0.35


EPISODES = EpisodeTuning()
