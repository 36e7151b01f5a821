"""The worlds on which the defaults were tuned: the simulator's two, and sales follow-ups."""

from typing import ClassVar

import numpy as np
from scipy.special import expit, ndtri

from ctpsrl_sim.episodic import EPISODIC_DOMAINS, EpisodicDomain
from ctpsrl_sim.episodic.domain import SOUND, Move, draw_index

WAIT, EMAIL, DEMO, OFFER = range(4)
_INDUSTRIES = np.array(["retail", "software", "health"])
_LEVELS = 4


class Sales(EpisodicDomain):
    """Warm a lead up, and then make an offer. A sale pays 1, and too much contact loses the lead.

    At each step the lead is receptive or not, which the salespeople could hear. That is drawn
    afresh, so the features are a Markov state and Q* follows by backward induction.
    """

    name = "sales"
    actions = ("wait", "email", "demo", "offer")
    features: ClassVar = {
        "interest": "number",
        "fatigue": "number",
        "employees": "number",
        "fit": "number",
        "industry": "category",
        "web_visits": "number",
    }
    horizon = 8
    objective: ClassVar = {"reward": {"values": [0, 1]}, "returns": {"min": 0, "max": 1}}
    episodes, logged_episodes, noise_size = 4_000, 8_000, 5
    lapse_rates: ClassVar = {"sound": 0.45, "misleading": 0.4}

    def start(self, noise):
        return {
            "interest": draw_index(np.array([0.5, 0.35, 0.15]), noise[:, 0]),
            "fatigue": np.zeros(len(noise), int),
            "employees": np.ceil(50 * np.exp(1.2 * ndtri(noise[:, 1]))),
            "fit": noise[:, 2].round(2),
            "industry": _INDUSTRIES[(3 * noise[:, 3]).astype(int)],
            "web_visits": np.floor(-4 * np.log1p(-noise[:, 4])),
        }

    def _chances(self, state, interest, fatigue, receptive):
        """Return the chances of a sale, of more interest and of losing the lead, by action.

        The arguments broadcast to (episodes, interest, fatigue), and actions are a last axis.
        """
        fit = state["fit"][:, None, None]
        likes_demos = expit(
            1.5 * np.log(state["employees"] / 50) + 2 * (state["industry"] == "software") - 0.7
        )[:, None, None]
        if self.outdated:
            # Leads used to prefer the other channel, and to buy without being warmed up.
            likes_demos, interest = 1 - likes_demos, _LEVELS - 1 - interest
        mood, none = 0.5 + receptive, 0 * fit * interest * fatigue * receptive
        ready = (0.05 + 0.11 * interest) * (0.7 + 0.6 * fit) * mood
        sale = [0.1 * ready, 0.3 * ready, 0.3 * ready, 1.2 * ready]
        warmer = [none, (0.65 - 0.55 * likes_demos) * mood, (0.1 + 0.55 * likes_demos) * mood, none]
        lost = [none, 0.015 * fatigue, 0.02 * fatigue, 0.03 * fatigue + 0.1 * (interest < 2)]
        return (np.stack([none + each for each in part], axis=-1) for part in (sale, warmer, lost))

    def move(self, state, step, actions, noise):
        interest, fatigue, receptive = state["interest"], state["fatigue"], noise[:, 0] < 0.5
        here = (each[:, None, None] for each in (interest, fatigue, receptive))
        rows = np.arange(len(actions))
        chances = (each[rows, 0, 0, actions] for each in self._chances(state, *here))
        sold, warmer, lost = (noise[:, 1 + k] < chance for k, chance in enumerate(chances))
        following = state | {
            "interest": np.minimum(interest + warmer, _LEVELS - 1),
            "fatigue": np.where(actions == WAIT, 0, np.minimum(fatigue + 1, _LEVELS - 1)),
        }
        return Move(following, sold.astype(float), sold | lost)

    def habit(self, log, state, step, noise):
        receptive = noise[:, 0] < 0.5
        if log == SOUND:
            best = self.best_actions(state, step)
            return np.where(~receptive & (state["fatigue"] >= 2), WAIT, best)
        # These salespeople email the receptive leads, and press the others with an offer.
        return np.where(receptive, EMAIL, np.where(state["interest"] < 2, OFFER, DEMO))

    def action_values(self, state, step):
        levels = np.arange(_LEVELS)
        higher, count = np.minimum(levels + 1, _LEVELS - 1), len(state["fit"])
        next_fatigue = np.where(np.arange(len(self.actions)) == WAIT, 0, higher[:, None])
        moods = [[*self._chances(state, levels[:, None], levels, mood)] for mood in (0, 1)]
        best = np.zeros((count, _LEVELS, _LEVELS))
        for _ in range(self.horizon - step):
            same = best[:, :, next_fatigue]
            values = sum(
                sale + (1 - sale) * (1 - lost) * (same + warmer * (same[:, higher] - same))
                for sale, warmer, lost in moods
            ) / len(moods)
            best = values.max(axis=-1)
        return values[np.arange(count), state["interest"], state["fatigue"]]


TUNED = {**EPISODIC_DOMAINS, Sales.name: Sales()}
