"""One table's posterior as flat arrays, which compiled code can read and grow."""

from typing import NamedTuple

import numpy as np

from ctpsrl.compiling import Array


def _fields(**types: str) -> np.dtype[np.void]:
    return np.dtype(list(types.items()), align=True)


# An outcome that the logs or live traffic have shown in a row, with its lower bound and its counts:
# in confounded logs, under the observation's other actions, in unconfounded logs, and live.
ENTRY = _fields(
    outcome="i8",
    lower="f8",
    logged="f8",
    others="f8",
    clean="f8",
    live="f8",
    # For transitions, the positions of the rewards that came with this outcome: their live sum,
    # their logged sum, and their logged mean under any of the observation's actions.
    payoff="f8",
    logged_payoff="f8",
    usual_payoff="f8",
)

# A row owns `room` entries from `start`, of which `length` are in use, in the order of their
# outcomes. Its counts are their sums, but `others` covers the outcomes that it lacks too.
ROW = _fields(
    start="i8",
    length="i4",
    room="i4",
    logged="f8",
    others="f8",
    clean="f8",
    live="f8",
    # The live rewards' squared positions and, for a range, what the logs say of their spread.
    squares="f8",
    spread_weight="f4",
    spread_sum="f4",
    is_bounded="?",
    is_released="?",
)

# `alike` is the number of lines that the other actions' outcomes are worth. `used` counts entries.
HEAD = _fields(
    actions="i8",
    outcomes="i8",
    used="i8",
    alike="f8",
    sharpness="f8",
    is_adaptive="?",
    has_spread="?",
    has_payoffs="?",
    is_guarded="?",
)


# An observation's logged payoffs: the sums of their means by outcome and of those means' squares,
# and the variation that the outcome leaves unexplained, with its degrees of freedom.
PAYOFF_SUMMARY = _fields(is_known="?", total="f8", squares="f8", unexplained="f8", degrees="f8")


class Usual(NamedTuple):
    """The logged outcomes at each observation, whatever the action, as compressed sparse rows."""

    starts: Array
    outcomes: Array
    counts: Array
    payoffs: Array
    summaries: Array


class Trust(NamedTuple):
    """How far the logs hold. A stance is a probability for each level, shared by a table's rows.

    `fits` is (rows, levels) log-likelihoods. `scores` is each stance's log posterior in fixed
    point, so that it does not depend on the order in which outcomes arrived.
    """

    levels: Array
    stances: Array
    fits: Array
    scores: Array


class Ledger(NamedTuple):
    head: Array
    rows: Array
    entries: Array
    usual: Usual
    trust: Trust
