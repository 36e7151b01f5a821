"""Where `ctpsrl import` stores: straight into a database, or through the service that has it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import quote

from ctpsrl.domain.declaration import DatasetChange, ProblemView, declared
from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.problem import ProblemSpec
from ctpsrl.domain.requests import ProblemIn
from ctpsrl.ingest import ParsedLog
from ctpsrl.ingest.formats.file_list import data_files
from ctpsrl.ingest.formats.names import NULL_PARTITION
from ctpsrl.ingest.importer.destination import (
    Destination,
    Outcome,
    StoredDataset,
    StoredProblem,
    StoredUpload,
)
from ctpsrl.ingest.importer.open_log import OpenLog
from ctpsrl.interfaces.cli.connection import open_backend
from ctpsrl.interfaces.cli.terminal import printable, working
from ctpsrl_client import Client, RefusedError, Sync
from ctpsrl_client import Problem as Remote


@contextmanager
def open_destination(
    problem: str, url: str | None, database: str | None, scratch: Path
) -> Iterator[Destination]:
    with open_backend(url, database) as backend:
        if isinstance(backend, Client):
            yield _ServiceDestination(problem, backend.problem(problem))
            return
        # This takes a second to import, which a command that is given a URL can save.
        from ctpsrl.app.catalog.import_destination import DatabaseDestination

        yield DatabaseDestination(backend, problem, scratch)


@dataclass(frozen=True)
class _ServiceDestination:
    """A problem in a running service, to which each log is sent and where it is read again."""

    name: str
    remote: Remote[Sync]

    def find(self) -> StoredProblem | None:
        try:
            info = self.remote.get()
        except RefusedError as refusal:
            if refusal.code != "problem_not_found":
                raise
            return None
        return StoredProblem(
            self.name,
            declared(ProblemIn.model_validate(info).change()),
            {
                d["name"]: StoredDataset(d["confounded"], d["rows"], d.get("gamma"))
                for d in self.remote.datasets()
            },
            [
                StoredUpload(
                    u["upload"],
                    u["datasets"],
                    u["digest"],
                    u["parts"],
                    u["options"],
                    u["file"],
                    u["features"],
                )
                for u in self.remote.uploads()
            ],
        )

    def put_problem(self, problem: ProblemSpec) -> None:
        fields = asdict(ProblemView.of(self.name, problem, created_at=0))
        del fields["name"], fields["created_at"]
        self.remote.put(**fields)

    def put_dataset(self, name: str, change: DatasetChange) -> None:
        gamma = change.gamma if change.gamma or change.clears_gamma else ...
        self.remote.put_dataset(name, confounded=change.confounded, gamma=gamma)

    def upload(self, log: OpenLog, parsed: ParsedLog | None) -> Outcome:
        options, (paths, charset) = log.options, _to_send(log)
        size = _size([*paths, *options.rewards])
        parameter = f"; charset={charset}" if charset else ""
        with working(f"Sending {log.files.name}", size) as (bar, task):

            def advance(sent: int) -> None:
                bar.update(task, completed=sent)
                if sent >= size and len(bar.tasks) == 1:
                    bar.update(task, visible=False)
                    bar.add_task(printable(f"Storing {log.files.name}"), total=None)

            try:
                receipt = self.remote.upload(
                    paths,
                    dataset=options.dataset,
                    columns={f: [*map(_quoted, names)] for f, names in options.mapping.items()},
                    last_row="terminated" if options.last_row_terminates else None,
                    empty_labels="skip" if options.skip_empty_labels else None,
                    rewards=list(options.rewards) or None,
                    missing_reward=options.missing_reward,
                    sheet=options.sheet,
                    header_line=options.header_line,
                    file=printable(log.files.stored_name),
                    media_type=f"application/octet-stream{parameter}",
                    on_progress=advance,
                )
            except RefusedError as refusal:
                raise Refusal(refusal.code, refusal.detail) from None
        return Outcome(receipt["upload"], receipt["duplicate"], receipt["warnings"])

    def withdraw(self, upload: int) -> None:
        self.remote.withdraw(upload)


def _to_send(log: OpenLog) -> tuple[list[Path], str | None]:
    """Return the files to send, and their encoding if it is known."""
    paths, [first, *others] = list(log.files.paths), log.unpacked.parts
    if log.stored_parts:
        return [_folder_of(log)], first.charset or log.options.charset
    # The service may lack the extras that read a workbook or a Minari folder.
    if not others and not first.partitions and (first.charset or paths[0].is_dir()):
        return [first.path], first.charset or log.options.charset
    if len(paths) > 1:
        # The files that say which parts were overwritten are not sent, so they are applied here.
        paths = [entry.path for entry in data_files(paths)]
    return paths, log.options.charset


def _folder_of(log: OpenLog) -> Path:
    """Copy the unpacked parts to a new folder, with subfolders that name their partitions."""
    root = Path(mkdtemp(dir=log.scratch))
    for place, part in enumerate(log.unpacked.parts):
        values = {k: NULL_PARTITION if v is None else v for k, v in part.partitions.items()}
        folder = root.joinpath(*(f"{quote(k, '')}={quote(v, '')}" for k, v in values.items()))
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(part.path, folder / f"part-{place:05d}")
    return root


def _size(paths: list[Path]) -> int:
    files = (each for path in paths for each in (path, *path.rglob("*")) if each.is_file())
    return sum(file.stat().st_size for file in files)


def _quoted(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'
