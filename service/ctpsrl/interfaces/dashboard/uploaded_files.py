"""The files that a user has chosen for an import.

The browser sends them again with each step, so any replica can handle any step.
"""

import codecs
from dataclasses import dataclass
from pathlib import Path

from fastapi import Request

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.importer.file_groups import LogFiles, group_files
from ctpsrl.ingest.validation_errors import shown
from ctpsrl.interfaces.http.bodies import media_type_of
from ctpsrl.interfaces.http.form_parts import FORM, save_parts

# This must equal TOP_BYTES in static/files.js.
_TOP_BYTES = 2**20


@dataclass(frozen=True)
class UploadedFiles:
    """The received logs. `max_bytes` limits the size that a log may unpack to."""

    logs: list[LogFiles]
    rewards: tuple[Path, ...]
    max_bytes: int
    scratch: Path


async def receive(request: Request, scratch: Path, limit: int) -> UploadedFiles:
    """Save the request's files. With `top` in the query, large text files were cut short."""
    if media_type_of(request) != FORM:
        raise Invalid("invalid_form", "Load the page again, and choose the file.")
    parts = await save_parts(request, scratch / "received", limit)
    if "top" in request.query_params:
        for path in (scratch / "received").rglob("*"):
            if path.is_file() and path.stat().st_size == _TOP_BYTES:
                path.write_bytes(_whole_lines(path.read_bytes()))
    (root := scratch / "log").mkdir()
    paths = [_moved(path, root) for path in parts.log]
    return UploadedFiles(group_files(paths, root), tuple(parts.rewards), limit, scratch)


def _moved(path: Path, folder: Path) -> Path:
    """Move a file into one folder with the others, so that an export's parts are grouped."""
    if (folder / path.name).exists():
        detail = f"Two of the files are named {shown(path.name)}. Import them one by one."
        raise Invalid("invalid_file_name", detail)
    return path.rename(folder / path.name)


def _whole_lines(top: bytes) -> bytes:
    end = max(top.rfind(b"\n"), top.rfind(b"\r")) + 1
    is_wide = top.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in top[:4]
    return top[: end + end % 2 if is_wide else end]
