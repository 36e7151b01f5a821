"""Least-squares value iteration, which turns transitions into the sums of a regression.

For a transition from s by a to s', with gain g and next action a', the target is

    y = g + V(s') + lambda (y' - Q(s', a')),    V(s') = max Q(s', b) - c(b) over the allowed b,

where y' is the next transition's target, and the last term is 0 without one (Harutyunyan et al.,
2016). Everything after g is clipped to the possible returns. The regressors do not depend on the
targets, so their products are computed once. Drawing from the resulting posterior is randomised
least-squares value iteration (Osband et al., 2016).

Q is net of the costs c of all later actions. The action's own cost is known, so it is left out of
the regression, and is subtracted when the actions are ranked.
"""

from typing import NamedTuple

import numpy as np

from ctpsrl.inference.counts import END
from ctpsrl.jit import Floats, Integers, compiled
from ctpsrl.learners.linear.design import Design
from ctpsrl.learners.linear.hyperparameters import tune_spreads
from ctpsrl.learners.linear.posterior import factorise, mean_weights
from ctpsrl.learners.linear.prior import lay_out
from ctpsrl.learners.linear.signals import SIGNALS, LogModel, Signal
from ctpsrl.learners.linear.transitions import Returns, Transitions
from ctpsrl.learners.linear.tuning import EPISODES


class Iterated(NamedTuple):
    """The sums' `products` for the last `targets`, and the posterior that they give."""

    products: Floats
    spreads: Floats
    weights: Floats
    noise: float
    targets: Floats


class Regression:
    """The regressors of some transitions, for any number of regressions on them."""

    def __init__(self, design: Design, transitions: Transitions, returns: Returns) -> None:
        self.transitions, self._returns = transitions, returns
        self.regressors = own, signals = design.regressors(transitions.states, design.actions)
        self.credits = tuple(self._credit(log, k) for k, log in enumerate(design.logs))
        self._layout, self._common = lay_out(design, self.credits), design.common
        is_weighted, taken = transitions.weights > 0, transitions.actions
        self._rows = [np.flatnonzero(is_weighted & (taken == a)) for a in range(design.actions)]
        self._roots = np.sqrt(transitions.weights)
        self._vectors = [
            np.hstack([own[rows], signals[rows, action]]) * self._roots[rows, None]
            for action, rows in enumerate(self._rows)
        ]
        self._grams = np.array([each.T @ each for each in self._vectors])

    def _credit(self, log: LogModel, place: int) -> float:
        """Return the share of a log's prior trust that these transitions leave it.

        With A the log's advantage of the action taken, its Q promises a target of mean Q + A. The
        least-squares slope of the actual excess on A is the share of that promise which was kept.
        The full regression cannot find this while the agent always follows the log, since the
        state's value then explains any shortfall. So the agent could follow a wrong log for ever.
        """
        live, rows = self.transitions, np.arange(len(self.transitions))
        signals = self.regressors.signals[:, :, SIGNALS * place :][:, :, :SIGNALS] / log.units
        means, advantages = signals[:, 0, Signal.MEAN], signals[:, :, Signal.SMOOTH_MEAN]
        excess = targets_of(live, self._returns, means[:, None] + advantages) - means
        promised = advantages[rows, live.actions]
        if not (squares := live.weights @ promised**2):
            return 1.0
        slope = live.weights @ (promised * excess) / squares
        error = np.linalg.norm(live.weights * promised * (excess - slope * promised)) / squares
        # The first few rewards may all be equal, and would then seem free of noise.
        error = max(error, log.deviation / np.sqrt(squares))
        return float(np.clip((slope + 2 * error) / log.trust, 0, 1))

    def products(self, targets: Floats) -> Floats:
        """Return the products of `Sums`, with these targets as the rewards."""
        products = np.pad(self._grams, [(0, 0), (0, 1), (0, 1)])
        for own, rows, vectors in zip(products, self._rows, self._vectors, strict=True):
            scaled = targets[rows] * self._roots[rows]
            own[-1, :-1] = own[:-1, -1] = scaled @ vectors
            own[-1, -1] = scaled @ scaled
        return products

    def regress(self, targets: Floats, spreads: Floats) -> Floats:
        """Return the weights (actions, width) for targets on which the logs have no prior say."""
        layout = self._layout._replace(means=np.zeros_like(self._layout.means))
        return mean_weights(factorise(self.products(targets), layout, spreads), self._common)

    def prior_values(self) -> Floats:
        """Return the values (n, actions) that the logs suggest."""
        nothing = 0 * self.products(self.transitions.gains)
        factor = factorise(nothing, self._layout, self._layout.medians)
        return self.regressors.values(mean_weights(factor, self._common))

    def iterate(
        self, values: Floats | None, spreads: Floats, sweeps: int, tunes: bool, earlier: Floats
    ) -> Iterated:
        """Improve on the `values` (n, actions), or else start from the observed returns.

        `earlier` has the products of other transitions, whose targets stay as they are.
        """
        # No outcome anchors the values at a step that no episode has finished yet. They would drift
        # together with the targets that they feed, so the logs' values stand in for them.
        steps = self.transitions.steps
        is_unreached = ~np.isin(steps, steps[self.transitions.weights > 0])
        has_prior = self.credits and is_unreached.any() and not earlier.any()
        prior = self.prior_values() if has_prior else None
        spreads = np.where(self._layout.deviations > 0, spreads, self._layout.medians)
        for sweep in range(sweeps):
            if prior is not None and values is not None:
                values = np.where(is_unreached[:, None], prior, values)
            targets = targets_of(self.transitions, self._returns, values)
            own = self.products(targets)
            if tunes and sweep in (0, sweeps // 2 + 1):
                spreads = tune_spreads(own + earlier, self._layout, spreads)
            factor = factorise(own + earlier, self._layout, spreads)
            weights = mean_weights(factor, self._common)
            values = self.regressors.values(weights)
        return Iterated(own, spreads, weights, factor.noise(own[:, 0, 0].sum()), targets)


def targets_of(transitions: Transitions, returns: Returns, values: Floats | None = None) -> Floats:
    """Return each row's target. Without `values`, that is the return that was observed."""
    steps, decay = transitions.steps, EPISODES.trace_decay
    if values is None:
        values, decay = np.zeros(transitions.allowed.shape), 1.0
    else:
        values = values - returns.costs
    least, most = returns.least[steps], returns.most[steps]
    best = np.where(transitions.allowed, values, -np.inf).max(axis=1)
    clipped = best.clip(least, most)
    # Where the best value is clipped, the other actions keep their distance from it.
    taken = values[np.arange(len(steps)), transitions.actions] + clipped - best
    decays, order = np.where(transitions.weights > 0, decay, 0.0), np.argsort(-steps, kind="stable")
    links = transitions.successors, order
    paid = returns.costs[transitions.actions]
    return _backed_up(transitions.gains - paid, clipped, taken, decays, least, most, *links) + paid


@compiled
def _backed_up(
    gains: Floats,
    best: Floats,
    taken: Floats,
    decays: Floats,
    least: Floats,
    most: Floats,
    successors: Integers,
    order: Integers,
) -> Floats:
    targets = gains.copy()
    for row in order:
        then = successors[row]
        if then != END:
            later = best[then] + decays[then] * (targets[then] - taken[then])
            targets[row] += min(max(later, least[then]), most[then])
    return targets
