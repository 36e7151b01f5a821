"""Build the JSON result of each item in a batch. A rejected item does not affect the others."""

from collections.abc import Sequence
from typing import Any

from ctpsrl.agent.decision_requests import DecisionRequest, DecisionResponse
from ctpsrl.agent.outcomes import Transition, TransitionResponse
from ctpsrl.agent.records import Decision
from ctpsrl.domain.errors import Refusal


def decision_results(
    requests: Sequence[DecisionRequest], responses: Sequence[DecisionResponse | Refusal]
) -> list[dict[str, Any]]:
    results = []
    for request, response in zip(requests, responses, strict=True):
        if isinstance(response, DecisionResponse):
            results.append(result := response.__dict__)
            result["status"] = "duplicate" if response.replayed else "recorded"
        else:
            results.append(_rejected(request, response))
    return results


def transition_results(
    transitions: Sequence[Transition], statuses: Sequence[TransitionResponse | Refusal]
) -> list[dict[str, Any]]:
    return [
        _rejected(item, status) if isinstance(status, Refusal) else vars(status)
        for item, status in zip(transitions, statuses, strict=True)
    ]


def lookup_results(
    transitions: Sequence[Transition], found: Sequence[Decision | Refusal]
) -> list[dict[str, Any]]:
    return [
        _rejected(item, each)
        if isinstance(each, Refusal)
        else {"episode": each.episode, "step": each.step, "status": "found"}
        for item, each in zip(transitions, found, strict=True)
    ]


def _rejected(item: DecisionRequest | Transition, refusal: Refusal) -> dict[str, Any]:
    error = {"code": refusal.code, "detail": refusal.detail}
    return {"episode": item.episode, "step": item.step, "status": "rejected", "error": error}
