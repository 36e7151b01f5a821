"""The errors that refuse a request. Each has a stable `code`, a `detail` and an HTTP `status`.

`detail` gives the cause and the remedy. It is a `ctpsrl_client.messages.Message` if it names an
option or an operation.
"""

from typing import Any

from ctpsrl_client.messages import with_code


class Refusal(Exception):
    """A request that was not carried out. `extra` holds further facts, as JSON values."""

    status = 400

    def __init__(self, code: str, detail: str, **extra: Any) -> None:
        self.code = code
        self.detail = with_code(detail, code)
        super().__init__(self.detail)
        self.extra = extra

    def __reduce__(self) -> tuple[Any, ...]:
        # By default an exception is rebuilt by calling its class with `args`, which omit the code.
        return _restored, (type(self), self.args), vars(self)


def _restored(kind: type[Refusal], args: tuple[object, ...]) -> Refusal:
    return kind.__new__(kind, *args)


class Invalid(Refusal):
    """The input is wrong or ambiguous."""

    status = 422


class OverLimit(Invalid):
    """The input asks for more than a stated limit allows."""

    def __init__(self, detail: str) -> None:
        super().__init__("limit_exceeded", detail)


class TooLarge(Refusal):
    """The body has more bytes than a stated limit allows."""

    status = 413

    def __init__(self, detail: str) -> None:
        super().__init__("body_too_large", detail)


class Unsupported(Refusal):
    """The body is in a format that is not supported."""

    status = 415


class NotAcceptable(Refusal):
    """The response cannot be given in any format that the caller accepts."""

    status = 406


class NotFound(Refusal):
    """What the request names does not exist."""

    status = 404


class Conflict(Refusal):
    """The request contradicts what is stored."""

    status = 409


class Unauthenticated(Refusal):
    """The caller sent no valid key."""

    status = 401


class Forbidden(Refusal):
    """The caller may not do this."""

    status = 403


class Unavailable(Refusal):
    """The same request may succeed later."""

    status = 503
