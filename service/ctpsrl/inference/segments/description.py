"""Describe a set of rows by a short rule."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import numpy as np

from ctpsrl.inference.arrays import group_sums, ratio
from ctpsrl.inference.rows import TIMESTAMPS, Column
from ctpsrl.inference.segments.cuts import Bins
from ctpsrl.inference.segments.rules import Among, Between, Condition, clause
from ctpsrl.jit import Flags

_BINS, _MAX_CLAUSES = 32, 3
# A rule must correlate this well with the rows that it describes, and each clause add this much.
_MIN_CORRELATION, _MIN_GAIN = 0.4, 0.05


def describe(columns: Mapping[str, Column], marked: Flags) -> str | None:
    """Find a rule that roughly picks out the `marked` rows, or return None if there is none."""
    inside, chosen, joint, best = np.ones(len(marked), bool), list[str](), "and", 0.0
    binned = {name: Bins.of(column, inside * 1.0, _BINS) for name, column in columns.items()}
    while binned and len(chosen) < _MAX_CLAUSES:
        # The second clause decides how all of them are joined.
        joints = ("and", "or") if len(chosen) == 1 else (joint,)
        tried = [
            (*_best_set(bins, marked, inside, each), name, each)
            for name, bins in binned.items()
            for each in joints
        ]
        correlation, at, name, used = max(tried, key=lambda each: each[0])
        if correlation < best + _MIN_GAIN:
            break
        bins, joint, best = binned[name], used, correlation
        members = _sets(bins)[at][bins.of_row]
        inside = inside & members if joint == "and" else inside | members
        chosen.append(_clauses(name, bins)[at])
    return f" {joint} ".join(chosen) if best >= _MIN_CORRELATION else None


def _sets(bins: Bins) -> Flags:
    sets, is_known = bins.simple_sets(), np.arange(bins.count) < bins.count - 1
    return np.vstack([sets, ~sets & is_known])


def _clauses(name: str, bins: Bins) -> Sequence[str]:
    """Return the clause for each of `_sets(bins)`."""
    if name == "time" and bins.cuts and all(TIMESTAMPS[0] < c < TIMESTAMPS[1] for c in bins.cuts):
        dates = [f"{datetime.fromtimestamp(cut, UTC):%Y-%m-%d %H:%M}" for cut in bins.cuts]
        before, after = ([f"time {side} {date}" for date in dates] for side in ("<", ">="))
        return [*before, "time is missing", *after, "time is known"]
    values = [*(frozenset([value]) for value in bins.named), frozenset[str]()]
    conditions: list[Condition] = [Between(high=cut) for cut in bins.cuts]
    conditions += [*map(Among, values), *(Between(low=cut) for cut in bins.cuts)]
    conditions += [Among(each, negated=True) for each in values]
    return [clause(name, each) for each in conditions]


def _best_set(bins: Bins, marked: Flags, inside: Flags, joint: str) -> tuple[float, int]:
    """Return the highest correlation with `marked` that joining one set gives, and that set."""
    free, fixed = (inside, np.zeros_like(inside)) if joint == "and" else (~inside, inside)
    hits, sizes = (
        _sets(bins) @ group_sums(bins.of_row, free * each, bins.count) + np.sum(fixed * each)
        for each in (marked * 1.0, np.ones(len(marked)))
    )
    n, total = len(marked), float(marked.sum())
    deviations = np.sqrt(sizes * (n - sizes) * total * (n - total))
    correlations = ratio(n * hits - sizes * total, deviations)
    return float(correlations.max()), int(correlations.argmax())
