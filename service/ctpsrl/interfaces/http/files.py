"""Temporary folders for uploads and exports, and responses that are files."""

import asyncio
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import filelock
import mimeparse
import structlog
from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from ctpsrl.app.service import Service
from ctpsrl.domain.errors import NotAcceptable, Unavailable
from ctpsrl.ingest import Format

_BLOCK_BYTES = 2**18
_PREFIX, _IN_USE = "ctpsrl-scratch-", "in-use.lock"

log = structlog.get_logger()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Provide a temporary folder, with a lock that shows other processes that it is in use."""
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
    """Remove the folders that killed processes left behind, which are those with no lock held."""
    # filelock.Timeout is an OSError too.
    with suppress(OSError):
        for path in Path(gettempdir()).glob(f"{_PREFIX}*/{_IN_USE}"):
            with suppress(OSError):
                # Release the lock first, since Windows removes no file that is open.
                with _lock(path):
                    pass
                shutil.rmtree(path.parent)


def accepted_format(request: Request, offered: Sequence[Format]) -> Format:
    """Choose a format by the `Accept` header. The first of `offered` is the default."""
    try:
        best = mimeparse.best_match(offered[::-1], request.headers.get("accept") or "*/*")
    except ValueError:
        best = None
    if not best:
        raise NotAcceptable("not_acceptable", f"Set `Accept` to one of {', '.join(offered)}.")
    return Format(best)


async def exported_file(
    service: Service, export: Callable[[Path], Path], format: Format, stem: str
) -> StreamingResponse:
    """Respond with the table that `export` writes, in a worker process."""

    def make(scratch: Path) -> Path:
        return service.context.offload(export, scratch)

    name = f"{stem}.{format.name.lower()}"
    return await service.file_work.export(lambda: download(make, format.value, name))


class _Download(StreamingResponse):
    """A response that closes its file and then removes its folder, however it ends."""

    held: ExitStack

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await asyncio.shield(asyncio.to_thread(self.held.close))


def download(make: Callable[[Path], Path], media_type: str, name: str) -> StreamingResponse:
    """Respond with the file that `make` writes into the temporary folder that it is given."""
    with ExitStack() as stack:
        return file_response(make(stack.enter_context(scratch_folder())), media_type, name, stack)


def file_response(path: Path, media_type: str, name: str, held: ExitStack) -> StreamingResponse:
    """Respond with a file. The response takes over what is `held`, such as the file's folder."""
    headers = {
        "Content-Length": str(path.stat().st_size),
        "Content-Disposition": f'attachment; filename="{name}"',
    }
    file = held.enter_context(path.open("rb"))
    blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
    response = _Download(blocks, headers=headers, media_type=media_type)
    response.held = held.pop_all()
    return response
