"""A proxy that records the calls made on a handle, whether the handle is sync or async."""

import asyncio
import inspect
import json
from collections.abc import Generator
from pathlib import Path
from typing import get_origin, get_type_hints

from pydantic import TypeAdapter

from ctpsrl_client import AsyncClient, Client

HANDLES = ("Client", "Problem", "Agent", "Episode")


def _kind_of(value):
    kind = type(value).__name__.removeprefix("Async")
    return kind if kind in HANDLES else None


class Recorder:
    """Forward calls to a handle, and append each one's name and result to `calls`.

    With a `runner`, every call that does not return a handle must be awaitable.
    """

    def __init__(self, handle, calls, runner=None):
        self._handle, self._calls, self._runner = handle, calls, runner

    def unrecorded(self):
        """Return the same handle for calls whose number varies, such as polls."""
        return Recorder(self._handle, [], self._runner)

    def __getattr__(self, name):
        member = getattr(self._handle, name)
        if not callable(member):
            return member

        def call(*arguments, **options):
            result = member(*arguments, **options)
            if _kind_of(result):
                self._calls.append([f"{_kind_of(self._handle)}.{name}", None])
                return Recorder(result, self._calls, self._runner)
            result = self._runner.run(result) if self._runner else result
            declared = inspect.signature(member).return_annotation
            is_flow = get_origin(declared) is Generator
            _check_type(result, declared.__args__[-1] if is_flow else declared)
            shown = result.name if isinstance(result, Path) else json.loads(json.dumps(result))
            self._calls.append([f"{_kind_of(self._handle)}.{name}", shown])
            return result

        return call


def _check_type(result, declared):
    """Check a result against its annotation. pydantic refuses `typing.TypedDict` before 3.12."""
    if hasattr(declared, "__required_keys__"):
        assert declared.__required_keys__ <= result.keys(), (declared, result)
        for key, inner in get_type_hints(declared).items():
            if key in result:
                _check_type(result[key], inner)
    elif "ctpsrl_client" not in repr(declared):
        TypeAdapter(declared).validate_python(result, strict=True)
    elif get_origin(declared) in (list, dict):
        for each in result.values() if isinstance(result, dict) else result:
            _check_type(each, declared.__args__[-1])
    elif result is not None:
        _check_type(result, declared.__args__[0])


def raised(kind, function, *arguments, **options):
    """Return the exception that a call must raise."""
    try:
        function(*arguments, **options)
    except kind as error:
        return error
    raise AssertionError(f"No {kind.__name__} was raised for {arguments} and {options}.")


def record_both_clients(program, url, name):
    """Run `program(client, name)` with each client, and return the calls that each made."""
    calls = {"sync": [], "async": []}
    with Client(url, timeout=300) as client:
        program(Recorder(client, calls["sync"]), name)
    with asyncio.Runner() as runner:
        client = runner.run(AsyncClient(url, timeout=300).__aenter__())
        program(Recorder(client, calls["async"], runner), name)
        runner.run(client.__aexit__(None, None, None))
    return calls
