"""Forgetting who a decision was about. What was learned from it is a total, and stays."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass

from ctpsrl.agent.records import Decision

_PREFIX = "erased-"
CLEARED = ("unit", "event", "features", "next_features")
"""Of a decision. Its episode gets a `new_name`."""


@dataclass
class Erased:
    """How many live `decisions` and logged `lines` were found. A repeat finds none."""

    decisions: int = 0
    lines: int = 0


def new_name() -> str:
    return _PREFIX + secrets.token_hex(12)


def is_erased(decision: Decision) -> bool:
    return decision.features is None and decision.episode.startswith(_PREFIX)


def scrubbed(warnings: list[str], ids: Collection[str]) -> list[str]:
    """An upload's warnings may quote an episode."""
    for each in ids:
        warnings = [warning.replace(repr(each), "(erased)") for warning in warnings]
    return warnings
