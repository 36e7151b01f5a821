"""Choose which episodes of a launch to count while some outcomes are still unknown.

The episodes that finish first are not a fair sample: a sale may be reported at once, and its
absence never. So episodes are counted in the order in which they began, up to a cut-off, and an
unfinished episode before the cut-off may have any return. A confidence sequence holds for all
cut-offs at once, so we are free to pick the one with the narrowest interval.

Running totals are kept for a few cohorts of consecutive episodes, whose ends are the cut-offs.
"""

from copy import copy
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

# A new cohort starts when the last one holds both this share and this number of episodes.
_SHARE, _LEAST_EPISODES = 0.02, 20
_MOST_COHORTS = 24


class Span(NamedTuple):
    """The range of an episode's return."""

    least: float
    most: float

    @property
    def width(self) -> float:
        return self.most - self.least


@dataclass(slots=True)
class Sums:
    """Totals that add up field by field. A field that is None has no totals yet."""

    def __add__(self, other: Self) -> Self:
        values = []
        for name in self.__dataclass_fields__:
            ours, theirs = getattr(self, name), getattr(other, name)
            values.append(copy(ours or theirs) if ours is None or theirs is None else ours + theirs)
        return type(self)(*values)


@dataclass(slots=True)
class Cohort(Sums):
    """The totals of the episodes that began within a run of `decisions` consecutive decisions.

    The last cohort's `decisions` is 0, because it has no end yet.
    """

    decisions: int = 0
    finished: int = 0
    unfinished: int = 0

    def width(self, span: Span) -> float:
        """Return the width of the interval from these episodes alone."""
        raise NotImplementedError


C = TypeVar("C", bound=Cohort)


def cohort_of(cohorts: list[C], number: int) -> C:
    """Return the cohort of the episode whose first decision has this number."""
    for cohort in cohorts[:-1]:
        if (number := number - cohort.decisions) <= 0:
            return cohort
    return cohorts[-1]


def cohort_for_new(cohorts: list[C], number: int) -> C:
    """Return the cohort for an episode that begins with this decision, which may be a new one."""
    last = cohorts[-1]
    size = last.finished + last.unfinished
    if size < _LEAST_EPISODES or size < _SHARE * sum(c.finished + c.unfinished for c in cohorts):
        return last
    last.decisions = number - 1 - sum(cohort.decisions for cohort in cohorts)
    # Merge the cohorts with the fewest unfinished episodes, because a cut-off helps only by leaving
    # such episodes out.
    while len(cohorts) > 1:
        index = min(range(1, len(cohorts)), key=lambda each: cohorts[each].unfinished)
        if cohorts[index].unfinished and len(cohorts) < _MOST_COHORTS:
            break
        cohorts[index - 1 : index + 1] = [cohorts[index - 1] + cohorts[index]]
    cohorts.append(type(last)())
    return cohorts[-1]


def up_to_cut_off(cohorts: list[C], span: Span) -> C:
    """Return the totals up to the cut-off that gives the narrowest interval."""
    candidates = [cohorts[0]]
    for cohort in cohorts[1:]:
        # Leaving out a finished cohort could narrow the interval only by chance.
        candidates.append((candidates[-1] if cohort.unfinished else candidates.pop()) + cohort)
    if len(candidates) == 1:
        return candidates[0]
    return min(reversed(candidates), key=lambda each: each.width(span))
