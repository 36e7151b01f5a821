"""Decorators that compile functions with Numba, and the typed data that those functions take."""

from collections.abc import Callable, Iterator
from functools import cache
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

import numba
import numpy as np
from numba.experimental import structref
from numba.extending import register_jitable
from numpy.typing import ArrayLike, NDArray

from ctpsrl.jit.disk_cache import MARKER, cached_njit

Function = TypeVar("Function", bound=Callable[..., Any])
Record = TypeVar("Record")
Value = TypeVar("Value")

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Int32 = Annotated[int, np.int32]
Float32 = Annotated[float, np.float32]


def compiled(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk, and runs without the GIL."""
    setattr(function, MARKER, True)
    return cast(Function, cached_njit(function, nogil=True, error_model="numpy"))


def subroutine(function: Function) -> Function:
    """Compile a function into its compiled callers. Called from Python, it stays plain Python.

    It may not allocate or return an array, because Numba's private `_nrt` option switches off
    reference counting, which would cost a small function more than its arithmetic.
    """
    setattr(function, MARKER, True)
    return register_jitable(error_model="numpy", _nrt=False)(function)


def inlined(function: Function) -> Function:
    """Inline a small helper into its compiled callers, where a call would cost more than it."""
    setattr(function, MARKER, True)
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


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


class Handle(structref.StructRefProxy, Generic[Value]):
    """A value that has been converted for compiled code once, and shares its arrays with Python.

    Converting a Generator or nested tuples at each call would take longer than a decision. Create
    a handle in a compiled function of a module that imports the value's type, so that the cache
    notices changes to the type. Then set `value`, which is how Python reads it.
    """

    value: Value


@structref.register
class _HandleType(numba.types.StructRef):
    pass


structref.define_proxy(Handle, _HandleType, ["value"])  # type: ignore[no-untyped-call]
