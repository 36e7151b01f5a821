"""How scalar code is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

Array = NDArray[Any]
Index = int | np.int64
"""Constants are passed as `np.int64`, or Numba would compile a copy for each value."""
Record = Any
"""One element of a structured array. Compiled code reads its fields as attributes."""


def compiled(function: Function) -> Function:
    """Cached on disk, and run without the GIL.

    The cache notices a change to a function's own file only, and not to one that it calls.
    """
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """For a small helper of compiled code, where a call would cost more than the work."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))
