"""The sync and async drivers that run flows, and the decorator that makes a flow a method."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, BinaryIO, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

import anyio
import httpx

from ctpsrl_client import values
from ctpsrl_client.answers import Items
from ctpsrl_client.flows import Flow, Pause, Request, Work, is_success
from ctpsrl_client.transport import Target, Transport

P = ParamSpec("P")
T = TypeVar("T")

_CHUNK_BYTES = 2**20
_SLOW_SECONDS = 3600
# A request that misses its deadline goes on for this long. Cancelling it would close its
# connection, so if connecting took longer than the deadline, no connection would ever be ready.
_LATE_SECONDS = 5.0
# With this many late requests, which is half of httpx's connections, new ones fail at once.
_MAX_LATE = 50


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
def _atomic_write(path: Path) -> Iterator[BinaryIO]:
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
        timeout = httpx.Timeout(request.within + _LATE_SECONDS)
    return {"params": request.params, "headers": headers, "content": content, "timeout": timeout}


class Sync:
    """Runs calls in the calling thread. `Agent[Sync]` is the type of a `Client`'s agent."""

    def __init__(self, connect: Callable[[], httpx.Client] = httpx.Client) -> None:
        self._connect = connect
        self._by_process: dict[int, tuple[httpx.Client, set[object]]] = {}

    def _of_this_process(self) -> tuple[httpx.Client, set[object]]:
        """Return the connections and the late requests. A forked process must have its own."""
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(
            pid, (self._connect(), set())
        )

    @property
    def http(self) -> httpx.Client:
        return self._of_this_process()[0]

    def run(self, flow: Flow[T]) -> T:
        try:
            action = next(flow)
            with closing(flow):
                while True:
                    action = flow.send(self._carry_out(action))
        except StopIteration as end:
            result: T = end.value
            return result

    def _carry_out(self, action: Request | Pause | Work) -> object:
        if isinstance(action, Pause):
            time.sleep(action.seconds)
            return None
        if isinstance(action, Work):
            return action.run()
        try:
            return self._send(action) if action.within is None else self._send_in_time(action)
        except (httpx.RequestError, TimeoutError) as failure:
            return failure

    def _send_in_time(self, request: Request) -> httpx.Response:
        response: Future[httpx.Response] = Future()
        late = self._of_this_process()[1]
        if len(late) >= _MAX_LATE:
            raise TimeoutError

        def send() -> None:
            try:
                response.set_result(self._send(request))
            except Exception as failure:
                response.set_exception(failure)

        # A pool of threads would not survive a fork, and refuses work once the main thread ends.
        threading.Thread(target=send, name="ctpsrl", daemon=True).start()
        try:
            return response.result(request.within)
        finally:
            late.add(response)
            response.add_done_callback(late.discard)

    def _send(self, request: Request) -> httpx.Response:
        arguments = _arguments(request, self.http.timeout, iter)
        with self.http.stream(request.method, request.path, **arguments) as response:
            if request.save_to and is_success(response):
                with _atomic_write(request.save_to) as file:
                    file.writelines(response.iter_bytes())
            else:
                response.read()
        return response


class Async:
    """Runs calls as coroutines. `Agent[Async]` is the type of an `AsyncClient`'s agent."""

    def __init__(self, http: httpx.AsyncClient) -> None:
        self.http = http
        self._late: set[asyncio.Task[object]] = set()

    async def aclose(self) -> None:
        for task in list(self._late):
            task.cancel()
            await asyncio.wait([task])
        await self.http.aclose()

    async def run(self, flow: Flow[T]) -> T:
        outcome: object = None
        with closing(flow):
            while True:
                try:
                    action = flow.send(outcome)
                except StopIteration as end:
                    return cast(T, end.value)
                outcome = await self._carry_out(action)

    async def _carry_out(self, action: Request | Pause | Work) -> object:
        if isinstance(action, Pause):
            await anyio.sleep(action.seconds)
            return None
        if isinstance(action, Work):
            return await anyio.to_thread.run_sync(action.run)
        if action.within is None:
            return await self._attempt(action)
        if len(self._late) >= _MAX_LATE:
            return TimeoutError()
        task = asyncio.create_task(self._attempt(action))
        try:
            await asyncio.wait([task], timeout=action.within)
        finally:
            if not task.done():
                self._late.add(task)
                task.add_done_callback(self._late.discard)
        return task.result() if task.done() else TimeoutError()

    async def _attempt(self, request: Request) -> object:
        try:
            return await self._send(request)
        except (httpx.RequestError, TimeoutError) as failure:
            return failure

    async def _send(self, request: Request) -> httpx.Response:
        arguments = _arguments(request, self.http.timeout, _in_threads)
        async with self.http.stream(request.method, request.path, **arguments) as response:
            if request.save_to and is_success(response):
                with _atomic_write(request.save_to) as file:
                    async for chunk in response.aiter_bytes():
                        await anyio.to_thread.run_sync(file.write, chunk)
            else:
                await response.aread()
        return response


Mode = TypeVar("Mode", bound=Sync | Async)


class Handle(Generic[Mode]):
    """Refers to the service, a problem or an agent. Creating a handle sends no request."""

    def __init__(self, driver: Mode, transport: Transport, target: Target) -> None:
        self._driver: Mode = driver
        self._transport = transport
        self._target = target

    def _call(self, operation: str, body: object = None, **query: object) -> Flow[Any]:
        return self._transport.call(operation, self._target, body, values.query(**query))

    def _list(self, operation: str, **query: object) -> Flow[Any]:
        return Items((yield from self._call(operation, **query))["items"])


class call(Generic[P, T]):
    """Turns a flow into a method that blocks on a sync handle and is awaited on an async one."""

    def __init__(self, flow: Callable[Concatenate[Any, P], Flow[T]]) -> None:
        @wraps(flow)
        def method(handle: Handle[Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
            return handle._driver.run(flow(handle, *args, **kwargs))

        self._method = method

    def __set_name__(self, owner: type, name: str) -> None:
        # A plain function binds faster. This class remains only to give the method its types.
        setattr(owner, name, self._method)

    @overload
    def __get__(self, handle: Handle[Sync], owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, handle: Handle[Async], owner: type
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, handle: Handle[Any], owner: type) -> Any:
        return self._method.__get__(handle, owner)
