"""A small problem beside heavy ones; memory with 1,000 agents; and what idle agents cost."""

import argparse
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.measuring import ENGINES, megabytes, new_database, print_header, print_row, seconds
from ctpsrl_client import Client, UnavailableError
from tests.support import Server

COIN = {"values": [0, 1]}
PAUSE_SECONDS, FEATURES = 0.01, 20


def latencies(url: str, duration: float) -> np.ndarray:
    """In ms. It runs in a process of its own, so that it waits for nothing but the service."""
    with Client(url, retries=0) as client:
        agent, took, end = client.problem("small").agent("a"), [], time.monotonic() + duration
        while time.monotonic() < end:
            took.append(seconds(agent.decide) * 1000)
            time.sleep(PAUSE_SECONDS)
    return np.array(took)


def write_logs(folder: Path) -> None:
    generator, names = np.random.default_rng(0), [f"x{j}" for j in range(FEATURES)]
    for name, lines, columns in (("large", 10_000_000, []), ("cases", 300_000, names)):
        table = pd.DataFrame(generator.random((lines, len(columns))), columns=columns)
        table["action"], table["reward"] = generator.integers([10, 2], size=(lines, 2)).T
        table.to_parquet(folder / f"{name}.parquet")


def beside_heavy_work(engine: str, folder: Path, duration: float) -> None:
    with (
        new_database(engine) as url,
        Server(url) as server,
        Client(server.url, timeout=600, retries=0) as client,
    ):
        small, heavy, cases, large = map(client.problem, ("small", "heavy", "cases", "large"))
        for problem in (small, large):
            problem.put(actions=10, reward=COIN)
        heavy.put(observations=1000, actions=10, horizon=20, reward=COIN)
        cases.put(actions=10, reward=COIN, features={f"x{j}": "number" for j in range(FEATURES)})
        cases.upload(folder / "cases.parquet", dataset="d")
        for agent in (small.agent("a"), *(heavy.agent(f"a{n}") for n in range(8))):
            agent.put()
        stop, done = threading.Event(), []

        def fit(turn: int) -> None:
            (agent := cases.agent(f"a{turn}")).put()
            while agent.get()["fitting"] and not stop.wait(0.5):
                pass

        def upload(turn: int) -> None:
            large.withdraw(large.upload(folder / "large.parquet", dataset="d")["upload"])

        def draw(name: str) -> Callable[[int], object]:
            return lambda _: heavy.agent(name).decide_batch([{"observation": 0, "step": 0}] * 100)

        def repeat(work: Callable[[int], object]) -> None:
            for turn in count():
                if stop.is_set():
                    return
                with suppress(UnavailableError):
                    done.append(work(turn))

        with ProcessPoolExecutor(1) as watcher, ThreadPoolExecutor(10) as neighbours:
            watcher.submit(latencies, server.url, 1).result()
            idle = watcher.submit(latencies, server.url, duration).result()
            running = [
                neighbours.submit(repeat, w)
                for w in (fit, upload, *(draw(f"a{n}") for n in range(8)))
            ]
            try:
                busy = watcher.submit(latencies, server.url, duration).result()
            finally:
                stop.set()
        for each in running:
            each.result()
    figures = [np.quantile(each, q) for each in (idle, busy) for q in (0.5, 0.99)]
    print_row(
        engine,
        *(f"{each:.1f}" for each in (*figures, busy.max(), figures[3] / figures[1])),
        len(done),
    )


def many_agents(cache_bytes: int) -> None:
    with (
        new_database("sqlite") as url,
        Server(url, CTPSRL_CACHE_BYTES=str(cache_bytes)) as server,
        Client(server.url) as client,
    ):
        (problem := client.problem("large")).put(observations=2000, actions=20, reward=COIN)
        pid, memory = server.process.pid, []
        for number in range(1, 1001):
            (agent := problem.agent(f"a{number}")).put(retention=86_400)
            agent.decide(0)
            if number in (1, 100, 250, 500, 1000):
                memory.append(f"{megabytes(pid):.0f}")
        before = _cpu_seconds(pid)
        time.sleep(10)
        print_row(f"{cache_bytes >> 20} MiB", *memory, f"{(_cpu_seconds(pid) - before) / 10:.1%}")


def _cpu_seconds(pid: int) -> float:
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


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
                beside_heavy_work(engine, Path(folder), options.seconds)
    if "memory" in (options.part or ["memory"]):
        print_header("Caches", "1 agent, MB", "100", "250", "500", "1,000", "Idle, of a core")
        many_agents(2**28)


if __name__ == "__main__":
    main()
