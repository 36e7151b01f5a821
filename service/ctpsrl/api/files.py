"""Temporary folders for uploads and exports, and answers that are files."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import filelock
import mimeparse
import structlog
from fastapi import Request
from fastapi.responses import StreamingResponse

from ctpsrl.errors import NotAcceptable, Unavailable
from ctpsrl.logs import Format

_BLOCK_BYTES = 2**18
_PREFIX, _IN_USE = "ctpsrl-scratch-", "in-use.lock"

log = structlog.get_logger()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        with TemporaryDirectory(prefix=_PREFIX) as folder, _lock(Path(folder, _IN_USE)):
            yield Path(folder)
    except OSError as fault:
        log.warning("scratch_unavailable", reason=str(fault))
        detail = "The service could not write a temporary file. Nothing changed; try again later."
        raise Unavailable("scratch_unavailable", detail) from fault


def _lock(path: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(path, blocking=False, thread_local=False)


def remove_stray_scratch() -> None:
    """A killed process leaves its folders, and gigabytes in them, but not its locks."""
    # filelock.Timeout is an OSError too.
    with suppress(OSError):
        for path in Path(gettempdir()).glob(f"{_PREFIX}*/{_IN_USE}"):
            with suppress(OSError), _lock(path):
                shutil.rmtree(path.parent)


def accepted_format(request: Request, offered: Sequence[Format]) -> Format:
    """The first of `offered` wins where the caller has no preference."""
    try:
        best = mimeparse.best_match(offered[::-1], request.headers.get("accept") or "*/*")
    except ValueError:
        best = None
    if not best:
        raise NotAcceptable("not_acceptable", f"Set `Accept` to one of {', '.join(offered)}.")
    return Format(best)


def file_response(make: Callable[[Path], Path], format: Format, stem: str) -> StreamingResponse:
    return download(make, format.value, f"{stem}.{format.name.lower()}")


def download(make: Callable[[Path], Path], media_type: str, name: str) -> StreamingResponse:
    """`make` writes the file in the folder that it is given."""
    with scratch_folder() as folder:
        path = make(folder)
        # Once open it outlives its folder, so nothing is left behind however the answer ends.
        size, file = path.stat().st_size, path.open("rb")

    def blocks() -> Iterator[bytes]:
        with file:
            while block := file.read(_BLOCK_BYTES):
                yield block

    headers = {
        "Content-Length": str(size),
        "Content-Disposition": f'attachment; filename="{name}"',
    }
    return StreamingResponse(blocks(), headers=headers, media_type=media_type)
