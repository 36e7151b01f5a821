"""Conditions on features, and how they are written for people."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ctpsrl.domain.problem import ProblemSpec

_PLAIN = re.compile(r"[\w.+/$%-]+")
_KEYWORDS = {"and", "or", "not", "in", "is", "missing", "other"}


def written(value: str | float) -> str:
    """Text is quoted unless it is one plain word, so that no two rules read alike."""
    if not isinstance(value, str):
        return repr(float(value) + 0.0).removesuffix(".0")
    is_plain = _PLAIN.fullmatch(value) and value not in _KEYWORDS
    return value if is_plain else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class Between:
    """The numbers with low <= x < high, and perhaps a missing one."""

    low: float = -math.inf
    high: float = math.inf
    missing: bool = False

    def __and__(self, other: "Between") -> "Between":
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Between(low, high, self.missing and other.missing)

    def of_known(self, name: str) -> str | None:
        low, high = written(self.low), written(self.high)
        if self.low >= self.high:
            return None
        if self.low == -math.inf:
            return f"{name} is known" if self.high == math.inf else f"{name} < {high}"
        return f"{name} >= {low}" if self.high == math.inf else f"{low} <= {name} < {high}"


@dataclass(frozen=True)
class Among:
    """These values or, if `negated`, all others, unseen ones too; and perhaps a missing one."""

    values: frozenset[str]
    negated: bool = False
    missing: bool = False

    def __and__(self, other: "Among") -> "Among":
        def admits(value: str) -> bool:
            return all((value in each.values) != each.negated for each in (self, other))

        negated = self.negated and other.negated
        named = self.values | other.values
        kept = frozenset(value for value in named if admits(value) != negated)
        return Among(kept, negated, self.missing and other.missing)

    def of_known(self, name: str) -> str | None:
        values = [written(value) for value in sorted(self.values)]
        if not values:
            return f"{name} is known" if self.negated else None
        if len(values) == 1:
            return f"{name} {'!=' if self.negated else '='} {values[0]}"
        return f"{name} {'not in' if self.negated else 'in'} ({', '.join(values)})"


Condition = Between | Among


def clause(feature: str, condition: Condition) -> str:
    name = written(feature)
    if (known := condition.of_known(name)) is None:
        return f"{name} is missing"
    return f"{known} or missing" if condition.missing else known


def rule(problem: ProblemSpec, observation: int, clauses: Sequence[str]) -> str:
    """A segment's name. One that is a whole observation has its label."""
    label = problem.observations[observation]
    if not clauses:
        return label
    parts: Iterable[str] = clauses
    if len(clauses) > 1:
        parts = (f"({each})" if each.endswith(" or missing") else each for each in clauses)
    return (f"{label}: " if len(problem.observations) > 1 else "") + " and ".join(parts)
