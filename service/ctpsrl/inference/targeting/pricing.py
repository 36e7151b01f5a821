"""Meet a limit by putting a price on what it counts.

Each case gets the option with the highest gain - price x usage. By Lagrangian duality, the lowest
price that meets the limit gives the highest gain. The cases that are indifferent at that price
share what is left by lot.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctpsrl.inference.targeting.cases import UNIT, Cases
from ctpsrl.inference.targeting.formulas import Formula, Levels, Slope, Term, rounded
from ctpsrl.inference.targeting.inputs import Number, Summary
from ctpsrl.inference.targeting.policy import Lottery
from ctpsrl.jit import Floats, Integers

_BISECTIONS = 40
# Prices keep this far, relative to the gains, from a tie, so that rounding cannot decide one.
_MARGIN = 1e-8
_ROUNDING = 1e-12
# A lottery adds columns until no group of cases that it cannot tell apart exceeds this share.
_LARGEST_GROUP, _MAX_LOTTERY_COLUMNS = 0.002, 12
_MOST_UNUSED = 0.1


class Unreachable(Exception):
    """No choice of options meets the limit. `least` is the lowest possible usage."""

    def __init__(self, least: float) -> None:
        super().__init__(least)
        self.least = least


class Prices(NamedTuple):
    """The limit is met at the `high` price, and exceeded at the `low` one unless both are 0."""

    low: float
    high: float


@dataclass(frozen=True)
class Market:
    """Arrays of shape (cases, options), and the cases' `weights`, which add up to 1.

    A gain is minus infinity where there is no such option. The price is paid on the predicted
    `usage`, and the limit applies to what is `spent`. They differ only for today's decision.
    """

    gains: Floats
    usage: Floats
    spent: Floats
    weights: Floats

    def choices(self, price: float) -> Integers:
        return np.asarray(np.argmax(self.gains - price * self.usage, axis=1))

    def spending(self, choices: Integers) -> Floats:
        return np.asarray(self.weights * self.spent[np.arange(len(choices)), choices])

    def earning(self, choices: Integers) -> Floats:
        return np.asarray(self.weights * self.gains[np.arange(len(choices)), choices])

    def gain(self, choices: Integers) -> float:
        return float(self.earning(choices).sum())

    def prices(self, most: float) -> Prices:
        def excess(price: float) -> float:
            return float(self.spending(self.choices(price)).sum()) - most * (1 + _ROUNDING)

        if excess(0.0) <= 0:
            return Prices(0.0, 0.0)
        unit = (np.ptp(self.gains[np.isfinite(self.gains)]) or 1) / (np.ptp(self.usage) or 1)
        if (least := excess(unit / _MARGIN)) > 0:
            raise Unreachable(least + most)
        low, high = 0.0, float(unit)
        while excess(high) > 0:
            low, high = high, 2 * high
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (middle, high) if excess(middle) > 0 else (low, middle)
        return Prices(low - _MARGIN * unit, high + _MARGIN * unit)


def draw_lots(
    cases: Cases, inputs: Mapping[str, Summary], extra: Floats, room: float, most: float
) -> Lottery | None:
    """Return a lottery whose winners use the `room` that is left of the limit `most`, if any can.

    `extra` is what each case adds by winning, and 0 for those that are not tied. The lottery goes
    by the features, unless so many cases are alike that it needs the customers' ids.
    """
    tied = np.flatnonzero(extra)
    if len(tied) < 2:
        return None
    own = cases[tied]
    angle = _angle(own, [*inputs.values()], _LARGEST_GROUP * cases.size)
    numbers, group = np.unique(np.round(np.sin(angle(own)), 6), return_inverse=True)
    spent = np.append(0, np.cumsum(np.bincount(group, extra[tied])))
    winners = int(np.append(spent[1:-1] > room + _ROUNDING, True).argmax())
    has_ids = UNIT in cases.columns and UNIT not in inputs
    if has_ids and min(room, spent[-1]) - spent[winners] > _MOST_UNUSED * most:
        # For an even spread of angles, P(sine < cut) = 1/2 + arcsin(cut) / pi.
        return Lottery(None, round(math.sin(math.pi * (min(room / spent[-1], 1) - 0.5)), 8))
    if not winners:
        return None
    return Lottery(angle, round(float(numbers[winners - 1 : winners + 1].mean()), 8))


def _angle(cases: Cases, inputs: Sequence[Summary], largest_group: float) -> Formula:
    """Add up the columns that best tell the cases apart, each at a high and unrelated frequency."""
    generator, angle = np.random.default_rng(0), Formula()
    terms = [_spin(each, generator) for each in inputs]

    def crowding(formula: Formula) -> tuple[float, int]:
        sizes = np.unique(formula(cases), return_counts=True)[1]
        return float(sizes @ sizes), int(sizes.max())

    terms.sort(key=lambda term: crowding(Formula(0.0, (term,))))
    for term in terms[:_MAX_LOTTERY_COLUMNS]:
        before, wider = crowding(angle), angle + Formula(0.0, (term,))
        # One column is not enough. It may be a time, which is the same in a whole campaign list.
        is_second = len(angle.terms) == 1 and np.ptp(term(cases)) > 0
        if is_second or (before[1] > largest_group and crowding(wider) < before):
            angle = wider
    return angle


def _spin(summary: Summary, generator: np.random.Generator) -> Term:
    if not isinstance(summary, Number):
        amounts = map(rounded, generator.uniform(1, 1000, len(summary.levels)).tolist())
        return Levels(summary.name, tuple(zip(summary.levels, amounts, strict=True)))
    low, high = summary.knots[0], summary.knots[-1]
    step = min(np.diff(summary.knots), default=1.0)
    weight = rounded(generator.uniform(500, 1000) / max(step, 1e-4 * (high - low)))
    # The wide ends keep new cases apart, and the angle small enough for its sine to be exact.
    width = 100 * ((high - low) or 1)
    low, high = rounded(low - width), rounded(high + width)
    return Slope(summary.name, low, high, low, weight)
