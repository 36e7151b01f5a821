"""Which files make a log, and in what order."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ctpsrl import limits
from ctpsrl.errors import Invalid
from ctpsrl.logs.faults import counted, listed, shown_file
from ctpsrl.logs.formats import names

# Folders by which a table of many versions is known, and those of them that hold its files.
_VERSIONED = {
    "Delta Lake": re.compile(r"(^|/)_delta_log/"),
    "Iceberg": re.compile(r"(^|/)metadata/[^/]*\.metadata\.json(\.gz)?$"),
    "Hudi": re.compile(r"(^|/)\.hoodie/"),
}
_SIGNS_BESIDE_FILES = ("_delta_log/*", ".hoodie/*", "_started_*", "_committed_*")
_COMMIT_BYTES = 2**24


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
            path.relative_to(root).as_posix(),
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


def signs_beside(paths: Sequence[Path]) -> list[Entry]:
    """The records of versions that a pattern such as `table/*.parquet` leaves behind."""
    folders = {path.absolute() if path.is_dir() else path.absolute().parent for path in paths}
    tables = set(map(names.table_folder, folders))
    sought = [(folder, sign) for folder in folders | tables for sign in _SIGNS_BESIDE_FILES]
    sought += [(t.parent, "metadata/*.metadata.json") for t in tables if t.name == "data"]
    return [
        Entry(path.relative_to(folder).as_posix(), path)
        for folder, sign in sought
        for path in folder.glob(sign)
    ]


def select_data(
    entries: Sequence[Entry], beside: Sequence[Entry] = ()
) -> tuple[list[Entry], list[str]]:
    """The entries that hold data, in order, and warnings of those that might and are left out."""
    _refuse_versioned([*entries, *beside])
    withdrawn, unfinished = _databricks_commits([*entries, *beside])
    data: list[Entry] = []
    aside: list[str] = []
    uncommitted: list[str] = []
    for entry in sorted(entries, key=lambda entry: names.natural_order(entry.name)):
        steps = PurePosixPath(entry.name).parts
        job = re.search(r"-tid-(\d+)-", steps[-1])
        if any(map(names.is_marker, steps)):
            continue
        if "_temporary" in steps or steps[-1] in withdrawn or (job and job[1] in unfinished):
            uncommitted.append(entry.name)
        elif names.is_aside(steps[-1]) or any(s[0] == "_" and "=" not in s for s in steps):
            aside.append(entry.name)
        else:
            data.append(entry)
    reasons = (
        (aside, "taken for documents or hidden by a leading _"),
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
    return select_data(find_files(paths), signs_beside(paths))[0]


def _refuse_versioned(entries: Sequence[Entry]) -> None:
    for kind, sign in _VERSIONED.items():
        if found := next((entry for entry in entries if sign.search(entry.name)), None):
            raise Invalid(
                "versioned_table",
                f"These files are a table of {kind}, as {shown_file(found.name)} shows. It keeps "
                "files with replaced and deleted lines, which would be counted too. Read the "
                "table with its own library and upload that, or write it out as plain Parquet.",
            )


def _databricks_commits(entries: Sequence[Entry]) -> tuple[set[str], set[str]]:
    """Files that a later job removed, and jobs with no commit. Both stay until a VACUUM."""
    removed: set[str] = set()
    jobs: dict[str, set[str]] = {"started": set(), "committed": set()}
    for entry in entries:
        if match := re.fullmatch(r"_(started|committed)_(\d+)", PurePosixPath(entry.name).name):
            jobs[match[1]].add(match[2])
            if match[1] == "committed":
                removed |= _removed_by(entry)
    return removed, jobs["started"] - jobs["committed"]


def _removed_by(commit: Entry) -> set[str]:
    with commit.path.open("rb") as file:
        text = file.read(_COMMIT_BYTES)
    try:
        return set(json.loads(text or "{}").get("removed", ()))
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise Invalid(
            "malformed_log",
            f"{shown_file(commit.name)} should say which parts were overwritten, and cannot be "
            "read. Copy the export again.",
        ) from None
