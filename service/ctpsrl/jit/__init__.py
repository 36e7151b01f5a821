"""Decorators that compile functions with Numba, and the typed data that those functions take.

A function is compiled, or loaded from the cache, when it is first called. Until then, nothing
imports Numba.
"""

from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import (
    Annotated,
    Any,
    Generic,
    Protocol,
    Self,
    TypeVar,
    cast,
    get_args,
    get_type_hints,
    overload,
)

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctpsrl.collector import collector_paused
from ctpsrl.jit.digest import MARKER, snapshot

Function = TypeVar("Function", bound=Callable[..., Any])
Record = TypeVar("Record")
Value = TypeVar("Value")

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Int32 = Annotated[int, np.int32]
Float32 = Annotated[float, np.float32]


# What compiled code may call but Numba has not been told of yet: the object that the caller names,
# the function to compile for it, and whether that may allocate.
unregistered: list[tuple[Callable[..., Any], Callable[..., Any], bool]] = []


def compiled(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk, and runs without the GIL.

    Compiled code may call it too, and then includes its own copy.
    """
    snapshot(function.__module__)
    dispatcher = None

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal dispatcher
        if dispatcher is not None:
            return dispatcher(*arguments)
        with collector_paused():
            from ctpsrl.jit.compiler import dispatcher_of

            dispatcher = dispatcher_of(function)
            return dispatcher(*arguments)

    setattr(call, MARKER, True)
    unregistered.append((call, function, True))
    return cast(Function, call)


def optimised_twice(function: Function) -> Function:
    """Put this below `compiled` where a second round of optimising is measured to pay."""
    vars(function)["is_optimised_twice"] = True
    return function


def subroutine(function: Function) -> Function:
    """Compile a function into its compiled callers. Called from Python, it stays plain Python.

    It may not allocate or return an array, because Numba's private `_nrt` option switches off
    reference counting, which would cost a small function more than its arithmetic.
    """
    setattr(function, MARKER, True)
    unregistered.append((function, function, False))
    return function


class Records(Protocol[Record]):
    """The type of a structured array whose elements have the fields of a class."""

    @overload
    def __getitem__(self, key: int) -> Record: ...
    @overload
    def __getitem__(self, key: slice) -> Self: ...
    @overload
    def __getitem__(self, key: str) -> NDArray[Any]: ...
    @overload
    def __setitem__(self, key: int, value: Record) -> None: ...
    @overload
    def __setitem__(self, key: slice, value: Self) -> None: ...
    @overload
    def __setitem__(self, key: str, value: ArrayLike) -> None: ...
    def __iter__(self) -> Iterator[Record]: ...
    def __len__(self) -> int: ...


def records(kind: type[Record], size: int) -> Records[Record]:
    """Return `size` zeroed records, with a field for each annotation of the class `kind`."""
    return cast(Records[Record], np.zeros(size, _dtype_of(cast(type, kind))))


@cache
def _dtype_of(kind: type) -> np.dtype[np.void]:
    hints = get_type_hints(kind, include_extras=True)
    fields = [(name, (hint, *get_args(hint))[-1]) for name, hint in hints.items()]
    return np.dtype((np.record, np.dtype(fields, align=True)))


class Handle(Generic[Value]):
    """A value that has been converted for compiled code once, and shares its arrays with Python.

    Converting a Generator or nested tuples at each call would take longer than a decision. Create
    a handle in a compiled function of a module that imports the value's type, so that the cache
    notices changes to the type. Then set `value`, which is how Python reads it.
    """

    value: Value

    def __init__(self, value: Value) -> None:
        self.value = value
