"""Read request bodies within limits of size and time. Uploads go to disk, never to memory."""

import asyncio
import gzip
import time
import zlib
from collections.abc import AsyncIterator, Sequence
from email.message import Message
from pathlib import Path

from starlette.requests import Request

from ctpsrl.app.runtime.jobs import current_job
from ctpsrl.domain.errors import Invalid, TooLarge, Unsupported
from ctpsrl.settings import Settings

_BLOCK_BYTES = 2**20
_MIN_BYTES_PER_SECOND = 1024
_UNAUTHENTICATED_BYTES = 2**14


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
    """Yield the body as it arrives, until the sender falls `seconds` behind the minimum rate."""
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
        # The allowance is capped, so that a fast start does not permit a longer stall later.
        earned = len(piece) / _MIN_BYTES_PER_SECOND
        left = min(left - (time.monotonic() - began) + earned, seconds)
        yield piece


async def read_small(request: Request, limit: int) -> bytes:
    """Read a body into memory. A caller who has shown no key may send only a short one."""
    if "ctpsrl.grant" not in request.scope:
        limit = min(limit, _UNAUTHENTICATED_BYTES)
    if "ctpsrl.has_arrived" not in request.scope:
        pieces = _pieces(request, limit, _settings(request).request_timeout)
        return b"".join([piece async for piece in pieces])
    # Most bodies arrive together with their headers, and then need no timer.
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
            f"Content-Encoding {encoding[:40]!r} is not supported here. Leave the header out, "
            "since a compressed file is recognised by its contents."
        )
        raise Unsupported("unsupported_encoding", detail)
    return encoding


async def blocks_of(request: Request, limit: int) -> AsyncIterator[bytes]:
    """Yield the body in blocks that are large enough to be worth handing to a thread."""
    block = bytearray()
    async for piece in _pieces(request, limit, _settings(request).transfer_timeout):
        block += piece
        if len(block) >= _BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    yield bytes(block)


async def save_upload(request: Request, folder: Path, limit: int, name: str = "body") -> Path:
    """Save the body as a file in `folder`, with its `Content-Encoding` undone."""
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
                current_job.get().require_wanted()
                if source.tell() > limit:
                    raise _too_large(limit)
                target.write(block)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        detail = "The body is not valid gzip data. Send it again, or without Content-Encoding."
        raise Invalid("invalid_gzip", detail) from None
    packed.unlink()
    return path
