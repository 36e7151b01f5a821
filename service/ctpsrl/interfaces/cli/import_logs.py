"""The command `ctpsrl import`."""

import shlex
import sys
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import typer

from ctpsrl.domain import limits
from ctpsrl.domain.declaration import DatasetChange
from ctpsrl.domain.problem import Goal, Reward
from ctpsrl.domain.requests import RewardIn
from ctpsrl.ingest import Field, ReadOptions, parse_mapping
from ctpsrl.ingest.importer.available import parse_available
from ctpsrl.ingest.importer.costs import parse_costs
from ctpsrl.ingest.importer.destination import Destination
from ctpsrl.ingest.importer.features import parse_features
from ctpsrl.ingest.importer.file_groups import group_files
from ctpsrl.ingest.importer.metrics import parse_metrics
from ctpsrl.ingest.importer.plan import Choices, carry_out, make_plan
from ctpsrl.ingest.importer.problems import Stated
from ctpsrl.interfaces.cli.connection import DatabaseOption, UrlOption, lacks_database
from ctpsrl.interfaces.cli.costs import COST_HELP
from ctpsrl.interfaces.cli.declare import GammaOption, UnconfoundedOption
from ctpsrl.interfaces.cli.import_destination import open_destination
from ctpsrl.interfaces.cli.import_text import show_outcome, show_plan
from ctpsrl.interfaces.cli.metrics import METRIC_FORM, METRIC_HELP
from ctpsrl.interfaces.cli.terminal import plain_console, working
from ctpsrl.settings import load_settings
from ctpsrl_client.fields import IfExists
from ctpsrl_client.names import checked

_reading_option = partial(typer.Option, rich_help_panel="How the files are read")
_problem_option = partial(typer.Option, rich_help_panel="The problem")


def import_logs(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="CSV, JSON, Parquet, workbooks and more, compressed or not. A folder, an archive, "
            "or the parts of one export are one log.",
        ),
    ],
    problem: Annotated[
        str, typer.Option(metavar="NAME", help="The problem. A new one is proposed.")
    ],
    dataset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The policy that made the logs. Default: a dataset column, or each log's name.",
        ),
    ] = None,
    unconfounded: UnconfoundedOption = None,
    gamma: GammaOption = None,
    mapping: Annotated[
        list[str] | None,
        _reading_option(
            "--map",
            metavar="FIELD:COLUMN",
            help="Read a field from a column, as in reward:clicked, observation:device,country "
            "or action:event.offer. Repeatable. The fields: " + ", ".join(Field) + ".",
        ),
    ] = None,
    features: Annotated[
        list[str] | None,
        _reading_option(
            metavar="COLUMN,...",
            help="Columns that were known before each decision, as in age,country. Their types "
            "are proposed; zip:category or age:number states one. Repeatable.",
        ),
    ] = None,
    rewards: Annotated[
        list[Path] | None,
        _reading_option(
            metavar="FILE",
            help="A second log, which holds the rewards by episode. Repeatable, for its parts.",
        ),
    ] = None,
    missing_reward: Annotated[
        float | None,
        _reading_option(
            metavar="NUMBER", help="The value of an empty reward. Default: it is unknown."
        ),
    ] = None,
    last_row: Annotated[
        Literal["terminated"] | None,
        _reading_option(help="Treat an episode that stops early as ended."),
    ] = None,
    skip_empty_labels: Annotated[
        bool,
        _reading_option("--skip-empty-labels", help="Skip rows with no observation or action."),
    ] = False,
    charset: Annotated[
        str | None, _reading_option(metavar="NAME", help="The encoding of text files.")
    ] = None,
    sheet: Annotated[
        str | None, _reading_option(metavar="NAME", help="The sheet of a workbook.")
    ] = None,
    header_line: Annotated[
        int | None,
        _reading_option(
            min=0,
            metavar="N",
            help="The line that names the columns. With 0, none does: they are column1, column2...",
        ),
    ] = None,
    if_exists: Annotated[
        IfExists | None,
        _reading_option(
            help="append: all rows are new. merge: rows that equal stored ones are the same rows. "
            "replace: replace all the dataset's rows. Default: recognise the stored rows."
        ),
    ] = None,
    horizon: Annotated[
        int | None,
        _problem_option(
            min=1,
            max=limits.HORIZON,
            metavar="STEPS",
            help="The most steps in an episode. Default: as in the longest one.",
        ),
    ] = None,
    reward_range: Annotated[
        tuple[float, float] | None,
        _problem_option(
            metavar="MIN MAX", help="The least and the greatest reward that can occur."
        ),
    ] = None,
    reward_values: Annotated[
        str | None, _problem_option(metavar="0,1,...", help="All the rewards that can occur.")
    ] = None,
    returns: Annotated[
        tuple[float, float] | None,
        _problem_option(
            metavar="MIN MAX", help="The least and the most that a whole episode can return."
        ),
    ] = None,
    available: Annotated[
        list[str] | None,
        _problem_option(
            metavar="OBSERVATION:ACTION,...",
            help="The only actions that exist at an observation. Repeatable. Together they "
            "replace what was declared.",
        ),
    ] = None,
    cost: Annotated[
        list[str] | None, _problem_option(metavar="ACTION=COST", help=COST_HELP)
    ] = None,
    metric: Annotated[
        list[str] | None, _problem_option(metavar=METRIC_FORM, help=METRIC_HELP)
    ] = None,
    minimize: Annotated[
        bool | None,
        _problem_option(
            "--minimize/--maximize",
            help="Whether a lower reward is better, as for a loss. A new problem maximizes.",
        ),
    ] = None,
    add_labels: Annotated[
        bool, _problem_option("--add-labels", help="Append the labels that the problem lacks.")
    ] = False,
    allow_similar_labels: Annotated[
        bool,
        _problem_option("--allow-similar-labels", help="Keep labels such as 'a' and 'A' apart."),
    ] = False,
    yes: Annotated[
        bool,
        _problem_option("--yes", "-y", help="Create or extend the problem without asking."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the files, and change nothing.")
    ] = False,
    url: UrlOption = None,
    database: DatabaseOption = None,
) -> None:
    """Store logs. Each is stored whole or not at all, and importing it again changes nothing."""
    if missing_reward is not None and not abs(missing_reward) <= limits.REWARD_MAGNITUDE:
        raise typer.BadParameter("Give a number, such as 0.", param_hint="--missing-reward")
    checked(problem)
    options = ReadOptions(
        dataset=None if dataset is None else checked(dataset),
        mapping=parse_mapping(mapping or ()),
        last_row_terminates=last_row is not None,
        charset=charset,
        skip_empty_labels=skip_empty_labels,
        sheet=sheet,
        header_line=header_line,
        max_bytes=load_settings(database).max_upload_bytes,
        missing_reward=missing_reward,
        rewards=tuple(rewards or ()),
        if_exists=if_exists,
    )
    reward = _stated_reward(reward_range, reward_values)
    goal: Goal | None = None if minimize is None else "min" if minimize else "max"
    if returns:
        _range(returns, "--returns")
    stated = Stated(
        horizon,
        reward,
        goal,
        parse_features(features or ()),
        returns,
        parse_available(available) if available else None,
        parse_costs(cost) if cost else None,
        parse_metrics(metric or ()),
    )
    declared = DatasetChange.typed(None if unconfounded is None else not unconfounded, gamma)
    choices = Choices(options, stated, declared, add_labels, allow_similar_labels)
    _run(files, problem, choices, url, database, asks=not yes, dry_run=dry_run)


