"""The options that `simulate` and `reproduce` share."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ctpsrl_client import CtpsrlError

MOST_EPISODES = 1_000_000
RESULTS = Path("results")

Seeds = Annotated[
    int, typer.Option(min=1, max=10_000, help="How many runs, each with fresh logs and luck.")
]
FirstSeed = Annotated[int, typer.Option(min=0, max=2**32, help="The seeds count up from this.")]
Out = Annotated[
    Path,
    typer.Option(metavar="FOLDER", help="For the CSV files and pictures. Old ones are replaced."),
]
Url = Annotated[
    str | None,
    typer.Option(
        help="A running service, with an admin key in CTPSRL_API_KEY if it has keys. "
        "Default: CTPSRL_URL, or else a temporary service."
    ),
]


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        place = str(fault.filename or folder)
        raise CtpsrlError(f"Cannot write {place!r}: {fault.strerror}. Try another --out.") from None


def result_files(folder: Path, *names: str) -> list[Path]:
    """Tried before the run, which would otherwise be lost at its end."""
    folder = folder.expanduser()
    paths = [folder / name for name in names]
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        for path in filter(Path.exists, paths):
            path.open("ab").close()
    return paths
