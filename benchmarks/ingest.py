"""Time the upload of a large CSV file, beside DuckDB alone: `python -m benchmarks.ingest`.

A second table compares one plain file with the same rows in parts, or with the rewards in a
separate file. A third gives the cost of recognising rows that the dataset already holds.

Each log gets its own server on SQLite, whose memory includes its workers. One
caller requests a decision every 20 ms throughout. Times are medians of alternating runs.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
import httpx
import numpy as np

from benchmarks.measuring import (
    Sample,
    peak_megabytes,
    print_header,
    print_row,
    repeating,
    seconds,
    watching_memory,
)
from tests.support import Server

OBSERVATIONS, ACTIONS, HORIZON = 100, 10, 5
PARTS = 200
SECONDS_BETWEEN_DECISIONS = 0.02

_ROW = f"""'segment-' || hash(i, 1) % {OBSERVATIONS} AS observation,
    'offer-' || hash(i, 2) % {ACTIONS} AS action, hash(i, 3) % 2 AS reward"""
_STEP = f"'visit-' || i // {HORIZON} AS episode, i % {HORIZON} AS step, {_ROW}"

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
    Log("Single decisions", 1, f"SELECT {_ROW} FROM range($rows) AS t(i)"),
    Log("Episodes, in order", HORIZON, f"SELECT {_STEP} FROM range($rows) AS t(i)"),
    Log(
        "Episodes, shuffled",
        HORIZON,
        f"SELECT {_STEP} FROM range($rows) AS t(i) ORDER BY hash(i)",
    ),
    Log(
        f"Single decisions with {len(FEATURES)} features",
        1,
        f"SELECT {_ROW}, {_FEATURE_VALUES} FROM range($rows) AS t(i)",
        FEATURES,
    ),
)


@dataclass(frozen=True)
class Split:
    """A log of single decisions that is spread over several files."""

    name: str
    parts: int = 1
    suffix: str = "csv"
    # If the rewards are in a second file, the SQL condition for a decision to have a row there.
    rewarded: str | None = None


SPLITS = (
    Split(f"{PARTS} parts", PARTS),
    Split(f"{PARTS} parts, each gzipped", PARTS, "csv.gz"),
    Split("Rewards in a second file, a row for each decision", rewarded="true"),
    Split("Rewards in a second file, a row for each success", rewarded="reward = 1"),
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


def upload(http: httpx.Client, file: Path, dataset: str, rows: int, **options: str) -> Any:
    with file.open("rb") as body:
        response = http.post(
            "/v1/problems/logged/logs",
            params={"dataset": dataset, **options},
            content=iter(partial(body.read, 2**20), b""),
            headers={"Content-Type": "text/csv", "Content-Length": str(file.stat().st_size)},
        )
    require_stored(response, rows)
    return response.json()


def upload_form(
    http: httpx.Client, files: Sequence[tuple[str, Path]], dataset: str, rows: int
) -> None:
    with ExitStack() as stack:
        form = [(name, (file.name, stack.enter_context(file.open("rb")))) for name, file in files]
        params = {"dataset": dataset, "missing_reward": "0"}
        require_stored(http.post("/v1/problems/logged/logs", params=params, files=form), rows)


def require_stored(response: httpx.Response, rows: int) -> None:
    receipt = response.raise_for_status().json()
    if receipt["duplicate"] or receipt["rows"] != rows:
        raise RuntimeError(f"The upload did not store {rows} rows: {receipt}")


def decide(http: httpx.Client) -> None:
    path = "/v1/problems/live/agents/a/decisions"
    http.post(path, json={"observation": "segment-0"}).raise_for_status()


@contextmanager
def serving(folder: Path, log: Log = LOGS[0]) -> Iterator[tuple[Server, httpx.Client]]:
    """Start a server with one problem to upload to, and another that serves decisions."""
    with Server(f"sqlite:///{folder / 'ctpsrl.db'}") as server, server.client() as http:
        declare(http, "logged", log.horizon, log.features)
        declare(http, "live", 1)
        http.put("/v1/problems/live/agents/a", json={}).raise_for_status()
        decide(http)
        yield server, http


class Timing(NamedTuple):
    """An upload's duration, the server's peak memory, and the latencies of decisions meanwhile."""

    seconds: float
    megabytes: float
    latencies: list[float]


def time_upload(server: Server, send: Callable[[], object]) -> Timing:
    with (
        server.client() as http,
        repeating(lambda: seconds(partial(decide, http)), SECONDS_BETWEEN_DECISIONS) as latencies,
        watching_memory(server.process.pid) as memory,
    ):
        took = seconds(send)
    return Timing(took, max(*memory, peak_megabytes(server.process.pid)), latencies)


def write_log(log: Log, rows: int, folder: Path) -> Path:
    with duckdb.connect() as connection:
        connection.sql(log.query, params={"rows": rows}).write_csv(str(folder / "log.csv"))
    return folder / "log.csv"


def measure(log: Log, rows: int, runs: int, folder: Path) -> list[str]:
    file, bare, linked, uploads = write_log(log, rows, folder), [], [], []
    with serving(folder, log) as (server, http):
        idle = [seconds(partial(decide, http)) for _ in range(50)]
        for run in range(runs):
            bare.append(seconds(partial(run_bare, READ_ALL if log.features else GROUP, file)))
            if log.horizon > 1:
                linked.append(seconds(partial(run_bare, LINK_AND_GROUP, file)))
            uploads.append(time_upload(server, partial(upload, http, file, f"run-{run}", rows)))
    busy = [latency for each in uploads for latency in each.latencies]
    ours = statistics.median(each.seconds for each in uploads)
    return [
        log.name,
        f"{rows:,}",
        f"{statistics.median(bare):.2f}",
        f"{ours:.2f}",
        f"{ours / statistics.median(bare):.1f}",
        f"{ours / statistics.median(linked):.1f}" if linked else "",
        f"{max(each.megabytes for each in uploads):.0f}",
        f"{1000 * np.median(idle):.0f}",
        " / ".join(f"{1000 * value:.0f}" for value in np.percentile(busy, [50, 99, 100])),
    ]


def write_split(split: Split, rows: int, folder: Path) -> tuple[Path, list[tuple[str, Path]]]:
    """Write the log as one plain file, and again as the files of a form."""
    columns = f"'visit-' || i AS episode, {_ROW}" if split.rewarded else _ROW
    whole, files = folder / "whole.csv", []
    with duckdb.connect() as connection:

        def write(file: Path, start: int, end: int, query: str = "FROM log") -> Path:
            log = f"SELECT {columns} FROM range({start}, {end}) AS t(i)"
            connection.sql(f"WITH log AS ({log}) {query}").write_csv(str(file))
            return file

        write(whole, 0, rows)
        decisions = "SELECT * EXCLUDE (reward) FROM log" if split.rewarded else "FROM log"
        for part in range(split.parts):
            start, end = (rows * each // split.parts for each in (part, part + 1))
            file = folder / f"part-{part:05}.{split.suffix}"
            files.append(("log", write(file, start, end, decisions)))
        if split.rewarded:
            # Rewards arrive in an order of their own.
            query = f"SELECT episode, reward FROM log WHERE {split.rewarded} ORDER BY hash(episode)"
            files.append(("rewards", write(folder / "rewards.csv", 0, rows, query)))
    return whole, files


def measure_split(split: Split, rows: int, runs: int, folder: Path) -> list[str]:
    whole, files = write_split(split, rows, folder)
    plain, stored = [], []
    with serving(folder) as (server, http), watching_memory(server.process.pid) as sampled:
        for run in range(runs):
            plain.append(seconds(partial(upload, http, whole, f"whole-{run}", rows)))
            stored.append(seconds(partial(upload_form, http, files, f"split-{run}", rows)))
        memory = max(*sampled, peak_megabytes(server.process.pid))
    one, several = statistics.median(plain), statistics.median(stored)
    figures = [f"{one:.2f}", f"{several:.2f}", f"{several / one:.1f}", f"{memory:.0f}"]
    return [split.name, f"{rows:,}", *figures]


class Repeat(NamedTuple):
    """A log whose dataset holds as many rows, of which a share is in the log too."""

    name: str
    has_ids: bool
    held: float
    order: str = "i"


REPEATS = (
    Repeat("Repeats: none, no ids", False, 0),
    Repeat("Repeats: none, with ids", True, 0),
    Repeat("Repeats: 90%, no ids", False, 0.9),
    Repeat("Repeats: 90%, with ids", True, 0.9),
    Repeat("Repeats: 90%, with ids, shuffled", True, 0.9, "hash(i, 4)"),
)


def measure_repeat(repeat: Repeat, rows: int, runs: int, folder: Path) -> list[str]:
    columns = f"'visit-' || i AS episode, {_ROW}" if repeat.has_ids else _ROW
    held, first, second = round(repeat.held * rows), folder / "first.csv", folder / "second.csv"
    with duckdb.connect() as connection:
        for file, start, order in ((first, 0, "i"), (second, rows - held, repeat.order)):
            query = f"SELECT {columns} FROM range({start}, {start + rows}) AS t(i) ORDER BY {order}"
            connection.sql(query).write_csv(str(file))
    appended, compared, receipts = [], [], []
    with serving(folder) as (server, http), watching_memory(server.process.pid) as sampled:

        def send(dataset: str, **options: str) -> None:
            receipts.append(upload(http, second, dataset, rows, **options))

        for run in range(runs):
            for times, options in ((appended, {"if_exists": "append"}), (compared, {})):
                upload(http, first, dataset := f"run-{run}-{len(options)}", rows)
                times.append(seconds(partial(send, dataset, **options)))
            if receipts[-1]["already_held"] != held:
                raise RuntimeError(f"{held} rows were held already: {receipts[-1]}")
        memory = max(*sampled, peak_megabytes(server.process.pid))
    plain, ours = statistics.median(appended), statistics.median(compared)
    figures = [f"{plain:.2f}", f"{ours:.2f}", f"{ours / plain:.2f}", f"{memory:.0f}"]
    return [repeat.name, f"{rows:,}", *figures]


def samples(rounds: int, scale: float) -> Iterator[Sample]:
    """Yield the figures for `benchmarks.against_release`."""
    for log in (*LOGS, *SPLITS):
        is_split = isinstance(log, Split)
        rows = round(scale * (1_000_000 if is_split or not log.features else 250_000))
        with TemporaryDirectory() as name:
            folder = Path(name)
            files = write_split(log, rows, folder)[1] if is_split else write_log(log, rows, folder)
            with serving(folder, LOGS[0] if is_split else log) as (server, http):
                for run in range(rounds):
                    send = upload_form if is_split else upload
                    timing = time_upload(server, partial(send, http, files, f"run-{run}", rows))
                    p99 = 1000 * np.quantile(timing.latencies, 0.99)
                    yield {
                        f"{log.name}, s": timing.seconds,
                        f"{log.name}, peak MB": timing.megabytes,
                        f"{log.name}, a decision's p99 ms": p99,
                    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", "--lines", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="measure only the logs whose name contains this")
    arguments = parser.parse_args()
    titles = [
        "Log",
        "Rows",
        "DuckDB reads and groups, s",
        "Stored, s",
        "Ratio",
        "Ratio to DuckDB also linking steps",
        "Peak memory, MB",
        "Decision when idle, ms",
        "Decision meanwhile, p50 / p99 / max ms",
    ]
    split_titles = ["Log", "Rows", "One plain file, s", "Stored, s", "Ratio", "Peak memory, MB"]
    repeat_titles = ["Log", "Rows", "Appended, s", "Compared, s", "Ratio", "Peak memory, MB"]
    for header, logs, measure_one in (
        (titles, LOGS, measure),
        (split_titles, SPLITS, measure_split),
        (repeat_titles, REPEATS, measure_repeat),
    ):
        print_header(*header)
        for log in (log for log in logs if arguments.only in log.name):
            for rows in arguments.rows:
                with TemporaryDirectory() as folder:
                    row = measure_one(log, rows, arguments.runs, Path(folder))
                print_row(*row)


if __name__ == "__main__":
    main()
