"""Validate the names that become part of a URL."""

import re

from ctpsrl_client.errors import RefusedError

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def checked(name: str) -> str:
    """Return a valid name unchanged. One with `/` or `..` in it would address another resource."""
    if not _NAME.fullmatch(name):
        detail = (
            f"{name!r} cannot be a name. Use up to 64 ASCII letters, digits, dots, dashes and "
            "underscores, beginning with a letter or digit."
        )
        raise RefusedError(422, {"code": "invalid_request", "detail": detail})
    return name
