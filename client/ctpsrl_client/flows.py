"""Conversations with the service, free of I/O, so that one text serves sync and async callers.

A flow yields what it wants done, and is sent the response, the failure or the work's result.
"""

import json
import random
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

import httpx

from ctpsrl_client.answers import Answer, Items
from ctpsrl_client.errors import RefusedError, RejectedError, UnavailableError
from ctpsrl_client.messages import PARTS_FIELD, from_json, restore
from ctpsrl_client.values import plain

T = TypeVar("T")

JSON = {"Content-Type": "application/json"}

_TRY_AGAIN = (429, 502, 503, 504)
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0
_READINGS = 3
_LARGEST_PAGE = 10_000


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

    def size(self) -> int:
        pieces = self.body if isinstance(self.body, list) else [self.body or b""]
        return sum(len(each) if isinstance(each, bytes) else each.stat().st_size for each in pieces)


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


def _media_type(response: httpx.Response) -> str:
    stated: str = response.headers.get("Content-Type", "")
    return stated.partition(";")[0].strip().lower()


def is_success(response: httpx.Response) -> bool:
    """The API answers with no page, so one is a proxy's, such as its sign-in form."""
    return response.is_success and _media_type(response) != "text/html"


def _object_in(response: httpx.Response, media_type: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        if _media_type(response) == media_type and isinstance(body := response.json(), dict):
            parts = body.pop(PARTS_FIELD, ())
            return cast(dict[str, Any], restore(body, map(from_json, parts))) if parts else body
    return None


def _with_query(method: str, path: str, body: object, params: Mapping[str, Any]) -> Request:
    content = None if body is None else encode(body)
    headers = JSON if content else {}
    return Request(method, path, plain(given(**params)), headers, content)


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
                if is_success(outcome) or gone_already:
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
        if isinstance(cause, httpx.ConnectError):
            reason += ". Correct the URL, or start the service with `ctpsrl serve`."
        raise UnavailableError(f"The service at {self.url} is unavailable: {reason}") from cause

    def is_outage(self, response: httpx.Response) -> bool:
        return response.status_code in _TRY_AGAIN or response.status_code >= 500

    def _refusal(self, response: httpx.Response) -> RefusedError:
        body = _object_in(response, "application/problem+json") or {}
        if all(isinstance(body.get(name), str) for name in ("code", "detail")):
            return RefusedError(response.status_code, body)
        words = body.get("detail") or body.get("title")
        detail = (
            f"{self.url} answered {response.status_code} {response.reason_phrase}"
            f"{f' ({words!r:.200})' if words else ''}, and not as ctpsrl does. "
            "Check the URL, and any proxy in between."
        )
        return RefusedError(response.status_code, {"code": "foreign_answer", "detail": detail})

    def read(self, response: httpx.Response, *fields: str) -> dict[str, Any]:
        body = _object_in(response, "application/json") if response.is_success else None
        if body is None or not all(field in body for field in fields):
            raise self._refusal(response)
        return body

    def document(self, request: Request) -> Flow[Any]:
        return self.read((yield from self.send(request)))

    def ask(self, method: str, path: str, body: object = None, **params: Any) -> Flow[Any]:
        return self.document(_with_query(method, path, body, params))

    def delete(self, path: str) -> Flow[None]:
        yield from self.send(Request("DELETE", path))

    def pages(self, method: str, path: str, body: object = None, **params: Any) -> Flow[Any]:
        """The first page, with the `items` of all the others added. If the logs change between
        two pages, it begins again, in fewer pages."""
        for _ in range(_READINGS):
            whole, is_whole = yield from self._one_reading(method, path, body, params)
            if is_whole:
                return Answer(whole)
            params |= {"limit": _LARGEST_PAGE}
        detail = (
            f"The logs changed each of the {_READINGS} times that this answer's pages were read. "
            "Ask for fewer `observations`, or when uploads pause."
        )
        refusal = {"code": "pages_overtaken", "detail": detail, "version": whole.get("version")}
        raise RefusedError(409, refusal)

    def _one_reading(
        self, method: str, path: str, body: object, params: Mapping[str, Any]
    ) -> Flow[tuple[dict[str, Any], bool]]:
        """All the pages as one, or else the first that rests on other logs; and which it is."""
        whole: dict[str, Any] = {}
        bases, cursor = set(), None
        while not whole or cursor is not None:
            asked = _with_query(method, path, body, {**params, "cursor": cursor})
            response = yield from self.send(asked)
            page = self.read(response, "items", "next")
            bases.add((page.get("version"), response.headers.get("X-Basis")))
            if len(bases) > 1:
                return page, False
            cursor = page.pop("next")
            if whole:
                whole["items"] += page["items"]
            else:
                whole = page
        return whole, True

    def items(self, path: str, **params: Any) -> Flow[Any]:
        return Items((yield from self.pages("GET", path, **params))["items"])

    def batch(self, path: str, items: object) -> Flow[Any]:
        response = yield from self.send(_with_query("POST", path, items, {}))
        results = self.read(response, "results")["results"]
        if any(result["status"] == "rejected" for result in results):
            raise RejectedError(results)
        return Items(results)
