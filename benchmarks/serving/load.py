"""Run the load generator wrk against the benchmark's own servers on loopback."""

import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from tests.support import eventually, free_port

KEY = "a-key-for-the-benchmark"
_SCRIPT = Path(__file__).with_name("traffic.lua")


class Traffic(NamedTuple):
    """The requests that traffic.lua makes."""

    kind: str
    problem: str
    observations: int
    horizon: int = 1
    reward: float = 1
    connections: int = 64
    features: int = 0


class Result(NamedTuple):
    """The number of requests, their rate per second, and two latencies in milliseconds."""

    requests: int
    rate: float
    p50: float
    p99: float


def new_prefix() -> str:
    return f"{uuid.uuid4().hex[:8]}-"


def drive(urls: Sequence[str], traffic: Traffic, seconds: int, prefix: str | None = None) -> Result:
    """Divide the connections among the servers, and report the slowest server's latencies."""
    shares = f"--connections={traffic.connections // len(urls)}", f"--duration={seconds}"
    command = ["wrk", "--threads=1", "--timeout=30", *shares, "--script", str(_SCRIPT)]
    command += ["--header", f"Authorization: Bearer {KEY}"]
    sizes = map(str, (traffic.observations, traffic.horizon, traffic.reward, traffic.features))
    path, sizes = f"/v1/problems/{traffic.problem}/agents/a", [*sizes]
    running = [
        subprocess.Popen(
            [*command, url + path, "--", traffic.kind, prefix or new_prefix(), *sizes],
            stdout=subprocess.PIPE,
            text=True,
        )
        for url in urls
    ]
    last_lines = [each.communicate()[0].splitlines()[-1] for each in running]
    requests, took, p50, p99, errors = zip(
        *(map(float, x.split()) for x in last_lines), strict=True
    )
    if any(errors):
        raise RuntimeError(f"{sum(errors):.0f} requests failed: {traffic}")
    return Result(int(sum(requests)), sum(requests) / max(took), max(p50), max(p99))


@contextmanager
def bare_server() -> Iterator[str]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    options = ["--port", str(port), "--no-access-log", "--log-level", "error"]

    def is_up() -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/docs").is_success
        return False

    command = [sys.executable, "-m", "uvicorn", "benchmarks.serving.bare:app", *options]
    with subprocess.Popen(command) as process:
        try:
            eventually(is_up)
            yield url
        finally:
            process.terminate()
