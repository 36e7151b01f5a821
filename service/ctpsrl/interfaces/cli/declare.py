"""The command `ctpsrl declare`."""

from typing import Annotated

import typer

from ctpsrl.domain.declaration import DatasetChange
from ctpsrl.domain.errors import NotFound
from ctpsrl.ingest.validation_errors import listed, shown
from ctpsrl.interfaces.cli import stored_problem
from ctpsrl.interfaces.cli.connection import DatabaseOption, UrlOption
from ctpsrl.interfaces.cli.terminal import plain_console, warn

UnconfoundedOption = Annotated[
    bool | None,
    typer.Option(
        "--unconfounded/--confounded",
        help="Whether the policy used nothing but the observation, as in an A/B test. "
        "A new dataset is confounded.",
    ),
]
GammaOption = Annotated[
    str | None,
    typer.Option(
        metavar="NUMBER",
        help="The largest factor, 1 or more, by which unrecorded information changed the odds of "
        "an action. 'none' removes the limit. A new dataset has none.",
    ),
]


def declare(
    name: stored_problem.NameArgument,
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="A stored dataset.")],
    unconfounded: UnconfoundedOption = None,
    gamma: GammaOption = None,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Say how much hidden bias DATASET may have. Reports and agents then rely on it.

    With no option, show what is declared.
    """
    change = DatasetChange.typed(None if unconfounded is None else not unconfounded, gamma)
    with stored_problem.stored_problem(name, url, database) as problem:
        stored = {each["name"]: each for each in problem.datasets()}
        if (found := stored.get(dataset)) is None:
            detail = f"There is no dataset {shown(dataset)}. It has {listed([*stored]) or 'none'}."
            raise NotFound("dataset_not_found", detail)
        if change != DatasetChange():
            limit = change.gamma if change.gamma or change.clears_gamma else ...
            found = problem.put_dataset(dataset, confounded=change.confounded, gamma=limit)
    state = "unconfounded: it chose by the observation or by chance alone"
    if found["confounded"]:
        bias = f"gamma {found['gamma']:g}" if found["gamma"] else "no limit on its hidden bias"
        state = f"confounded, with {bias}"
    console = plain_console()
    console.print(f"{dataset!r} is {state}.")
    for text in found["warnings"]:
        warn(console, text)
