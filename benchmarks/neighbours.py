"""Measure a small problem's latency beside heavy work: `python -m benchmarks.neighbours`.

A second part measures a server's memory with up to 1,000 agents, and its CPU use when idle.
"""

import argparse
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.measuring import (
    ENGINES,
    Sample,
    cpu_seconds,
    megabytes,
    new_database,
    print_header,
    print_row,
    seconds,
    watching_memory,
)
from ctpsrl_client import Client, UnavailableError
from tests.support import Server

COIN = {"values": [0, 1]}
PAUSE_SECONDS, FEATURES = 0.01, 20
CACHE_BYTES = 2**28


def latencies(url: str, duration: float) -> np.ndarray:
    """Time decisions in ms. Run it in its own process, so that it waits only for the service."""
    with Client(url, retries=0) as client:
        agent, took, end = client.problem("small").agent("a"), [], time.monotonic() + duration
        while time.monotonic() < end:
            took.append(seconds(agent.decide) * 1000)
            time.sleep(PAUSE_SECONDS)
    return np.array(took)


def write_logs(folder: Path, scale: float = 1) -> None:
    generator, names = np.random.default_rng(0), [f"x{j}" for j in range(FEATURES)]
    for name, size, columns in (("large", 10_000_000, []), ("features", 300_000, names)):
        rows = round(size * scale)
        table = pd.DataFrame(generator.random((rows, len(columns))), columns=columns)
        table["action"], table["reward"] = generator.integers([10, 2], size=(rows, 2)).T
        table.to_parquet(folder / f"{name}.parquet")


class HeavyWork:
    """Fits, uploads and batches of slow draws, each kind on a problem of its own."""

    def __init__(self, client: Client, folder: Path) -> None:
        self._folder, self._agent_numbers = folder, count()
        self._fitted, self._large, self._slow = map(client.problem, ("fitted", "large", "slow"))
        features = {f"x{j}": "number" for j in range(FEATURES)}
        self._fitted.put(actions=10, reward=COIN, features=features)
        self._fitted.upload(folder / "features.parquet", dataset="d")
        self._large.put(actions=10, reward=COIN)
        self._slow.put(observations=1000, actions=10, horizon=20, reward=COIN)
        self.jobs = [("fit", self.fit), ("upload", self.upload)]
        for number in range(8):
            self._slow.agent(f"a{number}").put()
            self.jobs.append(("batch of draws", partial(self.draw, f"a{number}")))

    def fit(self) -> None:
        agent = self._fitted.agent(f"a{next(self._agent_numbers)}")
        agent.put()
        while agent.get()["fitting"]:
            time.sleep(0.25)

    def upload(self) -> None:
        receipt = self._large.upload(self._folder / "large.parquet", dataset="d")
        self._large.withdraw(receipt["upload"])

    def draw(self, agent: str) -> None:
        self._slow.agent(agent).decide_batch([{"observation": 0, "step": 0}] * 100)

    @contextmanager
    def running(self) -> Iterator[dict[str, list[float]]]:
        """Repeat every job while the block runs, and collect the durations by kind of job."""
        stop, durations = threading.Event(), {kind: [] for kind, _ in self.jobs}

        def repeat(kind: str, job: Callable[[], None]) -> None:
            while not (stop.is_set() and durations[kind]):
                with suppress(UnavailableError):
                    durations[kind].append(seconds(job))

        with ThreadPoolExecutor(len(self.jobs)) as pool:
            futures = [pool.submit(repeat, *each) for each in self.jobs]
            try:
                yield durations
            finally:
                stop.set()
        for future in futures:
            future.result()


class Round(NamedTuple):
    """The small problem's latencies, the heavy jobs' durations, and the server's peak memory."""

    idle: np.ndarray
    busy: np.ndarray
    jobs: dict[str, list[float]]
    megabytes: float


