"""The request that carries a log: one file as the body, or several as parts of a form."""

import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from ctpsrl_client.files import MEDIA_TYPES
from ctpsrl_client.flows import Request, given
from ctpsrl_client.sources import StagedLog

_ANY_FILE = "application/octet-stream"
# These may be single events, so the service does not know them again by their bytes. They need a
# key to be retried safely.
_EVENTS = ("application/json", "application/x-ndjson")


def upload_request(
    problem_path: str,
    log: StagedLog,
    media_type: str | None,
    key: str | None,
    file: str | None,
    dry_run: bool,
) -> Request:
    if log.kind != "files":
        media_type = None
    body: list[bytes | Path]
    if len(log.paths) == 1 and not log.rewards and not log.paths[0].is_dir():
        body, headers = [log.paths[0]], _content_headers(log.paths[0], media_type)
    else:
        boundary = uuid.uuid4().hex
        body = list(_form(log, media_type or _ANY_FILE, boundary))
        headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    if key or log.kind == "lines" or headers["Content-Type"].strip().lower().startswith(_EVENTS):
        headers["Idempotency-Key"] = key or uuid.uuid4().hex
    options = log.options
    params = given(
        dataset=options.dataset,
        map=options.mapping,
        last_row=options.last_row,
        empty_labels=options.empty_labels,
        missing_reward=options.missing_reward,
        sheet=options.sheet,
        file=file or _shown_name(log),
        dry_run=dry_run or None,
    )
    return Request("POST", f"{problem_path}/logs", params, headers, body, is_slow=True)


def _content_headers(path: Path, media_type: str | None) -> dict[str, str]:
    name = path.name.lower()
    media_type = media_type or MEDIA_TYPES.get(Path(name.removesuffix(".gz")).suffix, _ANY_FILE)
    headers = {"Content-Type": media_type}
    # Browsers unpack a download and keep its name, so the name does not tell.
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    return headers | {"Content-Encoding": "gzip"} if is_gzip else headers


def _shown_name(log: StagedLog) -> str | None:
    if log.kind != "files":
        return None
    name = os.fsencode(_absolute(log.paths[0]).name).decode(errors="replace")
    return name if len(log.paths) == 1 else f"{name} and {len(log.paths) - 1:,} more"


def _form(log: StagedLog, media_type: str, boundary: str) -> Iterator[bytes | Path]:
    for part, paths, kind in (("log", log.paths, media_type), ("rewards", log.rewards, _ANY_FILE)):
        for name, path in _named_files(paths):
            yield (
                f'--{boundary}\r\nContent-Disposition: form-data; name="{part}"; '
                f'filename="{_escaped(name)}"\r\nContent-Type: {kind}\r\n\r\n'
            ).encode(errors="replace")
            yield path
            yield b"\r\n"
    yield f"--{boundary}--\r\n".encode()


def _escaped(name: str) -> str:
    """As browsers do, so that a name cannot end its header."""
    return "".join(quote(each) if each in '"\\\r\n' else each for each in name)


def _absolute(path: Path) -> Path:
    """Without `..`, but with links as they are named."""
    return Path(os.path.normpath(path.absolute()))


def _named_files(paths: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    """A name keeps the folders that may hold a column's value, as `day=1/part-0.csv` does."""
    for path in map(_absolute, paths):
        root = path.parent
        while "=" in root.name:
            root = root.parent
        files = sorted(_files_in(path)) if path.is_dir() else [path]
        if not files:
            raise ValueError(f"The folder {str(path)!r} holds no files.")
        for file in files:
            yield file.relative_to(root).as_posix(), file


def _files_in(folder: Path) -> Iterator[Path]:
    """Hidden files are no part of a log, and stay on this machine."""
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _files_in(path)
        else:
            yield path
