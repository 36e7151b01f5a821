"""The sync and the async client."""

from typing import Self

import httpx

from ctpsrl_client import types
from ctpsrl_client.connection import connection
from ctpsrl_client.drivers import Async, Handle, Mode, Sync, call
from ctpsrl_client.flows import Flow
from ctpsrl_client.http_transport import HttpTransport
from ctpsrl_client.names import checked
from ctpsrl_client.problems import Problem
from ctpsrl_client.transport import Target


class Service(Handle[Mode]):
    """The calls that both clients have."""

    def problem(self, name: str) -> Problem[Mode]:
        """Return a handle to a problem. This sends no request, and the problem need not exist.

        Raises:
            RefusedError: If `name` is not a valid name.
        """
        return Problem(self._driver, self._transport, Target(checked(name)))

    @call
    def problems(self) -> Flow[list[types.ProblemInfo]]:
        """List the problems that this key may read."""
        return self._list("list_problems")


def _url_of(http: httpx.Client | httpx.AsyncClient) -> str:
    return str(http.base_url.copy_with(userinfo=b"")).rstrip("/")


class Client(Service[Sync]):
    """A connection to a ctpsrl service. Create one and share it, even across threads and forks.

    Any call raises `RefusedError` if the service refuses it, and `UnavailableError` if no response
    arrives after all the retries. A retry never counts twice.

    Args:
        url: The service's address. Defaults to `CTPSRL_URL`, or else `http://127.0.0.1:8000`.
        api_key: Defaults to `CTPSRL_API_KEY`.
        timeout: Seconds to wait for each attempt. Calls that may read a whole log get an hour.
        retries: How often to try again after no response, or after a 429, 502, 503 or 504.
        fallback_after: Seconds after which a decision that has a `baseline` returns that baseline.
            Such a decision is attempted only once.
        transport: An httpx transport to send requests through.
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
        def connect() -> httpx.Client:
            return httpx.Client(**connection(url, api_key, timeout, transport, httpx.HTTPTransport))

        driver = Sync(connect)
        self.url = _url_of(driver.http)
        self._remote = HttpTransport(self.url, retries, fallback_after)
        super().__init__(driver, self._remote, Target())

    def close(self) -> None:
        """Report any remaining fallbacks, and close the connections."""
        self._driver.run(self._remote.close())
        self._driver.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Service[Async]):
    """The same as `Client`, with the same arguments, except that every call is awaited."""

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
        options = connection(url, api_key, timeout, transport, httpx.AsyncHTTPTransport)
        driver = Async(httpx.AsyncClient(**options))
        self.url = _url_of(driver.http)
        self._remote = HttpTransport(self.url, retries, fallback_after)
        super().__init__(driver, self._remote, Target())

    async def aclose(self) -> None:
        """Report any remaining fallbacks, and close the connections."""
        await self._driver.run(self._remote.close())
        await self._driver.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
