"""Erase a customer's identity from decisions. The totals that were learned from them remain."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass

from ctpsrl.agent.records import Decision

_PREFIX = "erased-"
# Erasure clears these fields of a decision, and gives its episode a `new_name`.
CLEARED = ("unit", "event", "features", "next_features")


@dataclass
class Erased:
    """The numbers of live `decisions` and of logged rows (`lines`) erased. A repeat finds none."""

    decisions: int = 0
    lines: int = 0


def new_name() -> str:
    return _PREFIX + secrets.token_hex(12)


def is_erased(decision: Decision) -> bool:
    return decision.features is None and decision.episode.startswith(_PREFIX)


def scrubbed(warnings: list[str], ids: Collection[str]) -> list[str]:
    """Remove the ids from an upload's warnings, which may quote them."""
    for each in ids:
        warnings = [warning.replace(repr(each), "(erased)") for warning in warnings]
    return warnings
