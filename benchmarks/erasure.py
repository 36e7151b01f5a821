"""Time an erasure as logs without the customer are added: `python -m benchmarks.erasure`.

Each customer has 20 rows in one small log. Every other row has its own episode and unit.
"""

import argparse
from statistics import median

import numpy as np
import pyarrow as pa

from benchmarks.measuring import ENGINES, new_database, print_header, print_row, seconds
from ctpsrl_client import Client
from tests.support import Server

CUSTOMERS, ROWS_EACH, REPEATS = 500, 20, 15


def log_of(episodes: np.ndarray, units: np.ndarray) -> pa.Table:
    actions, rewards = np.random.default_rng(0).integers(2, size=(2, len(units)))
    return pa.table({"episode": episodes, "unit": units, "action": actions, "reward": rewards})


def measure(engine: str, rows: int, steps: int) -> None:
    with new_database(engine) as url, Server(url) as server, Client(server.url) as client:
        (problem := client.problem("p")).put(actions=2, reward={"values": [0, 1]})
        own = np.arange(CUSTOMERS * ROWS_EACH)
        problem.upload(log_of(own, own % CUSTOMERS), dataset="own")
        customers = iter(range(CUSTOMERS))

        def erase() -> None:
            assert problem.erase(units=[next(customers)])["lines"] == ROWS_EACH

        erase()
        for step in range(steps + 1):
            if step:
                ids = 10**9 + np.arange((step - 1) * rows // steps, step * rows // steps)
                problem.upload(log_of(ids, ids + 10**9), dataset=f"other-{step}")
            taken = median(seconds(erase) for _ in range(REPEATS))
            print_row(engine, f"{step * rows // steps:,}", f"{1000 * taken:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--steps", type=int, default=2, help="the number of logs to add them in")
    parser.add_argument("--engine", choices=ENGINES, action="append")
    options = parser.parse_args()
    print_header("Database", "Other rows", "Median erasure, ms")
    for engine in options.engine or ENGINES:
        measure(engine, options.rows, options.steps)


if __name__ == "__main__":
    main()
