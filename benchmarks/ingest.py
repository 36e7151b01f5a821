"""How long a large CSV takes to store, against DuckDB alone: `python -m benchmarks.ingest`.

Each row has a server of its own on SQLite, whose peak memory is read from Linux's /proc. One
caller asks it for a decision every 20 ms throughout. Times are medians of alternating runs.
"""

import argparse
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import duckdb
import httpx
import numpy as np

from benchmarks.measuring import megabytes, print_header, print_row, seconds
from tests.support import Server

OBSERVATIONS, ACTIONS, HORIZON = 100, 10, 5
SECONDS_BETWEEN_DECISIONS = 0.02

_LINE = f"""'segment-' || hash(i, 1) % {OBSERVATIONS} AS observation,
    'offer-' || hash(i, 2) % {ACTIONS} AS action, hash(i, 3) % 2 AS reward"""
_STEP = f"'visit-' || i // {HORIZON} AS episode, i % {HORIZON} AS step, {_LINE}"

GROUP = "SELECT observation, action, reward, count(*) FROM read_csv($file) GROUP BY ALL"
LINK_AND_GROUP = """SELECT observation, action, following, count(*), sum(reward) FROM (
    SELECT *, lead(observation) OVER (PARTITION BY episode ORDER BY step) AS following
    FROM read_csv($file)) GROUP BY ALL"""


@dataclass(frozen=True)
class Log:
    name: str
    horizon: int
    query: str


LOGS = (
    Log("Single decisions", 1, f"SELECT {_LINE} FROM range($lines) AS t(i)"),
    Log("Episodes, in order", HORIZON, f"SELECT {_STEP} FROM range($lines) AS t(i)"),
    Log(
        "Episodes, shuffled",
        HORIZON,
        f"SELECT {_STEP} FROM range($lines) AS t(i) ORDER BY hash(i)",
    ),
)


def run_bare(query: str, file: Path) -> None:
    with duckdb.connect() as connection:
        connection.execute(query, {"file": str(file)}).fetchall()


def declare(http: httpx.Client, problem: str, horizon: int) -> None:
    definition = {
        "observations": [f"segment-{n}" for n in range(OBSERVATIONS)],
        "actions": [f"offer-{n}" for n in range(ACTIONS)],
        "horizon": horizon,
        "reward": {"values": [0, 1]},
    }
    http.put(f"/v1/problems/{problem}", json=definition).raise_for_status()


def upload(http: httpx.Client, file: Path, dataset: str, lines: int) -> None:
    with file.open("rb") as body:
        response = http.post(
            "/v1/problems/logged/logs",
            params={"dataset": dataset},
            content=iter(partial(body.read, 2**20), b""),
            headers={"Content-Type": "text/csv", "Content-Length": str(file.stat().st_size)},
        )
    receipt = response.raise_for_status().json()
    if receipt["duplicate"] or receipt["rows"] != lines:
        raise RuntimeError(f"The upload did not store {lines} lines: {receipt}")


def decide(http: httpx.Client) -> None:
    path = "/v1/problems/live/agents/a/decisions"
    http.post(path, json={"observation": "segment-0"}).raise_for_status()


@contextmanager
def deciding(server: Server, latencies: list[float]) -> Iterator[None]:
    done = Event()

    def keep_deciding(http: httpx.Client) -> None:
        while not done.is_set():
            latencies.append(seconds(partial(decide, http)))
            done.wait(SECONDS_BETWEEN_DECISIONS)

    with server.client() as http, ThreadPoolExecutor(1) as pool:
        caller = pool.submit(keep_deciding, http)
        try:
            yield
        finally:
            done.set()
            caller.result()


def measure(log: Log, lines: int, runs: int, folder: Path) -> list[str]:
    file = folder / "log.csv"
    with duckdb.connect() as connection:
        connection.sql(log.query, params={"lines": lines}).write_csv(str(file))
    bare, linked, stored, busy = [], [], [], []
    with Server(f"sqlite:///{folder / 'ctpsrl.db'}") as server, server.client() as http:
        declare(http, "logged", log.horizon)
        declare(http, "live", 1)
        http.put("/v1/problems/live/agents/a", json={}).raise_for_status()
        idle = [seconds(partial(decide, http)) for _ in range(50)]
        for run in range(runs):
            bare.append(seconds(partial(run_bare, GROUP, file)))
            if log.horizon > 1:
                linked.append(seconds(partial(run_bare, LINK_AND_GROUP, file)))
            with deciding(server, busy):
                stored.append(seconds(partial(upload, http, file, f"run-{run}", lines)))
        memory = megabytes(server.process.pid, peak=True)
    ours = statistics.median(stored)
    return [
        log.name,
        f"{lines:,}",
        f"{statistics.median(bare):.2f}",
        f"{ours:.2f}",
        f"{ours / statistics.median(bare):.1f}",
        f"{ours / statistics.median(linked):.1f}" if linked else "",
        f"{memory:.0f}",
        f"{1000 * np.median(idle):.0f}",
        " / ".join(f"{1000 * value:.0f}" for value in np.percentile(busy, [50, 99, 100])),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    titles = [
        "Log",
        "Lines",
        "DuckDB reads and groups, s",
        "Stored, s",
        "Ratio",
        "Ratio to DuckDB also linking steps",
        "Peak memory, MB",
        "Decision when idle, ms",
        "Decision meanwhile, p50 / p99 / max ms",
    ]
    print_header(*titles)
    for log in LOGS:
        for lines in arguments.lines:
            with TemporaryDirectory() as folder:
                row = measure(log, lines, arguments.runs, Path(folder))
            print_row(*row)


if __name__ == "__main__":
    main()
