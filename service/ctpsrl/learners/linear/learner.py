"""Thompson sampling from a linear posterior that depends only on the model and the sums."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctpsrl.jit import Flags, Floats, Integers
from ctpsrl.learners.linear.cases import Contexts, TrainingRows
from ctpsrl.learners.linear.model import FeatureModel
from ctpsrl.learners.linear.posterior import absorb, factorise, mean_weights, project
from ctpsrl.learners.linear.prior import Group, lay_out
from ctpsrl.learners.linear.sums import Sums, add_outer_products, reward_moments, weighted_vectors
from ctpsrl.learners.linear.thompson import draw, draw_weights, noises
from ctpsrl.learners.random_streams import this_thread


class Estimate(NamedTuple):
    """The posterior of the mean reward, as a position. Both arrays are (n, actions)."""

    means: Floats
    deviations: Floats


class Ranking(NamedTuple):
    """The `actions` best first, which draws were wide, and the posterior `means` (n, actions).

    The `values` (n, actions) are the drawn means less the costs that are `charged`.
    """

    actions: Integers
    is_wide: Flags
    means: Floats
    values: Floats


class LinearLearner:
    """The posterior of a model, given the sums of the `live` outcomes. It is not thread-safe.

    `actions` may exceed the number that the model was fitted with.
    """

    def __init__(self, model: FeatureModel, actions: int, live: Sums | None = None) -> None:
        if actions < max(model.design.actions, 0 if live is None else len(live.products)):
            raise ValueError(f"The model or the sums have more than {actions} actions.")
        self.model, self.actions = model, actions
        self._layout = lay_out(model.design, model.credits)
        self._live = Sums.zero(model.design, actions)
        self.add_sums(self._live if live is None else live)

    @property
    def sums(self) -> Sums:
        """Return a copy of the sums of the live outcomes."""
        return Sums(self._live.digest, self._live.products.copy())

    def add_sums(self, sums: Sums) -> None:
        if len(sums.products) > self.actions:
            raise ValueError(f"The sums have more than {self.actions} actions.")
        self._live += sums
        products = (self._live + self.model.logged).products
        self.factor = factorise(products, self._layout, self.model.spreads.values)
        self._logged_moments = np.zeros((3, self.actions))
        self._logged_moments[:, : self.model.design.actions] = reward_moments(
            self.model.logged.products
        )

    def add(
        self,
        contexts: Contexts,
        actions: ArrayLike,
        rewards: ArrayLike,
        weights: ArrayLike | None = None,
    ) -> None:
        rows = TrainingRows.of(contexts, actions, rewards, weights)
        for taken, vectors in weighted_vectors(self.model.design, rows, self.actions):
            add_outer_products(self._live.products, taken, vectors)
            absorb(*self.factor, taken, vectors, self._layout.columns)

    def estimate(self, contexts: Contexts) -> Estimate:
        """Return the posterior for these contexts. Its means may fall slightly outside [0, 1]."""
        means, deviations = np.empty((2, len(contexts), self.actions))
        for place, (mean, own, loadings) in self._projections(contexts):
            means[place], deviations[place] = mean, np.sqrt(own**2 + (loadings**2).sum(axis=2))
        return Estimate(means, self.noises()[0] * deviations)

    def draw_values(self, contexts: Contexts, seed: int, first: int) -> tuple[Floats, Flags]:
        """Draw mean rewards (n, actions), and return them with which of the n draws were wide."""
        return self._draw(contexts, seed, first)[:2]

    def _draw(self, contexts: Contexts, seed: int, first: int) -> tuple[Floats, Flags, Floats]:
        values, means = np.empty((2, len(contexts), self.actions))
        is_wide = np.empty(len(contexts), bool)
        for place, projection in self._projections(contexts):
            means[place] = projection[0]
            values[place], is_wide[place] = draw(
                this_thread.streams, seed % 2**63, first + place.start, projection, *self.noises()
            )
        return values, is_wide, means

    def rank(
        self, contexts: Contexts, seed: int, first: int, costs: Floats | None = None
    ) -> Ranking:
        """Rank the actions. The k-th context's random numbers depend only on (seed, first + k)."""
        values, is_wide, means = self._draw(contexts, seed, first)
        if costs is not None:
            values -= self.charged(costs)
        return Ranking((-values).argsort(axis=1, kind="stable"), is_wide, means, values)

    def charged(self, costs: Floats) -> Floats:
        """Return the part of each action's cost that a draw subtracts.

        The prior holds all actions to be nearly equal, so one with a cost would never be tried. But
        nobody offers an action that cannot pay for itself. So the prior's k = 1 / spread^2
        imaginary outcomes are taken to cover the cost c, and after n real ones the charge is
        c n / (n + k). That is not needed as far as the prior follows the values of a log, nor for a
        cost that no reward could cover.
        """
        design, imaginary = self.model.design, self._layout.medians[Group.ACTION] ** -2
        credits = self.model.credits or (1.0,) * len(design.logs)
        trusts = (log.trust * credit for log, credit in zip(design.logs, credits, strict=True))
        rows = self._logged_moments[0] + self._live.counts
        waived = (1 - max(trusts, default=0.0)) * imaginary / (imaginary + rows)
        return np.asarray(costs * (1 - waived * (costs < design.horizon)))

    def weights(self) -> Floats:
        """Return the posterior means of the weights, as (actions, width)."""
        return mean_weights(self.factor, self.model.design.common)

    def draw_weights(self, seed: int, first: int, count: int) -> list[NDArray[np.float32]]:
        """Draw weights for some episodes. The k-th depend only on (seed, first + k)."""
        streams, common, noise = this_thread.streams, self.model.design.common, self.noises()[0]
        numbers, seed = range(first, first + count), seed % 2**63
        drawn = (draw_weights(streams, seed, k, self.factor, common, noise) for k in numbers)
        return [weights.astype(np.float32) for weights in drawn]

    def noises(self) -> tuple[float, Floats]:
        """Return the noise's standard deviation, and each action's own, which wide draws use."""
        moments = self._logged_moments + reward_moments(self._live.products)
        return noises(moments, self.factor.shared[-1, -1])

    def _projections(
        self, contexts: Contexts
    ) -> Iterator[tuple[slice, tuple[Floats, Floats, Floats]]]:
        design = self.model.design
        most = max(1, design.batch_size // (1 + self.actions // 32))
        for start in range(0, len(contexts), most):
            place = slice(start, start + most)
            batch = contexts if len(contexts) <= most else contexts[place]
            yield place, project(*self.factor, *design.regressors(batch, self.actions))
