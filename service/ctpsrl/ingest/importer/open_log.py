"""A log, unpacked once for all the steps of an import."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

from ctpsrl.domain.errors import Invalid, Refusal
from ctpsrl.ingest.columns import Wanted
from ctpsrl.ingest.formats.unpack import Unpacked, unpack
from ctpsrl.ingest.importer.file_groups import LogFiles, as_one_log
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.previews import fields_of
from ctpsrl.ingest.validation_errors import counted, listed
from ctpsrl_client.messages import Message, give


@dataclass(frozen=True)
class OpenLog:
    """An unpacked log. If `is_named_by_file`, its dataset is named after its file by default."""

    files: LogFiles
    unpacked: Unpacked
    options: ReadOptions
    is_named_by_file: bool

    def notes(self) -> Iterator[str]:
        if len(names := [part.name for part in self.unpacked.parts]) > 1:
            yield f"It is one log in {counted(len(names), 'file')}: {listed(names, 2)}."
        if self.options.rewards:
            yield f"Its rewards are in {listed([path.name for path in self.options.rewards], 2)}."


Recall = Callable[[OpenLog], str | None]
"""Returns the dataset that a log went into when it was imported before."""


def open_logs(
    logs: Sequence[LogFiles], options: ReadOptions, scratch: Path, recall: Recall | None = None
) -> list[OpenLog]:
    if options.rewards and len(logs) > 1:
        if options.dataset is None and not options.maps(Field.DATASET):
            template = (
                "There is one log of rewards, but {names} are separate logs. If one policy made "
                "them all, {fix}. Otherwise import each with its own rewards."
            )
            names, fix = listed([log.name for log in logs], 4), give("dataset", ...)
            raise Invalid("ambiguous_rewards", Message(template, names=names, fix=fix))
        logs = [as_one_log(logs)]
    options = replace(options, rewards=_rereadable(options.rewards, scratch))
    return [_open(log, options, Path(mkdtemp(dir=scratch)), recall) for log in logs]


def _open(files: LogFiles, options: ReadOptions, scratch: Path, recall: Recall | None) -> OpenLog:
    with about(files):
        files = replace(files, paths=_rereadable(files.paths, scratch))
        wanted = Wanted.of(options, needs_observation=False)
        unpacked = unpack(files.paths, options, scratch, wanted)
        is_unnamed = Field.DATASET not in fields_of(unpacked, options) and options.dataset is None
        log = OpenLog(files, unpacked, options, is_unnamed)
        if not is_unnamed:
            return log
        dataset = recall(log) if recall else None
    return replace(log, options=replace(options, dataset=dataset or files.dataset))


def _rereadable(paths: Sequence[Path], scratch: Path) -> tuple[Path, ...]:
    """Copy any pipes among the paths to files, because a pipe can be read only once."""

    def copied(pipe: Path) -> Path:
        copy = Path(mkdtemp(dir=scratch), pipe.name)
        with pipe.open("rb") as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        return copy

    return tuple(copied(path) if path.is_fifo() else path for path in paths)


@contextmanager
def about(files: LogFiles) -> Iterator[None]:
    """Add the name of the log to any error raised inside, and the option that would fix it."""
    try:
        yield
    except Refusal as refusal:
        facts = refusal.extra
        refusal.detail = f"{facts.setdefault('log', files.name)}: " + refusal.detail
        if any(error.get("code") == "undeclared_label" for error in facts.get("errors", ())):
            facts["remedy"] = Message("If the labels are right, {fix}.", fix=give("add_labels"))
            refusal.detail += " " + facts["remedy"]
        refusal.args = (refusal.detail,)
        raise
