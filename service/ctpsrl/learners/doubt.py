"""Doubt: test the actions that an agent has stopped serving, in case it is wrong about them.

An action is not served if its logs rule it out, or if its live outcomes were poor. Either may be
out of date, and only serving the action can show that. So an episode occasionally tests one pair on
its path, with the probability doubt x need. A pair's need has four terms:

                routine                     follow-up
    logs        w p turns min(L, 1)         min(w, 1) p max(L^2 - 1, 0)
    change      c w hazard                  (c w promise)^2

    w = min(1/4 + (s / cost)^2, 25),    p = fixed^2 exp(-n shortfall^2 / 2 s^2)

The routine grows from 0 with the time since the pair was last served, so pairs take turns. The
follow-up grows with the likelihood ratio of the pair's outcomes, so a surprise is tested again and
again, until it fades or the guard or a detector confirms it.

The worth w favours the tests that could gain the most for the least cost. The cost is the return
that a test loses if the agent is right. s is the standard deviation of the outcomes at the
observation, which is the scale of what a change could gain and of the noise that would hide it.

p is the plausibility that the logs hide a better action. `fixed` is the probability mass that the
bounds fix, as loose bounds rule little out, and the exponential is the chance that an action as
good as the served one would fall so far short in n live outcomes. L is the guard's ratio, and
`turns` is doubt x the episodes since the pair's last outcome. The `hazard` and the `promise` come
from `change_detection`. If it is the served action whose logs look wrong, its L - 1 is added to the
follow-up of the action that would replace it.

Needs are scaled down to a sum of at most 1, so `doubt` is a budget. Only a follow-up may exceed it,
and only with `adaptive_doubt`. Tests are random and depend only on stored totals, so replicas
agree, and an outcome that is late does not cause a run of tests.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctpsrl.domain.problem import Shape
from ctpsrl.jit import Floats, Integers, Records, compiled, subroutine
from ctpsrl.learners.base import Policy, Prospect, Prospects, Ranking, Source
from ctpsrl.learners.change_detection import NO_PICK, ChangeDetectors, History


class DoubtTuning(NamedTuple):
    """Chosen with `benchmarks/regret` and `benchmarks/changes.py`, on seeds from 1,000 up."""

    change_weight: float = 0.08  # c
    # The limits of w. Without the lower one, rewards that have no noise would never be tested.
    min_worth: float = 0.25
    max_worth: float = 25.0
    # The largest share of episodes that follow up a refutation of the logs, and an improvement. The
    # other episodes go on gathering outcomes of the action that is served.
    max_share: float = 0.98
    max_share_for_change: float = 0.5
    # Above horizon 1, a test covers the fewest steps that hold this share of the pair's visits.
    covered_visits: float = 0.8


TUNING = DoubtTuning()
_TINY = 1e-300


class Doubt:
    """One batch's tests. `share` is the budget, which follow-ups may exceed if it `adapts`."""

    def __init__(
        self, share: float, adapts: bool, detectors: ChangeDetectors, shape: Shape
    ) -> None:
        self._shape = shape
        self.share, self._adapts, self._detectors = float(share), adapts, detectors
        self._histories: dict[tuple[int, Sequence[int]], History] = {}

    def most_likely(self, surprise: float, promises: float) -> float:
        """Bound the probability of a test, so that most episodes need no `Prospects`.

        The arguments are the sums of max(L^2 - 1, 0) and of promise^2, over the pairs in reach.
        """
        if not self._adapts:
            return self.share
        of_change = (TUNING.change_weight * TUNING.max_worth) ** 2 * promises
        return self.share * (1 + 2 * surprise + of_change)

    def tested(
        self,
        plan: Ranking | Policy,
        prospects: Prospects,
        baseline: int | None,
        learned: int,
        uniform: float,
    ) -> Ranking | Policy:
        """Return the plan with the test that `uniform`, a number in [0, 1), selects, if any.

        `baseline` is None unless the agent `uses_baseline`.
        """
        observations, visits, pairs, variances = prospects
        actions = len(pairs) // len(observations)
        # An outcome counts for all baseline actions only if its own did not affect the choice.
        baselines: Sequence[int] = (NO_PICK,)
        if baseline is not None:
            baselines = (baseline,) if plan.source == "pick" else range(actions)
        keys = [(observation, baselines) for observation in observations.tolist()]
        for key in set(keys) - self._histories.keys():
            self._histories[key] = self._detectors.history(*key, actions, learned)
        history = [self._histories[key] for key in keys]
        neglect, of_rewards = map(np.array, zip(*history, strict=True))
        needs = np.empty((2, 2, len(pairs)))
        reached = visits.sum(axis=0)
        _fill_needs(
            pairs, reached, variances + of_rewards, neglect, self.share, self._adapts, needs
        )
        if (choice := _choose(needs.reshape(2, -1), self.share, self._adapts, uniform)) < 0:
            return plan
        is_of_logs, (row, action) = choice < len(pairs), divmod(choice % len(pairs), actions)
        is_doubt = is_of_logs if baseline is None else plan.source != "pick"
        source: Source = "doubt" if is_doubt else "recheck"
        if isinstance(plan, Ranking):
            return plan.led_by(action, source, self._shape)
        ranking = plan.ranking.copy()
        for step in _likeliest_steps(visits[:, row]):
            own = ranking[step, observations[row]]
            own[:] = action, *own[own != action]
        return Policy(ranking, source, plan.bounds_version)


