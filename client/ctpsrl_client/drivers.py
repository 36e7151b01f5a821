"""The only I/O: two drivers that carry flows out, and the decorator that picks one."""

import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, BinaryIO, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

import anyio
import httpx

from ctpsrl_client.fallbacks import Fallbacks
from ctpsrl_client.flows import Caller, Flow, Pause, Request, Work, is_success

P = ParamSpec("P")
T = TypeVar("T")

_CHUNK_BYTES = 2**20
_SLOW_SECONDS = 3600
# As many as httpx has connections. They are started only when needed.
_THREADS = 100


def _chunks(
    pieces: list[bytes | Path], on_progress: Callable[[int], object] | None
) -> Iterator[bytes]:
    sent = 0
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
            continue
        with piece.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
                sent += len(chunk)
                if on_progress:
                    on_progress(sent)


async def _in_threads(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while chunk := await anyio.to_thread.run_sync(next, chunks, b""):
        yield chunk


@contextmanager
def _whole_or_nothing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _arguments(
    request: Request, timeout: httpx.Timeout, stream: Callable[[Iterator[bytes]], object]
) -> dict[str, Any]:
    body, headers = request.body, dict(request.headers)
    content: object = body
    if isinstance(body, list):
        headers["Content-Length"] = str(request.size())
        content = stream(_chunks(body, request.on_progress))
    if request.is_slow:
        timeout = httpx.Timeout(_SLOW_SECONDS, connect=timeout.connect)
    if request.within:
        timeout = httpx.Timeout(request.within)
    return {"params": request.params, "headers": headers, "content": content, "timeout": timeout}


class Sync:
    """Marks the handles of a `Client`, as in `Agent[Sync]`."""

    def __init__(self, http: httpx.Client, fallback_after: float | None = None) -> None:
        self.http, self.fallbacks = http, Fallbacks(fallback_after)
        # httpx limits each phase of a request, and not a name's lookup. Only a thread bounds all.
        self.threads = ThreadPoolExecutor(_THREADS, "ctpsrl")

    def run(self, flow: Flow[T]) -> T:
        outcome: object = None
        with closing(flow):
            while True:
                try:
                    wish = flow.send(outcome)
                except StopIteration as end:
                    return cast(T, end.value)
                outcome = self._carry_out(wish)

    def _carry_out(self, wish: Request | Pause | Work) -> object:
        if isinstance(wish, Pause):
            time.sleep(wish.seconds)
            return None
        if isinstance(wish, Work):
            return wish.run()
        try:
            if wish.within is None:
                return self._send(wish)
            sending = self.threads.submit(self._send, wish)
            try:
                return sending.result(wish.within)
            finally:
                sending.cancel()
        except (httpx.RequestError, TimeoutError) as failure:
            return failure

    def _send(self, request: Request) -> httpx.Response:
        arguments = _arguments(request, self.http.timeout, iter)
        with self.http.stream(request.method, request.path, **arguments) as response:
            if request.save_to and is_success(response):
                with _whole_or_nothing(request.save_to) as file:
                    file.writelines(response.iter_bytes())
            else:
                response.read()
        return response


class Async:
    """Marks the handles of an `AsyncClient`, whose calls are awaited."""

    def __init__(self, http: httpx.AsyncClient, fallback_after: float | None = None) -> None:
        self.http, self.fallbacks = http, Fallbacks(fallback_after)

    async def run(self, flow: Flow[T]) -> T:
        outcome: object = None
        with closing(flow):
            while True:
                try:
                    wish = flow.send(outcome)
                except StopIteration as end:
                    return cast(T, end.value)
                outcome = await self._carry_out(wish)

    async def _carry_out(self, wish: Request | Pause | Work) -> object:
        if isinstance(wish, Pause):
            await anyio.sleep(wish.seconds)
            return None
        if isinstance(wish, Work):
            return await anyio.to_thread.run_sync(wish.run)
        try:
            with anyio.fail_after(wish.within):
                return await self._send(wish)
        except (httpx.RequestError, TimeoutError) as failure:
            return failure

    async def _send(self, request: Request) -> httpx.Response:
        arguments = _arguments(request, self.http.timeout, _in_threads)
        async with self.http.stream(request.method, request.path, **arguments) as response:
            if request.save_to and is_success(response):
                with _whole_or_nothing(request.save_to) as file:
                    async for chunk in response.aiter_bytes():
                        await anyio.to_thread.run_sync(file.write, chunk)
            else:
                await response.aread()
        return response


Mode = TypeVar("Mode", bound=Sync | Async)


class Handle(Generic[Mode]):
    """A place in the service. Making one sends nothing."""

    def __init__(self, driver: Mode, caller: Caller, path: str) -> None:
        self._driver: Mode = driver
        self._caller = caller
        self._path = path


class call(Generic[P, T]):
    """Turns a flow into a method that blocks on a sync handle and is awaited on an async one."""

    def __init__(self, flow: Callable[Concatenate[Any, P], Flow[T]]) -> None:
        @wraps(flow)
        def method(handle: Handle[Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
            return handle._driver.run(flow(handle, *args, **kwargs))

        self._method = method

    @overload
    def __get__(self, handle: Handle[Sync], owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, handle: Handle[Async], owner: type
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, handle: Handle[Any], owner: type) -> Any:
        return self._method.__get__(handle, owner)
