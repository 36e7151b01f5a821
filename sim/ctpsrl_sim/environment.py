"""A domain as a Gymnasium environment, which does not reveal the hidden cause."""

from typing import Any

import gymnasium
import numpy as np

from ctpsrl_sim.domains import Domain
from ctpsrl_sim.world import END


class DomainEnv(gymnasium.Env[Any, Any]):
    """A Gymnasium environment whose observations and actions index the domain's labels.

    `info["regret"]` is the exact regret of the step. A step that terminates the episode returns the
    previous observation again.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.observation_space = gymnasium.spaces.Discrete(len(domain.observations))
        self.action_space = gymnasium.spaces.Discrete(len(domain.actions))
        self._observation = 0
        self._step: int | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._observation = int(self.domain.world.draw_starts(1, self.np_random)[0])
        self._step = 0
        return self._observation, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self._step is None:
            raise gymnasium.error.ResetNeeded("No episode is running. Call `reset` first.")
        if not self.action_space.contains(action):
            raise gymnasium.error.InvalidAction(f"{action} is not in {self.action_space}.")
        world, generator = self.domain.world, self.np_random
        regret = float(self.domain.solution.regret[self._step, self._observation, action])
        hidden = world.draw_hidden(1, generator)
        outcome = world.outcome_of(hidden, np.array([self._observation]), np.array([action]))
        reward = float(world.draw_rewards(outcome, generator)[0])
        following = int(world.following[outcome[0]])
        terminated = following == END
        truncated = not terminated and self._step + 1 == self.domain.horizon
        self._observation = self._observation if terminated else following
        self._step = None if terminated or truncated else self._step + 1
        return self._observation, reward, terminated, truncated, {"regret": regret}
