"""Request bodies, read no further than their limit. Uploads go to disk, never to memory."""

import asyncio
import gzip
import zlib
from collections.abc import AsyncIterator, Sequence
from email.message import Message
from pathlib import Path

from starlette.requests import ClientDisconnect, Request

from ctpsrl.errors import Invalid, TooLarge, Unsupported

_BLOCK_BYTES = 2**20
_SILENCE_SECONDS = 60


def media_type_of(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def charset_of(request: Request) -> str | None:
    message = Message()
    message["content-type"] = request.headers.get("content-type", "")
    return message.get_content_charset()


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The body is over the limit of {limit:,} bytes. Send it in several parts.")


def _cut_off() -> Invalid:
    return Invalid("body_cut_off", "The body stopped before its end. Nothing was stored.")


async def _pieces(request: Request, limit: int) -> AsyncIterator[bytes]:
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    size = 0
    try:
        async for piece in request.stream():
            if (size := size + len(piece)) > limit:
                raise _too_large(limit)
            yield piece
    except ClientDisconnect:
        raise _cut_off() from None


async def read_small(request: Request, limit: int) -> bytes:
    return b"".join([piece async for piece in _pieces(request, limit)])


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
    """The body in blocks that are worth a trip to a thread. A silent sender is cut off."""
    pieces, block = _pieces(request, limit), bytearray()
    while True:
        try:
            async with asyncio.timeout(_SILENCE_SECONDS):
                piece = await anext(pieces, None)
        except TimeoutError:
            raise _cut_off() from None
        if piece is None:
            break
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
                if source.tell() > limit:
                    raise _too_large(limit)
                target.write(block)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        detail = "The body is not whole gzip data. Send it again, or without Content-Encoding."
        raise Invalid("invalid_gzip", detail) from None
    packed.unlink()
    return path
