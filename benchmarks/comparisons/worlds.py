"""Worlds with a hidden cause, whose policies' true values are known."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference import counts
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.comparison.policies import LoggedPolicy, Logs, Policy
from ctpsrl.inference.step_counter import StepCounter

BINARY = Reward((0.0, 1.0))


@dataclass(frozen=True, eq=False)
class Logger:
    """The policy behind one dataset, and how that dataset is declared.

    `policy` has shape (causes, observations, actions), and may have a first axis for the steps.
    """

    policy: np.ndarray
    episodes: int
    confounded: bool = True
    gamma: float | None = None
    logs_propensities: bool = False


@dataclass(frozen=True, eq=False)
class World:
    """A world whose hidden cause is drawn again at each step.

    `chances` has the probability of each payout, with shape (causes, observations, actions,
    payouts). `moves` has that of each next observation, with the episode's end last.
    """

    causes: np.ndarray
    starts: np.ndarray
    chances: np.ndarray
    loggers: Mapping[str, Logger]
    payouts: np.ndarray = field(default_factory=lambda: np.array([0.0, 1.0]))
    reward: Reward = BINARY
    moves: np.ndarray | None = None
    horizon: int = 1
    # The share of the rewards above the least that go unrecorded.
    hides: float = 0.0
    returns: tuple[float, float] | None = None

    @property
    def shape(self) -> Shape:
        return Shape(*self.chances.shape[1:3], self.horizon, self.reward, returns=self.returns)

    @property
    def episodes(self) -> int:
        return sum(logger.episodes for logger in self.loggers.values())

    def _policy(self, given: Policy) -> np.ndarray:
        size = self.chances.shape[:3]
        if isinstance(given, LoggedPolicy):
            policy = list(self.loggers.values())[given.dataset].policy
        else:
            policy = given.at(np.arange(self.shape.pairs)).reshape(size[1:])
        return np.broadcast_to(policy, (self.horizon, *size))

    def value(self, given: Policy) -> float:
        later = np.zeros(len(self.starts))
        for policy in self._policy(given)[::-1]:
            values = self.chances @ self.payouts
            if self.moves is not None:
                values = values + self.moves @ np.append(later, 0)
            later = np.einsum("u,uoa,uoa->o", self.causes, policy, values)
        return float(self.starts @ later)

    def log(self, generator: np.random.Generator) -> Logs:
        each = [self.dataset(k, generator) for k in range(len(self.loggers))]
        starts = np.array([begun for _, begun in each], float) if self.horizon > 1 else None
        return Logs(self.shape, [dataset for dataset, _ in each], starts)

    def dataset(self, index: int, generator: np.random.Generator) -> tuple[Dataset, np.ndarray]:
        name, logger = list(self.loggers.items())[index]
        counter, ended = StepCounter(self.reward), len(self.starts)
        at = begun = generator.multinomial(logger.episodes, self.starts)
        for step, policy in enumerate(self._policy(LoggedPolicy(index))):
            taken = generator.multinomial(generator.multinomial(at, self.causes).T, policy)
            paid = generator.multinomial(taken, self.chances)
            u, o, a, y = np.nonzero(paid)
            rows, following = paid[u, o, a, y], counts.NO_TRANSITION
            if self.moves is not None and step + 1 < self.horizon:
                moved = generator.multinomial(rows, self.moves[u, o, a])
                at, (cell, following) = moved.sum(axis=0)[:ended], np.nonzero(moved)
                rows, (u, o, a, y) = moved[cell, following], (each[cell] for each in (u, o, a, y))
                following = np.where(following == ended, counts.END, following)
            propensity = policy[u, o, a] if logger.logs_propensities else None
            hidden = generator.binomial(rows, self.hides * (y > 0))
            counter.add(o, a, self.payouts[y], rows - hidden, following, propensity)
            counter.add(o, a, np.nan, hidden, following, propensity)
        return Dataset(name, counter.counts(), logger.confounded, logger.gamma), begun


def coins(*rates: float | list[float] | np.ndarray, observations: int = 1) -> np.ndarray:
    """Return the probabilities of 0 and 1. A rate may vary by cause, and then by observation."""
    each = [np.asarray(rate, float) for rate in rates]
    each = [rate if rate.ndim == 2 else rate.reshape(-1, 1) for rate in each]
    ones = np.stack([np.broadcast_to(rate, (2, observations)) for rate in each], axis=-1)
    return np.stack([1 - ones, ones], axis=-1)


def leaning(*shares: float) -> np.ndarray:
    """Return a policy that takes the first of two actions with one share for each cause."""
    return np.array([[[share, 1 - share]] for share in shares])


def bias_of(policy: np.ndarray, causes: np.ndarray) -> float:
    """Return the true gamma of a policy of shape (causes, observations, actions)."""
    usual = np.einsum("u,uoa->oa", causes, policy)
    return float(np.exp(np.abs(np.log(policy / (1 - policy) * (1 - usual) / usual)).max()))
