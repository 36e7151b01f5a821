"""Sessions of the dashboard, which a browser holds in place of a key.

A token is a key's id and a random secret. The database has only a hash of the token together with
the key's hash. So nothing stored can sign in, and a session ends when `CTPSRL_ADMIN_KEY` changes.
"""

import asyncio
import hashlib
import re
import secrets

from ctpsrl.app.keys import Grant
from ctpsrl.app.service import Service
from ctpsrl.domain.errors import Unauthenticated
from ctpsrl.storage.sql import sessions as session_store

_MOST_FOR_A_KEY = 1000
# The key id that stands for CTPSRL_ADMIN_KEY, which has no row in the database.
_NO_ID = 0
_TOKEN = re.compile(r"([0-9]{1,15})\.[\w-]{43}", re.ASCII)


async def _find(service: Service, token: str) -> tuple[str, Grant] | None:
    """Return the session digest and the grant for a token, if its key is still valid."""
    parsed = _TOKEN.fullmatch(token)
    key = await service.keyring.find(int(parsed[1]) or None) if parsed else None
    if key is None:
        return None
    key_digest, grant = key
    return hashlib.sha256(f"{key_digest}{token}".encode()).hexdigest(), grant


def _session_ended_error() -> Unauthenticated:
    return Unauthenticated("session_ended", "Your session has ended. Sign in again.")


async def begin(service: Service, grant: Grant) -> str:
    key_id, seconds = grant.key_id or _NO_ID, service.settings.session_seconds
    token = f"{key_id}.{secrets.token_urlsafe(32)}"
    if (found := await _find(service, token)) is None:
        raise _session_ended_error()
    await asyncio.to_thread(
        service.database.write,
        lambda c: session_store.create(c, found[0], key_id, seconds, _MOST_FOR_A_KEY),
    )
    return token


async def identify(service: Service, token: str) -> Grant:
    """Return a session's grant. It is never cached, so a session ends on all replicas at once."""

    def is_open(digest: str) -> bool:
        with service.database.read() as connection:
            return session_store.is_open(connection, digest)

    found = await _find(service, token)
    if found is None or not await asyncio.to_thread(is_open, found[0]):
        raise _session_ended_error()
    return found[1]


async def end(service: Service, token: str) -> None:
    if found := await _find(service, token):
        await asyncio.to_thread(service.database.write, lambda c: session_store.delete(c, found[0]))
