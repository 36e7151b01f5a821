"""The random choices of a launch: an episode's arm, and an action under `min_probability`."""

import hashlib
import random
import secrets
from collections.abc import Callable, Collection, Sequence
from typing import cast

from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.records import Plan, Votes
from ctpsrl.domain.agent_settings import AgentSettings
from ctpsrl.learners.base import Ranking, Source

# The probability that `min_probability` leaves over is shared among this many posterior draws. More
# draws would give less extreme probabilities.
DRAWS_PER_DECISION = 4
_BITS = 53


def new_salt(problem: str, agent: str, seed: int | None, earlier_agents: int) -> str:
    """Return the text that makes a new agent's arms independent of every other agent's.

    `earlier_agents` counts the deleted agents of the same name. A seed makes the salt repeatable.
    """
    if seed is None:
        return secrets.token_hex(8)
    return f"{problem}/{agent}" + f"/{earlier_agents}" * bool(earlier_agents)


def unit_key(salt: str, unit: str) -> int:
    """Hash a unit. The result is the same on every replica, and independent between agents."""
    digest = hashlib.blake2b(f"{salt}\0{unit}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 64 - _BITS


def place_of(salt: str, unit: str) -> float:
    """Map a unit to a number in [0, 1). It is in the agent's arm if the traffic share is higher."""
    return unit_key(salt, unit) / (1 << _BITS)


def uniform(seed: int | None, purpose: str, number: int) -> float:
    """Return a number in [0, 1). With a seed, it depends only on the arguments."""
    if seed is None:
        return random.random()
    return place_of(f"{seed} {purpose}", str(number))


def plans_with_votes(
    settings: AgentSettings,
    horizon: int,
    contexts: Sequence[DecisionContext],
    draw: Callable[[Sequence[DecisionContext]], Sequence[Plan]],
) -> Sequence[Plan]:
    """Draw a plan for each context, combining several draws if `min_probability` needs them."""
    if (each := draws_for_each(settings, horizon)) == 1:
        return draw(contexts)
    drawn = cast(Sequence[Ranking], draw([context for context in contexts for _ in range(each)]))
    return [Votes(drawn[start : start + each]) for start in range(0, len(drawn), each)]


def draws_for_each(settings: AgentSettings, horizon: int) -> int:
    """Return the number of draws per episode. All steps of a longer episode must share one draw."""
    votes = settings.min_probability and horizon == 1 and settings.mode == "learn"
    return DRAWS_PER_DECISION if votes else 1


def choose_with_floor(
    rankings: Sequence[Ranking], offered: Collection[int] | None, floor: float, number: float
) -> tuple[int, float, Source]:
    """Choose an action with the uniform `number`, and return it with its probability and source.

    With m actions offered, the probability is floor + (1 - m floor) times the share of the draws
    that rank the action first.
    """
    actions = [a for a in sorted(rankings[0].actions) if offered is None or a in offered]
    floor = min(floor, 1 / len(actions))
    firsts = [next(a for a in r.actions if offered is None or a in offered) for r in rankings]
    spread = len(actions) * floor
    source: Source = "floor"
    if number < spread:
        action = actions[min(int(number / floor), len(actions) - 1)]
    else:
        draw = min(int((number - spread) / (1 - spread) * len(firsts)), len(firsts) - 1)
        action, source = firsts[draw], rankings[draw].source
    return action, floor + max(1 - spread, 0) * firsts.count(action) / len(firsts), source
