"""Create API keys, and determine what the holder of a key may do."""

import hashlib
import secrets
import time
from dataclasses import dataclass
from enum import StrEnum

from ctpsrl.app.runtime.shared_call import SharedCall
from ctpsrl.domain.errors import Forbidden, NotFound, Unauthenticated, Unavailable
from ctpsrl.storage.sql import keys as key_store
from ctpsrl.storage.sql.database import Database
from ctpsrl.storage.sql.keys import KeyRow

# The longest time for which a revoked key keeps working.
_FRESH_SECONDS = 1.0
# Every unknown key causes the keys to be read again, so this pause limits the load.
_LEAST_PAUSE_SECONDS = 0.02


class Role(StrEnum):
    """A key's role. Each role has all the rights of the ones before it."""

    READ = "read"
    SERVE = "serve"
    ADMIN = "admin"


_RANKS = {role: rank for rank, role in enumerate(Role)}


@dataclass(frozen=True)
class Grant:
    """A caller's rights: a `role` on one `problem`, or on all problems if that is None."""

    role: Role
    problem: str | None = None
    key_id: int | None = None

    def allows(self, role: Role) -> bool:
        return _RANKS[self.role] >= _RANKS[role]

    def require(self, role: Role, problem: str | None) -> None:
        """Raise `Forbidden` unless the caller has this role on `problem`. None means all."""
        if not self.allows(role):
            detail = f"This needs a key with the role `{role}`; yours has `{self.role}`."
            raise Forbidden("role_too_low", detail)
        if self.problem not in (None, problem):
            detail = (
                f"Your key is only for the problem {self.problem!r}. Use a key that covers this."
            )
            raise Forbidden("key_for_other_problem", detail)


_UNRESTRICTED = Grant(Role.ADMIN)


def _digest(secret: str) -> str:
    # A key is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="surrogateescape")).hexdigest()


def create_key(
    database: Database, role: Role, problem: str | None, label: str
) -> tuple[KeyRow, str]:
    """Create a key, and return it with its secret, which cannot be retrieved later."""
    secret = f"ctpsrl_{secrets.token_urlsafe(32)}"
    row = database.write(lambda c: key_store.create(c, _digest(secret), role.value, problem, label))
    return row, secret


def list_keys(database: Database) -> list[KeyRow]:
    with database.read() as connection:
        return key_store.listed(connection)


def revoke_key(database: Database, key_id: int) -> None:
    if not database.write(lambda connection: key_store.revoke(connection, key_id)):
        raise NotFound("key_not_found", f"There is no key {key_id}. `ctpsrl keys list` shows them.")


class Keyring:
    """The keys, as read from the database within the last second."""

    def __init__(self, database: Database, admin_key: str | None) -> None:
        self._database = database
        self._fixed = {} if admin_key is None else {_digest(admin_key): _UNRESTRICTED}
        self._reading = SharedCall(self._read, _LEAST_PAUSE_SECONDS)
        self._reading.call()

    def _read(self) -> None:
        rows = list_keys(self._database)
        self._grants = self._fixed | {
            row.digest: Grant(Role(row.role), row.problem, row.id)
            for row in rows
            if row.revoked_at is None
        }
        self._by_id = {grant.key_id: (digest, grant) for digest, grant in self._grants.items()}
        # Revoked keys count, so that revoking the last key does not turn authentication off.
        self.in_use = bool(rows or self._fixed)

    async def _read_since(self, moment: float) -> None:
        await self._reading.since(moment)

    async def refresh(self) -> None:
        now = time.monotonic()
        if now - self._reading.succeeded_at > _FRESH_SECONDS / 2:
            # Start reading before the keys expire, so that steady traffic never has to wait.
            self._reading.begin()
            await self._read_since(now - _FRESH_SECONDS)

    async def find(self, key_id: int | None) -> tuple[str, Grant] | None:
        """Return a valid key's digest and grant, or None. The id of `CTPSRL_ADMIN_KEY` is None."""
        await self.refresh()
        if key_id not in self._by_id:
            await self._read_since(time.monotonic())
        return self._by_id.get(key_id)

    async def identify(self, secret: str | None, *, despite_outage: bool = False) -> Grant:
        """Return the rights that a secret gives, or raise `Unauthenticated`.

        With `despite_outage`, the last known keys are used while the database is unavailable.
        """
        try:
            await self.refresh()
        except Unavailable:
            if not despite_outage:
                raise
        if not self.in_use:
            return _UNRESTRICTED
        if not secret:
            raise Unauthenticated("key_required", "Send a key as `Authorization: Bearer KEY`.")
        if (digest := _digest(secret)) not in self._grants:
            # The key may have been created a moment ago.
            await self._read_since(time.monotonic())
        if digest not in self._grants:
            detail = "The key is unknown or revoked. `ctpsrl keys create` makes a new one."
            raise Unauthenticated("key_invalid", detail)
        return self._grants[digest]
