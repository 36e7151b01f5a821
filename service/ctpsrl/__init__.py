"""Causal bounds from confounded logs, and CT-PSRL: as a library, and served over HTTP."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctpsrl.collector import collector_paused

if TYPE_CHECKING:
    from ctpsrl.interfaces.python.agent import Agent
    from ctpsrl.interfaces.python.problem import Problem
    from ctpsrl_client import CtpsrlError, Episode, RefusedError, RejectedError

__all__ = ["Agent", "CtpsrlError", "Episode", "Problem", "RefusedError", "RejectedError"]

# Loaded on first use, so that a command or a server does not pay for the library.
_MODULES = {
    "Agent": "ctpsrl.interfaces.python.agent",
    "Problem": "ctpsrl.interfaces.python.problem",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'ctpsrl' has no attribute {name!r}")
    with collector_paused():
        module = import_module(_MODULES.get(name, "ctpsrl_client"))
    found = globals()[name] = getattr(module, name)
    return found


def __dir__() -> list[str]:
    return __all__
