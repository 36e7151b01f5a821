"""The two ways in."""

from contextlib import suppress
from typing import Self

import httpx

from ctpsrl_client import types
from ctpsrl_client.connection import connection
from ctpsrl_client.drivers import Async, Handle, Mode, Sync, call
from ctpsrl_client.errors import CtpsrlError
from ctpsrl_client.flows import Caller, Flow
from ctpsrl_client.names import checked
from ctpsrl_client.problems import Problem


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
        http = httpx.Client(**connection(url, api_key, timeout, transport, httpx.HTTPTransport))
        super().__init__(Sync(http, fallback_after), retries)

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
        direct = httpx.AsyncHTTPTransport
        http = httpx.AsyncClient(**connection(url, api_key, timeout, transport, direct))
        super().__init__(Async(http, fallback_after), retries)

    async def aclose(self) -> None:
        await self._driver.run(self._tell_fallbacks())
        await self._driver.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
