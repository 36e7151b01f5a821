"""Count how often each mask, or set of allowed actions, occurs at each observation."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from ctpsrl.agent.records import Decision

# Masks are hashed to slots, and each slot keeps its latest mask with the count of all its masks.
# That bounds the storage, and the mask that is kept is a fair sample of its slot.
MASK_SLOTS = 64


@dataclass
class MaskCount:
    observation: int
    slot: int
    allowed: str | None
    seen: int


# The keys are an observation and a slot.
MaskCounts = dict[tuple[int, int], MaskCount]


def count_masks(decisions: Iterable[Decision], counts: MaskCounts) -> list[MaskCount]:
    """Add the decisions' masks to `counts`, and return the counts that changed."""
    changed: MaskCounts = {}
    for decision in decisions:
        allowed = decision.allowed
        slot = MASK_SLOTS if allowed is None else zlib.crc32(allowed.encode()) % MASK_SLOTS
        key = decision.observation, slot
        seen = counts[key].seen if key in counts else 0
        changed[key] = counts[key] = MaskCount(*key, allowed, seen + 1)
    return list(changed.values())
