"""Conversations with the service, free of I/O, so that one text serves sync and async callers.

A flow yields what it wants done, and is sent the response, the failure or the work's result.
"""

import json
import random
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import httpx

from ctpsrl_client.answers import Answer, Items
from ctpsrl_client.errors import RefusedError, RejectedError, UnavailableError
from ctpsrl_client.values import plain

T = TypeVar("T")

JSON = {"Content-Type": "application/json"}

_TRY_AGAIN = (429, 502, 503, 504)
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0


@dataclass(frozen=True)
class Request:
    """Sending it twice must do no more than sending it once: every request is retried."""

    method: str
    path: str
    params: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    # A list is sent piece by piece, with each path's file in its place.
    body: bytes | list[bytes | Path] | None = None
    save_to: Path | None = None
    on_progress: Callable[[int], object] | None = None
    # Files take as long as they take to store or to export.
    is_slow: bool = False
    # Seconds after which it is given up, whatever holds it up.
    within: float | None = None


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Work:
    """Slow work on this machine, which an async caller does in a thread."""

    run: Callable[[], Any]


Flow = Generator[Request | Pause | Work, Any, T]


def encode(document: object) -> bytes:
    """An infinite feature is sent, so that the service refuses it by name, as the library does."""
    items = document if isinstance(document, list) else [document]
    cases = any(isinstance(i, dict) and ("features" in i or "next_features" in i) for i in items)
    return json.dumps(document, default=plain, allow_nan=cases).encode()


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


@dataclass(frozen=True)
class Caller:
    url: str
    retries: int

    def send(self, request: Request) -> Flow[httpx.Response]:
        for attempt in range(self.retries + 1):
            outcome = yield request
            asked_for = 0.0
            if isinstance(outcome, httpx.Response):
                gone_already = attempt and (request.method, outcome.status_code) == ("DELETE", 404)
                if outcome.is_success or gone_already:
                    return outcome
                refusal = self._refusal(outcome)
                if not self.is_outage(outcome):
                    raise refusal
                cause: Exception | None = refusal
                wait = outcome.headers.get("Retry-After", "")
                asked_for = float(wait) if wait.isdecimal() else 0.0
                if outcome.status_code not in _TRY_AGAIN:
                    break
            else:
                cause = outcome
            if attempt < self.retries:
                pause = min(max(_FIRST_PAUSE * 2 ** min(attempt, 16), asked_for), _LONGEST_PAUSE)
                yield Pause(pause * random.uniform(1, 1.5))
        reason = str(cause) or type(cause).__name__
        raise UnavailableError(f"The service at {self.url} is unavailable: {reason}") from cause

    def is_outage(self, response: httpx.Response) -> bool:
        return response.status_code in _TRY_AGAIN or response.status_code >= 500

    def _refusal(self, response: httpx.Response) -> RefusedError:
        if response.headers.get("Content-Type") == "application/problem+json":
            return RefusedError(response.status_code, response.json())
        detail = (
            f"{self.url} answered {response.status_code} {response.reason_phrase}, "
            "and not as ctpsrl does. Check the URL, and any proxy in between."
        )
        return RefusedError(response.status_code, {"code": "foreign_answer", "detail": detail})

    def document(self, request: Request) -> Flow[Any]:
        return self.read((yield from self.send(request)))

    def read(self, response: httpx.Response) -> Any:
        if not response.is_success or response.headers.get("Content-Type") != "application/json":
            raise self._refusal(response)
        return response.json()

    def ask(self, method: str, path: str, body: object = None, **params: Any) -> Flow[Any]:
        content = None if body is None else encode(body)
        headers = JSON if content else {}
        query = plain(given(**params))
        return (yield from self.document(Request(method, path, query, headers, content)))

    def delete(self, path: str) -> Flow[None]:
        yield from self.send(Request("DELETE", path))

    def pages(self, method: str, path: str, body: object = None, **params: Any) -> Flow[Any]:
        """The first page, with the `items` of all the others added."""
        whole = yield from self.ask(method, path, body, **params)
        cursor = whole.pop("next")
        while cursor is not None:
            page = yield from self.ask(method, path, body, **params, cursor=cursor)
            whole["items"] += page["items"]
            cursor = page["next"]
        return Answer(whole)

    def items(self, path: str, **params: Any) -> Flow[Any]:
        return Items((yield from self.pages("GET", path, **params))["items"])

    def batch(self, path: str, items: object) -> Flow[Any]:
        results = (yield from self.ask("POST", path, items))["results"]
        if any(result["status"] == "rejected" for result in results):
            raise RejectedError(results)
        return Items(results)
