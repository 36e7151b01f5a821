"""A terminal on which users' text stays text."""

import io
import sys

from rich.console import Console

from ctpsrl.problem import UNPRINTABLE


def plain_console(*, stderr: bool = False) -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows has an encoding that lacks most of Unicode.
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def printable(text: object) -> str:
    """For what nothing has checked, such as a file's name."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))
