"""Choose the actions of a batch again, at the price that holds the agent to its limit.

This happens under the agent's lock, so all replicas share one account. A price never depends on
the random number with which `min_probability` then chooses an action. The probability that is
logged is therefore exact.
"""

from bisect import bisect_right
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ctpsrl.agent.journal import Choice, Journal, JournalChanges
from ctpsrl.agent.launch import arms
from ctpsrl.agent.launch.assignment import uniform
from ctpsrl.agent.limit.pacing import Bids, Spending
from ctpsrl.domain.action_limit import Budget
from ctpsrl.learners.base import Ranking

TIE_BREAK = 1e-4
"""A case's break-even prices are raised at random by up to this share, so that none are equal."""

# An action that is ranked higher gains at least this much, even if the values are equal.
_LEAST_GAIN = 1e-100
# A batch is priced again after each half of what is left, down to this size. That corrects for the
# actions that `min_probability` chose by chance.
_LEAST_PRICED = 32


class _Ladder:
    """The `actions` that one ranking prefers as the price rises, and the `prices` between them."""

    def __init__(
        self, ranking: Ranking, offered: frozenset[int] | None, usage: Sequence[float], sign: int
    ) -> None:
        assert ranking.values is not None
        self.ranking, values = ranking, ranking.values.tolist()
        current, *others = (a for a in ranking.actions if offered is None or a in offered)
        self.actions, self.prices = [current], list[float]()
        while others := [a for a in others if usage[a] < usage[current]]:
            gains = (max(sign * (values[current] - values[a]), _LEAST_GAIN) for a in others)
            prices = [g / (usage[current] - usage[a]) for g, a in zip(gains, others, strict=True)]
            current = others[prices.index(price := min(prices))]
            self.actions.append(current)
            self.prices.append(max([price, *self.prices[-1:]]))

    def at(self, price: float, uses_baseline: bool) -> Ranking:
        if not (step := bisect_right(self.prices, price)):
            return self.ranking
        first, source = self.actions[step], self.ranking.source
        if source in ("doubt", "recheck"):
            # The test is called off, which leaves the draw that it was added to.
            source = "pick" if uses_baseline and source == "recheck" else "posterior"
        rest = (each for each in self.ranking.actions if each != first)
        return replace(self.ranking, actions=[first, *rest], source=source)


class _Bidder:
    """One decision's ladders, and what it is expected to use at each price."""

    def __init__(self, journal: Journal, choice: Choice, usage: Sequence[float]) -> None:
        self.choice, (decision, offered, rankings, floor) = choice, choice
        self.ladders = [_Ladder(r, offered, usage, journal.problem.shape.sign) for r in rankings]
        self.forced, self.prices, self.usages, weight = 0.0, list[float](), list[float](), 1.0
        if floor:
            own = [usage[a] for a in rankings[0].actions if offered is None or a in offered]
            self.forced, weight = floor * sum(own), max(1 - floor * len(own), 0.0)
        weight /= len(rankings)
        raised = 1 + TIE_BREAK * uniform(journal.settings.seed, "tie", decision.number)
        for ladder in self.ladders:
            ladder.prices = [raised * price for price in ladder.prices]
            levels = [weight * usage[action] for action in ladder.actions]
            self.forced += levels[-1]
            if weight:
                self.prices += ladder.prices
                self.usages += [more - less for more, less in pairwise(levels)]

    def choose(self, journal: Journal, price: float) -> int:
        """Set the action that the agent serves or, in the baseline arm, recommends. Return it."""
        (decision, offered, _, floor), costs = self.choice, journal.problem.shape.action_costs
        own = decision if decision.arm == "agent" else copy(decision)
        rankings = [ladder.at(price, journal.settings.uses_baseline) for ladder in self.ladders]
        own.source = rankings[0].source
        arms.choose(own, offered, rankings, floor, journal.settings.seed)
        if own is decision:
            decision.charge(costs)
        else:
            decision.recommended = own.action
        return own.action


def _bids(bidders: Sequence[_Bidder]) -> Bids:
    prices = np.array([price for each in bidders for price in each.prices])
    usages = np.array([usage for each in bidders for usage in each.usages])
    return Bids(len(bidders), sum(each.forced for each in bidders), prices, usages)


def hold_limit(
    journal: Journal, choices: Sequence[Choice], changes: JournalChanges, spending: Spending
) -> None:
    """Revise a batch's new decisions, and add them to `spending`."""
    assert journal.settings.limit is not None
    budget = Budget.of(journal.problem, journal.settings.limit)
    usage, last_counted = budget.usage.tolist(), journal.counters.decisions - len(changes.decided)
    for number, action in changes.withdrawn:
        if spending.since < number <= last_counted:
            spending.count("agent", -usage[action], budget, -1)
    bidders = [_Bidder(journal, choice, usage) for choice in choices]
    spending.demand.add(_bids(bidders), budget)
    for arm in ("agent", "baseline"):
        left = [each for each in bidders if each.choice.decision.arm == arm]
        while left:
            price = spending.demand.price_for(_bids(left), budget, spending.excess.get(arm, 0.0))
            size = max(len(left) // 2, _LEAST_PRICED)
            used = [usage[each.choose(journal, price)] for each in left[:size]]
            spending.count(arm, sum(used), budget, len(used))
            left = left[size:]
    spending.close_batch(budget)
