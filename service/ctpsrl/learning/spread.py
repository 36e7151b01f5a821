"""The spread of rewards that are declared by a range.

Splitting a reward between the range's ends keeps its mean but gives it the greatest variance
there is. The dispersion is the real variance over that one. Dividing counts by it gives the
posterior of the mean its real width.
"""

import math

import numpy as np

from ctpsrl.compiling import Array, Record, compiled

_LEAST_DISPERSION = 1e-9
# In informative rewards: what the belief in the greatest spread is worth, what a row's prior is
# worth against its own rewards, and the most that any one source adds to that prior.
_CAUTION = 2.0
_PRIOR_REWARDS = 4.0
MOST_REWARDS = 200.0


@compiled
def variation(lines: float, total: float, squares: float) -> tuple[float, float]:
    """The sum of squared deviations, and what it would be if each reward lay at an end."""
    if lines <= 1:
        return 0.0, 0.0
    mean = total / lines
    return max(squares - total * mean, 0.0), max((lines - 1) * mean * (1 - mean), 0.0)


@compiled
def testimony(seen: float, greatest: float, degrees: float) -> tuple[float, float]:
    """A weight and a weighted log dispersion. Where nearly all rewards are 0, only the others
    tell of the spread, and `greatest / dispersion` is about their number."""
    if greatest <= 0:
        return 0.0, 0.0
    dispersion = min(max(seen / greatest, _LEAST_DISPERSION), 1.0)
    weight = min(greatest / dispersion, degrees, MOST_REWARDS)
    return weight, weight * math.log(dispersion)


@compiled
def live_variation(row: Record, entries: Array) -> tuple[float, float]:
    last = entries[row.start + max(row.length, 1) - 1]
    return variation(row.live, last.live if last.outcome == 1 else 0.0, row.squares)


@compiled
def neighbours_testimony(
    rows: Array, entries: Array, first: int, count: int
) -> tuple[float, float]:
    """From the live rewards of all the actions at one observation."""
    seen = greatest = degrees = 0.0
    for index in range(first, first + count):
        if rows[index].live > 1:
            own_seen, own_greatest = live_variation(rows[index], entries)
            seen += own_seen
            greatest += own_greatest
            degrees += rows[index].live - 1
    return testimony(seen, greatest, degrees)


@compiled
def _posterior(row: Record, entries: Array, weight: float, log_sum: float) -> tuple[float, float]:
    """A row's dispersion, and the number of informative rewards behind it."""
    prior = math.exp(log_sum / (weight + _CAUTION))
    if row.live <= 1:
        return prior, _PRIOR_REWARDS
    seen, greatest = live_variation(row, entries)
    each = max(prior, greatest / (row.live - 1))
    rewards = greatest / each + _PRIOR_REWARDS
    return (seen / each + _PRIOR_REWARDS * prior) / rewards, rewards


@compiled
def expected_dispersion(row: Record, entries: Array) -> float:
    """From the row alone, so that it changes only when the row does."""
    weight, log_sum = neighbourless(row, entries)
    return min(max(_posterior(row, entries, weight, log_sum)[0], _LEAST_DISPERSION), 1.0)


@compiled
def neighbourless(row: Record, entries: Array) -> tuple[float, float]:
    weight, log_sum = 0.0, 0.0
    if row.live > 1:
        seen, greatest = live_variation(row, entries)
        weight, log_sum = testimony(seen, greatest, row.live - 1)
    return weight + row.spread_weight, log_sum + row.spread_sum


@compiled
def draw_dispersion(
    generator: np.random.Generator, row: Record, entries: Array, weight: float, log_sum: float
) -> float:
    """An inverse Gamma, whose tail keeps a few similar rewards from passing for certainty."""
    if not row.is_released:
        weight, log_sum = weight + row.spread_weight, log_sum + row.spread_sum
    dispersion, rewards = _posterior(row, entries, weight, log_sum)
    drawn = dispersion * rewards / (2 * generator.standard_gamma(rewards / 2))
    return min(max(drawn, _LEAST_DISPERSION), 1.0)


@compiled
def testify_for_logs(rows: Array, lines: Array, totals: Array, squares: Array) -> None:
    """Gives each row the testimony of its own logged rewards and of the whole table's."""
    all_seen = all_greatest = degrees = 0.0
    for index in range(len(rows)):
        seen, greatest = variation(lines[index], totals[index], squares[index])
        own = max(lines[index] - 1, 0.0)
        rows[index].spread_weight, rows[index].spread_sum = testimony(seen, greatest, own)
        all_seen, all_greatest, degrees = all_seen + seen, all_greatest + greatest, degrees + own
    weight, log_sum = testimony(all_seen, all_greatest, degrees)
    for index in range(len(rows)):
        rows[index].spread_weight += weight
        rows[index].spread_sum += log_sum
