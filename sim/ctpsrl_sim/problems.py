"""Declare a domain as a problem in the service, and upload its simulated logs."""

import contextlib
import csv
import re
import tempfile
import time
import uuid
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ctpsrl_client import Agent, Client, CtpsrlError, Problem, Sync
from ctpsrl_client.types import Declaration, Settings
from ctpsrl_sim.domains import Domain
from ctpsrl_sim.logging_runs import Log, collect
from ctpsrl_sim.world import END

_COLUMNS = ("step", "observation", "action", "reward", "next_observation", "terminated", "count")


def random_stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Return a generator that is independent of other purposes, and of agents with this seed."""
    key = zlib.crc32(purpose.encode()), index
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def write_counts(domain: Domain, log: Log, path: Path) -> None:
    """Write a log as CSV, with identical rows merged into one row with a count.

    `step` is kept so that the service can tell which rows are at the end of the horizon.
    """
    columns = log.step, log.observation, log.action, log.reward, log.following
    counts = Counter(zip(*(column.tolist() for column in columns), strict=True))
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        for (step, observation, action, reward, following), count in counts.items():
            label, action_label = domain.observations[observation], domain.actions[action]
            next_label = "" if following == END else domain.observations[following]
            writer.writerow(
                (step, label, action_label, reward, next_label, following == END, count)
            )


def store_logs(problem: Problem[Sync], domain: Domain, datasets: Iterable[str], seed: int) -> None:
    """Simulate and upload datasets. Each one's rows depend only on the seed and on its name."""
    with tempfile.TemporaryDirectory(prefix="ctpsrl-sim-") as folder:
        path = Path(folder, "log.csv")
        for dataset in datasets:
            write_counts(
                domain, collect(domain, dataset, random_stream(seed, f"log {dataset}")), path
            )
            problem.upload(path, dataset=dataset)


@contextlib.contextmanager
def declared_problem(
    client: Client, title: str, declaration: Declaration
) -> Iterator[Problem[Sync]]:
    """Yield a new problem, and delete it afterwards.

    Its name is random, so that it cannot clash with any of the user's problems.
    """
    problem = client.problem(f"sim-{re.sub(r'[^A-Za-z0-9]+', '-', title)[:24]}-{uuid.uuid4().hex}")
    try:
        problem.put(**declaration)
        yield problem
    except BaseException:
        # Report the original error. Deleting fails too if the problem was never created.
        with contextlib.suppress(CtpsrlError):
            problem.delete()
        raise
    problem.delete()


@contextlib.contextmanager
def temporary_problem(
    client: Client, domain: Domain, datasets: Iterable[str], seed: int
) -> Iterator[Problem[Sync]]:
    """Yield a new problem with the datasets uploaded, and delete it afterwards."""
    with declared_problem(client, domain.name, domain.declaration) as problem:
        store_logs(problem, domain, datasets, seed)
        yield problem


def seeded_agent(problem: Problem[Sync], name: str, settings: Settings, seed: int) -> Agent[Sync]:
    """Create an agent whose draws follow from the seed."""
    agent = problem.agent(name)
    seeded: Settings = {**settings, "seed": seed}
    agent.put(**seeded)
    return agent


def wait_for_fit(agent: Agent[Sync]) -> None:
    """Wait for an agent's model, which makes a run reproducible. An application need not wait."""
    while agent.get()["fitting"]:
        time.sleep(0.05)