def measure_rounds(
    engine: str, folder: Path, rounds: int, idle_seconds: float, busy_seconds: float
) -> Iterator[Round]:
    with (
        new_database(engine) as url,
        Server(url) as server,
        Client(server.url, timeout=600, retries=0) as client,
        ProcessPoolExecutor(1) as caller,
    ):
        client.problem("small").put(actions=10, reward=COIN)
        client.problem("small").agent("a").put()
        work = HeavyWork(client, folder)
        # The first fit and the first decisions load or compile code.
        work.fit()
        caller.submit(latencies, server.url, 1).result()
        for _ in range(rounds):
            idle = caller.submit(latencies, server.url, idle_seconds).result()
            with watching_memory(server.process.pid) as memory, work.running() as jobs:
                busy = caller.submit(latencies, server.url, busy_seconds).result()
            yield Round(idle, busy, jobs, max(memory))


def print_latencies(engine: str, folder: Path, duration: float) -> None:
    [(idle, busy, jobs, _)] = measure_rounds(engine, folder, 1, duration, duration)
    figures = [np.quantile(each, q) for each in (idle, busy) for q in (0.5, 0.99)]
    figures += [busy.max(), figures[3] / figures[1]]
    print_row(engine, *(f"{each:.1f}" for each in figures), sum(map(len, jobs.values())))


def many_agents(counts: Sequence[int], idle_seconds: float) -> tuple[list[float], float]:
    """Return a server's memory with each number of agents, and then its idle share of a core."""
    with (
        new_database("sqlite") as url,
        Server(url, CTPSRL_CACHE_BYTES=str(CACHE_BYTES)) as server,
        Client(server.url) as client,
    ):
        (problem := client.problem("large")).put(observations=2000, actions=20, reward=COIN)
        pid, memory = server.process.pid, []
        for number in range(1, max(counts) + 1):
            (agent := problem.agent(f"a{number}")).put(retention=86_400)
            agent.decide(0)
            if number in counts:
                memory.append(megabytes(pid))
        before = cpu_seconds(pid)
        time.sleep(idle_seconds)
        return memory, (cpu_seconds(pid) - before) / idle_seconds


def samples(rounds: int, scale: float) -> Iterator[Sample]:
    """Yield the figures for `benchmarks.against_release`."""
    with TemporaryDirectory() as folder:
        write_logs(Path(folder), 0.1 * scale)
        for engine in ENGINES:
            for each in measure_rounds(engine, Path(folder), rounds, scale, 3 * scale):
                figures = {
                    "Idle p50, ms": np.median(each.idle),
                    "Busy p50, ms": np.median(each.busy),
                    "Busy p99, ms": np.quantile(each.busy, 0.99),
                    **{f"One {kind}, s": np.mean(times) for kind, times in each.jobs.items()},
                    "Peak memory, MB": each.megabytes,
                }
                yield {f"{engine}: {title}": value for title, value in figures.items()}
    agents = max(2, round(100 * scale))
    (first, last), _ = many_agents([1, agents], idle_seconds=0.1)
    yield {"Memory with one agent, MB": first, f"Memory with {agents} agents, MB": last}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=ENGINES, action="append")
    parser.add_argument("--part", choices=("latency", "memory"), action="append")
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    if "latency" in (options.part or ["latency"]):
        titles = "Idle p50, ms", "Idle p99", "Busy p50", "Busy p99", "Busy max", "Ratio of p99s"
        print_header("Database", *titles, "Heavy jobs done")
        with TemporaryDirectory() as folder:
            write_logs(Path(folder))
            for engine in options.engine or ENGINES:
                print_latencies(engine, Path(folder), options.seconds)
    if "memory" in (options.part or ["memory"]):
        print_header("Caches", "1 agent, MB", "100", "250", "500", "1,000", "Idle, of a core")
        memory, idle = many_agents([1, 100, 250, 500, 1000], idle_seconds=10)
        print_row(f"{CACHE_BYTES >> 20} MiB", *(f"{each:.0f}" for each in memory), f"{idle:.1%}")


if __name__ == "__main__":
    main()
