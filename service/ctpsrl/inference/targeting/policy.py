"""A fitted policy: how it chooses an action, and what it expects of each action.

The names of the fields are part of the stored format. An action of None leaves the decision to
whoever makes it today.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import ConfigDict, TypeAdapter, with_config

from ctpsrl.domain.problem import FeatureKind
from ctpsrl.inference.targeting.cases import UNIT, Cases, Clause
from ctpsrl.inference.targeting.formulas import Formula
from ctpsrl.jit import Flags, Floats, Integers

_ROWS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Lottery:
    """Breaks ties by the case: it wins if the sine of a rapidly varying `angle` is below `cut`.

    Without an `angle`, that comes from the customer's id.
    """

    angle: Formula | None
    cut: float

    def __call__(self, cases: Cases) -> Flags:
        angles = self.angle(cases) if self.angle else cases.columns[UNIT]
        assert isinstance(angles, np.ndarray)
        return np.asarray(np.sin(angles) < self.cut)

    def columns(self) -> set[str]:
        return self.angle.columns() if self.angle else {UNIT}


@dataclass(frozen=True)
class Rule:
    """An action for the cases that meet all the clauses and, if it is `by_lot`, win the lottery."""

    clauses: tuple[Clause, ...]
    action: str | None
    by_lot: bool = False


@dataclass(frozen=True)
class Rules:
    """The first rule that applies gives the action."""

    rules: tuple[Rule, ...]
    otherwise: str | None
    lottery: Lottery | None = None

    @property
    def actions(self) -> list[str | None]:
        return [*(rule.action for rule in self.rules), self.otherwise]

    def choose(self, cases: Cases, effects: Mapping[str, Floats] | None = None) -> Integers:
        """Return the index of each case's rule, which is also an index into `actions`."""
        found = np.full(cases.size, len(self.rules))
        wins = self.lottery(cases) if self.lottery else True
        for index, rule in reversed([*enumerate(self.rules)]):
            found[cases.all_hold(rule.clauses) & (wins if rule.by_lot else True)] = index
        return found

    def columns(self) -> set[str]:
        named = {clause.column for rule in self.rules for clause in rule.clauses}
        return named | (self.lottery.columns() if self.lottery else set())


@dataclass(frozen=True)
class Alternative:
    """An action that a `Ranking` may choose, in the cases that meet all the `clauses`.

    Without a `gain`, that is the action's effect. With one, it is a gain over today's decision, and
    an action is an option only where it is above 0. `usage` is what counts towards the limit.
    """

    action: str | None
    usage: Formula
    gain: Formula | None = None
    clauses: tuple[Clause, ...] = ()

    def gains(self, cases: Cases, effects: Mapping[str, Floats]) -> Floats:
        """Return the gain in each case, which is minus infinity where this is no option."""
        if self.action is None:
            return np.zeros(cases.size)
        gains = effects[self.action] if self.gain is None else self.gain(cases)
        is_option = cases.all_hold(self.clauses) & (self.gain is None or gains > 0)
        return np.where(is_option, gains, -np.inf)


@dataclass(frozen=True)
class Ranking:
    """The first option with the highest gain - price x usage. A lottery's winners pay less."""

    options: tuple[Alternative, ...]
    price: float = 0.0
    winners_price: float = 0.0
    lottery: Lottery | None = None

    @property
    def actions(self) -> list[str | None]:
        return [option.action for option in self.options]

    def choose(self, cases: Cases, effects: Mapping[str, Floats]) -> Integers:
        """Return the index of each case's option, which is also an index into `actions`."""
        price = np.where(self.lottery is not None and self.lottery(cases), *self._prices)
        net = [each.gains(cases, effects) - price * each.usage(cases) for each in self.options]
        return np.asarray(np.argmax(net, axis=0))

    @property
    def _prices(self) -> tuple[float, float]:
        return self.winners_price, self.price

    def columns(self) -> set[str]:
        formulas = [f for each in self.options for f in (each.usage, each.gain) if f]
        named = {clause.column for each in self.options for clause in each.clauses}
        return named.union(*(each.columns() for each in (*formulas, self.lottery) if each))


@dataclass(frozen=True)
class Input:
    """A column of the logs. `categories` are its common values, which are all that can be named.

    A number `is_flag` if it was 0 or 1, so that a database may hold it as a boolean. A column
    that `is_id` serves only a lottery.
    """

    kind: FeatureKind
    categories: tuple[str, ...] = ()
    is_flag: bool = False
    is_id: bool = False


class Assigned(NamedTuple):
    """For each case, an index into `choice.actions`, and each action's value or NaN."""

    choices: Integers
    values: dict[str, Floats]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Targeting:
    """A policy with its predictions.

    The expected net reward of an action is `sign` x (`baseline` + its effect), so a higher effect
    is always better. An action that is in `available` exists only where that clause holds.
    """

    choice: Rules | Ranking
    inputs: dict[str, Input]
    sign: int
    baseline: Formula
    effects: dict[str, Formula]
    available: dict[str, Clause]

    @cached_property
    def columns(self) -> list[str]:
        """The names of the inputs that the actions or the values depend on."""
        used = self.choice.columns() | {clause.column for clause in self.available.values()}
        used = used.union(*(each.columns() for each in (self.baseline, *self.effects.values())))
        return [name for name in self.inputs if name in used]

    def assign(self, cases: Cases) -> Assigned:
        """Evaluate the policy, for cases that have all its `columns`."""
        used = Cases({name: cases.columns[name] for name in self.columns}, cases.size)
        starts = range(0, max(cases.size, 1), _ROWS_AT_ONCE)
        rows = (np.arange(start, min(start + _ROWS_AT_ONCE, cases.size)) for start in starts)
        parts = [self._assign(used if len(starts) == 1 else used[each]) for each in rows]
        values = {a: np.concatenate([part.values[a] for part in parts]) for a in self.effects}
        return Assigned(np.concatenate([part.choices for part in parts]), values)

    def _assign(self, cases: Cases) -> Assigned:
        effects = {action: formula(cases) for action, formula in self.effects.items()}
        baseline = self.baseline(cases)
        values = {action: self.sign * (baseline + own) + 0.0 for action, own in effects.items()}
        for action, clause in self.available.items():
            values[action][~cases.holds(clause)] = np.nan
        return Assigned(self.choice.choose(cases, effects), values)

    def to_bytes(self) -> bytes:
        # Unlike Pydantic's own JSON, this keeps the infinite end of a condition.
        data = _adapter().dump_python(self, exclude_defaults=True)
        return json.dumps(data, default=sorted, separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        policy = _adapter().validate_json(content)
        assert isinstance(policy, cls)
        return policy


@cache
def _adapter() -> TypeAdapter[Targeting]:
    return TypeAdapter(Targeting)
