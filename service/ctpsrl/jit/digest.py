"""A digest of everything that a module's machine code is compiled from.

Comments and docstrings are not part of the digest, so editing them recompiles nothing.
"""

import ast
import hashlib
import sys
from collections.abc import Iterator
from enum import Enum, EnumType
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

# An attribute of this name marks a function that compiled code may call.
MARKER = "is_compiled"
# These modules decide how the others are compiled.
_COMPILER = "ctpsrl.jit", "ctpsrl.jit.compiler", "ctpsrl.jit.linking"


@cache
def snapshot(module: str) -> list[bytes | str]:
    """Read the module's source, the constants that it imports, and the code that it can call.

    This runs on import, since an upgrade may replace the files before anything is compiled. It runs
    at the module's first compiled function, so a constant that is computed from another file must
    be defined above that function.
    """
    packages = {module.partition(".")[0], "ctpsrl"}
    return [*map(_source, _COMPILER), *_describe_module(module, packages, set())]


@cache
def digest_of(module: str) -> str:
    parts = (_syntax(part) if isinstance(part, bytes) else part for part in snapshot(module))
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


@cache
def _source(module: str) -> bytes:
    loaded: Any = sys.modules.get(module)
    if loaded is not None:
        return bytes(loaded.__loader__.get_data(loaded.__file__))
    spec: Any = find_spec(module)
    return bytes(spec.loader.get_data(spec.origin))


@cache
def _syntax(source: bytes) -> str:
    """Return the syntax tree as text, without its docstrings."""
    tree = ast.parse(source)
    scopes: list[Any] = [tree]
    while scopes:
        scope = scopes.pop()
        scope.body = scope.body[ast.get_docstring(scope, clean=False) is not None :]
        scopes += (each for each in scope.body if isinstance(each, ast.FunctionDef | ast.ClassDef))
    return ast.dump(tree)


def _describe_module(module: str, packages: set[str], seen: set[str]) -> Iterator[bytes | str]:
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
            yield f"{name}={text}"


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
