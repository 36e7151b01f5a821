"""Find the outcomes of repeat customers, which the guard and change detection discount."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

from ctpsrl.agent.journal import Journal
from ctpsrl.agent.launch.assignment import unit_key
from ctpsrl.agent.records import Decision
from ctpsrl.learners.change_detection import ChangeDetectors, DetectorKey
from ctpsrl.learners.repeat_customers import Visit

OfUnits = Callable[[Collection[str], int], Sequence[Decision]]
"""Returns the latest stored decisions of each of some units, up to a number for each."""

# This many of a unit's decisions are read besides those in the batch, which bounds the work.
_LOOK_BACK = 16


def visits_of(
    journal: Journal, in_order: Sequence[Decision], detectors: ChangeDetectors, of_units: OfUnits
) -> dict[int, Visit]:
    """Return the visit of each new outcome that has a unit, by the number of its decision."""
    if not (units := [each.unit for each in in_order if each.unit is not None]):
        return {}
    new, counts = {each.number for each in in_order}, Counter(units)
    oldest: dict[str | None, int] = {}
    learned: dict[tuple[str | None, DetectorKey], list[int]] = defaultdict(list)
    # Rounding up to a power of 2 keeps the queries few.
    sizes = {unit: 1 << (count - 1).bit_length() for unit, count in counts.items()}
    for size in set(sizes.values()):
        for each in of_units([unit for unit in sizes if sizes[unit] == size], size + _LOOK_BACK):
            oldest[each.unit] = min(each.number, oldest.get(each.unit, each.number))
            if each.learned_reward is not None and each.number not in new:
                learned[each.unit, detectors.key(each.observation, each.action)].append(each.number)
    visits: dict[int, Visit] = {}
    last: dict[tuple[str | None, DetectorKey], list[int]] = {}
    for each in in_order:
        if each.unit is None:
            continue
        own = each.unit, detectors.key(each.observation, each.action)
        others = [*learned[own], *last.get(own, ())]
        # A late outcome may be older than all that was read. Its neighbours are then unknown.
        if oldest.get(each.unit, 0) > each.number:
            others.append(oldest[each.unit])
        gaps = (abs(each.number - other) / journal.counters.decisions for other in others)
        # The arms of a launch use the same hash, so this one needs a salt of its own.
        hashed = unit_key(f"{journal.salt} repeats", each.unit)
        visits[each.number], last[own] = Visit(hashed, min(gaps, default=None)), [each.number]
    return visits
