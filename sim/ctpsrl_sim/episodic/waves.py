"""Run a group of episodes side by side, one step at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ctpsrl_sim.episodic.domain import Actions, EpisodicDomain, Move, State, select
from ctpsrl_sim.world import Floats

# A logging policy has two random numbers of its own at each step, after those of the domain.
POLICY_NOISE = 2


class Wave:
    """Episodes that begin together. Those that have ended drop out of `ids` and `state`.

    An episode's random numbers depend only on how many episodes were drawn from the generator
    before it, and not on the sizes of the waves or on the actions.

    Attributes:
        ids: The numbers of the episodes that are still running.
        state: Their state, including its hidden part.
        step: Their current step, counted from 0.
        returns: The total reward so far of every episode in the wave.
    """

    def __init__(
        self, domain: EpisodicDomain, generator: np.random.Generator, size: int, first: int = 0
    ) -> None:
        self.domain, self._first = domain, first
        self._noise = generator.random((size, domain.horizon + 1, domain.noise_size + POLICY_NOISE))
        self.restart()

    def restart(self) -> None:
        """Go back to the first step, with the same random numbers."""
        self.state, self.step = self.domain.start(self._noise[:, -1]), 0
        self.ids = self._first + np.arange(len(self._noise))
        self.returns = np.zeros(len(self._noise))

    @property
    def running(self) -> bool:
        return len(self.ids) > 0 and self.step < self.domain.horizon

    @property
    def rows(self) -> Actions:
        """The positions in `returns` of the episodes that are still running."""
        return self.ids - self._first

    @property
    def noise(self) -> Floats:
        """The random numbers of the current step."""
        return np.asarray(self._noise[self.rows, self.step])

    def advance(self, actions: Actions) -> Move:
        """Take one action in each running episode. The result includes those that it ends."""
        move = self.domain.move(self.state, self.step, actions, self.noise)
        self.returns[self.rows] += move.rewards
        self.ids, self.state = self.ids[~move.terminated], select(move.state, ~move.terminated)
        self.step += 1
        return move

    def finish(self, policy: Callable[["Wave"], Actions]) -> Floats:
        """Follow a policy until every episode has ended, and return their total rewards."""
        while self.running:
            self.advance(policy(self))
        return self.returns


def best_returns(wave: Wave) -> Floats:
    """Restart a wave, and return what the best policy earns in each of its episodes.

    That is the expected return V* where it is known, and otherwise the return that the best known
    policy gets with the wave's random numbers.
    """
    wave.restart()
    domain = wave.domain
    if (values := domain.action_values(wave.state, 0)) is not None:
        return np.asarray(domain.sign * (domain.sign * values).max(axis=1))
    return wave.finish(lambda _: domain.best_actions(wave.state, wave.step))


def feature_rows(domain: EpisodicDomain, state: State) -> list[dict[str, Any]]:
    """Return the features of each episode, as a request carries them."""
    columns = (state[name].tolist() for name in domain.features)
    return [dict(zip(domain.features, row, strict=True)) for row in zip(*columns, strict=True)]