def _run(
    files: list[Path],
    problem: str,
    choices: Choices,
    url: str | None,
    database: str | None,
    *,
    asks: bool,
    dry_run: bool,
) -> None:
    console = plain_console()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="ctpsrl-")))

        @cache
        def destination() -> Destination:
            return stack.enter_context(open_destination(problem, url, database, scratch))

        # A database is not created until there is something to put in it.
        stored = None if lacks_database(url, database) else destination().find()
        upload = destination().upload if stored else None
        plan = make_plan(
            group_files(files), choices, stored, scratch, working, upload=upload, is_preview=dry_run
        )
        show_plan(console, problem, plan)
        if dry_run:
            for planned in plan.logs:
                show_outcome(console, planned, None)
            if plan.refusal:
                raise plan.refusal
            console.print("This was a dry run: nothing has changed.")
            return
        if asks and sys.stdin.isatty():
            if stored is None:
                typer.confirm("Create it?", default=True, abort=True)
            elif plan.problem.features != stored.definition.features:
                typer.confirm("Append these features?", default=True, abort=True)
            elif plan.problem.metrics != stored.definition.metrics:
                typer.confirm("Declare these metrics?", default=True, abort=True)
        for planned, outcome in carry_out(plan, destination()):
            show_outcome(console, planned, outcome)
    command = f"ctpsrl report {problem}{_same_place(url, database)}"
    console.print(f"To see which action is best, and how sure that is: {command}", soft_wrap=True)


def _same_place(url: str | None, database: str | None) -> str:
    """Return the flags that name the same service or database, without any password."""
    if not (place := url or database):
        return ""
    is_secret = "@" in place or "password" in place
    return f" {'--url' if url else '--database'} {'URL' if is_secret else shlex.quote(place)}"


def _stated_reward(ends: tuple[float, float] | None, values: str | None) -> Reward | None:
    if ends and values is not None:
        raise typer.BadParameter("Give either --reward-range or --reward-values, not both.")
    if ends:
        return _range(ends, "--reward-range")
    if values is None:
        return None
    texts, remedy = values.split(","), "Give --reward-range instead."
    limits.require_within("The number of reward values", len(texts), limits.REWARD_VALUES, remedy)
    try:
        return RewardIn(values=list(map(float, texts))).declared()
    except ValueError:
        # A repeated value suggests decimal commas, as in 0,0,5,1.
        detail = "List different numbers with commas between them, as in 0,0.5,1."
        raise typer.BadParameter(detail, param_hint="--reward-values") from None


def _range(ends: tuple[float, float], flag: str) -> Reward:
    try:
        return RewardIn(min=ends[0], max=ends[1]).declared()
    except ValueError:
        detail = f"MIN must be below MAX, and both within ±{limits.REWARD_MAGNITUDE:g}."
        raise typer.BadParameter(detail, param_hint=flag) from None
