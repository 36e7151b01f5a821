"""The command `ctpsrl report`."""

from pathlib import Path
from typing import Annotated

import typer

from ctpsrl.interfaces.cli import stored_problem
from ctpsrl.interfaces.cli.connection import DatabaseOption, UrlOption
from ctpsrl.interfaces.cli.report_text import show_report
from ctpsrl.interfaces.cli.terminal import plain_console, print_json
from ctpsrl_client.display.report_html import report_document
from ctpsrl_client.display.report_view import ACTIONS_SHOWN, OBSERVATIONS_SHOWN, view_of, whole_view

_PICTURES = (".png", ".svg", ".pdf")


def report(
    name: stored_problem.NameArgument,
    dataset: stored_problem.DatasetsOption = None,
    confidence: stored_problem.ConfidenceOption = 0.95,
    gamma: stored_problem.GammaOption = None,
    step: Annotated[int, typer.Option(min=0, help="Bound the return from this step on.")] = 0,
    observation: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="Show this observation in full. Repeatable."),
    ] = None,
    by: stored_problem.ByOption = None,
    top: Annotated[
        int, typer.Option(min=1, help="Show this many observations.")
    ] = OBSERVATIONS_SHOWN,
    show_all: Annotated[
        bool, typer.Option("--all", help="Show every observation and action.")
    ] = False,
    all_advice: Annotated[
        bool, typer.Option("--all-advice", help="Show all the advice, instead of the first two.")
    ] = False,
    as_json: stored_problem.JsonOption = False,
    html: stored_problem.HtmlOption = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=f"Also save the chart, as {', '.join(_PICTURES)}."),
    ] = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Show what the logs can and cannot decide."""
    stored_problem.require_ending(plot, "--plot", *_PICTURES)
    stored_problem.require_ending(html, "--html", ".html", ".htm")
    with stored_problem.stored_problem(name, url, database) as problem:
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
        from ctpsrl.interfaces.cli.report_plot import save_plot

        save_plot(view, plot)
    if html:
        report_document(whole_view(name, found), found, "command").save(html)
    if as_json:
        print_json(found)
    else:
        show_report(plain_console(), view, found, all_advice, show_all)
