"""List the files of a log that is given as folders or several paths, with their upload names."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

# These files tell the service which parts are outdated. A pattern such as `*.parquet` misses them.
_COMMITS = ("_started_*", "_committed_*", "_spark_metadata/[!.]*")
_VERSION_MARKERS = ("_delta_log/*.json", ".hoodie/hoodie.properties")


def absolute(path: Path) -> Path:
    """Make a path absolute and remove `..`, without resolving links."""
    return Path(os.path.normpath(path.absolute()))


def named_files(paths: Sequence[Path]) -> list[tuple[str, Path]]:
    """Return each file with its name, which keeps partition folders, as in `day=1/part-0.csv`."""
    given = list(map(absolute, paths))
    files = [file for path in given for file in (_files_in(path) if path.is_dir() else [path])]
    if not files:
        if given:
            raise ValueError(f"The folder {str(given[0])!r} holds no files.")
        return []
    folders = {path if path.is_dir() else path.parent for path in given}
    root = _table_folder(Path(os.path.commonpath(list(folders))))
    if len(given) > 1 or given[0].is_dir():
        files += [marker for folder in folders for marker in _markers_beside(folder)]
        root = Path(os.path.commonpath([root, *files])).parent
    return [(file.relative_to(root).as_posix(), file) for file in sorted(set(files))]


def _table_folder(folder: Path) -> Path:
    while "=" in folder.name:
        folder = folder.parent
    return folder


def _files_in(folder: Path) -> Iterator[Path]:
    """Yield the files under a folder. Hidden files are not part of a log, and are not sent."""
    for path in folder.iterdir():
        if path.name.startswith("."):
            yield from path.glob("hoodie.properties")
        elif path.is_dir():
            yield from _files_in(path)
        else:
            yield path


def _markers_beside(folder: Path) -> Iterator[Path]:
    table = _table_folder(folder)
    for place in {folder, table}:
        yield from (file for pattern in _COMMITS for file in place.glob(pattern))
        yield from (file for marker in _VERSION_MARKERS for file in islice(place.glob(marker), 1))
    if table.name == "data":
        yield from islice(table.parent.glob("metadata/*.metadata.json"), 1)
