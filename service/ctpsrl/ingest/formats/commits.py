"""Detect files that are in a table's folder but are no longer, or not yet, part of the table."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.formats.names import table_folder
from ctpsrl.ingest.validation_errors import malformed, shown_file

# The folders that identify each kind of versioned table.
_VERSIONED = {
    "Delta Lake": re.compile(r"(^|/)_delta_log/"),
    "Iceberg": re.compile(r"(^|/)metadata/[^/]*\.metadata\.json(\.gz)?$"),
    "Hudi": re.compile(r"(^|/)\.hoodie/"),
}
_COMMIT_PATTERNS = ("_delta_log/*", ".hoodie/*", "_spark_metadata/*", "_started_*", "_committed_*")
_DATABRICKS_COMMIT = re.compile(r"(?:^|/)_(started|committed)_(\d+)$")
_STREAM_COMMIT = re.compile(r"(^|/)_spark_metadata/\d+(\.compact)?$")
_COMMIT_BYTES = 2**24


def find_commit_files(paths: Sequence[Path]) -> dict[str, Path]:
    """Find the commit files near `paths`, which a pattern such as `*.parquet` would miss."""
    folders = {path.absolute() if path.is_dir() else path.absolute().parent for path in paths}
    tables = set(map(table_folder, folders))
    searches = [(folder, pattern) for folder in folders | tables for pattern in _COMMIT_PATTERNS]
    searches += [
        (each.parent, "metadata/*.metadata.json") for each in tables if each.name == "data"
    ]
    return {
        path.relative_to(folder.parent).as_posix(): path
        for folder, pattern in searches
        for path in folder.glob(pattern)
    }


def refuse_versioned(files: Mapping[str, Path]) -> None:
    """Refuse a Delta Lake, Iceberg or Hudi table."""
    for kind, pattern in _VERSIONED.items():
        if found := next(filter(pattern.search, sorted(files)), None):
            raise Invalid(
                "versioned_table",
                f"These files are a table of {kind}, as {shown_file(found)} shows. It keeps "
                "files with replaced and deleted rows, which would be counted too. Read the "
                "table with its own library and upload that, or write it out as plain Parquet.",
            )


def commit_filter(files: Mapping[str, Path]) -> Callable[[str], bool]:
    """Return a function that tells from a part's file name whether Spark would read it.

    Databricks keeps overwritten parts, and those of failed jobs, until a VACUUM. A streaming job
    keeps the parts of a batch that was run again.
    """
    names = {PurePosixPath(name).name for name in files}
    jobs: dict[str, set[str]] = {"started": set(), "committed": set()}
    removed: set[str] = set()
    streamed: set[str] | None = None
    for name, path in files.items():
        if commit := _DATABRICKS_COMMIT.search(name):
            jobs[commit[1]].add(commit[2])
            removed |= names & _removed_by(name, path)
        elif _STREAM_COMMIT.search(name):
            streamed = (streamed or set()) | _streamed_in(path, names)
    unfinished = jobs["started"] - jobs["committed"]

    def is_committed(part: str) -> bool:
        job = re.search(r"-tid-(\d+)-", part)
        if part in removed or (job and job[1] in unfinished):
            return False
        return streamed is None or part in streamed

    return is_committed


def _removed_by(name: str, commit: Path) -> set[str]:
    with commit.open("rb") as file:
        text = file.read(_COMMIT_BYTES)
    try:
        return set(json.loads(text or "{}").get("removed", ()))
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise malformed(
            f"{shown_file(name)} should say which parts were overwritten, and cannot be read. "
            "Copy the export again."
        ) from None


def _streamed_in(commit: Path, names: set[str]) -> set[str]:
    with commit.open(encoding="utf-8", errors="replace") as file:
        lines = iter(partial(file.readline, _COMMIT_BYTES), "")
        paths = (re.search(r'"path":"([^"]*)"', line) for line in lines)
        return names.intersection(path[1].rpartition("/")[2] for path in paths if path)
