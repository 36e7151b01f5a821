"""The options and helpers of the commands that work on a stored problem."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ctpsrl.domain.errors import NotFound
from ctpsrl.interfaces.cli.connection import connect, lacks_database
from ctpsrl_client import Problem, Sync

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The problem.")]
DatasetsOption = Annotated[
    list[str] | None,
    typer.Option("--dataset", metavar="NAME", help="A dataset to use. Repeatable. Default: all."),
]
GammaOption = Annotated[
    float | None,
    typer.Option(help="Try this limit on hidden bias, 1 or more, on every confounded dataset."),
]
ByOption = Annotated[
    list[str] | None,
    typer.Option(metavar="FEATURE", help="Group by this feature, not by segments. Repeatable."),
]
ConfidenceOption = Annotated[
    float, typer.Option(help="The confidence level. 0 allows for no sampling error.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")]
HtmlOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Also save the result as a standalone HTML page."),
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
    """Check an output file's suffix, so that naming a log by mistake does not overwrite it."""
    if file and file.suffix.lower() not in endings:
        detail = f"The name must end in one of {', '.join(endings)}."
        raise typer.BadParameter(detail, param_hint=option)
