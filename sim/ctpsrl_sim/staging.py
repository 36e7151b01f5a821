"""A domain as a problem in the service, with one seed's logs stored."""

import contextlib
import csv
import re
import tempfile
import uuid
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ctpsrl_client import Client, CtpsrlError, Problem, Sync
from ctpsrl_sim.domains import Domain
from ctpsrl_sim.logging_runs import Log, collect
from ctpsrl_sim.world import END

_COLUMNS = ("step", "observation", "action", "reward", "next_observation", "terminated", "count")


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Apart from every other purpose's, and from that of an agent with the same seed."""
    key = zlib.crc32(purpose.encode()), index
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def write_counts(domain: Domain, log: Log, path: Path) -> None:
    """As a CSV in which equal lines are grouped. `step` tells which are the horizon's last."""
    columns = log.step, log.observation, log.action, log.reward, log.following
    counts = Counter(zip(*(column.tolist() for column in columns), strict=True))
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        for (step, observation, action, reward, following), count in counts.items():
            here, taken = domain.observations[observation], domain.actions[action]
            onward = "" if following == END else domain.observations[following]
            writer.writerow((step, here, taken, reward, onward, following == END, count))


def store_logs(problem: Problem[Sync], domain: Domain, datasets: Iterable[str], seed: int) -> None:
    """A dataset's lines depend on the seed and on its name, not on which others are stored."""
    with tempfile.TemporaryDirectory(prefix="ctpsrl-sim-") as folder:
        path = Path(folder, "log.csv")
        for dataset in datasets:
            write_counts(domain, collect(domain, dataset, stream(seed, f"log {dataset}")), path)
            problem.upload(path, dataset=dataset)


@contextlib.contextmanager
def staged(
    client: Client, domain: Domain, datasets: Iterable[str], seed: int
) -> Iterator[Problem[Sync]]:
    """A new problem, deleted afterwards. The random name keeps it apart from any of the user's."""
    name = f"sim-{re.sub(r'[^A-Za-z0-9]+', '-', domain.name)[:24]}-{uuid.uuid4().hex}"
    problem = client.problem(name)
    try:
        problem.put(**domain.declaration)
        store_logs(problem, domain, datasets, seed)
        yield problem
    except BaseException:
        # The first fault is the one to tell. The problem may never have been made.
        with contextlib.suppress(CtpsrlError):
            problem.delete()
        raise
    problem.delete()
