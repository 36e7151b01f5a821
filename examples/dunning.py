"""A fictional subscription business that chases failed card payments, for the tutorial.

This file stands in for the business's own systems: it supplies two logs and new invoices.
"""

import numpy as np

from ctpsrl_sim.episodic import Dunning
from ctpsrl_sim.episodic.dunning import CALL, RETRY
from ctpsrl_sim.episodic.logs import log_of, simulate_log
from ctpsrl_sim.episodic.waves import Wave, feature_rows

DOMAIN = Dunning()


def staff_log():
    """Return what the staff did with 3,000 invoices. They could tell who was able to pay."""
    return simulate_log(DOMAIN, "misleading", episodes=3_000)


def pilot_log():
    """Return a pilot of 3,000 invoices, in which a coin chose a call or a retry at every step."""
    generator = np.random.default_rng(1)
    wave = Wave(DOMAIN, generator, 3_000)
    return log_of(wave, lambda _: generator.choice([CALL, RETRY], len(wave.ids)), "pilot")


class Invoices:
    """The invoices whose payment failed in one week, which are chased together."""

    def __init__(self, week, count=500):
        self._wave = Wave(DOMAIN, np.random.default_rng([2, week]), count, first=week * count)

    def due(self):
        """Return the episode, the step and the features of each invoice that needs an action."""
        wave = self._wave
        rows = zip(wave.ids.tolist(), feature_rows(DOMAIN, wave.state), strict=True)
        due = [{"episode": id, "step": wave.step, "features": features} for id, features in rows]
        return due if wave.running else []

    def chase(self, actions):
        """Take an action for each invoice that is due, and return the outcomes."""
        ids, step = self._wave.ids.tolist(), self._wave.step
        move = self._wave.advance(np.array([DOMAIN.actions.index(each) for each in actions]))
        return [
            {"episode": id, "step": step, "reward": reward, "terminated": paid}
            for id, reward, paid in zip(
                ids, move.rewards.tolist(), move.terminated.tolist(), strict=True
            )
        ]
