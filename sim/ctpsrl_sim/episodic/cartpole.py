"""Gymnasium's CartPole, with a gust at each step that only the logging policies can feel."""

from typing import Any, ClassVar

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv

from ctpsrl_client.types import Declaration
from ctpsrl_sim.episodic.domain import SOUND, Actions, EpisodicDomain, Move, State
from ctpsrl_sim.world import Floats

# The most that a gust adds to the pole's angular velocity. A push changes it by about 0.29.
GUST = 0.2
# A linear controller pushes right if this combination of the features is positive.
_CONTROLLER = np.array([0.1, 0.3, 5.0, 1.0])


def _gusts(noise: Floats) -> Floats:
    return GUST * (2 * noise[:, 0] - 1)


class CartPole(EpisodicDomain):
    """Each step pays 1, for at most 100 steps. In the stale log, the motor was wired in reverse."""

    name = "cartpole"
    actions = ("left", "right")
    features: ClassVar = dict.fromkeys(
        ("position", "velocity", "angle", "angular_velocity"), "number"
    )
    horizon = 100
    objective: ClassVar[Declaration] = {"reward": {"values": [0, 1]}}
    episodes, logged_episodes, noise_size = 200, 500, 4
    lapse_rates: ClassVar = {"sound": 0.59, "misleading": 0.2}

    def _state_of(self, physics: Floats) -> State:
        return dict(zip(self.features, physics.T, strict=True))

    def _physics_of(self, state: State) -> Floats:
        return np.column_stack([state[name] for name in self.features])

    def start(self, noise: Floats) -> State:
        return self._state_of(0.1 * noise[:, :4] - 0.05)

    def move(self, state: State, step: int, actions: Actions, noise: Floats) -> Move:
        env: Any = CartPoleEnv()
        physics = self._physics_of(state)
        physics[:, 3] += _gusts(noise)
        fallen = np.zeros(len(actions), bool)
        for row, push in enumerate((actions ^ self.outdated).tolist()):
            env.state, env.steps_beyond_terminated = physics[row], None
            physics[row], _, fallen[row], _, _ = env.step(push)
        return Move(self._state_of(physics), np.ones(len(actions)), fallen)

    def habit(self, log: str, state: State, step: int, noise: Floats) -> Actions:
        lean, gusts = self._physics_of(state) @ _CONTROLLER, _gusts(noise)
        if log == SOUND:
            return np.asarray((lean + gusts > 0) ^ self.outdated, np.int64)
        # This policy mostly pushes against the gust, which hides much of what a push does.
        return np.asarray(gusts + 0.008 * np.sign(lean) > 0, np.int64)

    def best_actions(self, state: State, step: int) -> Actions:
        return np.asarray(self._physics_of(state) @ _CONTROLLER > 0, np.int64)
