"""The live learner: Thompson sampling from a posterior that depends only on sums."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ctpsrl.jit import Flags, Floats, Integers
from ctpsrl.learners.linear.cases import Cases, Lines
from ctpsrl.learners.linear.model import FeatureModel
from ctpsrl.learners.linear.posterior import absorb, factorise, project
from ctpsrl.learners.linear.prior import lay_out
from ctpsrl.learners.linear.sums import Sums, add_rows, reward_moments, weighted_rows
from ctpsrl.learners.linear.thompson import draw, noises
from ctpsrl.learners.random_streams import this_thread


class Estimate(NamedTuple):
    """The posterior of the mean reward, as a position. Both are (n, actions)."""

    means: Floats
    deviations: Floats


class Ranking(NamedTuple):
    """`actions` is (n, actions), best first. `is_wide` (n,) marks the wide draws, and `means`
    (n, actions) are the posterior's."""

    actions: Integers
    is_wide: Flags
    means: Floats


class LinearLearner:
    """`actions` may be more than the model's. `live` are the sums of the live outcomes so far.

    It is not for two threads at once.
    """

    def __init__(self, model: FeatureModel, actions: int, live: Sums | None = None) -> None:
        if actions < max(model.design.actions, 0 if live is None else len(live.products)):
            raise ValueError(f"The model or the sums have more than {actions} actions.")
        self.model, self.actions = model, actions
        self._layout = lay_out(model.design)
        self._live = Sums.zero(model.design, actions)
        self.add_sums(self._live if live is None else live)

    @property
    def sums(self) -> Sums:
        """Of the live outcomes, as a copy."""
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
        self, cases: Cases, actions: ArrayLike, rewards: ArrayLike, weights: ArrayLike | None = None
    ) -> None:
        lines = Lines.of(cases, actions, rewards, weights)
        for taken, rows in weighted_rows(self.model.design, lines, self.actions):
            add_rows(self._live.products, taken, rows)
            absorb(*self.factor, taken, rows, self._layout.columns)

    def estimate(self, cases: Cases) -> Estimate:
        """The means are not clipped, and may fall a little outside [0, 1]."""
        means, deviations = np.empty((2, len(cases), self.actions))
        for place, (mean, own, loadings) in self._projections(cases):
            means[place], deviations[place] = mean, np.sqrt(own**2 + (loadings**2).sum(axis=2))
        return Estimate(means, self.noises()[0] * deviations)

    def draw_values(self, cases: Cases, seed: int, first: int) -> tuple[Floats, Flags]:
        """(n, actions) drawn mean rewards, and which of the n draws were wide."""
        return self._draw(cases, seed, first)[:2]

    def _draw(self, cases: Cases, seed: int, first: int) -> tuple[Floats, Flags, Floats]:
        (values, means), is_wide = (
            np.empty((2, len(cases), self.actions)),
            np.empty(len(cases), bool),
        )
        for place, projection in self._projections(cases):
            means[place] = projection[0]
            values[place], is_wide[place] = draw(
                this_thread.streams, seed % 2**63, first + place.start, projection, *self.noises()
            )
        return values, is_wide, means

    def rank(self, cases: Cases, seed: int, first: int) -> Ranking:
        """Item k's random numbers depend only on (seed, first + k)."""
        values, is_wide, means = self._draw(cases, seed, first)
        return Ranking((-values).argsort(axis=1, kind="stable"), is_wide, means)

    def noises(self) -> tuple[float, Floats]:
        """sigma, and what wide draws take it to be for each action."""
        moments = self._logged_moments + reward_moments(self._live.products)
        return noises(moments, self.factor.shared[-1, -1])

    def _projections(self, cases: Cases) -> Iterator[tuple[slice, tuple[Floats, Floats, Floats]]]:
        design = self.model.design
        most = max(1, design.cases_at_once // (1 + self.actions // 32))
        for start in range(0, len(cases), most):
            place = slice(start, start + most)
            piece = cases if len(cases) <= most else cases[place]
            yield place, project(*self.factor, *design.regressors(piece, self.actions))
