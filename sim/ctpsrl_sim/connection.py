"""Connect a simulation to the user's service, or to a temporary one."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ctpsrl_client import Client, CtpsrlError

_READY = "Serving on "
# With None, the client would send the user's CTPSRL_API_KEY, which this service would refuse.
_NO_KEY = " "


@contextmanager
def temporary_service() -> Iterator[Client]:
    """Start a service on a free loopback port and a temporary database, and yield its client."""
    # Leaving the block closes the supervisor's input, and waits until it has cleaned up.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "ctpsrl_sim.supervisor"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as supervisor:
        assert supervisor.stdout is not None
        line = supervisor.stdout.readline()
        if not line.startswith(_READY):
            cause = (line + supervisor.stdout.read()).strip()
            raise CtpsrlError(f"The simulator's own service did not start. {cause}")
        with Client(line.removeprefix(_READY), api_key=_NO_KEY, timeout=300, retries=2) as client:
            yield client


@contextmanager
def connect(url: str | None = None) -> Iterator[Client]:
    """Yield a client for `url`, or else for `CTPSRL_URL`, or else for a temporary service."""
    url = url or os.environ.get("CTPSRL_URL", "").strip()
    with Client(url, timeout=120) if url else temporary_service() as client:
        yield client
