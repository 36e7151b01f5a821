"""What the benchmarks share."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import Postgres

ENGINES = ("sqlite", "postgresql")


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def megabytes(pid: int, *, peak: bool = False) -> float:
    """A process's resident memory, from Linux's /proc."""
    field = "VmHWM" if peak else "VmRSS"
    [kibibytes] = re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6


@contextmanager
def new_database(engine: str) -> Iterator[str]:
    if engine == "postgresql":
        with Postgres() as cluster:
            yield cluster.new_database()
    else:
        with TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/ctpsrl.db"


def print_row(*cells: object) -> None:
    """Of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles: str, labels: int = 1) -> None:
    """The first `labels` columns are text, and the others are figures."""
    print()
    print_row(*titles)
    print(f"{'|---' * labels}{'|--:' * (len(titles) - labels)}|")
