"""Meet a limit by moving one of a rule's thresholds, which is easier to defend than a lottery."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ctpsrl.inference.rows import Categories
from ctpsrl.inference.segments.cuts import roundest
from ctpsrl.inference.segments.rules import Between
from ctpsrl.inference.targeting.cases import Cases, Clause
from ctpsrl.jit import Floats

# A round threshold may leave this share of the room unused.
SLACK = 0.01


def narrowed(
    cases: Cases, clauses: Sequence[Clause], spending: Floats, room: float
) -> Iterator[tuple[Clause, ...]]:
    """Yield the rule with each of its thresholds moved, so that its cases spend at most `room`."""
    rows = np.flatnonzero(cases.all_hold(clauses))
    for index, clause in enumerate(clauses):
        column, own = cases.columns[clause.column], clause.condition
        if isinstance(column, Categories) or not isinstance(own, Between):
            continue
        is_known = ~np.isnan(column[rows])
        numbers, group = np.unique(column[rows[is_known]], return_inverse=True)
        sizes, left = (
            np.bincount(group, spending[rows[is_known]]),
            room - spending[rows[~is_known]].sum(),
        )
        for side, end in ((1, "high"), (-1, "low")):
            ordered, spent = numbers[::side], np.cumsum(sizes[::side])
            # The rule keeps the first `most` numbers, or as few as `least` for a rounder threshold.
            least, most = np.searchsorted(spent, [(1 - SLACK) * left, left], "right").tolist()
            if math.isfinite(getattr(own, end)) and 0 < most < len(numbers):
                cut = roundest(*sorted(ordered[[min(least, most - 1), most]].tolist()))
                moved = Clause(clause.column, replace(own, **{end: cut}))  # type: ignore[arg-type]
                yield *clauses[:index], moved, *clauses[index + 1 :]
