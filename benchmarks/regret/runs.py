"""Run one agent on one domain. The seed fixes the logs and the environment's random numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchmarks.regret.players import Player, Sampler, Step, counts_of, shape_of
from ctpsrl.domain.problem import Shape
from ctpsrl.inference.counts import Counts
from ctpsrl.learners.tabular import LearnerOptions
from ctpsrl_sim.domains import Domain
from ctpsrl_sim.environment import DomainEnv
from ctpsrl_sim.logging_runs import Log, collect
from ctpsrl_sim.problems import random_stream
from ctpsrl_sim.world import END, Hidden


@dataclass(frozen=True, eq=False)
class Trial:
    domain: Domain
    seed: int

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.domain)

    @cached_property
    def logs(self) -> list[Log]:
        return [self._log(name) for name in self.domain.first_datasets]

    def _log(self, dataset: str) -> Log:
        return collect(self.domain, dataset, random_stream(self.seed, f"log {dataset}"))

    def counts_of(self, dataset: str) -> Counts:
        return counts_of(self.shape, self._log(dataset))

    @cached_property
    def counts(self) -> list[Counts]:
        return [counts_of(self.shape, log) for log in self.logs]

    def sampler(
        self,
        method: LearnerOptions,
        confidence: float = 0.95,
        logs: bool = True,
        **settings: object,
    ) -> Sampler:
        return Sampler(
            self.shape, self.counts if logs else [], self.seed, method, confidence, **settings
        )

    def episodes(self, player: Player, count: int) -> Iterator[tuple[list[Step], float]]:
        """Play and learn from `count` episodes, and yield each one's steps and exact regret."""
        play = self._play_single_steps if self.domain.horizon == 1 else self._play_episodes
        for steps, regret in play(player, count):
            player.learn(steps)
            yield steps, regret

    def _play_single_steps(self, player: Player, count: int) -> Iterator[tuple[list[Step], float]]:
        """Play a bandit. Drawing all actions' rewards in advance is several times faster."""
        world, generator = self.domain.world, random_stream(self.seed, "episodes")
        starts, (cause, luck) = (
            world.draw_starts(count, generator),
            world.draw_hidden(count, generator),
        )
        hidden, actions = Hidden(cause[:, None], luck[:, None]), np.arange(world.actions)
        outcomes = world.outcome_of(hidden, starts[:, None], actions)
        rewards = world.draw_rewards(outcomes.ravel(), generator).reshape(outcomes.shape)
        regrets = self.domain.solution.regret[0].tolist()
        for observation, earned in zip(starts.tolist(), rewards.tolist(), strict=True):
            action = player.begin(observation)(0, observation)
            yield [Step(observation, action, earned[action], END)], regrets[observation][action]

    def _play_episodes(self, player: Player, count: int) -> Iterator[tuple[list[Step], float]]:
        environment = DomainEnv(self.domain)
        for episode in range(count):
            environment.np_random = random_stream(self.seed, "episode", episode)
            (observation, _), is_over = environment.reset(), False
            choose, steps, regret = player.begin(observation), [], 0.0
            while not is_over:
                action = choose(len(steps), observation)
                following, reward, terminated, truncated, info = environment.step(action)
                steps.append(Step(observation, action, reward, END if terminated else following))
                regret += info["regret"]
                observation, is_over = following, terminated or truncated
            yield steps, regret

    def regret(self, player: Player, episodes: int | None = None) -> np.ndarray:
        """Return the cumulative regret after each episode."""
        played = self.episodes(player, episodes or self.domain.episodes)
        return np.cumsum([regret for _, regret in played])
