"""Find the cases in which a log says nothing about an action, because it was almost never taken.

Let n rows with the action stand for H cases. One row may stand for at most H / sqrt(n) of them, or
it could move the estimate by more than its standard error. Order the cases by how many each row
must stand for there, and take the initial run that is the furthest short of rows. It has no overlap
if it is short by more than chance explains, or if it ends at a cliff, as a rule of eligibility
does. This counts the rows themselves, so a model that is too cautious cannot hide such cases.

In the other cases the weights are truncated at a fifth of that limit, and the model of the reward
covers the rest. The truncation fades as the log grows.
"""

import math
from typing import NamedTuple

import numpy as np

from ctpsrl.jit import Flags, Floats

# Where three rows are expected, there are none in 5% of logs.
_MIN_SHORTAGE = 3.0
# A run ends at a cliff if as many further cases have ten times its rows. They need 20 rows for
# that, or 6 if the model predicts it too.
_CLIFF_FACTOR, _CLIFF_ROWS, _PREDICTED_CLIFF_ROWS = 10, 20, 6
# However small the log, a row may weigh this many times the mean.
_TRUNCATION, _MIN_WEIGHT_ALLOWED = 5, 3


class Support(NamedTuple):
    """The cases that are `lacking` an action, and the `least_rate` that a weight is based on."""

    lacking: Flags
    least_rate: float


def find_support(rates: Floats, taken: Flags, cases: Floats) -> Support:
    """Take the predicted `rates` of rows with the action for each case that is asked about.

    `taken` marks the rows with the action, and `cases` is 1 for those that are asked about.
    """
    rows, total = int(taken.sum()), float(cases.sum())
    if not rows or not total:
        return Support(np.ones(len(rates), bool), 1.0)
    least = math.sqrt(min(rows, total)) / total
    # Equal rates must fall on the same side.
    levels, level_of = np.unique(rates, return_inverse=True)
    shortage = np.cumsum(np.bincount(level_of, least * cases - taken))
    last = int(shortage.argmax())
    asked, seen, due = (np.cumsum(np.bincount(level_of, x)) for x in (cases, taken, cases * rates))
    seen_next, due_next = (
        np.interp(2 * asked[last], asked[last:], each[last:]) - each[last] for each in (seen, due)
    )
    needed = _PREDICTED_CLIFF_ROWS if due_next > _CLIFF_FACTOR * due[last] else _CLIFF_ROWS
    is_cliff = shortage[last] > 0 and seen_next >= max(needed, _CLIFF_FACTOR * seen[last])
    lacking = (rates <= levels[last]) & bool(is_cliff or shortage[last] > _MIN_SHORTAGE)
    return Support(lacking, min(_TRUNCATION * least, rows / total / _MIN_WEIGHT_ALLOWED))
