"""`ctpsrl report`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from ctpsrl.commands.connection import DatabaseOption, UrlOption, connect, lacks_database
from ctpsrl.commands.report_text import show_report
from ctpsrl.commands.terminal import plain_console
from ctpsrl.errors import NotFound
from ctpsrl_client.report_view import ACTIONS_SHOWN, OBSERVATIONS_SHOWN, view_of

_PICTURES = (".png", ".svg", ".pdf")


def report(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The problem.")],
    dataset: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Use only this one. Repeatable. Default: all."),
    ] = None,
    confidence: Annotated[
        float,
        typer.Option(help="That all intervals hold. 0 is the paper's estimate, with no margin."),
    ] = 0.95,
    gamma: Annotated[
        float | None,
        typer.Option(help="Try this limit on hidden bias, 1 or more, on every confounded dataset."),
    ] = None,
    step: Annotated[int, typer.Option(min=0, help="Value the rest of an episode from here.")] = 0,
    observation: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="Show this one, with all its actions. Repeatable."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="FEATURE", help="Group by this, not by learned segments. Repeatable."),
    ] = None,
    top: Annotated[
        int, typer.Option(min=1, help="Show this many observations.")
    ] = OBSERVATIONS_SHOWN,
    show_all: Annotated[
        bool, typer.Option("--all", help="Show every observation and action.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the whole report as JSON instead.")
    ] = False,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=f"Also draw it, as {', '.join(_PICTURES)}."),
    ] = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Show what the logs can and cannot decide."""
    if plot and plot.suffix.lower() not in _PICTURES:
        detail = f"The name must end in one of {', '.join(_PICTURES)}."
        raise typer.BadParameter(detail, param_hint="--plot")
    if lacks_database(url, database):
        raise NotFound(
            "database_not_found",
            "There is no database here. Import logs first, or give --database or --url.",
        )
    with connect(url, database) as client:
        problem = client.problem(name)
        found = problem.report(
            datasets=dataset or None,
            confidence=confidence,
            gamma=gamma,
            observations=observation,
            step=step,
            by=by,
        )
    most = (None, None) if show_all or observation else (top, ACTIONS_SHOWN)
    view = view_of(name, found, *most)
    if plot:
        # Matplotlib is slow to load.
        from ctpsrl.commands.report_plot import save_plot

        save_plot(view, plot)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        show_report(plain_console(), view, found)
