"""A simulation as the terminal shows it: a progress bar, a table, and a tidy end."""

import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

from ctpsrl_client import Client
from ctpsrl_client.types import Settings
from ctpsrl_sim.domains import Domain
from ctpsrl_sim.experiment import Run, run_experiment

_STOP_SIGNALS = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def terminal(*, stderr: bool = False) -> Console:
    """Paths and names stay text on it, and a sign that it cannot show becomes `?`."""
    if reconfigure := getattr(sys.stderr if stderr else sys.stdout, "reconfigure", None):
        reconfigure(errors="replace")
    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def table(*headers: str) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


@contextmanager
def stopping_tidily() -> Iterator[None]:
    """`kill` and a closed terminal unwind the stack as Ctrl-C does, so problems get deleted."""
    with ExitStack() as stack:
        # One that is ignored stays so: that is how `nohup` works.
        for stop in (each for each in _STOP_SIGNALS if signal.getsignal(each) != signal.SIG_IGN):
            before = signal.signal(stop, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, stop, before)
        yield


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields the function that moves it on by one."""
    _, *usual = Progress.get_default_columns()
    columns = TextColumn("{task.description}", markup=False), *usual, MofNCompleteColumn()
    with Progress(*columns, console=terminal(stderr=True)) as progress:
        task = progress.add_task(title, total=total)
        yield lambda: progress.advance(task)


def run_with_progress(
    client: Client,
    domain: Domain,
    agents: Mapping[str, Settings],
    episodes: int,
    seeds: Sequence[int],
) -> list[Run]:
    with progress_bar(f"{domain.name:<10}", len(agents) * episodes * len(seeds)) as advance:
        return run_experiment(client, domain, agents, episodes, seeds, advance)
