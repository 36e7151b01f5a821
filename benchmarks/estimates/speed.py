"""Time and memory on a large log, beside DoubleML: `python -m benchmarks.estimates.speed`.

A real server on SQLite answers decisions for another problem while it fits. The memory is that of
the server and its workers. DoubleML runs afterwards, alone, with all cores.
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.estimates.rival import double_ml
from benchmarks.estimates.worlds import LARGE, features_of
from benchmarks.measuring import (
    new_database,
    print_header,
    print_row,
    repeating,
    seconds,
    watching_memory,
)
from ctpsrl_client import Client
from tests.support import Server

WORLD, PART = LARGE, 1_000_000


def measure(rows):
    with (
        new_database("sqlite") as url,
        TemporaryDirectory() as folder,
        Server(url) as server,
        Client(server.url, timeout=3600) as client,
    ):
        problem, small = client.problem("large"), client.problem("small")
        declared = {"actions": ["a0", "a1"], "reward": {"values": [0, 1]}}
        problem.put(features=dict.fromkeys(features_of(WORLD.log(0, 1)), "number"), **declared)
        small.put(**declared)
        (agent := small.agent("main")).put()
        agent.decide()
        for seed in range(-(-rows // PART)):
            WORLD.log(seed, min(rows, PART)).to_parquet(path := Path(folder, "log.parquet"))
            problem.upload(path, dataset="log", if_exists="append")
        compare = partial(problem.compare, "a1", "a0")
        with (
            watching_memory(server.process.pid) as memory,
            repeating(lambda: seconds(agent.decide), pause=0.05) as latencies,
        ):
            first = seconds(compare)
            slider = seconds(partial(compare, gamma=1.5))
            further = seconds(partial(problem.compare, "a1", {"dataset": "log"}))
        found = compare()["without_bias"]
        interval = f"{found['lower']:.4f} to {found['upper']:.4f}"
        shares = (f"{each / first:.2f}" for each in (slider, further))
        latency = f"{1000 * np.quantile(latencies, 0.99):.0f}"
        print_row(f"{rows:,}", interval, f"{first:.0f}", *shares, f"{max(memory):,.0f}", latency)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    sizes = parser.parse_args().rows
    titles = "First, s", "New gamma, share", "New question, share", "Peak MB", "Decision p99, ms"
    print(f"The true effect is {WORLD.truth:.4f}.")
    print_header("Rows", "Interval", *titles)
    measure(sizes[0])
    log, answers = WORLD.log(0, sizes[0]), []
    rival = partial(double_ml, log[features_of(log)], log["action"] == "a1", log["reward"])
    taken = seconds(lambda: answers.append(rival()))
    interval = f"{answers[0].lower:.4f} to {answers[0].upper:.4f}"
    print_row(f"DoubleML, {sizes[0]:,}", interval, f"{taken:.0f}", *[""] * 4)
    for rows in sizes[1:]:
        measure(rows)


if __name__ == "__main__":
    main()
