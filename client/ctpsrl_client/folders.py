"""The files of a log that is a folder or a list, by the names that the service needs."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

# What tells the service that some files are outdated. A pattern such as `*.parquet` misses it.
_COMMITS = ("_started_*", "_committed_*")
_SIGNS_OF_VERSIONS = ("_delta_log/*.json", ".hoodie/hoodie.properties")


def absolute(path: Path) -> Path:
    """Without `..`, but with links as they are named."""
    return Path(os.path.normpath(path.absolute()))


def named_files(paths: Sequence[Path]) -> list[tuple[str, Path]]:
    """A name keeps the folders that may hold a column's value, as `day=1/part-0.csv` does."""
    given = list(map(absolute, paths))
    files = [file for path in given for file in (_files_in(path) if path.is_dir() else [path])]
    if not files:
        if given:
            raise ValueError(f"The folder {str(given[0])!r} holds no files.")
        return []
    folders = {path if path.is_dir() else path.parent for path in given}
    root = _table_folder(Path(os.path.commonpath(list(folders))))
    if len(given) > 1 or given[0].is_dir():
        files += [sign for folder in folders for sign in _signs_beside(folder)]
        root = Path(os.path.commonpath([root, *files])).parent
    return [(file.relative_to(root).as_posix(), file) for file in sorted(set(files))]


def _table_folder(folder: Path) -> Path:
    while "=" in folder.name:
        folder = folder.parent
    return folder


def _files_in(folder: Path) -> Iterator[Path]:
    """Hidden files are no part of a log, and stay on this machine."""
    for path in folder.iterdir():
        if path.name.startswith("."):
            yield from path.glob("hoodie.properties")
        elif path.is_dir():
            yield from _files_in(path)
        else:
            yield path


def _signs_beside(folder: Path) -> Iterator[Path]:
    table = _table_folder(folder)
    for place in {folder, table}:
        yield from (file for pattern in _COMMITS for file in place.glob(pattern))
        yield from (file for sign in _SIGNS_OF_VERSIONS for file in islice(place.glob(sign), 1))
    if table.name == "data":
        yield from islice(table.parent.glob("metadata/*.metadata.json"), 1)
