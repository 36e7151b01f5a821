"""The command `ctpsrl costs`."""

from typing import Annotated

import typer

from ctpsrl.ingest.importer.costs import parse_costs
from ctpsrl.interfaces.cli import stored_problem
from ctpsrl.interfaces.cli.connection import DatabaseOption, UrlOption
from ctpsrl.interfaces.cli.terminal import plain_console, printable

COST_HELP = (
    "What it costs to take an action once, in the reward's units. Repeatable. Together they "
    "replace what was declared, so an action that is left out costs nothing."
)


def costs(
    name: stored_problem.NameArgument,
    cost: Annotated[list[str] | None, typer.Option(metavar="ACTION=COST", help=COST_HELP)] = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Say what the actions cost. Reports, comparisons and agents then use net rewards.

    With no option, list the costs.
    """
    stated = parse_costs(cost or ())
    with stored_problem.stored_problem(name, url, database) as problem:
        found = problem.get()
        found = problem.put(costs=stated) if stated else found
    console = plain_console()
    for action, amount in found["costs"].items():
        console.print(printable(f"{action}: {amount:.15g}"), soft_wrap=True)
    if not found["costs"]:
        console.print("No action has a cost.")
