"""Where `ctpsrl import` stores: straight into a database, or through the service that has it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from ctpsrl.ingest import ParsedLog
from ctpsrl.ingest.formats.file_list import data_files
from ctpsrl.ingest.importer.destination import Destination, as_refusals
from ctpsrl.ingest.importer.open_log import OpenLog
from ctpsrl.ingest.uploads.records import DryRun
from ctpsrl.interfaces.cli.connection import open_backend
from ctpsrl.interfaces.cli.terminal import printable, working
from ctpsrl_client import Client, Problem, Sync


@contextmanager
def open_destination(
    problem: str, url: str | None, database: str | None, scratch: Path
) -> Iterator[Destination]:
    with open_backend(url, database) as backend:
        if isinstance(backend, Client):
            remote = backend.problem(problem)
            yield Destination(problem, remote, partial(_send, remote))
            return
        # This takes a second to import, which a command that is given a URL can save.
        from ctpsrl.interfaces.python.import_destination import destination_in

        yield destination_in(backend, problem, scratch)


def _send(remote: Problem[Sync], log: OpenLog, _: ParsedLog, dry_run: bool) -> DryRun:
    options, (paths, charset) = log.options, _to_send(log)
    size = _size([*paths, *options.rewards])
    parameter = f"; charset={charset}" if charset else ""
    # A dry run is a step of checking the log, which shows its own progress.
    progress = nullcontext() if dry_run else _sending(log.files.name, size)
    with progress as advance, as_refusals():
        receipt = remote.upload(
            paths,
            dataset=options.dataset,
            columns={field: [*map(_quoted, names)] for field, names in options.mapping.items()},
            last_row="terminated" if options.last_row_terminates else None,
            empty_labels="skip" if options.skip_empty_labels else None,
            rewards=list(options.rewards) or None,
            missing_reward=options.missing_reward,
            sheet=options.sheet,
            header_line=options.header_line,
            if_exists=options.if_exists,
            file=printable(log.files.stored_name),
            dry_run=dry_run,
            media_type=f"application/octet-stream{parameter}",
            on_progress=advance,
        )
    counts = receipt["rows"], receipt["already_held"], receipt["updated"]
    return DryRun(*counts, receipt["replaced"], receipt["duplicate"], receipt["warnings"], None)


@contextmanager
def _sending(name: str, size: int) -> Iterator[Callable[[int], None]]:
    with working(f"Sending {name}", size) as (bar, task):

        def advance(sent: int) -> None:
            bar.update(task, completed=sent)
            if sent >= size and len(bar.tasks) == 1:
                bar.update(task, visible=False)
                bar.add_task(printable(f"Storing {name}"), total=None)

        yield advance


def _to_send(log: OpenLog) -> tuple[list[Path], str | None]:
    """Return the files to send, and their charset."""
    paths, [first, *others] = list(log.files.paths), log.unpacked.parts
    # A converted log is sent, since the service may lack the extra that reads a Minari folder.
    if not others and not first.partitions and (first.charset or paths[0].is_dir()):
        return [first.path], first.charset or log.options.charset
    if len(paths) > 1:
        # The markers that show which parts were overwritten are not among the paths.
        paths = [entry.path for entry in data_files(paths)]
    return paths, log.options.charset


def _size(paths: list[Path]) -> int:
    files = (each for path in paths for each in (path, *path.rglob("*")) if each.is_file())
    return sum(file.stat().st_size for file in files)


def _quoted(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'
