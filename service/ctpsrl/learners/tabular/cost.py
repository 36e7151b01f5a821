"""Estimates of a draw's running time, so that a costly request can be refused in advance."""

from collections.abc import Iterable

from ctpsrl.domain.problem import Shape
from ctpsrl.inference.counts import Table
from ctpsrl.learners.tabular.posterior.statistics import Posterior

# These are rough, since the work budget needs only their order of magnitude.
_SECONDS_PER_CALL = 3e-5
_SECONDS_PER_PAIR = 4e-7
_SECONDS_PER_OUTCOME_DRAWN = 4e-8
_SECONDS_PER_OUTCOME_PLANNED = 1.5e-9
_SECONDS_PER_COMPARISON = 1e-9
# Stick-breaking over a pair's unlisted outcomes usually takes this many steps.
_STICKS = 10
# Insertion sort compares each action with a quarter of the others, on average.
_SHARE_COMPARED = 0.25


def draw_seconds(shape: Shape, tables: Iterable[Posterior], observations: int) -> float:
    """Estimate the time to draw for `observations`. Above horizon 1, every draw covers them all."""
    comparisons = shape.pairs * shape.actions * _SHARE_COMPARED
    seconds = _SECONDS_PER_CALL + comparisons * _SECONDS_PER_COMPARISON
    for posterior in tables:
        outcomes = shape.pairs * posterior.settings.outcomes
        if posterior.settings.is_sparse:
            outcomes = min(outcomes, int(posterior.entries_used[0]) + shape.pairs * _STICKS)
        steps = shape.horizon if posterior.settings.table == Table.TRANSITIONS else 1
        seconds += shape.pairs * _SECONDS_PER_PAIR
        seconds += outcomes * (_SECONDS_PER_OUTCOME_DRAWN + steps * _SECONDS_PER_OUTCOME_PLANNED)
    return seconds * (observations / shape.observations if shape.horizon == 1 else 1)
