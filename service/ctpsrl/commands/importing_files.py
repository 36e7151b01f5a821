"""Checking and sending the files of an import."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

from ctpsrl.commands.terminal import plain_console, printable
from ctpsrl.errors import Refusal
from ctpsrl.logs import ParsedLog, ReadOptions, read_log
from ctpsrl.logs.faults import counted
from ctpsrl.logs.importing.local import LocalLog, file_key, prepare
from ctpsrl.problem import Definition
from ctpsrl_client import Problem as Remote
from ctpsrl_client import RefusedError, Sync
from ctpsrl_client.types import Receipt

_OPTIONS = {
    "missing_columns": "The option for that is --map.",
    "undeclared_label": "--add-labels appends such labels.",
}


@contextmanager
def working(what: str, size: int | None = None) -> Iterator[tuple[Progress, TaskID]]:
    """A bar while the work lasts, at a terminal only. Without a `size` it pulses."""
    console = plain_console(stderr=True)
    description = TextColumn("{task.description}", markup=False)
    columns = (description, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        yield bar, bar.add_task(printable(what), total=size)


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """A refusal then says which file it is about, and the option that would mend it."""
    try:
        yield
    except (Refusal, RefusedError) as refusal:
        facts = refusal.extra if isinstance(refusal, Refusal) else refusal.body
        codes = {refusal.code, *(error.get("code") for error in facts.get("errors", ()))}
        remedies = [remedy for code, remedy in _OPTIONS.items() if code in codes]
        detail = " ".join([f"{file}: {refusal}", *remedies])
        raise Refusal(refusal.code, printable(detail)) from None


def open_log(file: Path, options: ReadOptions, sheet: str | None, scratch: Path) -> LocalLog:
    with naming(file), working(f"Opening {file.name}"):
        return prepare(file, options, sheet, Path(mkdtemp(dir=scratch)))


def check(log: LocalLog, problem: Definition) -> ParsedLog:
    """Reads the log as the service would, and keeps nothing."""
    with (
        naming(log.given),
        working(f"Checking {log.given.name}"),
        TemporaryDirectory(prefix="ctpsrl-") as scratch,
    ):
        return read_log(log.table, problem, log.options, Path(scratch))


def send(log: LocalLog, remote: Remote[Sync]) -> Receipt:
    options, size = log.options, log.table.stat().st_size
    charset = f"; charset={options.charset}" if options.charset else ""
    with naming(log.given), working(f"Sending {log.given.name}", size) as (bar, task):

        def advance(sent: int) -> None:
            bar.update(task, completed=sent)
            if sent == size:
                bar.update(task, visible=False)
                bar.add_task(printable(f"Storing {log.given.name}"), total=None)

        return remote.upload(
            log.table,
            dataset=options.dataset,
            columns={field: [*map(_quoted, names)] for field, names in options.mapping.items()},
            last_row="terminated" if options.last_row_terminates else None,
            empty_labels="skip" if options.skip_empty_labels else None,
            idempotency_key=file_key(log.table, log.options),
            media_type=f"{options.format}{charset}",
            on_progress=advance,
        )


def _quoted(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def show_outcome(
    console: Console, log: LocalLog, verb: str, rows: Mapping[str, int], warnings: Iterable[str]
) -> None:
    shares = ", ".join(f"{name!r} ({count:,})" for name, count in rows.items())
    where = f"datasets {shares}" if len(rows) > 1 else f"dataset {next(iter(rows), '')!r}"
    decisions = counted(sum(rows.values()), "decision")
    console.print(f"{printable(log.given)}: {verb} {decisions} in the {where}.", soft_wrap=True)
    for warning in warnings:
        console.print(f"  Warning: {printable(warning)}", style="yellow", soft_wrap=True)
