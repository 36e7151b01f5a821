"""The dynamics of a domain, as a table from (hidden cause, observation, action) to outcomes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

END = -1


class Outcome(NamedTuple):
    """One possible result of a step.

    `following` is the next observation, or `END`. If `spread` is positive, the reward is
    log-normal, with `reward` as its median and `spread` as its sigma.
    """

    probability: float
    following: int
    reward: float
    spread: float = 0.0


class Hidden(NamedTuple):
    """The unrecorded variables, which are drawn anew at each step.

    `cause` is the confounder. `luck` is a uniform random number in [0, 1) that selects the outcome.
    """

    cause: Indices
    luck: Floats


@dataclass(frozen=True, eq=False)
class World:
    """A table of all outcomes. Build one with `World.tabulate`.

    `causes` and `start` are the probabilities of each hidden cause and each first observation. The
    arrays from `row` to `spread` have one entry for each outcome, and are sorted by `row`, which is
    `(cause * observations + observation) * actions + action`. Rewards are clipped at `cap`.
    """

    causes: Floats
    start: Floats
    actions: int
    row: Indices
    probability: Floats
    following: Indices
    reward: Floats
    spread: Floats
    cap: float = np.inf

    @classmethod
    def tabulate(
        cls,
        causes: Iterable[float],
        start: Iterable[float],
        actions: int,
        outcomes: Callable[[int, int, int], Iterable[Outcome]],
        cap: float = np.inf,
    ) -> Self:
        """Build a world from the function `outcomes(cause, observation, action)`.

        `causes` and `start` are the probabilities of each hidden cause and each first observation.
        Raises `ValueError` if the probabilities that `outcomes` returns do not sum to 1.
        """
        cause_probabilities, start_probabilities = (
            np.array([*causes], float),
            np.array([*start], float),
        )
        combinations = product(
            range(len(cause_probabilities)), range(len(start_probabilities)), range(actions)
        )
        table = [
            (row, *outcome)
            for row, combination in enumerate(combinations)
            for outcome in outcomes(*combination)
            if outcome.probability > 0
        ]
        row, probability, following, reward, spread = np.array(table, float).T
        rows, next_observations = row.astype(np.intp), following.astype(np.intp)
        shape = len(cause_probabilities), len(start_probabilities), actions
        totals = np.bincount(rows, probability, np.prod(shape)).reshape(shape)
        for cause, observation, action in np.argwhere(abs(totals - 1) > 1e-6)[:1]:
            raise ValueError(
                f"The probabilities of cause {cause}, observation {observation}, action {action} "
                f"sum to {totals[cause, observation, action]:g}, not to 1."
            )
        return cls(
            cause_probabilities,
            start_probabilities,
            actions,
            rows,
            probability,
            next_observations,
            reward,
            spread,
            cap,
        )

    @property
    def observations(self) -> int:
        return len(self.start)

    @cached_property
    def _upper_edges(self) -> Floats:
        """The outcomes of row r divide the interval [r, r + 1). This is where each part ends."""
        cumulative = np.cumsum(self.probability)
        before = (cumulative - self.probability)[np.searchsorted(self.row, self.row)]
        is_last = np.append(self.row[1:] != self.row[:-1], True)
        return np.asarray(self.row + np.where(is_last, 1.0, np.minimum(cumulative - before, 1.0)))

    def draw_starts(self, size: int, generator: np.random.Generator) -> Indices:
        """Draw the first observations of `size` episodes."""
        return _draw(self.start, size, generator)

    def draw_hidden(self, size: int, generator: np.random.Generator) -> Hidden:
        """Draw the hidden variables of `size` steps."""
        return Hidden(_draw(self.causes, size, generator), generator.random(size))

    def outcome_of(self, hidden: Hidden, observation: Indices, action: Indices) -> Indices:
        """Return the index of each step's outcome. The arguments are broadcast together."""
        row = (hidden.cause * self.observations + observation) * self.actions + action
        # The factor stays below 1, so that rounding never carries the sum into the next row.
        return np.searchsorted(self._upper_edges, row + hidden.luck * (1 - 1e-9), side="right")

    def draw_rewards(self, outcome: Indices, generator: np.random.Generator) -> Floats:
        """Draw a reward for each index of an outcome."""
        noise = np.exp(self.spread[outcome] * generator.standard_normal(len(outcome)))
        return np.minimum(self.reward[outcome] * noise, self.cap)

    def reward_moment(self, power: int) -> Floats:
        """Return each outcome's mean of `reward ** power`, after clipping at the cap."""
        moment = np.minimum(self.reward, self.cap) ** power
        if (noisy := self.spread > 0).any():
            median, sigma = self.reward[noisy], self.spread[noisy]
            cap_z_score = np.log(self.cap / median) / sigma
            below = (
                median**power * np.exp((power * sigma) ** 2 / 2) * ndtr(cap_z_score - power * sigma)
            )
            capped = self.cap**power * ndtr(-cap_z_score) if np.isfinite(self.cap) else 0.0
            moment[noisy] = below + capped
        return moment


def _draw(probabilities: Floats, size: int, generator: np.random.Generator) -> Indices:
    cumulative = np.cumsum(probabilities)
    thresholds: Floats = generator.random(size) * cumulative[-1]
    return np.searchsorted(cumulative, thresholds, side="right")
