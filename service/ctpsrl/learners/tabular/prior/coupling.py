"""Coupling: a drawn reward is made consistent with the drawn transitions.

Suppose that a purchase both pays and ends the episode. Independent draws of the two tables often
pay more often than they end, and the plan then chases a reward that it can collect repeatedly. So a
pair's drawn mean position x is moved towards what its drawn transitions p would pay, within its
bounds:

    x' = x + R^2 sum_y p_y (m_y - x),    R^2 = explained / (explained + residual)

m_y is the mean position of the rewards that came with outcome y, and the sum is over the outcomes
for which that is known. R^2 is the share of the reward's variance that the outcome explains.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ctpsrl.inference.bounds import Evidence
from ctpsrl.inference.counts import UNKNOWN, Table, known_outcomes, total
from ctpsrl.jit import Floats, Records, subroutine
from ctpsrl.learners.tabular.posterior.mixture import within_bounds
from ctpsrl.learners.tabular.posterior.model import Model
from ctpsrl.learners.tabular.posterior.statistics import Entry, Pair, Posterior, RewardSummary
from ctpsrl.learners.tabular.prior.borrowing import borrowed_rows
from ctpsrl.learners.tabular.tuning import TUNING

# The prior is one row with the greatest possible variance, which the outcome does not explain.
_PRIOR_RESIDUAL = 0.25
# A mass below this is rounding error.
_NO_MASS = 1e-9


class Moments(NamedTuple):
    """The sums of p_y, p_y m_y and p_y m_y^2 over the outcomes whose mean reward is known."""

    mass: float
    total: float
    squares: float


def summarise_logs(evidence: Evidence, transitions: Posterior) -> None:
    """Fill in the logged rewards of `transitions.entries` and `transitions.pooled`."""
    shape, pooled, entries = evidence.shape, transitions.pooled, transitions.entries
    if not len(entries):
        return
    counts = total(dataset.counts for dataset in evidence.datasets)
    indices = np.arange(shape.pairs)
    over_actions = csr_array((np.ones(shape.pairs), (indices // shape.actions, indices)))
    rewards = known_outcomes(shape, counts, Table.TRANSITION_REWARDS)
    # These three are (observations, outcomes).
    rows = over_actions @ known_outcomes(shape, counts, Table.TRANSITIONS)
    sums = over_actions @ rewards
    means = csr_array(
        sums.multiply(csr_array((1 / rows.data, rows.indices, rows.indptr), rows.shape))
    )

    pair = np.repeat(indices, transitions.pairs["stop"] - transitions.pairs["start"])
    entries["logged_reward"] = rewards[pair, entries["outcome"]]
    entries["pooled_reward"] = means[pair // shape.actions, entries["outcome"]]
    observation = np.repeat(np.arange(shape.observations), np.diff(pooled.starts))
    if len(observation):
        pooled.rewards[:] = means[observation, pooled.outcomes]

    summaries = pooled.summaries
    summaries["is_known"] = np.diff(rows.indptr) > 0
    unknown = counts[(counts["table"] == Table.REWARDS) & (counts["outcome"] == UNKNOWN)]
    summaries["is_known"][unknown["observation"]] = False
    for name, power in (("total", 1), ("squares", 2)):
        weights = pooled.counts * pooled.rewards**power
        summaries[name] = np.bincount(observation, weights, shape.observations)
    squares = over_actions @ known_outcomes(shape, counts, Table.TRANSITION_SQUARES).sum(axis=1)
    degrees = rows.sum(axis=1) - np.diff(rows.indptr)
    kept = TUNING.max_rows_for_residual / np.maximum(degrees, TUNING.max_rows_for_residual)
    summaries["residual"] = kept * np.maximum(squares - sums.multiply(means).sum(axis=1), 0)
    summaries["degrees"] = kept * degrees


@subroutine
def couple_rewards(
    rewards: Posterior,
    transitions: Posterior,
    model: Model,
    values: Floats,
    means: Floats,
) -> None:
    """Adjust the drawn mean rewards `means` (observations, actions) to the transitions `model`."""
    low, span = values[0], values[-1] - values[0]
    concentration = transitions.settings.concentration
    for index in range(means.size if span > 0 else 0):
        o, a = divmod(index, means.shape[1])
        pair, reward_pair = transitions.pairs[index], rewards.pairs[index]
        entries, summary = (
            transitions.entries[pair.start : pair.stop],
            transitions.pooled.summaries[o],
        )
        is_bounded = not reward_pair.is_released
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
    """Compute one pair's moments from its `masses` and `pooled_weight` in the drawn model.

    For an unlisted outcome, m_y is pooled over the observation's actions. For a listed one, it is
    the mean of the live rewards and of a limited number of logged or borrowed ones.
    """
    mass = total = squares = 0.0
    if uses_logs:
        mass = pooled_weight * (pair.confounded + pair.other_actions)
        total, squares = pooled_weight * summary.total, pooled_weight * summary.squares
    for k in range(len(entries)):
        entry = entries[k]
        pooled_mass = pooled_weight * (entry.confounded + entry.other_actions)
        rows, reward = entry.live, entry.live_reward
        if uses_logs:
            mass -= pooled_mass
            total -= pooled_mass * entry.pooled_reward
            squares -= pooled_mass * entry.pooled_reward**2
            borrowed = borrowed_rows(entry.other_actions, pair.other_actions, concentration)
            logged = entry.confounded + entry.unconfounded + borrowed
            kept = TUNING.max_rows_for_mean / max(logged, TUNING.max_rows_for_mean)
            rows += kept * logged
            reward += kept * (entry.logged_reward + borrowed * entry.pooled_reward)
        if rows > 0:
            probability = masses[k] + pooled_mass
            mass += probability
            total += probability * reward / rows
            squares += probability * (reward / rows) ** 2
    return Moments(mass, total, squares)


@subroutine
def _residual(
    pair: Pair, entries: Records[Entry], summary: RewardSummary, uses_logs: bool
) -> float:
    """Estimate the variance of a position about its outcome's mean, as in analysis of variance.

    It is (sum (x - m_y)^2 + 1/4) / (rows - outcomes seen + 1).
    """
    squares, degrees = pair.live_squares, pair.live
    for entry in entries:
        if entry.live > 0:
            squares -= entry.live_reward**2 / entry.live
            degrees -= 1
    if uses_logs:
        squares, degrees = squares + summary.residual, degrees + summary.degrees
    return (max(squares, 0.0) + _PRIOR_RESIDUAL) / (degrees + 1)
