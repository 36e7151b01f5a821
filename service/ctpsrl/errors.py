"""Refusals. Each has a stable `code` and a `detail` that names the cause and the remedy."""

from typing import Any


class Refusal(Exception):
    """A request that was not carried out. `extra` holds further facts, as JSON values."""

    def __init__(self, code: str, detail: str, **extra: Any) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.extra = extra


class Invalid(Refusal):
    """The input is wrong or ambiguous."""


class OverLimit(Invalid):
    """The input asks for more than a stated limit allows."""

    def __init__(self, detail: str) -> None:
        super().__init__("limit_exceeded", detail)


class TooLarge(Refusal):
    """The body has more bytes than a stated limit allows."""

    def __init__(self, detail: str) -> None:
        super().__init__("body_too_large", detail)


class Unsupported(Refusal):
    """The body comes in a form that is not read."""


class NotAcceptable(Refusal):
    """The answer cannot be given in any form that the caller accepts."""


class NotFound(Refusal):
    """What the request names does not exist."""


class Conflict(Refusal):
    """The request contradicts what is stored."""


class Unauthenticated(Refusal):
    """The caller showed no valid key."""


class Forbidden(Refusal):
    """The caller may not do this."""


class Unavailable(Refusal):
    """The same request may succeed later."""
