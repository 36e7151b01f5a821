"""Conditions on features, and the rules that name segments."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ctpsrl.domain.problem import ProblemSpec

PLAIN_CHARACTER = r"[\w.+/$%-]"
_PLAIN = re.compile(f"{PLAIN_CHARACTER}+")
_KEYWORDS = {"and", "or", "not", "in", "is", "missing", "other"}


def format_value(value: str | float) -> str:
    """Format a value for a rule. Text other than a plain word is quoted, to keep rules distinct."""
    if not isinstance(value, str):
        return repr(float(value) + 0.0).removesuffix(".0")
    is_plain = _PLAIN.fullmatch(value) and value not in _KEYWORDS
    return value if is_plain else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class Between:
    """The numbers with low <= x < high, and missing values too if `missing` is set."""

    low: float = -math.inf
    high: float = math.inf
    missing: bool = False

    def __and__(self, other: "Between") -> "Between":
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Between(low, high, self.missing and other.missing)

    def describe_known(self, name: str) -> str | None:
        low, high = format_value(self.low), format_value(self.high)
        if self.low >= self.high:
            return None
        if self.low == -math.inf:
            return f"{name} is known" if self.high == math.inf else f"{name} < {high}"
        return f"{name} >= {low}" if self.high == math.inf else f"{low} <= {name} < {high}"


@dataclass(frozen=True)
class Among:
    """These categories or, if `negated`, all others, and missing values too if `missing` is set."""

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

    def describe_known(self, name: str) -> str | None:
        values = [format_value(value) for value in sorted(self.values)]
        if not values:
            return f"{name} is known" if self.negated else None
        if len(values) == 1:
            return f"{name} {'!=' if self.negated else '='} {values[0]}"
        return f"{name} {'not in' if self.negated else 'in'} ({', '.join(values)})"


Condition = Between | Among


def clause(feature: str, condition: Condition) -> str:
    """Format a condition on one feature, such as `age >= 40 or missing`."""
    name = format_value(feature)
    if (known := condition.describe_known(name)) is None:
        return f"{name} is missing"
    return f"{known} or missing" if condition.missing else known


def rule(problem: ProblemSpec, observation: int, clauses: Sequence[str]) -> str:
    """Join clauses into a segment's name. A segment with no clauses is named by its label."""
    label = problem.observations[observation]
    if not clauses:
        return label
    return (f"{label}: " if len(problem.observations) > 1 else "") + conjunction(clauses)


def conjunction(clauses: Sequence[str]) -> str:
    parts: Iterable[str] = clauses
    if len(clauses) > 1:
        parts = (f"({each})" if each.endswith(" or missing") else each for each in clauses)
    return " and ".join(parts)
