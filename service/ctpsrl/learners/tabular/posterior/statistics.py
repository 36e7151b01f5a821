"""The sufficient statistics of one table, as flat arrays that compiled code reads and updates."""

from typing import NamedTuple

from ctpsrl.jit import Float32, Floats, Int32, Integers, Records


class Entry:
    """An outcome that has occurred at a pair, in the logs or live. Such an outcome is "listed"."""

    outcome: int
    lower: float
    # Its counts in confounded logs, in the confounded logs of the observation's other actions, in
    # unconfounded logs, and live.
    confounded: float
    other_actions: float
    unconfounded: float
    live: float
    # For transitions, these summarise the positions of the rewards that came with the outcome: the
    # live sum, the logged sum, and the logged mean over the observation's actions.
    live_reward: float
    logged_reward: float
    pooled_reward: float


class Pair:
    """An observation and an action. Its index is `observation * actions + action`."""

    # Its outcomes are `entries[start:stop]`, in ascending order, with room to grow up to `limit`.
    start: Int32
    stop: Int32
    limit: Int32
    # The `dispersion.Estimate` from the logs.
    dispersion_weight: Float32
    dispersion_log_sum: Float32
    # sum d^2 / sum d, where d is a logged reward's distance from the low or the high end.
    size_from_low: Float32
    size_from_high: Float32
    # The guard's fast log ratio, or 0 if the pair is not being tested.
    log_ratio: Float32
    # The design effect of repeat customers, minus 1.
    repeats: Float32
    # Some outcome has a positive lower bound.
    is_bounded: bool
    # Whether the guard would release the pair now, and whether it already has.
    is_refuted: bool
    is_released: bool
    # Set during an update, between changing the counts and recomputing what depends on them.
    is_stale: bool
    # The sums of its entries' counts. `other_actions` includes the unlisted outcomes too.
    confounded: float
    other_actions: float
    unconfounded: float
    live: float
    # The sums of the rewards' squared positions.
    live_squares: float
    unconfounded_squares: float


class RewardSummary:
    """How one observation's logged rewards depend on the next observation, over all actions."""

    # The observation has logged rows, and all of them have a reward.
    is_known: bool
    # Over outcomes y, with count c_y and mean position m_y: sum c_y m_y and sum c_y m_y^2.
    total: float
    squares: float
    # The sum of squares about those means, and its degrees of freedom.
    residual: float
    degrees: float


class Pooled(NamedTuple):
    """Each observation's confounded counts, summed over its actions, as a CSR matrix."""

    starts: Integers  # (observations + 1,)
    outcomes: Integers  # (stored,)
    counts: Floats  # (stored,)
    rewards: Floats  # (stored,) the mean position of the rewards that came with the outcome
    summaries: Records[RewardSummary]  # (observations,)


class Hyperprior(NamedTuple):
    """A mixture prior over each unit's level, with its posterior. See `prior.hyperprior`."""

    levels: Floats  # (levels,) in rows
    components: Floats  # (components, levels) the probability of each level
    likelihoods: Floats  # (units, levels) relative to each unit's greatest
    log_posterior: Integers  # (components,) in fixed point, up to a constant


class Pooling(NamedTuple):
    """Each action's outcomes at all observations. See `prior.pooling`."""

    hyperprior: Hyperprior  # its units are the actions. With no levels, pooling is off
    positions: Floats  # (outcomes,)
    is_range: bool
    lends_confounded: bool
    # Shape (1 or 2, actions, levels, 4, 2). The first copy includes the unconfounded rows. If there
    # are any such rows, a second copy excludes them.
    sums: Integers
    confounded_sums: Integers  # (actions, levels, 4, 2)
    confounded_fits: Floats  # (actions, levels) their log likelihoods


class Settings(NamedTuple):
    """The properties of a table that live outcomes never change."""

    table: int
    actions: int
    outcomes: int
    is_sparse: bool
    # The most rows that a pair borrows from the other actions.
    concentration: float
    learns_dispersion: bool
    couples_rewards: bool
    is_guarded: bool
    sharpness: float
    # The direction in which optimism moves a mean reward: the goal's sign, or 0 if it is off.
    optimism: int


class Posterior(NamedTuple):
    settings: Settings
    pairs: Records[Pair]
    entries: Records[Entry]
    entries_used: Integers  # (1,) the rest is free for pairs that outgrow their room
    pooled: Pooled
    hyperprior: Hyperprior  # over each pair's prior strength
    pooling: Pooling
