"""Corrections, which replace a reward after it was reported, for example after a refund."""

from typing import NamedTuple

import orjson

from ctpsrl.agent.records import Decision
from ctpsrl.domain.errors import Conflict
from ctpsrl.domain.problem import REWARD_TOLERANCE


class Correction(NamedTuple):
    """A replacement for a reported reward. The caller numbers them, so that retries are detected.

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


def is_new(decision: Decision, number: int, reward: float) -> bool:
    """Return False if the correction is a repeat, or if a later one has already arrived."""
    place, made = f"step {decision.step} of episode {decision.episode!r}", corrections_of(decision)
    if decision.reward is None and decision.learned_at is None:
        detail = f"There is no reward to correct for {place}. Report it without `correction`."
        raise Conflict("outcome_conflict", detail)
    if any(e.number == number and abs(e.reward - reward) > REWARD_TOLERANCE for e in made):
        detail = f"Correction {number} of {place} had a different reward. Use the next number."
        raise Conflict("outcome_conflict", detail)
    return not made or number > made[-1].number
