"""Optimise a function and everything that it calls together.

Numba optimises each function and generates its machine code, and then does both again as part of
each caller. A function that is six calls deep is compiled seven times, although only the last copy
ever runs. Here, a function that Python cannot call stays unoptimised until it is linked into one
that Python can.

This is the only file that uses Numba's code libraries, which are not a stable interface.
`tests/learners/test_compiling.py` fails if they change.
"""

# mypy: disable-error-code="no-untyped-call, no-any-return"

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary

# This stands in for the code generator of a library that has no machine code to point at anything.
_NO_CODEGEN = SimpleNamespace(set_env=lambda name, environment: None)


@contextmanager
def optimising_together(codegen: Any, twice: bool = False) -> Iterator[None]:
    """Apply to all that is compiled in the block. The caller must hold Numba's compiler lock."""
    previous = codegen._library_class
    codegen._library_class = _TwiceOptimisedLibrary if twice else _LazyLibrary
    try:
        yield
    finally:
        codegen._library_class = previous


class _LazyLibrary(JITCodeLibrary):
    """One function's LLVM module, which becomes machine code only if its address is asked for."""

    _has_machine_code = False

    @property
    def codegen(self) -> Any:
        return _NO_CODEGEN if self._finalized and not self._has_machine_code else self._codegen

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """Return one module with this function and all that it calls, each copied only once."""
        if self._shared_module is None and not self._has_machine_code:
            # LLVM leaves out a function that nothing calls yet, so callers must be linked first.
            whole, *callees = map(_copy_of_module, reversed(_callees_first(self, {})))
            for module in callees:
                whole.link_in(module)
            self._shared_module = whole
        return super()._get_module_for_linking()

    def get_pointer_to_function(self, name: str) -> int:
        if not self._has_machine_code and any(f.name == name for f in self._final_module.functions):
            self._has_machine_code, self._finalized = True, False
            super().finalize()
        return super().get_pointer_to_function(name)


class _TwiceOptimisedLibrary(_LazyLibrary):
    def _optimize_final_module(self) -> None:
        for _ in range(2):
            super()._optimize_final_module()


def _callees_first(library: Any, found: dict[Any, None]) -> dict[Any, None]:
    """Add the library to the keys of `found`, after every library that it needs."""
    if library not in found:
        for callee in library._linking_libraries:
            _callees_first(callee, found)
        found[library] = None
    return found


def _copy_of_module(library: Any) -> Any:
    """Copy the library's module, with functions that LLVM may merge, or drop after inlining."""
    if not isinstance(library, _LazyLibrary):
        return library._get_module_for_linking().clone()
    module = library._final_module.clone()
    for function in module.functions:
        if not function.is_declaration and function.linkage.name == "external":
            function.linkage = "linkonce_odr"
    return module
