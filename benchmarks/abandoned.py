"""Measure a server's memory while episodes start and never end: `python -m benchmarks.abandoned`.

Each episode gets its own posterior draw and one decision. As long as there are as many stored
policies as episodes, no episode has timed out yet.
"""

import argparse
import time

import sqlalchemy as sa

from benchmarks.measuring import ENGINES, megabytes, new_database, print_header, print_row
from ctpsrl.storage.sql import tables
from tests.support import Server, eventually
from tests.support.calls import ProblemCalls, select

BATCH, READINGS = 250, 5


def count_rows(server: Server, table: sa.Table) -> int:
    return int(select(server.database_url, sa.select(sa.func.count()).select_from(table))[0][0])


def measure(engine: str, episodes: int, timeout: float) -> None:
    def show(moment: str) -> None:
        policies, memory = count_rows(server, tables.policies), megabytes(server.process.pid)
        print_row(engine, moment, f"{policies:,}", f"{memory:.0f}")

    with new_database(engine) as url, Server(url) as server, server.client() as http:
        problem = ProblemCalls.declare(http, "p", observations=10, actions=4, horizon=10)
        agent = problem.agent(episode_timeout=timeout)
        show("at the start")
        for reading in range(READINGS):
            names = range(episodes * reading // READINGS, episodes * (reading + 1) // READINGS)
            for start in range(0, len(names), BATCH):
                agent.act_many(names[start : start + BATCH], observation="0")
            show(f"{names.stop:,} episodes")
        last_expiry = time.monotonic() + timeout
        time.sleep(timeout)
        eventually(
            lambda: count_rows(server, tables.policies) == count_rows(server, tables.episodes) == 0
        )
        show(f"{time.monotonic() - last_expiry:.1f} s after the last timeout")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--timeout", type=float, default=120, help="the episode timeout in seconds")
    parser.add_argument("--engine", choices=ENGINES, action="append")
    options = parser.parse_args()
    print_header("Database", "When", "Stored policies", "Memory, MB", labels=2)
    for engine in options.engine or ENGINES:
        measure(engine, options.episodes, options.timeout)


if __name__ == "__main__":
    main()
