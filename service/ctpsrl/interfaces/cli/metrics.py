"""The command `ctpsrl metrics`."""

from typing import Annotated

import typer

from ctpsrl.domain.requests import MetricIn
from ctpsrl.ingest.importer.metrics import EXAMPLE, about_metric, parse_metrics
from ctpsrl.interfaces.cli import stored_problem
from ctpsrl.interfaces.cli.connection import DatabaseOption, UrlOption
from ctpsrl.interfaces.cli.terminal import plain_console, printable
from ctpsrl_client import types

METRIC_FORM = "NAME=MIN..MAX,GOAL"
METRIC_HELP = (
    "A result to measure beside the reward: its column, its range, max or min for which way is "
    f"better, and optionally its value where none is given, as in {EXAMPLE}. Repeatable."
)


def metrics(
    name: stored_problem.NameArgument,
    metric: Annotated[list[str] | None, typer.Option(metavar=METRIC_FORM, help=METRIC_HELP)] = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Add metrics, or widen their ranges. Import logs again to read a new metric from them.

    With no option, list the metrics.
    """
    stated = {
        each.name: types.MetricIn(min=each.low, max=each.high, goal=each.goal, default=each.default)
        for each in parse_metrics(metric or ())
    }
    with stored_problem.stored_problem(name, url, database) as problem:
        found = problem.get()
        found = problem.put(metrics=stated) if stated else found
    console = plain_console()
    for own_name, fields in found["metrics"].items():
        about = about_metric(MetricIn(**fields).declared(own_name))
        console.print(printable(f"{own_name}: {about}"), soft_wrap=True)
    if not found["metrics"]:
        console.print("The problem has no metrics.")
