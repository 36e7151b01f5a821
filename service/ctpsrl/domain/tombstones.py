"""Salted hashes of what was erased, by which it is recognised if it is sent again."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ctpsrl_client.identity import identity

UNIT = "unit"
"""The scope of a customer's id. It also covers an episode with that id that has no unit."""
EPISODE = "episode"
CATEGORY = "category"
CLUSTER = "cluster"
"""The scope of the short hash that a log stores if a customer's id is its cluster."""


def scope_of_agent(agent_salt: str) -> str:
    """Return the scope of one agent's episode ids, which may mean other episodes elsewhere."""
    return f"agent {agent_salt}"


def new_salt() -> str:
    return secrets.token_hex(16)


def digest_of(salt: str, scope: str, text: str) -> int:
    """Hash the canonical form of an id to 63 bits."""
    message = f"{salt}\0{scope}\0{identity(text)}".encode()
    return int.from_bytes(hashlib.blake2b(message, digest_size=8).digest()) >> 1


class Tombstone(NamedTuple):
    """`hint` is a short hash that is fast to compute, or None if only live requests are checked."""

    digest: int
    hint: int | None = None


@dataclass(frozen=True)
class Tombstones:
    """Some of a problem's tombstones. Those that are added later are numbered above `last`."""

    salt: str = ""
    items: Sequence[Tombstone] = ()
    last: int = 0

    def __bool__(self) -> bool:
        return bool(self.items)

    @cached_property
    def _digests(self) -> set[int]:
        return {each.digest for each in self.items}

    def covers(self, scope: str, text: str) -> bool:
        return digest_of(self.salt, scope, text) in self._digests
