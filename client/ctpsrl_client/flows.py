"""Exchanges with the service, written without I/O so that sync and async clients share them.

A flow is a generator. It yields a request, a pause or some local work, and a driver sends it back
the response, the failure or the result.
"""

import json
import random
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar, cast

import httpx

from ctpsrl_client.errors import RefusedError, UnavailableError
from ctpsrl_client.messages import PARTS_FIELD, from_json, restore
from ctpsrl_client.values import plain

T = TypeVar("T")

JSON = {"Content-Type": "application/json"}

_RETRIED_STATUSES = (429, 502, 503, 504)
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0
_PAGING_ATTEMPTS = 3
_LARGEST_PAGE = 10_000


@dataclass(frozen=True)
class Request:
    """An HTTP request. Every request may be retried, so it must be idempotent."""

    method: str
    path: str
    params: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    # A list is sent piece by piece, and each path in it is replaced by the file's content.
    body: bytes | list[bytes | Path] | None = None
    save_to: Path | None = None
    on_progress: Callable[[int], object] | None = None
    # Storing or exporting a file can take much longer than the client's timeout.
    is_slow: bool = False
    # The caller waits this many seconds in all, including connecting. The request itself goes on.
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
    """Encode a body as JSON. An infinite feature is sent, for the service to refuse by name."""
    items = document if isinstance(document, list) else [document]
    cases = any(isinstance(i, dict) and ("features" in i or "next_features" in i) for i in items)
    return json.dumps(document, default=plain, allow_nan=cases).encode()


def given(**fields: Any) -> dict[str, Any]:
    """Return the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def _media_type(response: httpx.Response) -> str:
    stated: str = response.headers.get("Content-Type", "")
    return stated.partition(";")[0].strip().lower()


def is_success(response: httpx.Response) -> bool:
    """Return whether the API succeeded. An HTML response can only come from a proxy."""
    return response.is_success and _media_type(response) != "text/html"


def _object_in(response: httpx.Response, media_type: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        if _media_type(response) == media_type and isinstance(body := response.json(), dict):
            parts = body.pop(PARTS_FIELD, ())
            # An error keeps the service's own `detail`, also in a batch that partly failed.
            has_errors = response.status_code >= httpx.codes.MULTI_STATUS
            restored = restore(body, map(from_json, parts), "http" if has_errors else "python")
            return cast(dict[str, Any], restored)
    return None


def json_request(method: str, path: str, body: object, params: Mapping[str, Any]) -> Request:
    content = None if body is None else encode(body)
    headers = JSON if content else {}
    return Request(method, path, params, headers, content)


@dataclass(frozen=True)
class Caller:
    """Sends requests to the service at `url`, with retries, and interprets the responses."""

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
                if outcome.status_code not in _RETRIED_STATUSES:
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
        return response.status_code in _RETRIED_STATUSES or response.status_code >= 500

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

    def post(self, path: str, body: object) -> Flow[Any]:
        return self.document(json_request("POST", path, body, {}))

    def batch(self, path: str, items: object) -> Flow[list[Any]]:
        response = yield from self.send(json_request("POST", path, items, {}))
        return list(self.read(response, "results")["results"])

    def pages(self, request: Request) -> Flow[dict[str, Any]]:
        """Return the first page, with the `items` of all the others appended.

        If the logs change between two pages, reading starts again with larger pages.
        """
        for _ in range(_PAGING_ATTEMPTS):
            result, is_complete = yield from self._read_pages(request)
            if is_complete:
                return result
            request = replace(request, params={**request.params, "limit": _LARGEST_PAGE})
        detail = (
            f"The logs changed each of the {_PAGING_ATTEMPTS} times that this answer's pages were "
            "read. Ask for fewer `observations`, or when uploads pause."
        )
        refusal = {"code": "pages_overtaken", "detail": detail, "version": result.get("version")}
        raise RefusedError(409, refusal)

    def _read_pages(self, request: Request) -> Flow[tuple[dict[str, Any], bool]]:
        """Return all pages joined and True, or the first page based on changed logs and False."""
        joined: dict[str, Any] = {}
        versions, cursor = set(), None
        while not joined or cursor is not None:
            params = given(**request.params, cursor=cursor)
            response = yield from self.send(replace(request, params=params))
            page = self.read(response, "items", "next")
            versions.add((page.get("version"), response.headers.get("X-Basis")))
            if len(versions) > 1:
                return page, False
            cursor = page.pop("next")
            if joined:
                joined["items"] += page["items"]
            else:
                joined = page
        return joined, True
