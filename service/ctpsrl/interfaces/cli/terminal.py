"""A terminal on which users' text stays text."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

from ctpsrl.domain.problem import UNPRINTABLE


def plain_console(*, stderr: bool = False) -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows has an encoding that lacks most of Unicode.
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def printable(text: object) -> str:
    """For what nothing has checked, such as a file's name."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


@contextmanager
def working(what: str, size: int | None = None) -> Iterator[tuple[Progress, TaskID]]:
    """A bar while the work lasts, at a terminal only. Without a `size` it pulses."""
    console = plain_console(stderr=True)
    description = TextColumn("{task.description}", markup=False)
    columns = (description, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        yield bar, bar.add_task(printable(what), total=size)
