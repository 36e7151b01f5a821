"""Which files make a log, and in what order."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ctpsrl.domain import limits
from ctpsrl.ingest.formats import commits, names
from ctpsrl.ingest.validation_errors import counted, listed


@dataclass(frozen=True)
class Entry:
    """A file. `name` is its path within the log, and `path` is where its bytes are."""

    name: str
    path: Path
    partitions: dict[str, str | None] = field(default_factory=dict)


def count_files(count: int) -> None:
    limits.require_within(
        "The number of the log's files and folders", count, limits.LOG_FILES, "Export fewer parts."
    )


def find_files(paths: Sequence[Path]) -> list[Entry]:
    """Every file in `paths` or under them, once, named from the folder that holds them all."""
    given = list(dict.fromkeys(Path(os.path.normpath(path.absolute())) for path in paths))
    if not given:
        return []
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in given]))
    files: dict[Path, None] = {}
    for count, (path, is_folder) in enumerate((each for p in given for each in _walk(p)), 1):
        count_files(count)
        if not is_folder:
            files[path] = None
    top = names.table_folder(root)
    return [
        Entry(
            path.relative_to(root).as_posix().encode(errors="replace").decode(),
            path,
            names.partitions_in(path.parent.relative_to(top).parts),
        )
        for path in files
    ]


def _walk(top: Path) -> Iterator[tuple[Path, bool]]:
    folders = [top] if top.is_dir() else []
    yield top, bool(folders)
    while folders:
        with os.scandir(folders.pop()) as children:
            for child in children:
                yield Path(child.path), child.is_dir()
                if child.is_dir():
                    folders.append(Path(child.path))


def select_data(
    entries: Sequence[Entry], beside: Mapping[str, Path]
) -> tuple[list[Entry], list[str]]:
    """The entries that hold data, in order, and warnings of those that might and are left out."""
    records = {**beside, **{entry.name: entry.path for entry in entries}}
    commits.refuse_versioned(records)
    is_committed = commits.committed_among(records)
    data: list[Entry] = []
    aside: list[str] = []
    uncommitted: list[str] = []
    for entry in sorted(entries, key=lambda entry: names.natural_order(entry.name)):
        steps = PurePosixPath(entry.name).parts
        if any(map(names.is_marker, steps)):
            continue
        if "_temporary" in steps or not is_committed(steps[-1]):
            uncommitted.append(entry.name)
        elif names.is_aside(entry.name):
            aside.append(entry.name)
        else:
            data.append(entry)
    reasons = (
        (aside, "taken for a document, or hidden by its name"),
        (uncommitted, "from a job that did not finish or was overwritten"),
    )
    return data, [
        f"Not read: {counted(len(left), 'file')} {why}: {listed(left, 3)}."
        for left, why in reasons
        if left
    ]


def data_files(paths: Sequence[Path]) -> list[Entry]:
    """The files of a log that hold data, in order. An archive is one file."""
    if len(paths) == 1 and not paths[0].is_dir():
        return find_files(paths)
    return select_data(find_files(paths), commits.records_beside(paths))[0]
