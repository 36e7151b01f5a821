"""The options that `simulate` and `reproduce` share."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ctpsrl_client import CtpsrlError

MAX_EPISODES = 1_000_000
RESULTS = Path("results")

Seeds = Annotated[
    int, typer.Option(min=1, max=10_000, help="The number of runs. Each has new logs.")
]
FirstSeed = Annotated[int, typer.Option(min=0, max=2**32, help="The seed of the first run.")]
Out = Annotated[
    Path,
    typer.Option(metavar="FOLDER", help="Where to save CSV files and plots, replacing old ones."),
]
Url = Annotated[
    str | None,
    typer.Option(
        help="The URL of a running service. If it has keys, put an admin key in CTPSRL_API_KEY. "
        "Default: CTPSRL_URL, or else a temporary service."
    ),
]


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn a failure to write results into an error that names the path."""
    try:
        yield
    except OSError as error:
        path = str(error.filename or folder)
        raise CtpsrlError(f"Cannot write {path!r}: {error.strerror}. Try another --out.") from None


def result_files(folder: Path, *names: str) -> list[Path]:
    """Return the paths of the result files, after checking that they can be written.

    The check comes before the run, so that a long run is not lost at its end.
    """
    folder = folder.expanduser()
    paths = [folder / name for name in names]
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        for path in filter(Path.exists, paths):
            path.open("ab").close()
    return paths
