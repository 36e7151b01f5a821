"""A world as one table from (hidden cause, observation, action) to outcomes."""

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
    """With a `spread`, the reward is log-normal with that sigma and with `reward` as its median."""

    probability: float
    following: int
    reward: float
    spread: float = 0.0


class Hidden(NamedTuple):
    """What nobody records, drawn afresh at each step. `luck`, in [0, 1), picks the outcome."""

    cause: Indices
    luck: Floats


@dataclass(frozen=True, eq=False)
class World:
    """`row` to `spread` hold one entry for each outcome, in the order of `row`, which is
    `(cause * observations + observation) * actions + action`."""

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
        """`outcomes` takes (cause, observation, action). `causes` and `start` are probabilities."""
        mix, first = np.array([*causes], float), np.array([*start], float)
        places = product(range(len(mix)), range(len(first)), range(actions))
        table = [
            (row, *outcome)
            for row, place in enumerate(places)
            for outcome in outcomes(*place)
            if outcome.probability > 0
        ]
        row, chance, following, reward, spread = np.array(table, float).T
        rows, onward = row.astype(np.intp), following.astype(np.intp)
        shape = len(mix), len(first), actions
        totals = np.bincount(rows, chance, np.prod(shape)).reshape(shape)
        for cause, observation, action in np.argwhere(abs(totals - 1) > 1e-6)[:1]:
            raise ValueError(
                f"The probabilities of cause {cause}, observation {observation}, action {action} "
                f"sum to {totals[cause, observation, action]:g}, not to 1."
            )
        return cls(mix, first, actions, rows, chance, onward, reward, spread, cap)

    @property
    def observations(self) -> int:
        return len(self.start)

    @cached_property
    def _ceilings(self) -> Floats:
        """Row r's outcomes divide the interval from r to r + 1 among them."""
        running = np.cumsum(self.probability)
        before = (running - self.probability)[np.searchsorted(self.row, self.row)]
        is_last = np.append(self.row[1:] != self.row[:-1], True)
        return np.asarray(self.row + np.where(is_last, 1.0, np.minimum(running - before, 1.0)))

    def draw_starts(self, size: int, generator: np.random.Generator) -> Indices:
        return _draw(self.start, size, generator)

    def draw_hidden(self, size: int, generator: np.random.Generator) -> Hidden:
        return Hidden(_draw(self.causes, size, generator), generator.random(size))

    def outcome_of(self, hidden: Hidden, observation: Indices, action: Indices) -> Indices:
        """Indices of outcomes. The arguments are broadcast against each other."""
        row = (hidden.cause * self.observations + observation) * self.actions + action
        # Short of 1, so that rounding never carries the sum into the next row.
        return np.searchsorted(self._ceilings, row + hidden.luck * (1 - 1e-9), side="right")

    def draw_rewards(self, outcome: Indices, generator: np.random.Generator) -> Floats:
        noise = np.exp(self.spread[outcome] * generator.standard_normal(len(outcome)))
        return np.minimum(self.reward[outcome] * noise, self.cap)

    def reward_moment(self, power: int) -> Floats:
        """For each outcome, the mean of its reward to this power, the cap included."""
        moment = np.minimum(self.reward, self.cap) ** power
        if (noisy := self.spread > 0).any():
            median, sigma = self.reward[noisy], self.spread[noisy]
            room = np.log(self.cap / median) / sigma
            below = median**power * np.exp((power * sigma) ** 2 / 2) * ndtr(room - power * sigma)
            capped = self.cap**power * ndtr(-room) if np.isfinite(self.cap) else 0.0
            moment[noisy] = below + capped
        return moment


def _draw(probabilities: Floats, size: int, generator: np.random.Generator) -> Indices:
    ceilings = np.cumsum(probabilities)
    picks: Floats = generator.random(size) * ceilings[-1]
    return np.searchsorted(ceilings, picks, side="right")
