"""The chances in a launch: which arm an episode is in, and which action a floor gives it."""

import hashlib
import random
from collections.abc import Callable, Collection, Sequence

from ctpsrl.agent.decision_requests import DecisionContext
from ctpsrl.agent.records import Plan, Ranking, Source, Votes
from ctpsrl.domain.agent_settings import AgentSettings

# With a floor, so many draws share out the rest. More make the probabilities less extreme.
DRAWS_A_DECISION = 4
_BITS = 53


def salt_of(problem: str, agent: str) -> str:
    return f"{problem}/{agent}"


def unit_key(salt: str, unit: str) -> int:
    """The same for one agent on every replica, and unrelated between agents."""
    digest = hashlib.blake2b(f"{salt}\0{unit}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 64 - _BITS


def place_of(salt: str, unit: str) -> float:
    """In [0, 1). A unit is in the agent's arm while the traffic is above it."""
    return unit_key(salt, unit) / (1 << _BITS)


def chance(seed: int | None, purpose: str, number: int) -> float:
    """In [0, 1). With a seed, it depends on the `number` of the episode or decision alone."""
    if seed is None:
        return random.random()
    return place_of(f"{seed} {purpose}", str(number))


def plans_with_votes(
    settings: AgentSettings,
    horizon: int,
    questions: Sequence[DecisionContext],
    draw: Callable[[Sequence[DecisionContext]], Sequence[Plan]],
) -> Sequence[Plan]:
    """Above horizon 1 an episode keeps to one draw, so that its steps fit together."""
    if (each := draws_for_each(settings, horizon)) == 1:
        return draw(questions)
    drawn = draw([question for question in questions for _ in range(each)])
    return [
        Votes([plan.at(0, question.observation) for plan in drawn[k * each : (k + 1) * each]])
        for k, question in enumerate(questions)
    ]


def draws_for_each(settings: AgentSettings, horizon: int) -> int:
    votes = settings.min_probability and horizon == 1 and settings.mode == "learn"
    return DRAWS_A_DECISION if votes else 1


def choose_with_floor(
    rankings: Sequence[Ranking], offered: Collection[int] | None, floor: float, luck: float
) -> tuple[int, float, Source]:
    """An action, its probability given these draws, and where it came from. With m actions offered:

    probability = floor + (1 - m floor) * (the share of the draws in which it is first)
    """
    actions = [a for a in sorted(rankings[0].actions) if offered is None or a in offered]
    floor = min(floor, 1 / len(actions))
    firsts = [next(a for a in r.actions if offered is None or a in offered) for r in rankings]
    spread = len(actions) * floor
    source: Source = "floor"
    if luck < spread:
        action = actions[min(int(luck / floor), len(actions) - 1)]
    else:
        draw = min(int((luck - spread) / (1 - spread) * len(firsts)), len(firsts) - 1)
        action, source = firsts[draw], rankings[draw].source
    return action, floor + max(1 - spread, 0) * firsts.count(action) / len(firsts), source
