"""Numba's disk cache, keyed on everything that a module's machine code is compiled from.

Numba compares a cached function with its own source file only, so it misses a change to a function
or a constant in another file. Here a digest of those is part of each cache file's name. This
relies on Numba naming the files `<module>.<__qualname__>-<line>...`, which it does not document.
`tests/learners/test_compiling.py` fails if that changes.
"""

import atexit
import hashlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, EnumType
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np

# An attribute of this name marks a function that compiled code may call.
MARKER = "is_compiled"


def cached_njit(function: Callable[..., Any], **options: Any) -> Any:
    """Return `numba.njit(function)`, cached on disk if any folder can be written to."""
    digest, name = _digest(function.__module__), function.__qualname__
    function.__qualname__ = f"{digest}.{name}"
    try:
        dispatcher = numba.njit(function, cache=True, **options)
    except RuntimeError:
        # Numba can write to none of its folders, as in a read-only container.
        dispatcher = numba.njit(function, cache=_use_temporary_folder(), **options)
    function.__qualname__ = dispatcher.__qualname__ = name
    if folder := getattr(getattr(dispatcher, "stats", None), "cache_path", None):
        _delete_stale_files(Path(folder), Path(function.__code__.co_filename), digest)
    return dispatcher


@cache
def _digest(module: str) -> str:
    """Hash the module's source, the constants that it imports, and the code that it can call.

    This runs at the module's first compiled function, so a constant that is computed from another
    file must be defined above that function.
    """
    parts = _describe_module(module, {module.partition(".")[0], "ctpsrl"}, set())
    return hashlib.sha256(b"\0".join([_source("ctpsrl.jit"), *parts])).hexdigest()[:16]


def _source(module: str) -> bytes:
    loaded: Any = sys.modules[module]
    return bytes(loaded.__loader__.get_data(loaded.__file__))


def _describe_module(module: str, packages: set[str], seen: set[str]) -> Iterator[bytes]:
    if module in seen or module.partition(".")[0] not in packages:
        return
    seen.add(module)
    yield _source(module)
    for name, value in list(vars(sys.modules[module]).items()):
        if name.startswith("__"):
            continue
        is_named_tuple = isinstance(value, type) and hasattr(value, "_fields")
        if isinstance(value, ModuleType):
            # A package's attributes depend on what else has been imported.
            if not hasattr(value, "__path__"):
                yield from _describe_module(value.__name__, packages, seen)
        elif is_named_tuple or getattr(value, MARKER, None) is True:
            yield from _describe_module(value.__module__, packages, seen)
        elif text := _describe_constant(value):
            yield f"{name}={text}".encode()


def _describe_constant(value: object) -> str:
    """Return the value as text, or "" if Numba cannot compile it in as a constant."""
    if isinstance(value, tuple):
        return f"{getattr(value, '_fields', '')}{list(map(_describe_constant, value))}"
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.tolist()}"
    if isinstance(value, EnumType):
        return repr(dict(value.__members__))
    scalar = int | float | complex | str | bytes | Enum | np.generic | np.dtype | None
    return repr(value) if isinstance(value, scalar) else ""


@cache
def _delete_stale_files(folder: Path, source: Path, digest: str) -> None:
    """Delete the module's files with another digest, and those of modules that no longer exist."""
    for file in folder.glob("*.nb[ic]"):
        module, own_digest, *_ = file.name.split(".")
        is_outdated = module == source.stem and own_digest != digest
        if is_outdated or not source.with_stem(module).exists():
            with suppress(OSError):
                file.unlink()


@cache
def _use_temporary_folder() -> bool:
    """Point Numba at a temporary copy of NUMBA_CACHE_DIR, and return whether that was possible.

    Numba does not even read from a folder that it cannot write to.
    """
    config: Any = numba.config
    try:
        folder = tempfile.mkdtemp(prefix="ctpsrl-compiled-")
    except OSError:
        return False
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    # Copying file by file leaves the original's permissions behind.
    for file in Path(config.CACHE_DIR).glob("*/*.nb?") if config.CACHE_DIR else ():
        with suppress(OSError):
            (copy := Path(folder, file.parent.name)).mkdir(exist_ok=True)
            shutil.copyfile(file, copy / file.name)
    config.CACHE_DIR = folder
    return True
