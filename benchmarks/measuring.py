"""Timers, memory gauges and table output that the benchmarks share."""

import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import psutil

from tests.support import Postgres

ENGINES = ("sqlite", "postgresql")

Sample = dict[str, float]
"""One measurement of some figures, by title. Higher is better only if the title ends in `/s`."""


def seconds(work: Callable[[], object]) -> float:
    """Call `work` and return the time that it took."""
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _process_tree(pid: int) -> list[psutil.Process]:
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def _memory_fields(pid: int) -> dict[str, float]:
    """Read a process's memory figures in MB from Linux's /proc. One that has ended has none."""
    with suppress(FileNotFoundError, ProcessLookupError):
        text = "".join(Path(f"/proc/{pid}", f).read_text() for f in ("status", "smaps_rollup"))
        fields = re.findall(r"(\w+):\s+(\d+) kB", text)
        return {name: int(kibibytes) * 1024 / 1e6 for name, kibibytes in fields}
    return {}


def megabytes(pid: int) -> float:
    """Return the resident memory of a process and its descendants, such as a server's workers.

    Mapped libraries, and the pages that forked processes share, count only once.
    """
    tree = [_memory_fields(each.pid) for each in _process_tree(pid)]
    own = sum(each.get("Pss_Anon", 0) + each.get("Pss_Shmem", 0) for each in tree)
    return own + max(each.get("RssFile", 0) for each in tree)


def peak_megabytes(pid: int) -> float:
    """Return the most resident memory that one process has had, without its descendants."""
    return _memory_fields(pid)["VmHWM"]


def cpu_seconds(pid: int) -> float:
    """Return the CPU time that a process and its descendants have used."""
    return sum(sum(each.cpu_times()[:4]) for each in _process_tree(pid))


@contextmanager
def repeating(measure: Callable[[], float], pause: float) -> Iterator[list[float]]:
    """Call `measure` over and over in a thread while the block runs, and collect the values."""
    values, done = [], Event()

    def repeat() -> None:
        values.append(measure())
        while not done.wait(pause):
            values.append(measure())

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield values
        finally:
            done.set()
            running.result()


def watching_memory(pid: int) -> AbstractContextManager[list[float]]:
    """Sample `megabytes` while the block runs. The kernel keeps no peak for a tree of processes."""
    return repeating(lambda: megabytes(pid), pause=0.1)


@contextmanager
def new_database(engine: str) -> Iterator[str]:
    """Yield the URL of an empty database, which is removed afterwards."""
    if engine == "postgresql":
        with Postgres() as cluster:
            yield cluster.new_database()
    else:
        with TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/ctpsrl.db"


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles: str, labels: int = 1) -> None:
    """Start a Markdown table whose first `labels` columns are text, and the others figures."""
    print()
    print_row(*titles)
    print(f"{'|---' * labels}{'|--:' * (len(titles) - labels)}|")