def _likeliest_steps(visits: Floats) -> Integers:
    """Return the fewest steps that hold about one visit, so that an episode tests about once."""
    order = (-visits).argsort(kind="stable")
    enough = TUNING.covered_visits * min(visits.sum(), 1.0)
    return order[: np.searchsorted(visits[order].cumsum(), enough) + 1]


@compiled
def _fill_needs(
    pairs: Records[Prospect],
    visits: Floats,
    variances: Floats,
    neglect: Floats,
    share: float,
    adapts: bool,
    needs: Floats,
) -> None:
    """Fill `needs`, by the part (routine, follow-up), the reason (logs, change) and the pair.

    `visits` has each observation's expected visits, and `neglect` its `History`.
    """
    actions = neglect.shape[1]
    for row in range(len(visits)):
        own, variance = pairs[row * actions : (row + 1) * actions], variances[row]
        successor = _successor(own)
        for a in range(actions):
            pair, i = own[a], row * actions + a
            reach = min(visits[row], 1.0) * pair.passed
            worth = min(TUNING.min_worth + variance / (pair.cost**2 + _TINY), TUNING.max_worth)
            turns = share * neglect[row, a, 0] / max(visits[row], 1.0)
            stale = reach * pair.fixed**2 * _plausibility(pair, variance)
            # A fixed budget is spent from the start, however much a test costs.
            due = turns * min(pair.ratio, 1.0) if adapts else 1 / TUNING.min_worth + turns
            needs[0, 0, i] = worth * stale * due
            needs[1, 0, i] = min(worth, 1.0) * stale * max(pair.ratio**2 - 1, 0.0)
            needs[1, 0, i] += reach * pair.displaces if a == successor else 0.0
            improved = TUNING.change_weight * reach * worth
            needs[0, 1, i] = improved * neglect[row, a, 1]
            needs[1, 1, i] = min(
                (improved * neglect[row, a, 2]) ** 2, TUNING.max_share_for_change / share
            )


@compiled
def _choose(needs: Floats, share: float, adapts: bool, uniform: float) -> int:
    """Return the index of a test, or -1 for none, from the routine needs and the follow-ups.

    A follow-up of up to 1 competes for the budget, and the rest of it is added to the budget.
    """
    budgeted, beyond, most = 0.0, 0.0, 1.0 if adapts else math.inf
    for i in range(needs.shape[1]):
        budgeted += needs[0, i] + min(needs[1, i], most)
        beyond += max(needs[1, i] - most, 0.0)
    total = share * (min(budgeted, 1.0) + beyond)
    scale = share / max(total / max(TUNING.max_share, share), 1.0)
    for i in range(needs.shape[1]):
        within = (needs[0, i] + min(needs[1, i], most)) / max(budgeted, 1.0)
        uniform -= scale * (within + max(needs[1, i] - most, 0.0))
        if uniform < 0:
            return i
    return -1


@subroutine
def _plausibility(pair: Prospect, variance: float) -> float:
    """Adding the squared cost to the variance keeps this finite for rewards without noise."""
    scale = variance + pair.cost**2 + _TINY
    return math.exp(-pair.rows * max(pair.shortfall, 0.0) ** 2 / (2 * scale))


@subroutine
def _successor(pairs: Records[Prospect]) -> int:
    """Return the action that would be served if the served one's logs were released, or -1."""
    best, least = -1, math.inf
    for a in range(len(pairs)):
        if pairs[a].passed * pairs[a].displaces > 0 and pairs[a].cost < least:
            best, least = a, pairs[a].cost
    return best
