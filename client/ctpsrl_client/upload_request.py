"""The request that carries a log: one file as the body, or several as parts of a form."""

import os
import re
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ctpsrl_client.errors import RefusedError
from ctpsrl_client.files import MEDIA_TYPES
from ctpsrl_client.flows import Caller, Flow, Request, Work, given
from ctpsrl_client.folders import absolute, named_files
from ctpsrl_client.sources import StagedLog
from ctpsrl_client.transport import Fields, Upload

_ANY_FILE = "application/octet-stream"
# A body of one of these types may be a single event, so two equal bodies must both be stored.
_EVENTS = ("application/json", "application/x-ndjson")
# A smaller upload takes no longer than asking for the size limit would.
_WORTH_ASKING_BYTES = 2**20


def upload_query(log: StagedLog, file: str | None, dry_run: bool) -> dict[str, Any]:
    """Return the query parameters that say how to read a log."""
    options = log.options
    return given(
        dataset=options.dataset,
        map=options.mapping,
        last_row=options.last_row,
        empty_labels=options.empty_labels,
        missing_reward=options.missing_reward,
        sheet=options.sheet,
        header_line=options.header_line,
        charset=options.charset,
        if_exists=options.if_exists,
        file=file or shown_name(log),
        dry_run=dry_run or None,
    )


def upload_request(problem_path: str, upload: Upload) -> Request:
    request = request_with_files(
        f"{problem_path}/logs", upload.log, upload.query, upload.media_type
    )
    media_type = upload.media_type if upload.log.kind == "files" else None
    key = upload.idempotency_key or key_for_events(upload.log, media_type)
    headers = {**request.headers, "Idempotency-Key": key} if key else request.headers
    return replace(request, headers=headers, on_progress=upload.on_progress)


def request_with_files(
    path: str, log: StagedLog, query: Fields, media_type: str | None = None
) -> Request:
    if log.kind != "files":
        media_type = _type_by_name(log.paths[0])
    body: list[bytes | Path]
    first = absolute(log.paths[0])
    is_one_file = len(log.paths) == 1 and not first.is_dir()
    # Only a form can name a folder such as `day=1`, which holds a column's value.
    if is_one_file and not log.rewards and "=" not in first.parent.name:
        body, headers = [first], _content_headers(first, media_type)
    else:
        boundary = uuid.uuid4().hex
        body = list(_form(log, media_type or _ANY_FILE, boundary))
        headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    return Request("POST", path, query, headers, body, is_slow=True)


def require_room(caller: Caller, problem_path: str, upload: Request) -> Flow[None]:
    """Check the service's size limit before sending a large upload.

    httpx reads no response until it has sent the whole body. Asking first also reveals a wrong key
    or a missing problem early.
    """
    size = yield Work(upload.size)
    if size < _WORTH_ASKING_BYTES:
        return
    response = yield from caller.send(Request("GET", f"{problem_path}/uploads", {"limit": 1}))
    stated = re.search(r"max-size=(\d+)", response.headers.get("Upload-Limit", ""))
    if stated and size > (limit := int(stated[1])):
        detail = (
            f"The log has {size:,} bytes, over the service's limit of {limit:,} bytes, so it was "
            "not sent. Upload it in several parts, or raise CTPSRL_MAX_UPLOAD_BYTES there."
        )
        raise RefusedError(413, {"status": 413, "code": "body_too_large", "detail": detail})


def key_for_events(log: StagedLog, media_type: str | None = None) -> str | None:
    """Return a new idempotency key for JSON events, so that only a retry counts as a repeat."""
    if len(log.paths) > 1 or log.paths[0].is_dir():
        return None
    stated = media_type or _type_by_name(log.paths[0])
    return uuid.uuid4().hex if stated.strip().lower().startswith(_EVENTS) else None


def _type_by_name(path: Path) -> str:
    return MEDIA_TYPES.get(Path(path.name.lower().removesuffix(".gz")).suffix, _ANY_FILE)


def _content_headers(path: Path, media_type: str | None) -> dict[str, str]:
    # Warehouses write NDJSON into files named .json, so the content must decide.
    by_name = _type_by_name(path).replace("application/json", _ANY_FILE)
    headers = {"Content-Type": media_type or by_name}
    # Browsers may decompress a download but keep its name, so the content must decide.
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    return headers | {"Content-Encoding": "gzip"} if is_gzip else headers


def shown_name(log: StagedLog) -> str | None:
    if log.kind != "files":
        return None
    name = os.fsencode(absolute(log.paths[0]).name).decode(errors="replace")
    return name if len(log.paths) == 1 else f"{name} and {len(log.paths) - 1:,} more"


def _form(log: StagedLog, media_type: str, boundary: str) -> Iterator[bytes | Path]:
    for part, paths, kind in (("log", log.paths, media_type), ("rewards", log.rewards, _ANY_FILE)):
        for name, path in named_files(paths):
            yield (
                f'--{boundary}\r\nContent-Disposition: form-data; name="{part}"; '
                f'filename="{_escaped(name)}"\r\nContent-Type: {kind}\r\n\r\n'
            ).encode(errors="replace")
            yield path
            yield b"\r\n"
    yield f"--{boundary}--\r\n".encode()


def _escaped(name: str) -> str:
    """Escape a file name as browsers do, so that it cannot end its header."""
    return "".join(quote(each) if each in '"\\\r\n' else each for each in name)
