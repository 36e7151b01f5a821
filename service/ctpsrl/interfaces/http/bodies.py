"""Request bodies, read no further than their limit. Uploads go to disk, never to memory."""

import asyncio
import gzip
import time
import zlib
from collections.abc import AsyncIterator, Sequence
from email.message import Message
from pathlib import Path

from starlette.requests import Request

from ctpsrl.domain.errors import Invalid, TooLarge, Unsupported
from ctpsrl.pacing import checkpoint
from ctpsrl.settings import Settings

_BLOCK_BYTES = 2**20
_SLOWEST_BYTES_A_SECOND = 1024
_KEYLESS_BYTES = 2**14


def media_type_of(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def charset_of(request: Request) -> str | None:
    message = Message()
    message["content-type"] = request.headers.get("content-type", "")
    return message.get_content_charset()


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The body is over the limit of {limit:,} bytes. Send it in several parts.")


def _cut_off() -> Invalid:
    detail = "The body stopped before its end, or came too slowly. Nothing was stored."
    return Invalid("body_cut_off", detail)


def _settings(request: Request) -> Settings:
    settings: Settings = request.app.state.service.settings
    return settings


async def _pieces(request: Request, limit: int, seconds: float) -> AsyncIterator[bytes]:
    """The sender may fall `seconds` behind the slowest rate, and saves up no more than that."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    size, left, has_more = 0, seconds, True
    while has_more:
        began = time.monotonic()
        try:
            async with asyncio.timeout(left):
                message = await request.receive()
        except TimeoutError:
            raise _cut_off() from None
        if message["type"] != "http.request":
            raise _cut_off()
        piece, has_more = message["body"], message["more_body"]
        if (size := size + len(piece)) > limit:
            raise _too_large(limit)
        earned = len(piece) / _SLOWEST_BYTES_A_SECOND
        left = min(left - (time.monotonic() - began) + earned, seconds)
        yield piece


async def read_small(request: Request, limit: int) -> bytes:
    if "ctpsrl.grant" not in request.scope:
        limit = min(limit, _KEYLESS_BYTES)
    if "ctpsrl.has_arrived" not in request.scope:
        pieces = _pieces(request, limit, _settings(request).request_timeout)
        return b"".join([piece async for piece in pieces])
    # As most do, it came whole with its head, so no clock is needed.
    body: bytes | None = (await request.receive()).get("body")
    if body is None:
        raise _cut_off()
    if len(body) > limit:
        raise _too_large(limit)
    return body


def content_encoding(request: Request, allowed: Sequence[str]) -> str:
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in allowed:
        detail = (
            f"Content-Encoding {encoding[:40]!r} is not read here. Leave the header out: "
            "a compressed file is told by its bytes."
        )
        raise Unsupported("unsupported_encoding", detail)
    return encoding


async def blocks_of(request: Request, limit: int) -> AsyncIterator[bytes]:
    """The body in blocks that are worth a trip to a thread."""
    block = bytearray()
    async for piece in _pieces(request, limit, _settings(request).transfer_timeout):
        block += piece
        if len(block) >= _BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    yield bytes(block)


async def save_upload(request: Request, folder: Path, limit: int, name: str = "body") -> Path:
    """The body as a file in `folder`, with its `Content-Encoding` undone."""
    is_gzip = content_encoding(request, allowed=("identity", "gzip")) == "gzip"
    path = folder / ("encoded" if is_gzip else name)
    with path.open("wb") as file:
        async for block in blocks_of(request, limit):
            await asyncio.to_thread(file.write, block)
    if not is_gzip:
        return path
    return (await asyncio.to_thread(gunzip, path, limit)).replace(folder / name)


def gunzip(packed: Path, limit: int) -> Path:
    path = packed.with_name(f"{packed.name}-plain")
    try:
        with gzip.open(packed) as source, path.open("wb") as target:
            while block := source.read(_BLOCK_BYTES):
                checkpoint()
                if source.tell() > limit:
                    raise _too_large(limit)
                target.write(block)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        detail = "The body is not whole gzip data. Send it again, or without Content-Encoding."
        raise Invalid("invalid_gzip", detail) from None
    packed.unlink()
    return path
