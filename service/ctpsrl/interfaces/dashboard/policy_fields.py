"""The two policies of a comparison, as fields of the Compare page's form and URL.

The field `policy` (or `against`) is `action:LABEL`, or `dataset:`, `policy:`, `agent:` or `column:`
with a name, or one of these, which have fields of their own:

    actions  `policy.at.LABEL` and `policy.else`. With many observations, `policy.add` searches for
             one more to give a menu of its own.
    shares   `policy.share.LABEL`
    rules    `policy.when.NUMBER`, `policy.then.NUMBER` and `policy.else`

For a column, `policy.empty` is the action where it is empty.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ctpsrl.domain.comparison_requests import SideGiven, SideIn
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.domain.validation import parse_body
from ctpsrl.inference.counts import Table, lines_per_pair
from ctpsrl.inference.segments.partition import Partition
from ctpsrl.inference.segments.rules import format_value
from ctpsrl.interfaces.dashboard.figures import ranked
from ctpsrl.interfaces.dashboard.forms import number_in
from ctpsrl.interfaces.dashboard.pagination import matching
from ctpsrl_client.display.naming import Naming

# The most observations that get a menu of their own, and the most options in a policy's menus.
_MOST_CHOICES, _MOST_OPTIONS = 40, 2_000


class PolicyOptions:
    """The observations or segments that the form offers, and the actions, most logged first."""

    def __init__(self, declared: ProblemSpec, division: Partition) -> None:
        self.problem = problem = division.problem
        each = (lines_per_pair(problem.shape, d.counts, Table.REWARDS) for d in division.datasets)
        lines = sum(each, np.zeros(problem.shape.pairs)).reshape(-1, len(problem.actions))
        most = min(_MOST_CHOICES, _MOST_OPTIONS // len(problem.actions))
        naming = Naming(short_names=division.short_names(declared))
        self.names = [naming.short(label) for label in problem.observations]
        self._by_size = ranked(lines.sum(axis=1))
        self.offered = sorted(self._by_size[:most])
        self.needs_search = len(self.offered) < len(self.names)
        self.suggested = [self.names[at] for at in sorted(self._by_size[:_MOST_OPTIONS])]
        self.columns = [format_value(declared.features[k].name) for k in declared.features_in_use]
        everywhere = np.asarray(problem.shape.available.all(axis=0))
        self.usual = [problem.actions[a] for a in ranked(everywhere, lines.sum(axis=0))]

    def search(self, text: str) -> list[int]:
        """Return the observation that has this name, or else all whose names contain it."""
        if (exact := self.problem.observations.find(text)) is not None:
            return [exact]
        found = matching(self.names, self._by_size, text)
        return found[:1] if found and self.names[found[0]] == text.strip() else found

    def name_of(self, label: str) -> str:
        at = self.problem.observations.find(label)
        return label if at is None else self.names[at]

    def actions_at(self, observation: int) -> list[str]:
        available = np.flatnonzero(self.problem.shape.available[observation])
        return [self.problem.actions[action] for action in available]


@dataclass(frozen=True)
class PolicyFields:
    field: str
    query: Mapping[str, str]
    options: PolicyOptions
    default: str

    @property
    def choice(self) -> str:
        return self.query.get(self.field) or self.default

    def _under(self, part: str) -> dict[str, str]:
        start = f"{self.field}.{part}."
        return {k.removeprefix(start): v for k, v in self.query.items() if k.startswith(start)}

    @cached_property
    def stale(self) -> list[str]:
        """The segments that the URL names but that the logs no longer have."""
        labels = self.options.problem.observations
        return [label for label in self._under("at") if labels.find(label) is None]

    @property
    def sought(self) -> str:
        return self.query.get(f"{self.field}.add", "").strip()

    @cached_property
    def added(self) -> list[int]:
        """The observations that the search for more menus found."""
        return self.options.search(self.sought)[: len(self.options.offered)] if self.sought else []

    @property
    def otherwise(self) -> str:
        return self.query.get(f"{self.field}.else") or self.options.usual[0]

    @cached_property
    def choices(self) -> dict[str, tuple[str, list[str]]]:
        """The chosen action and the available ones, for each observation that has a menu."""
        labels = self.options.problem.observations
        named = {labels.find(label): action for label, action in self._under("at").items()}
        found = {}
        # What the user searched for comes first, where it is seen without scrolling.
        own = [at for at in named if at is not None and at not in self.options.offered]
        for at in dict.fromkeys([*self.added, *own, *self.options.offered]):
            available = self.options.actions_at(at)
            usual = self.otherwise if self.otherwise in available else available[0]
            found[labels[at]] = named.get(at) or usual, available
        return found

    @cached_property
    def shares(self) -> dict[str, str]:
        return {action: text for action, text in self._under("share").items() if text.strip()}

    @cached_property
    def rules(self) -> list[tuple[str, str]]:
        """Each condition that was entered, with its action."""
        actions, entered = self._under("then"), self._under("when").items()
        return [(when, actions.get(n) or self.next_action) for n, when in entered if when.strip()]

    @property
    def next_action(self) -> str:
        """The action that a new rule begins with."""
        return next((a for a in self.options.usual if a != self.otherwise), self.otherwise)

    @property
    def if_empty(self) -> str:
        return self.query.get(f"{self.field}.empty", "")

    @property
    def layout(self) -> list[object]:
        """What determines which controls the policy has. While it stays, so do they."""
        if self.choice == "actions":
            return [self.choice, list(self.choices), self.sought]
        if self.choice == "rules":
            return [self.choice, len(self.rules)]
        return [self.choice] if self.choice.startswith(("shares", "column:")) else []

    def given(self) -> SideGiven:
        kind, _, name = self.choice.partition(":")
        if kind == "action":
            return name
        if kind in ("dataset", "policy", "agent"):
            return {kind: name}
        if kind == "column":
            return {kind: name} | ({"otherwise": self.if_empty} if self.if_empty else {})
        if kind == "rules":
            rules = [{"when": when, "action": action} for when, action in self.rules]
            return parse_body(SideIn, {"rules": rules, "otherwise": self.otherwise}).given()
        if kind == "actions":
            everywhere = dict.fromkeys(self.options.problem.observations, self.otherwise)
            return {"actions": everywhere | {at: each[0] for at, each in self.choices.items()}}
        if kind == "shares":
            return {"shares": self._probabilities()}
        raise Invalid("invalid_request", "The address names a policy that the form does not offer.")

    def _probabilities(self) -> dict[str, float]:
        """Normalise the shares that were entered. If none was, all actions get equal shares."""
        typed = {a: number_in(text, f"The share of {a!r}") for a, text in self.shares.items()}
        parts = typed or dict.fromkeys(self.options.problem.actions, 1.0)
        total = sum(parts.values())
        if min(parts.values()) < 0 or not 0 < total < math.inf:
            raise Invalid("invalid_request", "No share may be below 0, and one must be above it.")
        return {action: part / total for action, part in parts.items()}


def fields_of(policy: SideGiven, against: SideGiven) -> dict[str, str] | None:
    """Return the form's fields for a comparison, or None if the URL would be too long."""
    fields = _policy_fields("policy", policy) | _policy_fields("against", against)
    return fields if len(fields) <= _MOST_CHOICES else None


def _policy_fields(field: str, side: Any) -> dict[str, str]:
    if isinstance(side, str):
        return {field: f"action:{side}"}
    if "dataset" in side:
        return {field: f"dataset:{side['dataset']}"}
    [(usual, _)] = Counter(side["actions"].values()).most_common(1)
    others = {f"{field}.at.{at}": each for at, each in side["actions"].items() if each != usual}
    return {field: "actions", f"{field}.else": usual, **others}
