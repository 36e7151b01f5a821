"""The history of a reward that changed after it was reported, as by a refund or a second order."""

from typing import NamedTuple

import orjson

from ctpsrl.agent.records import Decision


class Correction(NamedTuple):
    """A decision's new total reward. `number` is the caller's, or 0 if an event was added.

    If the agent had already learned from the outcome, `earlier` is the reward that it learned, and
    `serial` is this correction's position among all the agent's corrections of learned rewards.
    """

    number: int
    reward: float
    at: float
    serial: int = 0
    earlier: float | None = None


def corrections_of(decision: Decision) -> list[Correction]:
    if decision.corrections is None:
        return []
    return [Correction(*each) for each in orjson.loads(decision.corrections)]


def append(decision: Decision, correction: Correction) -> None:
    listed = [*corrections_of(decision), correction]
    decision.corrections = orjson.dumps(list(map(list, listed))).decode()


def latest_reward(decision: Decision) -> float | None:
    return decision.reward if decision.corrections is None else corrections_of(decision)[-1].reward


def learned_as_of(decision: Decision, serial: int) -> float | None:
    """Return the decision's learned reward as it was after the agent's `serial`-th correction."""
    later = (each.earlier for each in corrections_of(decision) if each.serial > serial)
    return next(later, decision.learned_reward)
