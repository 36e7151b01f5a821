"""The service that a simulation runs against: the user's, or one of its own."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ctpsrl_client import Client, CtpsrlError

_READY = "Serving on "
# Blank, where None would send the user's CTPSRL_API_KEY to a service that does not know it.
_NO_KEY = " "


@contextmanager
def own_service() -> Iterator[Client]:
    """A client of a new service, on a free loopback port and a temporary database."""
    # Leaving the block closes the keeper's input, and waits until it has cleaned up.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "ctpsrl_sim.keeper"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as keeper:
        assert keeper.stdout is not None
        line = keeper.stdout.readline()
        if not line.startswith(_READY):
            cause = (line + keeper.stdout.read()).strip()
            raise CtpsrlError(f"The simulator's own service did not start. {cause}")
        with Client(line.removeprefix(_READY), api_key=_NO_KEY, timeout=300, retries=2) as client:
            yield client


@contextmanager
def connect(url: str | None = None) -> Iterator[Client]:
    """A client of `url`, or else of CTPSRL_URL, or else of a service of our own."""
    url = url or os.environ.get("CTPSRL_URL", "").strip()
    with Client(url, timeout=120) if url else own_service() as client:
        yield client
