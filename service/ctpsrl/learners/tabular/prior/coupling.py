"""Coupling: rewards that go with what follows them.

Where a purchase both pays and ends the episode, independent draws of the two tables often pay more
often than they end, and the plan chases a reward that can be had again and again. So a pair's drawn
mean position x is moved towards what its drawn transitions p would pay, and kept within its bounds:

    x' = x + R^2 sum_y p_y (m_y - x),    R^2 = explained / (explained + residual)

m_y is the mean position of the rewards that came with outcome y, and the sum is over the outcomes
that have one. R^2 is the share of the reward's variance that the outcome explains, by the law of
total variance.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.counts import UNKNOWN, Table, known_outcomes, total
from ctpsrl.jit import Flags, Floats, Records, subroutine
from ctpsrl.learners.tabular.posterior.mixture import within_bounds
from ctpsrl.learners.tabular.posterior.model import Model
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair, Posterior, RewardSummary
from ctpsrl.learners.tabular.prior import doubt
from ctpsrl.learners.tabular.prior.borrowing import borrowed_lines

# Logs may be biased, so they count as at most so many live lines: on one outcome's mean reward,
# and on an observation's residual variance.
_MEAN_LINES = 20.0
_RESIDUAL_LINES = 200.0
# Before any line, the outcome is taken to explain nothing: one line of the greatest variance.
_PRIOR_RESIDUAL = 0.25
# Less mass than this is rounding, and has no variance.
_NO_MASS = 1e-9


class Moments(NamedTuple):
    """Over the outcomes whose mean reward is known: sum p_y, sum p_y m_y and sum p_y m_y^2."""

    mass: float
    total: float
    squares: float


def summarise_logs(evidence: Evidence, transitions: Posterior) -> None:
    """Fills in the logged rewards of the entries and of `pooled`, as the logs left them."""
    shape, pooled, entries = evidence.shape, transitions.pooled, transitions.entries
    if not len(entries):
        return
    counts = total(dataset.counts for dataset in evidence.datasets)
    indices = np.arange(shape.pairs)
    over_actions = csr_array((np.ones(shape.pairs), (indices // shape.actions, indices)))
    rewards = known_outcomes(shape, counts, Table.TRANSITION_REWARDS)
    # These three are (observations, outcomes).
    lines = over_actions @ known_outcomes(shape, counts, Table.TRANSITIONS)
    sums = over_actions @ rewards
    means = csr_array(
        sums.multiply(csr_array((1 / lines.data, lines.indices, lines.indptr), lines.shape))
    )

    pair = np.repeat(indices, transitions.pairs["stop"] - transitions.pairs["start"])
    entries["logged_reward"] = rewards[pair, entries["outcome"]]
    entries["pooled_reward"] = means[pair // shape.actions, entries["outcome"]]
    observation = np.repeat(np.arange(shape.observations), np.diff(pooled.starts))
    if len(observation):
        pooled.rewards[:] = means[observation, pooled.outcomes]

    summaries = pooled.summaries
    summaries["is_known"] = np.diff(lines.indptr) > 0
    unknown = counts[(counts["table"] == Table.REWARDS) & (counts["outcome"] == UNKNOWN)]
    summaries["is_known"][unknown["observation"]] = False
    for name, power in (("total", 1), ("squares", 2)):
        weights = pooled.counts * pooled.rewards**power
        summaries[name] = np.bincount(observation, weights, shape.observations)
    squares = over_actions @ known_outcomes(shape, counts, Table.TRANSITION_SQUARES).sum(axis=1)
    degrees = lines.sum(axis=1) - np.diff(lines.indptr)
    kept = _RESIDUAL_LINES / np.maximum(degrees, _RESIDUAL_LINES)
    summaries["residual"] = kept * np.maximum(squares - sums.multiply(means).sum(axis=1), 0)
    summaries["degrees"] = kept * degrees


@subroutine
def couple_rewards(
    rewards: Posterior,
    transitions: Posterior,
    model: Model,
    values: Floats,
    doubted: Flags,
    means: Floats,
) -> None:
    """Changes `means`, the (observations, actions) drawn mean rewards, to suit `model`."""
    low, span = values[0], values[-1] - values[0]
    concentration = transitions.settings.concentration
    for index in range(means.size if span > 0 else 0):
        o, a = divmod(index, means.shape[1])
        pair, reward_pair = transitions.pairs[index], rewards.pairs[index]
        entries, summary = (
            transitions.entries[pair.start : pair.stop],
            transitions.pooled.summaries[o],
        )
        is_bounded = doubt.uses_logs(reward_pair, doubted[o])
        uses_logs = is_bounded and summary.is_known and not pair.is_released
        masses, pooled_weight = model.masses[model.starts[index] :], model.pooled_weights[index]
        known = _moments(pair, entries, summary, masses, pooled_weight, concentration, uses_logs)
        explained = known.squares - known.total**2 / known.mass if known.mass > _NO_MASS else 0.0
        if explained > 0:
            r_squared = explained / (explained + _residual(pair, entries, summary, uses_logs))
            position = (means[o, a] - low) / span
            position += r_squared * (known.total - known.mass * position)
            stop = reward_pair.stop if is_bounded else reward_pair.start
            position = within_bounds(position, rewards.entries[reward_pair.start : stop], values)
            means[o, a] = low + span * position


@subroutine
def _moments(
    pair: Pair,
    entries: Records[Entry],
    summary: RewardSummary,
    masses: Floats,
    pooled_weight: float,
    concentration: float,
    uses_logs: bool,
) -> Moments:
    """`masses` and `pooled_weight` are the pair's part of the `Model`.

    An unlisted outcome has the observation's pooled m_y. A listed one has the mean of its live
    rewards and of at most `_MEAN_LINES` logged or borrowed ones.
    """
    mass = total = squares = 0.0
    if uses_logs:
        mass = pooled_weight * (pair.confounded + pair.other_actions)
        total, squares = pooled_weight * summary.total, pooled_weight * summary.squares
    for k in range(len(entries)):
        entry = entries[k]
        pooled_mass = pooled_weight * (entry.confounded + entry.other_actions)
        lines, reward = entry.live, entry.live_reward
        if uses_logs:
            mass -= pooled_mass
            total -= pooled_mass * entry.pooled_reward
            squares -= pooled_mass * entry.pooled_reward**2
            borrowed = borrowed_lines(entry.other_actions, pair.other_actions, concentration)
            logged = entry.confounded + entry.unconfounded + borrowed
            kept = _MEAN_LINES / max(logged, _MEAN_LINES)
            lines += kept * logged
            reward += kept * (entry.logged_reward + borrowed * entry.pooled_reward)
        if lines > 0:
            probability = masses[k] + pooled_mass
            mass += probability
            total += probability * reward / lines
            squares += probability * (reward / lines) ** 2
    return Moments(mass, total, squares)


@subroutine
def _residual(
    pair: Pair, entries: Records[Entry], summary: RewardSummary, uses_logs: bool
) -> float:
    """The variance of a position about its outcome's mean, as in the analysis of variance:

    (sum (x - m_y)^2 + 1/4) / (lines - outcomes seen + 1)
    """
    squares, degrees = pair.live_squares, pair.live
    for entry in entries:
        if entry.live > 0:
            squares -= entry.live_reward**2 / entry.live
            degrees -= 1
    if uses_logs:
        squares, degrees = squares + summary.residual, degrees + summary.degrees
    return (max(squares, 0.0) + _PRIOR_RESIDUAL) / (degrees + 1)
