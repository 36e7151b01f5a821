"""Receive a request whose body is a table, an archive of tables or a form of files."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fastapi import Request

from ctpsrl.domain.errors import Unsupported
from ctpsrl.ingest import Format, ReadOptions
from ctpsrl.ingest.formats.signatures import is_packed
from ctpsrl.interfaces.http.bodies import media_type_of, save_upload
from ctpsrl.interfaces.http.form_parts import FORM, is_plain_name, save_parts

_FILE = {"schema": {"type": "string", "format": "binary"}}
TABLES = {format.value: _FILE for format in Format} | {
    Format.JSON.value: {
        "schema": {"type": "array", "items": {"type": "object"}},
        "example": [{"observation": "new", "action": "coupon", "reward": 1}],
    }
}

# These media types do not name a table format, so the content decides.
_ANY_FILE = (
    "application/octet-stream",
    "application/zip",
    "application/x-zip-compressed",
    "application/gzip",
    "application/x-gzip",
    "application/zstd",
    "application/x-tar",
    "application/x-bzip2",
    "application/x-xz",
    "application/vnd.ms-excel",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "application/vnd.oasis.opendocument.spreadsheet",
)
_PARTS = {"type": "array", "items": _FILE["schema"]}
_FORM = {
    "type": "object",
    "properties": {"log": _PARTS | {"minItems": 1}, "rewards": _PARTS},
    "required": ["log"],
}
BODIES = TABLES | dict.fromkeys(_ANY_FILE, _FILE) | {FORM: {"schema": _FORM}}


class Received(NamedTuple):
    """`size` is the most that the files can unpack to, and `name` is what to call them."""

    paths: list[Path]
    options: ReadOptions
    name: str | None
    size: int


def format_of(request: Request) -> Format | None:
    """Return the format that the request states, or None if the content must decide."""
    if (media_type := media_type_of(request)) not in BODIES:
        detail = f"Set `Content-Type` to one of {', '.join(Format)}, {_ANY_FILE[0]} or {FORM}."
        raise Unsupported("unsupported_media_type", detail)
    return Format(media_type) if media_type in TABLES else None


async def receive(
    request: Request, options: ReadOptions, file: str | None, scratch: Path
) -> Received:
    """Save the body in `scratch`, within the `max_bytes` of the options."""
    (folder := scratch / "received").mkdir()
    limit = options.max_bytes
    if media_type_of(request) == FORM:
        parts = await save_parts(request, folder, limit)
        stated = options.charset or parts.charset or None
        options = replace(options, rewards=tuple(parts.rewards), charset=stated)
        return Received(parts.log, options, file or _form_name(parts.log), limit)
    name = file.removesuffix(".gz") if file else ""
    path = await save_upload(request, folder, limit, name if is_plain_name(name) else "body")
    return Received([path], options, file, limit if is_packed(path) else path.stat().st_size)


def _form_name(tops: list[Path]) -> str:
    return tops[0].name if len(tops) == 1 else f"{tops[0].name} and {len(tops) - 1:,} more"
