"""Convert the counts of a reward range to another range.

A position x becomes a x + b. The cells hold sums of 1 - x, x and x^2, so each new cell is a linear
combination of a few old ones. A narrower range can give negative weights, and converting those back
restores the original counts.
"""

import numpy as np

from ctpsrl.domain.problem import Reward
from ctpsrl.inference.counts import OUTCOMES_A_PICK, UNKNOWN, Counts, Table, total

_SQUARES_OF = {
    Table.REWARDS: Table.SQUARES,
    Table.REWARDS_BY_ODDS: Table.SQUARES_BY_ODDS,
    Table.REWARDS_BY_SQUARED_ODDS: Table.SQUARES_BY_SQUARED_ODDS,
    Table.REWARDS_BY_PICK: Table.SQUARES_BY_PICK,
}
# A sum below this share of its terms is 0 with rounding error.
_ROUNDING = 1e-13


def rescaled(counts: Counts, old: Reward, new: Reward) -> Counts:
    """Convert counts that include every cell of their pairs. Cells of weight 0 are kept."""
    if old == new:
        return counts
    a, b = (old.high - old.low) / (new.high - new.low), (old.low - new.low) / (new.high - new.low)
    is_known, tables, parts = counts["outcome"] != UNKNOWN, counts["table"], []

    def give(cells: Counts, table: Table, outcome: object, times: object) -> None:
        parts.append(part := cells.copy())
        part["table"], part["outcome"], part["weight"] = table, outcome, cells["weight"] * times

    for table, squares in _SQUARES_OF.items():
        ends = counts[(tables == table) & is_known]
        first = ends["outcome"] // OUTCOMES_A_PICK * OUTCOMES_A_PICK
        x = ends["outcome"] - first
        give(ends, table, first, 1 - a * x - b)
        give(ends, table, first + 1, a * x + b)
        give(ends, squares, first, 2 * a * b * x + b**2)
    transitions = counts[(tables == Table.TRANSITIONS) & is_known]
    give(transitions, Table.TRANSITION_REWARDS, transitions["outcome"], b)
    give(transitions, Table.TRANSITION_SQUARES, 0, b**2)
    give(counts[tables == Table.TRANSITION_REWARDS], Table.TRANSITION_SQUARES, 0, 2 * a * b)

    rest = counts[~(np.isin(tables, list(_SQUARES_OF)) & is_known)]
    rest["weight"][rest["table"] == Table.TRANSITION_REWARDS] *= a
    is_squares = np.isin(rest["table"], [*_SQUARES_OF.values(), Table.TRANSITION_SQUARES])
    rest["weight"][is_squares] *= a**2
    summed = total([*parts, rest], keeps_zeros=True)
    sizes = total(map(_absolute, [*parts, rest]), keeps_zeros=True)
    summed["weight"][np.abs(summed["weight"]) < _ROUNDING * sizes["weight"]] = 0
    return summed


def _absolute(counts: Counts) -> Counts:
    sizes = counts.copy()
    sizes["weight"] = np.abs(counts["weight"])
    return sizes


def not_below_zero(counts: Counts) -> Counts:
    """Clip weights at 0, in place. With rounding, a correction can remove slightly too much."""
    np.maximum(counts["weight"], 0, out=counts["weight"])
    return counts
