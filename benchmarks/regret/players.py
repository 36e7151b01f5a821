"""The agents that are compared. ctpsrl's agents use the service's own decision code."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ctpsrl.agent.decision_maker import DecisionMaker
from ctpsrl.agent.records import Counters
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.domain.problem import Reward, Shape
from ctpsrl.inference.bounds import Dataset, weigh_evidence
from ctpsrl.inference.counts import NO_TRANSITION, Counts, total
from ctpsrl.inference.step_counter import count_steps
from ctpsrl.learners.base import Case
from ctpsrl.learners.tabular import LearnerOptions, TabularLearner
from ctpsrl_sim.domains import Domain
from ctpsrl_sim.logging_runs import Log
from ctpsrl_sim.solver import mean_rewards


class Step(NamedTuple):
    observation: int
    action: int
    reward: float
    following: int


Choose = Callable[[int, int], int]
"""Maps a step and an observation to an action."""


def always(action: int) -> Choose:
    return lambda step, observation: int(action)


class Player(Protocol):
    def begin(self, observation: int) -> Choose:
        """Return the policy for an episode that starts at this observation."""

    def learn(self, steps: Sequence[Step]) -> None: ...


def shape_of(domain: Domain) -> Shape:
    declared = domain.declaration["reward"]
    reward = Reward(domain.reward_range or tuple(declared["values"]), bool(domain.reward_range))
    return Shape(len(domain.observations), len(domain.actions), domain.horizon, reward)


def counts_of(shape: Shape, log: Log) -> Counts:
    following = np.where(log.step < shape.horizon - 1, log.following, NO_TRANSITION)
    return count_steps(shape.reward, log.observation, log.action, log.reward, following=following)


class Sampler:
    """A seeded ctpsrl agent. `method` can switch off parts of its learner."""

    def __init__(
        self,
        shape: Shape,
        logs: Sequence[Counts],
        seed: int,
        method: LearnerOptions,
        confidence: float,
        **settings: object,
    ) -> None:
        datasets = [Dataset(str(index), counts) for index, counts in enumerate(logs)]
        evidence = weigh_evidence(shape, datasets, confidence)
        self.learner = TabularLearner(evidence, method)
        agent_settings = AgentSettings(seed=seed, guard=method.guard, **settings)
        self._agent = DecisionMaker(self.learner, evidence, agent_settings)
        self._counters, self._reward, self._is_guarded = Counters(), shape.reward, method.guard
        self._steps: list[tuple[int, int, float, int]] = []
        self._last_step = shape.horizon - 1

    def begin(self, observation: int) -> Choose:
        [plan] = self._agent.plans_for([Case(observation)], self._counters)
        return lambda step, observation: plan.at(step, observation).actions[0]

    def learn(self, steps: Sequence[Step]) -> None:
        for step, each in enumerate(steps):
            self._steps.append(
                (*each[:3], each.following if step < self._last_step else NO_TRANSITION)
            )
        self.learner.add_steps(self._steps[-len(steps) :])
        detectors, changed = self._agent.detectors, set()
        for observation, action, reward, _ in steps if self._is_guarded else ():
            self._counters.learned += 1
            if detectors.see(
                key := detectors.key(observation, action), reward, None, self._counters.learned
            ):
                changed.add(key)
            detectors.merge({key: detectors.by_key[key]})
        for key in changed:
            self._forget(detectors.begin_anew(key, 0, self._counters.learned))

    def _forget(self, pairs: set[tuple[int, int]]) -> None:
        if not (old := [each for each in self._steps if each[:2] in pairs]):
            return
        *columns, following = zip(*old, strict=True)
        cleared = count_steps(self._reward, *columns, following=following)
        cleared["weight"] = 0
        self.learner.set_live(cleared)
        self._steps = [each for each in self._steps if each[:2] not in pairs]


class SharedDraws:
    """Serve several episodes from each posterior draw, as the service does when draws are slow."""

    def __init__(self, player: Player, episodes: int) -> None:
        self._player, self._episodes, self._begun = player, episodes, 0
        self.learn = player.learn

    def begin(self, observation: int) -> Choose:
        if self._begun % self._episodes == 0:
            self._shared = self._player.begin(observation)
        self._begun += 1
        return self._shared


def naive_pooling(shape: Shape, logs: Sequence[Counts], seed: int) -> Sampler:
    """Return an agent that treats the logs as randomised, with no bounds and no guard."""
    player = Sampler(shape, [], seed, LearnerOptions(guard=False), 0)
    player.learner.add_live(total(logs))
    return player


class GaussianOracle:
    """Thompson sampling with a flat prior and the true variances, for a single observation."""

    def __init__(self, domain: Domain, seed: int) -> None:
        self._variance = (mean_rewards(domain.world, 2) - mean_rewards(domain.world) ** 2)[0]
        self._pulls, self._sums = np.zeros((2, len(domain.actions)))
        self._generator = np.random.default_rng([seed, 2])

    def begin(self, observation: int) -> Choose:
        if not self._pulls.all():
            return always(self._pulls.argmin())
        noise = self._generator.standard_normal(len(self._pulls))
        drawn = self._sums / self._pulls + noise * np.sqrt(self._variance / self._pulls)
        return always(drawn.argmax())

    def learn(self, steps: Sequence[Step]) -> None:
        self._pulls[steps[0].action] += 1
        self._sums[steps[0].action] += steps[0].reward


class NeverChanging:
    """Always take the action with the best logged mean, for a single observation."""

    def __init__(self, logs: Sequence[Log]) -> None:
        action, reward = (
            np.concatenate(c) for c in zip(*((g.action, g.reward) for g in logs), strict=True)
        )
        self._best = (np.bincount(action, reward) / np.bincount(action)).argmax()

    def begin(self, observation: int) -> Choose:
        return always(self._best)

    def learn(self, steps: Sequence[Step]) -> None:
        pass
