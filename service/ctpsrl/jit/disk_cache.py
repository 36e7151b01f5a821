"""Numba's disk cache, keyed on everything that a module's machine code is compiled from.

Numba compares a cached function with its own source file only, so it misses a change to a function
or a constant in another file. This module identifies the cached code by a digest of the source and
all its dependencies instead. Comments and docstrings are not part of the digest, so editing them
recompiles nothing.

This is the only file that uses Numba's cache locators, which are not a stable interface.
`tests/learners/test_compiling.py` fails if they change.
"""

import ast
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
from numba.core.caching import InTreeCacheLocator, UserProvidedCacheLocator, UserWideCacheLocator

# An attribute of this name marks a function that compiled code may call.
MARKER = "is_compiled"


class DigestLocator:
    """A cache locator that uses Numba's usual folders, but identifies the source by its digest."""

    @staticmethod
    def from_function(function: Callable[..., Any], source: str) -> Any:
        digest = _digest(function.__module__)
        locators: Any = UserProvidedCacheLocator, InTreeCacheLocator, UserWideCacheLocator
        for kind in locators:
            if locator := kind.from_function(function, source):
                locator.get_source_stamp = locator.get_disambiguator = lambda: digest
                _delete_stale_files(Path(locator.get_cache_path()), Path(source), digest)
                return locator
        return None


def cached_njit(function: Callable[..., Any], **options: Any) -> Any:
    """Return `numba.njit(function)`, cached on disk if any folder can be written to."""
    config: Any = numba.config
    # The setting is global, so it is restored for other users of Numba in this process.
    previous, config.CACHE_LOCATOR_CLASSES = (
        config.CACHE_LOCATOR_CLASSES,
        f"{__name__}.DigestLocator",
    )
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:
        # Numba can write to none of its folders, as in a read-only container.
        return numba.njit(function, cache=_use_temporary_folder(), **options)
    finally:
        config.CACHE_LOCATOR_CLASSES = previous


@cache
def _digest(module: str) -> str:
    """Hash the module's source, the constants that it imports, and the code that it can call.

    This runs at the module's first compiled function, so a constant that is computed from another
    file must be defined above that function.
    """
    parts = _describe_module(module, {module.partition(".")[0], "ctpsrl"}, set())
    return hashlib.sha256(b"\0".join([_source("ctpsrl.jit"), *parts])).hexdigest()[:16]


@cache
def _source(module: str) -> bytes:
    """Return the module's syntax tree as text, without its docstrings."""
    loaded: Any = sys.modules[module]
    tree = ast.parse(loaded.__loader__.get_data(loaded.__file__))
    scopes: list[Any] = [tree]
    while scopes:
        scope = scopes.pop()
        scope.body = scope.body[ast.get_docstring(scope, clean=False) is not None :]
        scopes += (each for each in scope.body if isinstance(each, ast.FunctionDef | ast.ClassDef))
    return ast.dump(tree).encode()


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
        module = file.name.partition(".")[0]
        is_outdated = module == source.stem and digest not in file.name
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
