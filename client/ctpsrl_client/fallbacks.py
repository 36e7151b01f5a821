"""Serving the baseline when the service does not answer in time.

The service may have stored the decision all the same, with the agent's action. So it is told of
each fallback before it is told of any outcome, and never learns one as served.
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

# More than this, in a long outage, push the oldest out. The service has not stored most of them.
_MOST_UNTOLD = 100_000
# Few go along with a decision, so that it is still answered in time.
_WITH_A_DECISION, _AT_ONCE = 20, 1000
# An item of a batch has no status of its own.
_STATUSES = {
    "decision_conflict": 409,
    "episode_ended": 409,
    "no_safe_action": 409,
    "overtaken": 503,
}

Question = dict[str, Any]


class Fallbacks:
    """Those that the service has not been told of, by agent. A client's threads share it."""

    def __init__(self, after: float | None) -> None:
        if after is not None and not 0 < after < float("inf"):
            raise ValueError("`fallback_after` is a number of seconds above 0, or None.")
        self.after = after
        self._untold: dict[str, OrderedDict[tuple[str, int], Question]] = {}
        self._lock = threading.Lock()

    def decide(self, caller: Caller, agent: str, question: Question) -> Flow[types.Decision]:
        if self.after is None or "baseline" not in question:
            return cast(
                types.Decision, (yield from caller.ask("POST", f"{agent}/decisions", question))
            )
        told = self._oldest(agent, _WITH_A_DECISION)
        body = encode([*told, question])
        outcome = yield Request(
            "POST", f"{agent}/decisions/batch", {}, JSON, body, within=self.after
        )
        if not isinstance(outcome, httpx.Response) or caller.is_outage(outcome):
            return self._fall_back(agent, question)
        try:
            *_, result = caller.read(outcome)["results"]
        except RefusedError as refusal:
            self._forget_malformed(agent, told, refusal)
            return self._fall_back(agent, question)
        self._forget(agent, told)
        if result.pop("status") != "rejected":
            return cast(types.Decision, result)
        if (status := _STATUSES.get(result["error"]["code"], 422)) == 503:
            return self._fall_back(agent, question)
        raise RefusedError(status, result["error"])

    def _fall_back(self, agent: str, question: Question) -> types.Decision:
        with self._lock:
            untold = self._untold.setdefault(agent, OrderedDict())
            untold[_key(question)] = question | {"fallback": True}
            if len(untold) > _MOST_UNTOLD:
                untold.popitem(last=False)
        episode, step = _key(question)
        return {
            "episode": episode,
            "step": step,
            "observation": question.get("observation", ""),
            "action": question["baseline"],
            "action_index": -1,
            "replayed": False,
            "arm": "baseline",
            "recommended": question["baseline"],
            "probability": 1.0,
            "fallback": True,
        }

    def tell(self, caller: Caller, agent: str) -> Flow[None]:
        """One that the service rejects could never be stored, and is dropped too."""
        while told := self._oldest(agent, _AT_ONCE):
            try:
                yield from caller.ask("POST", f"{agent}/decisions/batch", told)
                self._forget(agent, told)
            except RefusedError as refusal:
                self._forget_malformed(agent, told, refusal)

    def tell_all(self, caller: Caller) -> Flow[None]:
        for agent in list(self._untold):
            yield from self.tell(caller, agent)

    def _oldest(self, agent: str, most: int) -> list[Question]:
        with self._lock:
            return list(islice(self._untold.get(agent, OrderedDict()).values(), most))

    def _forget_malformed(self, agent: str, told: list[Question], refusal: RefusedError) -> None:
        """Nothing checked them when they were made. Raises the refusal if they did not cause it."""
        places = (
            each["field"].removeprefix("body.").partition(".")[0]
            for each in refusal.body.get("errors", ())
        )
        malformed = [told[int(at)] for at in places if at.isdecimal() and int(at) < len(told)]
        if not malformed:
            raise refusal
        self._forget(agent, malformed)

    def _forget(self, agent: str, told: list[Question]) -> None:
        with self._lock:
            for question in told:
                self._untold[agent].pop(_key(question), None)


def _key(question: Mapping[str, Any]) -> tuple[str, int]:
    return question["episode"], question.get("step", 0)
