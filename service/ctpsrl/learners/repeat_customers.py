"""Discount the outcomes of repeat customers, which are not independent evidence.

One customer's rewards may all be the same. Tests that treat them as independent then raise false
alarms. Two summaries correct for that, and neither stores a customer's id.

Change detection depends on order, so it needs the distance to the same customer's nearest outcome.
That is read from the stored decisions, which erasure clears.

The guard depends only on totals, so it needs Kish's design effect d = sum m^2 / sum m, where m is
each customer's number of outcomes. A count sketch estimates sum m^2 (Alon, Matias and Szegedy,
1996). Each customer is hashed to one of 64 counters that all customers share, and each outcome adds
the customer's sign, 1 or -1. The counters' sum of squares is then unbiased for sum m^2.
"""

from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

COUNTERS = 64
# The sketch has a relative error of sqrt(2 / 64). This factor is about three such errors.
_SAFETY_FACTOR = 1.5


class Visit(NamedTuple):
    """The `hash` of an outcome's unit, and the distance to its nearest outcome at the same pair.

    `gap` is a share of all the agent's decisions so far, or None if there is no such outcome.
    """

    hash: int
    gap: float | None


def add_to_sketch(sketch: list[int], unit_hash: int) -> None:
    if not sketch:
        sketch += [0] * COUNTERS
    sketch[(unit_hash >> 1) % COUNTERS] += 1 if unit_hash & 1 else -1


def design_effect(sketches: Sequence[Sequence[int]], with_unit: int, outcomes: int) -> float:
    """Estimate d from sketches of `with_unit` of the `outcomes`. The others are independent."""
    merged = sketches[0] if len(sketches) == 1 else [*map(sum, zip(*sketches, strict=True))]
    squares: int = sum(map(mul, merged, merged))
    return 1 + _SAFETY_FACTOR * max(squares - with_unit, 0) / max(outcomes, 1)
