"""`ctpsrl import`"""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from enum import StrEnum
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from rich.console import Console

from ctpsrl import limits
from ctpsrl.commands import importing_problem as problems
from ctpsrl.commands.connection import DatabaseOption, UrlOption, connect, lacks_database
from ctpsrl.commands.importing_files import check, open_log, send, show_outcome, working
from ctpsrl.commands.importing_problem import Stated
from ctpsrl.commands.terminal import plain_console
from ctpsrl.errors import Refusal
from ctpsrl.logs import Format, ReadOptions, parse_mapping
from ctpsrl.logs.faults import listed
from ctpsrl.logs.importing.local import LocalLog
from ctpsrl.problem import Definition
from ctpsrl_client import CtpsrlError, RefusedError, Sync
from ctpsrl_client import Problem as Remote
from ctpsrl_client.names import checked

_READING, _PROBLEM = "How the files are read", "The problem"


class LastRow(StrEnum):
    TERMINATED = "terminated"


def import_logs(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="CSV, JSON, NDJSON or Parquet, gzipped or not; a workbook; a Minari folder.",
        ),
    ],
    problem: Annotated[str, typer.Option(metavar="NAME", help="Proposed if it does not exist.")],
    dataset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The policy that made the logs. Default: a dataset column, or each file's name.",
        ),
    ] = None,
    unconfounded: Annotated[
        bool | None,
        typer.Option(
            "--unconfounded/--confounded",
            help="Whether the policy used nothing but the observation, as in an A/B test. "
            "A new dataset is confounded.",
        ),
    ] = None,
    mapping: Annotated[
        list[str] | None,
        typer.Option(
            "--map",
            metavar="FIELD:COLUMN",
            help="As in reward:clicked or observation:device,country. Repeatable.",
            rich_help_panel=_READING,
        ),
    ] = None,
    last_row: Annotated[
        LastRow | None,
        typer.Option(help="An episode that stops early has ended.", rich_help_panel=_READING),
    ] = None,
    skip_empty_labels: Annotated[
        bool,
        typer.Option(
            "--skip-empty-labels",
            help="Skip and count lines with no observation or action.",
            rich_help_panel=_READING,
        ),
    ] = False,
    charset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The text's encoding.", rich_help_panel=_READING),
    ] = None,
    sheet: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A workbook's sheet.", rich_help_panel=_READING),
    ] = None,
    horizon: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=limits.HORIZON,
            metavar="STEPS",
            help="Default: the longest episode.",
            rich_help_panel=_PROBLEM,
        ),
    ] = None,
    reward_range: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="MIN MAX",
            help="The least and the greatest reward that can occur.",
            rich_help_panel=_PROBLEM,
        ),
    ] = None,
    reward_values: Annotated[
        str | None,
        typer.Option(
            metavar="0,1,...", help="All the rewards that can occur.", rich_help_panel=_PROBLEM
        ),
    ] = None,
    add_labels: Annotated[
        bool,
        typer.Option(
            "--add-labels", help="Append the labels that it lacks.", rich_help_panel=_PROBLEM
        ),
    ] = False,
    allow_similar_labels: Annotated[
        bool,
        typer.Option(
            "--allow-similar-labels",
            help="Keep labels such as 'a' and 'A' apart.",
            rich_help_panel=_PROBLEM,
        ),
    ] = False,
    yes: Annotated[
        bool,
        typer.Option("--yes", "-y", help="Create it without asking.", rich_help_panel=_PROBLEM),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the files, and change nothing.")
    ] = False,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Store log files. Each counts whole or not at all, and once however often it is imported."""
    console = plain_console()
    stated = Stated(horizon, problems.stated_reward(reward_range, reward_values))
    options = ReadOptions(
        Format.CSV,
        None if dataset is None else checked(dataset),
        parse_mapping(mapping or ()),
        last_row_terminates=last_row is not None,
        charset=charset,
        skip_empty_labels=skip_empty_labels,
    )
    checked(problem)
    with ExitStack() as stack:
        scratch = stack.enter_context(TemporaryDirectory(prefix="ctpsrl-"))
        logs = [open_log(file, options, sheet, Path(scratch)) for file in files]

        @cache
        def remote() -> Remote[Sync]:
            return stack.enter_context(connect(url, database)).problem(problem)

        # A database is not created until there is something to put in it.
        before = None if lacks_database(url, database) else _existing(remote(), stated)
        after = _planned(console, problem, before, stated, logs, add_labels)
        if not allow_similar_labels:
            problems.refuse_look_alikes(before, after)
        if dry_run:
            _rehearse(console, logs, after, unconfounded)
            return
        if after != before:
            # Labels, the horizon and the reward are for ever, so a bad file must not set them.
            for log in logs:
                check(log, after)
            if before is None and not yes and sys.stdin.isatty():
                typer.confirm("Create it?", default=True, abort=True)
            remote().put(**problems.declaration(after))
        _store(console, logs, remote(), unconfounded)
    console.print(f"To see what the logs decide: ctpsrl report {problem}", soft_wrap=True)


def _existing(remote: Remote[Sync], stated: Stated) -> Definition | None:
    try:
        return problems.stored(remote.get(), stated)
    except RefusedError as refusal:
        if refusal.code != "problem_not_found":
            raise
        return None


def _planned(
    console: Console,
    name: str,
    before: Definition | None,
    stated: Stated,
    logs: Sequence[LocalLog],
    add_labels: bool,
) -> Definition:
    if before is None:
        with working("Looking at the logs"):
            after = problems.proposed(logs, stated.horizon, stated.reward)
        problems.show_proposal(console, name, after, stated)
        return after
    if not add_labels:
        return before
    with working("Looking for new labels"):
        after = problems.with_labels_of(logs, before)
    problems.show_new_labels(console, before, after)
    return after


def _rehearse(
    console: Console, logs: Sequence[LocalLog], problem: Definition, unconfounded: bool | None
) -> None:
    for log in logs:
        parsed = check(log, problem)
        rows = {part.dataset: part.rows for part in parsed.parts}
        show_outcome(console, log, "would store", rows, parsed.warnings)
        if unconfounded is not None:
            console.print(f"  Would declare {listed(rows)} {_kind(unconfounded)}.", soft_wrap=True)
    console.print("This was a dry run: nothing has changed.")


def _store(
    console: Console, logs: Sequence[LocalLog], remote: Remote[Sync], unconfounded: bool | None
) -> None:
    for done, log in enumerate(logs):
        try:
            receipt = send(log, remote)
        except (Refusal, CtpsrlError) as refusal:
            if done:
                refusal.add_note("The files before it are stored, and will not count twice.")
            raise
        rows = {log.options.dataset: receipt["rows"]} if log.options.dataset else {}
        rows = rows or next(
            (each["datasets"] for each in remote.uploads() if each["upload"] == receipt["upload"]),
            {},
        )
        verb = "already stored, as" if receipt["duplicate"] else "stored"
        show_outcome(console, log, verb, rows, receipt["warnings"])
        if unconfounded is not None:
            for name in rows:
                remote.put_dataset(name, confounded=not unconfounded)
        for each in remote.datasets():
            if each["name"] in rows and (unconfounded is not None or not each["confounded"]):
                kind = _kind(not each["confounded"])
                console.print(f"  {each['name']!r} is declared {kind}.", soft_wrap=True)


def _kind(unconfounded: bool) -> str:
    return "unconfounded" if unconfounded else "confounded"
