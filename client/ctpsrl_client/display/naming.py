"""Refer to labels, rules and columns in sentences, in the user's own terms."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ctpsrl_client.types import Comparison, Report

# Labels such as 1 and true mean nothing without the name of their column.
_IS_A_CODE = re.compile(r"[-+]?\d[\d.,]*%?|true|false|yes|no", re.IGNORECASE)
_READS_AS_WORDS = re.compile(r"\w+( \w+)*")


def as_words(name: str) -> str:
    """Quote a column's name, unless it can stand in a sentence as it is."""
    return name if _READS_AS_WORDS.fullmatch(name) else repr(name)


def logged_policy(dataset: str) -> str:
    return f"what {'the log ' * bool(_IS_A_CODE.fullmatch(dataset))}{dataset!r} did"


def net_of_costs(goal: str, has_costs: object) -> str:
    """Return the words that follow the name of a quantity, if the actions have costs."""
    return (" net of costs" if goal == "max" else " including costs") * bool(has_costs)


@dataclass(frozen=True)
class Naming:
    """The user's `columns` by field of the logs, and the `short_names` of segments' rules."""

    columns: Mapping[str, str] = field(default_factory=dict)
    short_names: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, result: Comparison | Report) -> "Naming":
        return cls(result["columns"], result["short_names"])

    def column(self, name: str) -> str:
        return as_words(self.columns.get(name, name))

    def short(self, rule: str) -> str:
        return self.short_names.get(rule, rule)

    def action(self, label: str, quote: Callable[[str], str] = repr) -> str:
        return self._label("action", label, quote)

    def action_label(self, label: str) -> str:
        """Name an action in a table or a menu, where a bare label needs no quotes."""
        return self.action(label, str) if "action" in self.columns else label

    def observation(self, label: str, quote: Callable[[str], str] = repr) -> str:
        return self._label("observation", self.short(label), quote)

    def _label(self, name: str, label: str, quote: Callable[[str], str]) -> str:
        return f"{self.column(name)} = {label}" if _IS_A_CODE.fullmatch(label) else quote(label)
