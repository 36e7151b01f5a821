"""How often each set of allowed actions was met at each observation, which planning weighs."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from ctpsrl.agent.records import Decision

# Masks are hashed to slots, and a slot keeps its latest mask with the count of all. That bounds
# the storage however many masks occur, and leaves each slot's mask a fair sample of its own.
MASK_SLOTS = 64


@dataclass
class MaskCount:
    observation: int
    slot: int
    allowed: str | None
    seen: int


MaskCounts = dict[tuple[int, int], MaskCount]
"""By observation and slot."""


def count_masks(decisions: Iterable[Decision], counts: MaskCounts) -> list[MaskCount]:
    """Adds to `counts`, and returns those that changed."""
    changed: MaskCounts = {}
    for decision in decisions:
        allowed = decision.allowed
        slot = MASK_SLOTS if allowed is None else zlib.crc32(allowed.encode()) % MASK_SLOTS
        key = decision.observation, slot
        seen = counts[key].seen if key in counts else 0
        changed[key] = counts[key] = MaskCount(*key, allowed, seen + 1)
    return list(changed.values())
