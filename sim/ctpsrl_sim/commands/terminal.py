"""Terminal output and signal handling for the simulation commands."""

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
    """Return a console that interprets no markup, and prints `?` for what it cannot encode."""
    if reconfigure := getattr(sys.stderr if stderr else sys.stdout, "reconfigure", None):
        reconfigure(errors="replace")
    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def table(*headers: str) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Make SIGTERM and SIGHUP unwind the stack like Ctrl-C, so temporary problems are deleted."""
    with ExitStack() as stack:
        # An ignored signal must stay ignored, or `nohup` would not work.
        for stop in (each for each in _STOP_SIGNALS if signal.getsignal(each) != signal.SIG_IGN):
            previous = signal.signal(stop, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, stop, previous)
        yield


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a progress bar, and yield a function that advances it by one."""
    _, *default_columns = Progress.get_default_columns()
    columns = TextColumn("{task.description}", markup=False), *default_columns, MofNCompleteColumn()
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
