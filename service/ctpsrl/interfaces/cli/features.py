"""The command `ctpsrl features`."""

import csv
from typing import Annotated

import typer

from ctpsrl.interfaces.cli import stored_problem
from ctpsrl.interfaces.cli.connection import DatabaseOption, UrlOption
from ctpsrl.interfaces.cli.terminal import plain_console, printable, warn
from ctpsrl_client import types

_REPLACES = "Put commas between them. They replace the earlier list, and '' empties it."


def features(
    name: stored_problem.NameArgument,
    known_beforehand: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FEATURES",
            help="Features that were known before each action, although they predict it in a "
            f"randomised log. {_REPLACES}",
        ),
    ] = None,
    removed_features: Annotated[
        list[str] | None,
        typer.Option(metavar="FEATURES", help=f"Features that nothing may use. {_REPLACES}"),
    ] = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Say which features were known before the action, or remove some.

    With no option, list the features, and any that seem to have been recorded after the action.
    """
    change = types.Declaration()
    if known_beforehand is not None:
        change["known_beforehand"] = _names(known_beforehand)
    if removed_features is not None:
        change["removed_features"] = _names(removed_features)
    with stored_problem.stored_problem(name, url, database) as problem:
        found = problem.get()
        found = problem.put(**change) if change else found
        warnings = [text for dataset in problem.datasets() for text in dataset["warnings"]]
    console = plain_console()
    for feature, kind in found["features"].items():
        state = ", known beforehand" * (feature in found["known_beforehand"])
        state = ", removed" if feature in found["removed_features"] else state
        console.print(printable(f"{feature}: {kind}{state}"), soft_wrap=True)
    if not found["features"]:
        console.print("The problem has no features.")
    for text in warnings:
        warn(console, text)


def _names(texts: list[str]) -> list[str]:
    rows = csv.reader(line for text in texts for line in text.splitlines())
    return [name for row in rows for name in row if name.strip()]
