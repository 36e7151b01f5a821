"""How long a large CSV takes to store, against DuckDB alone: `python -m benchmarks.ingest`.

A second table sets the same lines in parts, or with their rewards apart, against one plain file.
Each row has a server of its own on SQLite, whose peak memory is read from Linux's /proc. One
caller asks it for a decision every 20 ms throughout. Times are medians of alternating runs.
"""

import argparse
import statistics
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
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
PARTS = 200
SECONDS_BETWEEN_DECISIONS = 0.02

_LINE = f"""'segment-' || hash(i, 1) % {OBSERVATIONS} AS observation,
    'offer-' || hash(i, 2) % {ACTIONS} AS action, hash(i, 3) % 2 AS reward"""
_STEP = f"'visit-' || i // {HORIZON} AS episode, i % {HORIZON} AS step, {_LINE}"

FEATURES = {f"x{n}": "number" if n < 15 else "category" for n in range(20)}
_FEATURE_VALUES = ", ".join(
    f"hash(i * 100 + {n}) % 1000000 / 100 AS {name}"
    if kind == "number"
    else f"'kind-' || hash(i * 100 + {n}) % 20 AS {name}"
    for n, (name, kind) in enumerate(FEATURES.items())
)

# Grouping alone would leave the features unread.
READ_ALL = "SELECT action, count(*), max(COLUMNS(*)) FROM read_csv($file) GROUP BY ALL"
GROUP = "SELECT observation, action, reward, count(*) FROM read_csv($file) GROUP BY ALL"
LINK_AND_GROUP = """SELECT observation, action, following, count(*), sum(reward) FROM (
    SELECT *, lead(observation) OVER (PARTITION BY episode ORDER BY step) AS following
    FROM read_csv($file)) GROUP BY ALL"""


@dataclass(frozen=True)
class Log:
    name: str
    horizon: int
    query: str
    features: Mapping[str, str] = field(default_factory=dict)


LOGS = (
    Log("Single decisions", 1, f"SELECT {_LINE} FROM range($lines) AS t(i)"),
    Log("Episodes, in order", HORIZON, f"SELECT {_STEP} FROM range($lines) AS t(i)"),
    Log(
        "Episodes, shuffled",
        HORIZON,
        f"SELECT {_STEP} FROM range($lines) AS t(i) ORDER BY hash(i)",
    ),
    Log(
        f"Single decisions with {len(FEATURES)} features",
        1,
        f"SELECT {_LINE}, {_FEATURE_VALUES} FROM range($lines) AS t(i)",
        FEATURES,
    ),
)


@dataclass(frozen=True)
class Split:
    """Single decisions in several files. Rewards that are apart need an id for each decision."""

    name: str
    parts: int = 1
    suffix: str = "csv"
    # The decisions that the second file has a line for, if there is one.
    rewarded: str | None = None


SPLITS = (
    Split(f"{PARTS} parts", PARTS),
    Split(f"{PARTS} parts, each gzipped", PARTS, "csv.gz"),
    Split("Rewards in a second file, a line for each decision", rewarded="true"),
    Split("Rewards in a second file, a line for each success", rewarded="reward = 1"),
)


def run_bare(query: str, file: Path) -> None:
    with duckdb.connect() as connection:
        connection.execute(query, {"file": str(file)}).fetchall()


def declare(
    http: httpx.Client, problem: str, horizon: int, features: Mapping[str, str] | None = None
) -> None:
    definition = {
        "observations": [f"segment-{n}" for n in range(OBSERVATIONS)],
        "actions": [f"offer-{n}" for n in range(ACTIONS)],
        "horizon": horizon,
        "reward": {"values": [0, 1]},
        "features": features,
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
    require_stored(response, lines)


def upload_form(
    http: httpx.Client, files: Sequence[tuple[str, Path]], dataset: str, lines: int
) -> None:
    with ExitStack() as stack:
        form = [(name, (file.name, stack.enter_context(file.open("rb")))) for name, file in files]
        params = {"dataset": dataset, "missing_reward": "0"}
        require_stored(http.post("/v1/problems/logged/logs", params=params, files=form), lines)


def require_stored(response: httpx.Response, lines: int) -> None:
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
        declare(http, "logged", log.horizon, log.features)
        declare(http, "live", 1)
        http.put("/v1/problems/live/agents/a", json={}).raise_for_status()
        idle = [seconds(partial(decide, http)) for _ in range(50)]
        for run in range(runs):
            bare.append(seconds(partial(run_bare, READ_ALL if log.features else GROUP, file)))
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


def write_split(split: Split, lines: int, folder: Path) -> tuple[Path, list[tuple[str, Path]]]:
    """The plain file, and the same lines as the files of a form."""
    columns = f"'visit-' || i AS episode, {_LINE}" if split.rewarded else _LINE
    whole, files = folder / "whole.csv", []
    with duckdb.connect() as connection:

        def write(file: Path, start: int, end: int, query: str = "FROM log") -> Path:
            log = f"SELECT {columns} FROM range({start}, {end}) AS t(i)"
            connection.sql(f"WITH log AS ({log}) {query}").write_csv(str(file))
            return file

        write(whole, 0, lines)
        decisions = "SELECT * EXCLUDE (reward) FROM log" if split.rewarded else "FROM log"
        for part in range(split.parts):
            start, end = (lines * each // split.parts for each in (part, part + 1))
            file = folder / f"part-{part:05}.{split.suffix}"
            files.append(("log", write(file, start, end, decisions)))
        if split.rewarded:
            # Rewards arrive in an order of their own.
            query = f"SELECT episode, reward FROM log WHERE {split.rewarded} ORDER BY hash(episode)"
            files.append(("rewards", write(folder / "rewards.csv", 0, lines, query)))
    return whole, files


def measure_split(split: Split, lines: int, runs: int, folder: Path) -> list[str]:
    whole, files = write_split(split, lines, folder)
    plain, stored = [], []
    with Server(f"sqlite:///{folder / 'ctpsrl.db'}") as server, server.client() as http:
        declare(http, "logged", 1)
        for run in range(runs):
            plain.append(seconds(partial(upload, http, whole, f"whole-{run}", lines)))
            stored.append(seconds(partial(upload_form, http, files, f"split-{run}", lines)))
        memory = megabytes(server.process.pid, peak=True)
    one, several = statistics.median(plain), statistics.median(stored)
    figures = [f"{one:.2f}", f"{several:.2f}", f"{several / one:.1f}", f"{memory:.0f}"]
    return [split.name, f"{lines:,}", *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="the rows whose name has this in it")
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
    split_titles = ["Log", "Lines", "One plain file, s", "Stored, s", "Ratio", "Peak memory, MB"]
    for header, logs, measure_one in (
        (titles, LOGS, measure),
        (split_titles, SPLITS, measure_split),
    ):
        print_header(*header)
        for log in (log for log in logs if arguments.only in log.name):
            for lines in arguments.lines:
                with TemporaryDirectory() as folder:
                    row = measure_one(log, lines, arguments.runs, Path(folder))
                print_row(*row)


if __name__ == "__main__":
    main()
