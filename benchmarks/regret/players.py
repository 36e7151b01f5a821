"""The agents that are compared. Ours call the service's learner in process."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np

from ctpsrl.causal.bounds import Dataset, weigh_evidence
from ctpsrl.causal.counts import (
    CELL,
    NO_TRANSITION,
    Counts,
    Table,
    count_steps,
    total,
)
from ctpsrl.learning import Learner, Method
from ctpsrl.problem import Reward, Shape
from ctpsrl_sim.domains import Domain
from ctpsrl_sim.logging_runs import Log
from ctpsrl_sim.solver import mean_rewards


class Step(NamedTuple):
    observation: int
    action: int
    reward: float
    following: int


class Player(Protocol):
    def begin(self) -> np.ndarray:
        """The episode's (horizon, observations) actions."""

    def learn(self, steps: Sequence[Step]) -> None: ...


def shape_of(domain: Domain) -> Shape:
    declared = domain.declaration["reward"]
    reward = Reward(domain.reward_range or tuple(declared["values"]), bool(domain.reward_range))
    return Shape(len(domain.observations), len(domain.actions), domain.horizon, reward)


def counts_of(shape: Shape, log: Log) -> Counts:
    following = np.where(log.step < shape.horizon - 1, log.following, NO_TRANSITION)
    return count_steps(shape.reward, log.observation, log.action, log.reward, following=following)


class Sampler:
    """What the service does for a seeded agent, without the service."""

    def __init__(
        self, shape: Shape, logs: Sequence[Counts], seed: int, method: Method, confidence: float
    ) -> None:
        datasets = [Dataset(str(index), counts) for index, counts in enumerate(logs)]
        self.learner = Learner(weigh_evidence(shape, datasets, confidence), method)
        self._shape = shape
        self._seed = seed
        self._draws = 0
        self._outcomes = {value: index for index, value in enumerate(shape.reward.values)}

    def begin(self) -> np.ndarray:
        first, observations = self._draws, range(self._shape.observations)
        if self._shape.horizon > 1:
            self._draws += 1
            return self.learner.draw(np.random.default_rng([self._seed, first])).ranking[:, :, 0]
        self._draws += len(observations)
        return np.array(self.learner.rank(observations, self._seed, first)[0]).T[:1]

    def learn(self, steps: Sequence[Step]) -> None:
        """As `counts_of`, which is made for long logs and would take most of the time here."""
        reward, cells = self._shape.reward, []
        for step, (o, a, paid, following) in enumerate(steps):
            x = (paid - reward.low) / (reward.high - reward.low)
            if reward.is_range:
                cells += [(Table.REWARDS, o, a, 0, 1 - x), (Table.SQUARES, o, a, 0, x * x)]
                cells += [(Table.REWARDS, o, a, 1, x)] * (x > 0)
            else:
                cells.append((Table.REWARDS, o, a, self._outcomes[round(paid, 9)], 1))
            if step < self._shape.horizon - 1:
                cells.append((Table.TRANSITIONS, o, a, following, 1))
                payoffs = [
                    (Table.TRANSITION_REWARDS, o, a, following, x),
                    (Table.TRANSITION_SQUARES, o, a, 0, x * x),
                ]
                cells += payoffs * (x > 0)
        self.learner.add_live(np.array(cells, CELL))
        self.learner.apply_guard()


class Sharing:
    """Serves several episodes from each draw, as the service does where draws are slow."""

    def __init__(self, player: Player, episodes: int) -> None:
        self._policies = (policy for _ in count() for policy in [player.begin()] * episodes)
        self.learn = player.learn

    def begin(self) -> np.ndarray:
        return next(self._policies)


def naive_pooling(shape: Shape, logs: Sequence[Counts], seed: int) -> Sampler:
    """Logs counted as if they were randomised: no bounds, no guard."""
    player = Sampler(shape, [], seed, Method(guard=False), 0)
    player.learner.add_live(total(logs))
    return player


class GaussianOracle:
    """Thompson sampling with a flat prior and the true variances, at one observation."""

    def __init__(self, domain: Domain, seed: int) -> None:
        self._variance = (mean_rewards(domain.world, 2) - mean_rewards(domain.world) ** 2)[0]
        self._pulls, self._sums = np.zeros((2, len(domain.actions)))
        self._generator = np.random.default_rng([seed, 2])

    def begin(self) -> np.ndarray:
        if not self._pulls.all():
            return np.array([[self._pulls.argmin()]])
        noise = self._generator.standard_normal(len(self._pulls))
        drawn = self._sums / self._pulls + noise * np.sqrt(self._variance / self._pulls)
        return np.array([[drawn.argmax()]])

    def learn(self, steps: Sequence[Step]) -> None:
        self._pulls[steps[0].action] += 1
        self._sums[steps[0].action] += steps[0].reward


class NeverChanging:
    """Always the action with the best logged mean, at one observation."""

    def __init__(self, logs: Sequence[Log]) -> None:
        action, reward = (
            np.concatenate(c) for c in zip(*((g.action, g.reward) for g in logs), strict=True)
        )
        self._best = np.array([[(np.bincount(action, reward) / np.bincount(action)).argmax()]])

    def begin(self) -> np.ndarray:
        return self._best

    def learn(self, steps: Sequence[Step]) -> None:
        pass
