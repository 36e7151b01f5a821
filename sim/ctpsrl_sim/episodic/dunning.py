"""Collect an invoice whose card payment failed, from a customer with a lasting hidden trait.

The customer forgot, is short of cash until payday, or cannot pay at all. The staff could tell
which, and the log does not record it. Each failed attempt is evidence about the trait, so the best
policy depends on the whole history. It is found exactly, by searching all sequences of actions.
"""

from typing import ClassVar

import numpy as np
from scipy.special import ndtri

from ctpsrl_client.types import Declaration
from ctpsrl_sim.episodic.domain import (
    SOUND,
    Actions,
    EpisodicDomain,
    Flags,
    Move,
    State,
    draw_index,
)
from ctpsrl_sim.world import Floats

WAIT, RETRY, CALL, DISCOUNT = range(4)
FORGOT, SHORT, CANNOT = range(3)

COSTS = np.array([0.0, 2.0, 12.0, 1.0])
SHARES_PAID = np.array([1.0, 1.0, 1.0, 0.6])
DAYS_PER_STEP, DAYS_PER_MONTH = 4, 28

_DECLINES = np.array(["no_funds", "expired", "blocked"])
_REGIONS = np.array(["north", "south", "east", "west"])
# The odds of the three traits for each reason of decline, for a customer of one year.
_TRAIT_ODDS = np.array([[0.2, 0.55, 0.25], [0.7, 0.1, 0.2], [0.35, 0.2, 0.45]])
# Each step makes payment less likely by the first factor. Each retry does so for later retries.
_FADING, _RETRY_FATIGUE = 0.92, 0.7


def _has_cash(state: State, ahead: int) -> Flags:
    """Whether a customer who is short of cash will have some, `ahead` steps from now."""
    return np.asarray((state["days_since_payday"] + DAYS_PER_STEP * ahead) % DAYS_PER_MONTH < 8)


class Dunning(EpisodicDomain):
    """Six steps, four days apart. The reward is the money collected, less the action's cost."""

    name = "dunning"
    actions = ("wait", "retry", "call", "discount")
    features: ClassVar = {
        "amount": "number",
        "tenure_months": "number",
        "decline": "category",
        "days_since_payday": "number",
        "retries": "number",
        "region": "category",
    }
    horizon = 6
    objective: ClassVar[Declaration] = {
        "reward": {"min": -12, "max": 200},
        "returns": {"min": -72, "max": 200},
    }
    episodes, logged_episodes, noise_size = 4_000, 10_000, 6
    lapse_rates: ClassVar = {"sound": 0.4, "misleading": 0.1}

    def start(self, noise: Floats) -> State:
        tenure = np.ceil(48 * noise[:, 0] ** 2)
        decline = draw_index(np.array([0.5, 0.25, 0.25]), noise[:, 1])
        odds = _TRAIT_ODDS[decline]
        odds[:, CANNOT] *= np.sqrt(16 / (4 + tenure))
        return {
            "amount": np.clip(70 * np.exp(0.6 * ndtri(noise[:, 2])), 15, 200).round(),
            "tenure_months": tenure,
            "decline": _DECLINES[decline],
            "days_since_payday": np.floor(DAYS_PER_MONTH * noise[:, 3]),
            "retries": np.zeros(len(noise)),
            "region": _REGIONS[(len(_REGIONS) * noise[:, 4]).astype(int)],
            "trait": draw_index(odds, noise[:, 5]),
            # The probability of each trait, given all that an agent could have observed.
            "belief": odds / odds.sum(axis=1, keepdims=True),
        }

    def payment_chances(self, state: State, step: int, ahead: int, retries: Floats) -> Floats:
        """Return the chance of payment, `ahead` steps after `step`, for some numbers of retries.

        `retries` has the shape (episodes, n), and the result (episodes, n, actions, traits).
        """
        has_cash, expired = (
            _has_cash(state, ahead)[:, None],
            (state["decline"] == "expired")[:, None],
        )
        retry_works = ~expired * _RETRY_FATIGUE**retries * (0.15 if self.outdated else 1)
        chances = np.zeros((*retries.shape, len(self.actions), 3))
        chances[..., WAIT, FORGOT] = 0.08
        chances[..., WAIT, SHORT] = 0.04 * has_cash
        chances[..., RETRY, FORGOT] = 0.08 + 0.55 * retry_works
        chances[..., RETRY, SHORT] = has_cash * (0.04 + 0.7 * retry_works)
        chances[..., CALL, FORGOT] = 0.9 if self.outdated else np.where(expired, 0.6, 0.25)
        chances[..., CALL, SHORT] = 0.7 if self.outdated else 0.03 + 0.12 * has_cash
        chances[..., DISCOUNT, FORGOT] = 0.55
        chances[..., DISCOUNT, SHORT] = 0.2 + 0.2 * has_cash
        return chances * _FADING ** (step + ahead)

    def move(self, state: State, step: int, actions: Actions, noise: Floats) -> Move:
        rows = np.arange(len(actions))
        chances = self.payment_chances(state, step, 0, state["retries"][:, None])[rows, 0, actions]
        paid = noise[:, 0] < chances[rows, state["trait"]]
        belief = state["belief"] * (1 - chances)
        following = state | {
            "days_since_payday": (state["days_since_payday"] + DAYS_PER_STEP) % DAYS_PER_MONTH,
            "retries": state["retries"] + (actions == RETRY),
            "belief": belief / belief.sum(axis=1, keepdims=True),
        }
        rewards = paid * state["amount"] * SHARES_PAID[actions] - COSTS[actions]
        return Move(following, rewards.round(2), paid)

    def habit(self, log: str, state: State, step: int, noise: Floats) -> Actions:
        if log == SOUND:
            # These staff take the action that pays most at once. They keep discounts for the end.
            chances = self.payment_chances(state, step, 0, state["retries"][:, None])
            known = chances[np.arange(len(chances)), 0, :, state["trait"]]
            gains = known * state["amount"][:, None] * SHARES_PAID - COSTS
            return np.asarray(gains[:, : DISCOUNT + (step >= self.horizon - 2)].argmax(axis=1))
        # These staff call the customers who are easy to persuade, so calls look good. They give
        # the other actions to those who are unlikely to pay now, so those look useless.
        paying = (state["trait"] == FORGOT) | (state["trait"] == SHORT) & _has_cash(state, 0)
        return np.where(paying, CALL, draw_index(np.array([1.0, 1, 0, 1]), noise[:, 1]))

    def action_values(self, state: State, step: int) -> Floats:
        # An episode goes on only while it is unpaid, so a history is a sequence of actions.
        # `unpaid` is the probability of each trait together with no payment in each history.
        count, unpaid = len(state["amount"]), state["belief"][:, None]
        gains, extra_retries, levels = state["amount"][:, None] * SHARES_PAID, np.zeros(1, int), []
        is_retry = np.arange(len(self.actions)) == RETRY
        for ahead in range(self.horizon - step):
            retries = state["retries"][:, None] + np.arange(ahead + 1.0)
            chances = self.payment_chances(state, step, ahead, retries)[:, extra_retries]
            paying = np.einsum("eht,ehat->eha", unpaid, chances)
            levels.append(paying * gains[:, None] - unpaid.sum(axis=2, keepdims=True) * COSTS)
            if step + ahead + 1 < self.horizon:
                unpaid = (unpaid[:, :, None] * (1 - chances)).reshape(count, -1, 3)
                extra_retries = (extra_retries[:, None] + is_retry).ravel()
        values = levels.pop()
        for level in reversed(levels):
            values = level + values.max(axis=2).reshape(level.shape)
        return np.asarray(values[:, 0])
