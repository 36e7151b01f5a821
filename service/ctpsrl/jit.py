"""How scalar code is compiled, and the typed data that it works on."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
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

Function = TypeVar("Function", bound=Callable[..., Any])
Record = TypeVar("Record")
Value = TypeVar("Value")

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Int32 = Annotated[int, np.int32]
Float32 = Annotated[float, np.float32]


def compiled(function: Function) -> Function:
    """For what Python calls. It is cached on disk, and runs without the GIL.

    The cache notices a change to a function's own file only, and not to one that it calls.
    """
    njit = partial(numba.njit, function, nogil=True, error_model="numpy")
    # Numba raises this if it can write to none of its folders, as in a read-only container.
    with suppress(RuntimeError):
        return cast(Function, njit(cache=True))
    return cast(Function, njit(cache=_cache_in_temporary_folder()))


@cache
def _cache_in_temporary_folder() -> bool:
    """Whether there is one. It gets a copy of NUMBA_CACHE_DIR, since Numba does not even read
    from a folder that it cannot write to."""
    config: Any = numba.config
    try:
        folder = tempfile.mkdtemp(prefix="ctpsrl-compiled-")
    except OSError:
        return False
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if config.CACHE_DIR:
        # File by file, which leaves the original's permissions behind.
        for file in Path(config.CACHE_DIR).glob("*/*.nb?"):
            with suppress(OSError):
                (copy := Path(folder, file.parent.name)).mkdir(exist_ok=True)
                shutil.copyfile(file, copy / file.name)
    config.CACHE_DIR = folder
    return True


def subroutine(function: Function) -> Function:
    """For what compiled code calls. Called from Python, as by a test, it stays plain Python.

    It may not allocate or return an array. In exchange it counts no references (`_nrt`), which
    would cost a small function more than its arithmetic.
    """
    return register_jitable(error_model="numpy", _nrt=False)(function)


def inlined(function: Function) -> Function:
    """For a small helper of compiled code, where a call would cost more than the work."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


class Records(Protocol[Record]):
    """A structured array as mypy should see it: its elements have the fields of a class."""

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
    """(size,) zeroed records, with a field for each annotation of the class `kind`."""
    return cast(Records[Record], np.zeros(size, _dtype_of(cast(type, kind))))


@cache
def _dtype_of(kind: type) -> np.dtype[np.void]:
    hints = get_type_hints(kind, include_extras=True)
    fields = [(name, (hint, *get_args(hint))[-1]) for name, hint in hints.items()]
    return np.dtype((np.record, np.dtype(fields, align=True)))


class Handle(structref.StructRefProxy, Generic[Value]):
    """A value that `hold` has converted for compiled code, once. Converting a Generator or nested
    tuples at each call would take longer than a decision. Both sides share its arrays."""

    value: Value

    def __reduce__(self) -> tuple[Callable[[Value], "Handle[Value]"], tuple[Value]]:
        return hold, (self.value,)


@structref.register
class _HandleType(numba.types.StructRef):
    pass


structref.define_proxy(Handle, _HandleType, ["value"])  # type: ignore[no-untyped-call]


def hold(value: Value) -> Handle[Value]:
    handle = _new_handle(value)
    handle.value = value
    return handle


@compiled
def _new_handle(value: Value) -> Handle[Value]:
    return Handle(value)  # type: ignore[no-untyped-call]
