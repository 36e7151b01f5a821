"""`ctpsrl report`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from ctpsrl.commands import asking
from ctpsrl.commands.connection import DatabaseOption, UrlOption
from ctpsrl.commands.report_text import show_report
from ctpsrl.commands.terminal import plain_console
from ctpsrl.logs.importing.option_names import for_command_line
from ctpsrl_client.display.report_html import report_document
from ctpsrl_client.display.report_view import ACTIONS_SHOWN, OBSERVATIONS_SHOWN, view_of

_PICTURES = (".png", ".svg", ".pdf")


def report(
    name: asking.NameArgument,
    dataset: asking.DatasetsOption = None,
    confidence: Annotated[
        float,
        typer.Option(help="That all intervals hold. 0 is the paper's estimate, with no margin."),
    ] = 0.95,
    gamma: asking.GammaOption = None,
    step: Annotated[int, typer.Option(min=0, help="Value the rest of an episode from here.")] = 0,
    observation: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="Show this one, with all its actions. Repeatable."),
    ] = None,
    by: asking.ByOption = None,
    top: Annotated[
        int, typer.Option(min=1, help="Show this many observations.")
    ] = OBSERVATIONS_SHOWN,
    show_all: Annotated[
        bool, typer.Option("--all", help="Show every observation and action.")
    ] = False,
    as_json: asking.JsonOption = False,
    html: asking.HtmlOption = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=f"Also draw its bars, as {', '.join(_PICTURES)}."),
    ] = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Show what the logs can and cannot decide."""
    asking.require_ending(plot, "--plot", *_PICTURES)
    asking.require_ending(html, "--html", ".html", ".htm")
    with asking.stored_problem(name, url, database) as problem:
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

        with asking.writing(plot):
            save_plot(view, plot)
    if html:
        with asking.writing(html):
            report_document(view, found, for_command_line).save(html)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        show_report(plain_console(), view, found)
