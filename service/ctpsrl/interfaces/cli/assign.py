"""The command `ctpsrl assign`."""

from pathlib import Path
from typing import Annotated

import typer

from ctpsrl.ingest import parse_mapping
from ctpsrl.interfaces.cli import stored_problem
from ctpsrl.interfaces.cli.connection import DatabaseOption, UrlOption
from ctpsrl.interfaces.cli.policy_text import show_assignments, warn_if_out_of_date
from ctpsrl.interfaces.cli.terminal import plain_console, print_json, working
from ctpsrl_client.policies import OUTPUT_ENDINGS


def assign(
    name: stored_problem.NameArgument,
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="A stored policy.")],
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            exists=True,
            help="One table of cases, in any files or folders that `ctpsrl import` can read.",
        ),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            dir_okay=False,
            help=f"The file to write, whole or not at all: {', '.join(OUTPUT_ENDINGS)}.",
        ),
    ],
    mapping: Annotated[
        list[str] | None,
        typer.Option(
            "--map",
            metavar="FIELD:COLUMN",
            help="The column of the observation or the unit. Default: as in the logs.",
        ),
    ] = None,
    charset: Annotated[
        str | None, typer.Option(metavar="NAME", help="The encoding of text files.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="A workbook's sheet.")] = None,
    header_line: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The line that names the columns.")
    ] = None,
    as_json: stored_problem.JsonOption = False,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Give each row of FILE the action of POLICY. Nothing is stored.

    The output has the file's own columns, then the action and each action's expected net reward.
    """
    stored_problem.require_ending(output, "--output", *OUTPUT_ENDINGS)
    if output.exists() and any(map(output.samefile, files)):
        raise typer.BadParameter("It would replace the cases themselves.", param_hint="--output")
    columns = parse_mapping(mapping or ())
    with stored_problem.stored_problem(name, url, database) as problem, working("Assigning"):
        summary = problem.policy(policy).assign(
            files, to=output, columns=columns, sheet=sheet, header_line=header_line, charset=charset
        )
    if as_json:
        print_json(summary)
        return
    console = plain_console()
    show_assignments(console, summary, output)
    warn_if_out_of_date(console, summary["out_of_date"], name, policy)
