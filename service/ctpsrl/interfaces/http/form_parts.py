"""Save a log that is sent as `multipart/form-data`, part by part as it arrives.

Starlette's own form parser is not used, because it keeps parts that have no file name in memory.
"""

import asyncio
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import Request

from ctpsrl.domain import limits
from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import UNPRINTABLE
from ctpsrl.ingest.formats.file_list import count_files
from ctpsrl.ingest.validation_errors import shown
from ctpsrl.interfaces.http.bodies import blocks_of, content_encoding

FORM = "multipart/form-data"

_NAME_BYTES = 255
_PATH_DEPTH = 16


@dataclass
class SavedParts:
    """The top-level files and folders of each log, and the charset that the log's parts state."""

    log: list[Path] = field(default_factory=list)
    rewards: list[Path] = field(default_factory=list)
    charset: str | None = None


async def save_parts(request: Request, folder: Path, limit: int) -> SavedParts:
    content_encoding(request, allowed=("identity",))
    boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary")
    if not boundary:
        raise _malformed("`Content-Type` states no boundary")
    with closing(_PartWriter(folder)) as writer:
        try:
            parser = writer.parser(boundary)
            async for block in blocks_of(request, limit):
                await asyncio.to_thread(parser.write, block)
        except FormParserError as fault:
            raise _malformed(str(fault)) from None
    if not writer.has_ended:
        raise _malformed("it stops before its last boundary")
    if not writer.saved.log:
        raise _malformed("it has no part named `log`")
    return writer.saved


def _malformed(why: str) -> Invalid:
    return Invalid("invalid_form", f"The form cannot be read: {why}. Nothing was stored.")


def is_plain_name(name: str) -> bool:
    """Return whether `name` is a single file name, and not a path, on every system."""
    return (
        bool(name.strip(". "))
        and len(name.encode(errors="replace")) <= _NAME_BYTES
        and not UNPRINTABLE.search(name)
        and not {"/", "\\"} & set(name)
        and name[1:2] != ":"
    )


def _split_path(name: str) -> list[str]:
    """Split a part's file name into folders and a name, refusing any that could escape."""
    names = [each for each in name.replace("\\", "/").split("/") if each != "."]
    too_long = len(names) > _PATH_DEPTH or len(name.encode()) > limits.PATH_LENGTH
    if too_long or not names or not all(map(is_plain_name, names)):
        raise Invalid(
            "invalid_file_name",
            f"{shown(name)} cannot name a part. Give a name or a relative path, without `..`, "
            f"of at most {_PATH_DEPTH} folders and {limits.PATH_LENGTH:,} bytes.",
        )
    return names


class _PartWriter:
    def __init__(self, folder: Path) -> None:
        self.saved = SavedParts()
        self.has_ended = False
        self._folder = folder
        self._paths: set[Path] = set()
        self._headers: dict[bytes, bytes] = {}
        self._header_name, self._header_value = bytearray(), bytearray()
        self._file: BinaryIO | None = None

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, a, b: self._header_name.extend(data[a:b]),
                "on_header_value": lambda data, a, b: self._header_value.extend(data[a:b]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._open,
                "on_part_data": self._write,
                "on_part_end": self.close,
                "on_end": self._end,
            },
        )

    def _end_header(self) -> None:
        self._headers[bytes(self._header_name).lower()] = bytes(self._header_value)
        self._header_name.clear()
        self._header_value.clear()

    def _parameter(self, header: bytes, name: bytes) -> str:
        parameters = parse_options_header(self._headers.get(header))[1]
        return parameters.get(name, b"").decode(errors="replace")

    def _open(self) -> None:
        part = self._parameter(b"content-disposition", b"name")
        if part not in ("log", "rewards"):
            raise _malformed(
                f"it has a part named {shown(part)}. Files go in `log` and `rewards`, "
                "and options in the query"
            )
        name = self._parameter(b"content-disposition", b"filename") or f"{part}-{len(self._paths)}"
        if part == "log":
            self.saved.charset = self.saved.charset or self._parameter(b"content-type", b"charset")
        names = _split_path(name)
        if (top := self._folder / part / names[0]) not in self._paths:
            (self.saved.log if part == "log" else self.saved.rewards).append(top)
        self._paths.update(top.joinpath(*names[1:end]) for end in range(1, len(names) + 1))
        count_files(len(self._paths))
        path = top.joinpath(*names[1:])
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("xb")
        except (FileExistsError, NotADirectoryError):
            detail = f"Two parts are named {shown(name)}. Give each a name or a folder of its own."
            raise Invalid("invalid_file_name", detail) from None
        self._headers.clear()

    def _write(self, data: bytes, start: int, end: int) -> None:
        assert self._file
        self._file.write(data[start:end])

    def _end(self) -> None:
        self.has_ended = True

    def close(self) -> None:
        if self._file:
            self._file.close()
