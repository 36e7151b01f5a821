"""What the commands that ask about a stored problem share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ctpsrl.domain.errors import Invalid, NotFound
from ctpsrl.interfaces.cli.connection import connect, lacks_database
from ctpsrl_client import Problem, Sync

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The problem.")]
DatasetsOption = Annotated[
    list[str] | None,
    typer.Option("--dataset", metavar="NAME", help="Use only this one. Repeatable. Default: all."),
]
GammaOption = Annotated[
    float | None,
    typer.Option(help="Try this limit on hidden bias, 1 or more, on every confounded dataset."),
]
ByOption = Annotated[
    list[str] | None,
    typer.Option(metavar="FEATURE", help="Group by this, not by learned segments. Repeatable."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the whole answer as JSON instead.")]
HtmlOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Also save it as one page, to send or to print."),
]


@contextmanager
def stored_problem(name: str, url: str | None, database: str | None) -> Iterator[Problem[Sync]]:
    if lacks_database(url, database):
        raise NotFound(
            "database_not_found",
            "There is no database here. Import logs first, or give --database or --url.",
        )
    with connect(url, database) as client:
        yield client.problem(name)


def require_ending(file: Path | None, option: str, *endings: str) -> None:
    """So that a slip, such as a log's name in its place, overwrites nothing."""
    if file and file.suffix.lower() not in endings:
        detail = f"The name must end in one of {', '.join(endings)}."
        raise typer.BadParameter(detail, param_hint=option)


@contextmanager
def writing(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Invalid("unwritable_file", f"{str(file)!r}: {error.strerror}.") from None
