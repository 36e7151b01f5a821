"""Terminal output in which a user's text is never read as markup or as control codes."""

import io
import json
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
from ctpsrl_client.messages import render, spelled_for


def plain_console(*, stderr: bool = False) -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows has an encoding that lacks most of Unicode.
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def for_command_line(text: str) -> str:
    """Spell a message's options as flags."""
    return render(text, "command")


def print_json(result: object) -> None:
    """Print a result as JSON, with the options in its messages spelled as flags."""
    print(json.dumps(spelled_for("command", result), indent=2))


def printable(text: object) -> str:
    """Escape the control characters of unchecked text, such as a file's name."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def warn(console: Console, warning: str, indent: str = "") -> None:
    text = printable(for_command_line(warning))
    console.print(f"{indent}Warning: {text}", style="yellow", soft_wrap=True)


@contextmanager
def working(what: str, size: int | None = None) -> Iterator[tuple[Progress, TaskID]]:
    """Show a progress bar if the output is a terminal. Without a `size`, the bar pulses."""
    console = plain_console(stderr=True)
    description = TextColumn("{task.description}", markup=False)
    columns = (description, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        yield bar, bar.add_task(printable(what), total=size)
