"""Real servers for the tests and the benchmarks."""

from tests.support.needs import require
from tests.support.postgres import Postgres
from tests.support.server import (
    Server,
    clean_environment,
    eventually,
    free_port,
    run_ctpsrl,
    run_python,
)

__all__ = [
    "Postgres",
    "Server",
    "clean_environment",
    "eventually",
    "free_port",
    "require",
    "run_ctpsrl",
    "run_python",
]
