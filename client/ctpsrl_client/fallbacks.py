"""Serving the baseline when the service does not answer in time.

The service may still have stored the decision, with the agent's action. Each fallback is therefore
reported before any outcome, so that the agent never learns from an action that was not served.
"""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from itertools import islice
from typing import Any, cast

import httpx

from ctpsrl_client import types
from ctpsrl_client.errors import RefusedError
from ctpsrl_client.flows import JSON, Caller, Flow, Request, encode

# In a long outage the oldest are dropped. The service never stored most of those decisions.
_MOST_UNREPORTED = 100_000
# Only a few reports accompany a decision, so that it is still answered in time.
_WITH_A_DECISION, _AT_ONCE = 20, 1000
# An item of a batch has no status of its own.
_STATUSES = {
    "decision_conflict": 409,
    "episode_ended": 409,
    "overtaken": 503,
}

DecisionRequest = dict[str, Any]


class Fallbacks:
    """The fallbacks that the service does not know of yet, by agent. Thread-safe."""

    def __init__(self, after: float | None) -> None:
        if after is not None and not 0 < after < float("inf"):
            raise ValueError("`fallback_after` is a number of seconds above 0, or None.")
        self.after = after
        self._unreported: dict[str, OrderedDict[tuple[str, int], DecisionRequest]] = {}
        self._lock = threading.Lock()

    def decide(self, caller: Caller, agent: str, request: DecisionRequest) -> Flow[types.Decision]:
        if self.after is None or "baseline" not in request:
            return cast(types.Decision, (yield from caller.post(f"{agent}/decisions", request)))
        reported = self._oldest(agent, _WITH_A_DECISION)
        body = encode([*reported, request])
        outcome = yield Request(
            "POST", f"{agent}/decisions/batch", {}, JSON, body, within=self.after
        )
        if not isinstance(outcome, httpx.Response) or caller.is_outage(outcome):
            return self._fall_back(agent, request)
        try:
            *_, result = caller.read(outcome)["results"]
        except RefusedError as refusal:
            self._forget_malformed(agent, reported, refusal)
            return self._fall_back(agent, request)
        self._forget(agent, reported)
        if result.pop("status") != "rejected":
            return cast(types.Decision, result)
        if (status := _STATUSES.get(result["error"]["code"], 422)) == 503:
            return self._fall_back(agent, request)
        raise RefusedError(status, result["error"])

    def _fall_back(self, agent: str, request: DecisionRequest) -> types.Decision:
        with self._lock:
            unreported = self._unreported.setdefault(agent, OrderedDict())
            unreported[_key(request)] = request | {"fallback": True}
            if len(unreported) > _MOST_UNREPORTED:
                unreported.popitem(last=False)
        episode, step = _key(request)
        return {
            "episode": episode,
            "step": step,
            "observation": request.get("observation", ""),
            "action": request["baseline"],
            "action_index": -1,
            "replayed": False,
            "arm": "baseline",
            "recommended": request["baseline"],
            "probability": 1.0,
            "fallback": True,
        }

    def report(self, caller: Caller, agent: str) -> Flow[None]:
        """Report an agent's fallbacks. A rejected one can never be stored, so it is dropped."""
        while reported := self._oldest(agent, _AT_ONCE):
            try:
                yield from caller.post(f"{agent}/decisions/batch", reported)
                self._forget(agent, reported)
            except RefusedError as refusal:
                self._forget_malformed(agent, reported, refusal)

    def report_all(self, caller: Caller) -> Flow[None]:
        for agent in list(self._unreported):
            yield from self.report(caller, agent)

    def _oldest(self, agent: str, most: int) -> list[DecisionRequest]:
        with self._lock:
            return list(islice(self._unreported.get(agent, OrderedDict()).values(), most))

    def _forget_malformed(
        self, agent: str, reported: list[DecisionRequest], refusal: RefusedError
    ) -> None:
        """Drop the reports that caused a refusal, or raise it if none did."""
        places = (
            each["field"].removeprefix("body.").partition(".")[0]
            for each in refusal.body.get("errors", ())
        )
        malformed = [
            reported[int(at)] for at in places if at.isdecimal() and int(at) < len(reported)
        ]
        if not malformed:
            raise refusal
        self._forget(agent, malformed)

    def _forget(self, agent: str, reported: list[DecisionRequest]) -> None:
        with self._lock:
            for request in reported:
                self._unreported[agent].pop(_key(request), None)


def _key(request: Mapping[str, Any]) -> tuple[str, int]:
    return request["episode"], request.get("step", 0)
