"""The two ways in."""

import os
from contextlib import suppress
from typing import Any, Self

import httpx

from ctpsrl_client import types
from ctpsrl_client.drivers import Async, Handle, Mode, Sync, call
from ctpsrl_client.errors import CtpsrlError
from ctpsrl_client.fallbacks import Fallbacks
from ctpsrl_client.flows import Caller, Flow
from ctpsrl_client.names import checked
from ctpsrl_client.problems import Problem

_DEFAULT_URL = "http://127.0.0.1:8000"


def _connection(url: str | None, api_key: str | None, timeout: float) -> dict[str, Any]:
    url = (url or os.environ.get("CTPSRL_URL") or _DEFAULT_URL).strip()
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise CtpsrlError(f"{url!r} is not the URL of a service. It looks like {_DEFAULT_URL}.")
    key = (api_key or os.environ.get("CTPSRL_API_KEY") or "").strip()
    # httpx would quote the key in its own error.
    if not (key.isascii() and key.isprintable()):
        raise CtpsrlError("The API key holds a character that no key has. Copy it again.")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return {"base_url": parsed, "headers": headers, "timeout": timeout}


class _Service(Handle[Mode]):
    def __init__(self, driver: Mode, retries: int) -> None:
        self.url = str(driver.http.base_url.copy_with(userinfo=b"")).rstrip("/")
        super().__init__(driver, Caller(self.url, max(retries, 0)), "/v1/problems")

    def problem(self, name: str) -> Problem[Mode]:
        return Problem(self._driver, self._caller, f"{self._path}/{checked(name)}")

    @call
    def problems(self) -> Flow[list[types.ProblemInfo]]:
        return self._caller.items(self._path)

    def _tell_fallbacks(self) -> Flow[None]:
        """One try, as closing must not fail."""
        with suppress(CtpsrlError):
            yield from self._driver.fallbacks.tell_all(Caller(self.url, retries=0))


class Client(_Service[Sync]):
    """Keep one and share it, between threads too: it holds the connections.

    `url` and `api_key` default to CTPSRL_URL and CTPSRL_API_KEY. `timeout` is in seconds, for each
    of the `1 + retries` attempts. With `fallback_after`, a decision that has a `baseline` is made
    once, and is that baseline if it has no answer after so many seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float = 30,
        retries: int = 5,
        fallback_after: float | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        http = httpx.Client(**_connection(url, api_key, timeout), transport=transport)
        super().__init__(Sync(http, Fallbacks(fallback_after)), retries)

    def close(self) -> None:
        self._driver.run(self._tell_fallbacks())
        self._driver.threads.shutdown(wait=False, cancel_futures=True)
        self._driver.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Service[Async]):
    """As `Client`, with each call awaited."""

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float = 30,
        retries: int = 5,
        fallback_after: float | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        http = httpx.AsyncClient(**_connection(url, api_key, timeout), transport=transport)
        super().__init__(Async(http, Fallbacks(fallback_after)), retries)

    async def aclose(self) -> None:
        await self._driver.run(self._tell_fallbacks())
        await self._driver.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
