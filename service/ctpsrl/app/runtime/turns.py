"""The handlers that the batchers call: each joins several callers' items into one transaction."""

from collections.abc import Sequence, Sized
from itertools import islice
from typing import TypeVar, cast

from ctpsrl.agent.decision_requests import DecisionRequest
from ctpsrl.agent.launch.assignment import draws_for_each
from ctpsrl.agent.outcomes import Transition
from ctpsrl.app.agents import decisions, flags, transitions
from ctpsrl.app.agents.cache import LoadedAgent
from ctpsrl.app.agents.draws import draws_for_every_episode
from ctpsrl.app.context import Context
from ctpsrl.app.runtime.batcher import TURN_ITEMS, TooMuch
from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.flags import FlagContext

T = TypeVar("T")

# The most entries of policies that one transaction stores.
_TURN_POLICY_ENTRIES = 10**6


def _by_call(results: list[T], calls: Sequence[Sized]) -> list[list[T]]:
    remaining = iter(results)
    return [list(islice(remaining, len(call))) for call in calls]


def decide_turn(
    context: Context,
    problem: str,
    agent: str,
    calls: Sequence[Sequence[DecisionRequest | FlagContext]],
) -> list[decisions.Results]:
    requests = [request for call in calls for request in call]

    def check_size(loaded: LoadedAgent, episodes: int) -> None:
        shape, most = loaded.problem.shape, TURN_ITEMS
        if draws_for_every_episode(loaded):
            if episodes > 1 and len(requests) > len(calls):
                _require_affordable(loaded, episodes, is_one_call=len(calls) == 1)
            policies = max(_TURN_POLICY_ENTRIES // (shape.pairs * shape.horizon), 1)
            most = min(most, policies) if shape.horizon > 1 and episodes > policies else most
        if len(requests) > most:
            raise TooMuch(most)

    # A flag's evaluation is always a call of its own.
    if any(call and type(call[0]) is FlagContext for call in calls):
        return _by_call(flags.evaluate(context, problem, agent, requests, check_size), calls)
    ordinary = cast("list[DecisionRequest]", requests)
    return _by_call(decisions.decide(context, problem, agent, ordinary, check_size), calls)


def _require_affordable(loaded: LoadedAgent, episodes: int, is_one_call: bool) -> None:
    """Refuse a call whose draws would take too long. Split several calls to find that one."""
    maker = loaded.maker
    try:
        maker.require_affordable(episodes * draws_for_each(maker.settings, loaded.problem.horizon))
    except Refusal:
        if is_one_call:
            raise
        raise TooMuch(TURN_ITEMS) from None


def record_turn(
    context: Context, problem: str, agent: str, calls: Sequence[Sequence[Transition]]
) -> list[transitions.Results]:
    items = [item for call in calls for item in call]
    if len(items) > TURN_ITEMS:
        raise TooMuch(TURN_ITEMS)
    return _by_call(transitions.record(context, problem, agent, items), calls)
