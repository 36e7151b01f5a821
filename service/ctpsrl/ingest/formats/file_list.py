"""List the files that make up a log, in reading order."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ctpsrl.domain import limits
from ctpsrl.ingest.formats import commits, names
from ctpsrl.ingest.validation_errors import counted, listed


@dataclass(frozen=True)
class Entry:
    """A file of a log. `name` is its path within the log, and `path` is its location on disk."""

    name: str
    path: Path
    partitions: dict[str, str | None] = field(default_factory=dict)


def count_files(count: int) -> None:
    """Refuse a log that has too many files and folders."""
    limits.require_within(
        "The number of the log's files and folders", count, limits.LOG_FILES, "Export fewer parts."
    )


def find_files(paths: Sequence[Path]) -> list[Entry]:
    """List each file in or under `paths` once, named relative to their common folder."""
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
    """Yield `top` and every path under it, each with whether it is a folder."""
    folders = [top] if top.is_dir() else []
    yield top, bool(folders)
    while folders:
        with os.scandir(folders.pop()) as children:
            for child in children:
                yield Path(child.path), child.is_dir()
                if child.is_dir():
                    folders.append(Path(child.path))


def select_data(
    entries: Sequence[Entry], commit_files: Mapping[str, Path]
) -> tuple[list[Entry], list[str]]:
    """Return the data files in order, and warnings about skipped files that might hold data."""
    known = {**commit_files, **{entry.name: entry.path for entry in entries}}
    commits.refuse_versioned(known)
    is_committed = commits.commit_filter(known)
    data: list[Entry] = []
    hidden: list[str] = []
    uncommitted: list[str] = []
    for entry in sorted(entries, key=lambda entry: names.natural_order(entry.name)):
        steps = PurePosixPath(entry.name).parts
        if any(map(names.is_marker, steps)):
            continue
        if "_temporary" in steps or not is_committed(steps[-1]):
            uncommitted.append(entry.name)
        elif names.is_document_or_hidden(entry.name):
            hidden.append(entry.name)
        else:
            data.append(entry)
    reasons = (
        (hidden, "taken for a document, or hidden by its name"),
        (uncommitted, "from a job that did not finish or was overwritten"),
    )
    return data, [
        f"Not read: {counted(len(left), 'file')} {why}: {listed(left, 3)}."
        for left, why in reasons
        if left
    ]


def data_files(paths: Sequence[Path]) -> list[Entry]:
    """Return a log's data files in order, without unpacking any archive."""
    if len(paths) == 1 and not paths[0].is_dir():
        return find_files(paths)
    return select_data(find_files(paths), commits.find_commit_files(paths))[0]
