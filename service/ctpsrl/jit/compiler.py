"""Hand the decorated functions to Numba. Importing this module imports Numba."""

# mypy: disable-error-code="no-untyped-call, call-overload"

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numba
from numba.core.compiler import Compiler, Flags
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes
from numba.experimental import structref
from numba.extending import models, register_model

from ctpsrl.jit import Handle, notice, unregistered
from ctpsrl.jit.disk_cache import cached_njit
from ctpsrl.jit.linking import optimising_together


class _FixedFlags(Flags):
    """Options that no longer change. Numba lists them for each operator whose types it looks up."""

    @cached_property
    def _listed(self) -> Any:
        return super().values()

    def values(self) -> Any:
        return self._listed


class _Compiler(Compiler):
    """Numba's compiler for a function that Python calls. It runs only if the cache lacks it."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        notice.announce()
        with optimising_together(
            self.state.targetctx.codegen(), hasattr(func, "is_optimised_twice")
        ):
            return super().compile_extra(func)


class _SubroutineCompiler(Compiler):
    """Skip the passes for closures and array expressions, which a subroutine never has."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        self.state.flags = _FixedFlags(self.state.flags)
        return super().compile_extra(func)

    def define_pipelines(self) -> Any:
        [pipeline] = super().define_pipelines()
        needless = InlineClosureLikes, NopythonRewrites
        pipeline.passes = [each for each in pipeline.passes if each[0] not in needless]
        pipeline.finalize()
        return [pipeline]


@cache
def dispatcher_of(function: Callable[..., Any]) -> Any:
    """Return the object that compiles the function for its arguments' types, and calls it."""
    with global_compiler_lock:
        register_callees()
        return cached_njit(
            function,
            nogil=True,
            error_model="numpy",
            no_cfunc_wrapper=True,
            pipeline_class=_Compiler,
        )


def choose_cache_folder() -> None:
    """Call this before forking, so that all the processes share any temporary cache."""
    dispatcher_of(choose_cache_folder)


def register_callees() -> None:
    """Let Numba compile calls to every function that has been decorated so far."""
    while unregistered:
        named, function, allocates = unregistered.pop()
        dispatcher = numba.njit(
            function,
            error_model="numpy",
            no_cpython_wrapper=True,
            no_cfunc_wrapper=True,
            _nrt=allocates,
            pipeline_class=Compiler if allocates else _SubroutineCompiler,
        )
        dispatcher.typingctx.insert_global(named, _Callee(dispatcher))


class _Callee(numba.types.Dispatcher):
    """The type of a function that compiled code calls. All its callers share one version of it.

    Numba would compile another version for each constant argument or, with `register_jitable`, for
    each set of the caller's options.
    """

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher)
        # The base class has only a weak reference.
        self._kept = dispatcher

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        return super().get_call_type(context, tuple(map(numba.types.unliteral, args)), kws)


register_model(_Callee)(models.OpaqueModel)


@structref.register
class _HandleType(numba.types.StructRef):
    pass


class _CompiledHandle(structref.StructRefProxy):
    """What Python receives when compiled code returns a `Handle`."""


structref.define_constructor(Handle, _HandleType, ["value"])
structref.define_boxing(_HandleType, _CompiledHandle)
