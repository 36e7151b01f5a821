"""Erasing the identity of a decision's subject. The totals that were learned from it remain."""

import secrets
from collections.abc import Collection
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ctpsrl.agent.records import Decision
from ctpsrl.ingest.stored.anonymise import ERASED_PREFIX

if TYPE_CHECKING:
    from ctpsrl.agent.journal import Journal

# Erasure clears these fields of a decision, and renames its episode.
CLEARED = ("unit", "event", "reports", "features", "next_features")


@dataclass
class Erased:
    """The numbers of live `decisions` and of logged rows (`lines`) erased. A repeat finds none."""

    decisions: int = 0
    lines: int = 0


def new_name() -> str:
    return ERASED_PREFIX + secrets.token_hex(12)


def is_erased(decision: Decision) -> bool:
    return decision.features is None and decision.episode.startswith(ERASED_PREFIX)


def throwaway(journal: "Journal") -> "Journal":
    """Return a journal in which an erased customer can be served without leaving a record."""
    counters = copy(journal.counters)
    return replace(journal, counters=counters, decisions={}, episodes={}, begun=set(), by_unit={})


def scrubbed(warnings: list[str], ids: Collection[str]) -> list[str]:
    """Remove the ids from an upload's warnings. Those that 0.2.0 stored may quote one."""
    for quoted in map(repr, ids):
        warnings = [w.replace(quoted, "(erased)") if quoted in w else w for w in warnings]
    return warnings
