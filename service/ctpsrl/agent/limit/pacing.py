"""Find the price at which an agent's decisions use no more than its limit allows.

Each action uses some of the limit: 1 or 0 for a share, and its cost for a cost. Under a limit on
the mean usage, the best policy takes the action with the greatest

    net reward - price x usage

for one price, the limit's Lagrange multiplier. As the price rises, a case steps down to cheaper
actions, each at a break-even price. So the price is a quantile of those, whatever the reward's
scale. For a batch of n cases, it is the lowest price p >= 0 with

    excess + usage of the batch at p + h D(p) <= (n + h) limit

`excess` is what earlier decisions used beyond the limit. D is the demand, which is the mean usage
at p of the recent cases and the batch. It stands for the next h cases. So one case is judged
against its recent peers, and a large batch against itself.

The demand may be out of date. So h D is counted as no further from h x limit than a leeway, and
the excess then stays within that leeway of 0, whatever the cases are.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ctpsrl.domain.action_limit import Budget
from ctpsrl.jit import Floats

LOOKAHEAD = 200
"""h. A longer one gives a steadier price, and a wider leeway."""

# The demand's memory, in cases.
_MEMORY = 500
# The demand is summarised by this many prices, which cover this multiple of the limit.
_POINTS, _COVERED = 64, 3
# Sums of usage are compared with this relative tolerance, so that a fifth of 1,000 is 200.
_ROUNDING = 1e-9


class Bids(NamedTuple):
    """What some `cases` would use in all: `forced` at any price, and each usage below its price."""

    cases: int
    forced: float
    prices: Floats
    usages: Floats


@dataclass(slots=True)
class Demand:
    """The bids of recent cases, with weights that decay. The highest price comes first."""

    cases: float = 0.0
    forced: float = 0.0
    prices: list[float] = field(default_factory=list)
    usages: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len(self.prices) != len(self.usages):
            raise ValueError("Each price needs a usage.")

    def spare(self, budget: Budget) -> float:
        """Return the part of the limit that a mean case leaves to the agent's choice."""
        return max(budget.most - self.forced / max(self.cases, 1), 0.0)

    def leeway(self, budget: Budget) -> float:
        """Return two standard deviations of the usage of h cases, or its mean if that is less.

        The variance is at most the mean times the greatest usage.
        """
        mean = min(self.cases, LOOKAHEAD) * self.spare(budget)
        return min(mean, 2 * math.sqrt(mean * budget.usage.max()))

    def add(self, bids: Bids, budget: Budget) -> None:
        decay = (1 - 1 / _MEMORY) ** bids.cases
        self.cases, self.forced = decay * self.cases + bids.cases, decay * self.forced + bids.forced
        prices = np.concatenate([self.prices, bids.prices])
        order = (-prices).argsort(kind="stable")
        usages = np.concatenate([decay * np.array(self.usages), bids.usages])[order]
        if len(order) > 2 * _POINTS:
            totals, covered = usages.cumsum(), _COVERED * self.cases * self.spare(budget)
            # Even if nothing is spare, the highest price is kept.
            size = np.clip(covered, _ROUNDING * totals[-1], totals[-1]) / _POINTS
            order = order[totals.searchsorted(size * (np.arange(_POINTS) + 0.5))]
            usages = np.full(_POINTS, size)
        self.prices, self.usages = prices[order].tolist(), usages.tolist()

    def steady_price(self, budget: Budget) -> float:
        """Return the price at which the recent cases would just have met the limit."""
        room = (1 + _ROUNDING) * self.cases * self.spare(budget)
        place = int(np.cumsum(self.usages).searchsorted(room, side="right"))
        return self.prices[place] if place < len(self.prices) else 0.0

    def price_for(self, bids: Bids, budget: Budget, excess: float) -> float:
        """Return the price for a batch, of which only the bids above it are to be met."""
        ahead = min(self.cases, LOOKAHEAD)
        spare, leeway = self.spare(budget), self.leeway(budget)
        room = (1 + _ROUNDING) * bids.cases * budget.most - bids.forced - excess
        prices = np.concatenate([bids.prices, self.prices])
        usages = np.zeros((2, len(prices)))
        usages[0, : len(bids.prices)], usages[1, len(bids.prices) :] = bids.usages, self.usages
        order = (-prices).argsort(kind="stable")
        own, recent = usages[:, order].cumsum(axis=1)
        needed = own + (ahead * (recent / max(self.cases, 1) - spare)).clip(-leeway, leeway)
        place = needed.searchsorted(room, side="right")
        return float(prices[order[place]]) if place < len(prices) else 0.0

    def most_saved(self, budget: Budget) -> float:
        """Return how much unused allowance may be carried forward.

        It evens out the chance gaps between cases that want the limited actions. So it shrinks
        with the demand, and a long slack period saves nothing up for a burst. While the limit
        binds, there must be room to save for one action, however small the limit is.
        """
        wanted, spare = sum(self.usages) / max(self.cases, 1), self.spare(budget)
        one_action = float(budget.usage.max()) if wanted > spare else 0.0
        return min(LOOKAHEAD * wanted, self.leeway(budget)) + one_action


@dataclass(slots=True)
class Spending:
    """An agent's use of its limit, which was set after the decision with the number `since`.

    The agent's arm has `used` this much in so many `decisions`. The recommendations in the baseline
    arm are held to the limit separately, so each arm has its `excess`. Nothing here identifies a
    decision, so retention and erasure leave it as it is.
    """

    since: int = 0
    decisions: int = 0
    used: float = 0.0
    excess: dict[str, float] = field(default_factory=dict)
    price: float = 0.0
    demand: Demand = field(default_factory=Demand)

    def count(self, arm: str, usage: float, budget: Budget, decisions: int) -> None:
        """Add the total `usage` of some decisions, or take it back if both are negative."""
        self.excess[arm] = self.excess.get(arm, 0.0) + usage - decisions * budget.most
        if arm == "agent":
            self.decisions, self.used = self.decisions + decisions, self.used + usage

    def is_overdrawn(self, budget: Budget) -> bool:
        """Return whether the excess is far more than the agent would run up by choice."""
        return self.excess.get("agent", 0.0) > LOOKAHEAD * budget.most + float(budget.usage.max())

    def close_batch(self, budget: Budget) -> None:
        """Set the price that is shown, and drop the allowance that may not be carried forward."""
        self.price, least = self.demand.steady_price(budget), -self.demand.most_saved(budget)
        self.excess = {arm: max(excess, least) for arm, excess in self.excess.items()}
