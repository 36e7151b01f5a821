"""The exceptions that the client raises."""

from collections.abc import Mapping, Sequence
from typing import Any

from ctpsrl_client.messages import render


class CtpsrlError(Exception):
    """The base class of all the client's errors."""


class RefusedError(CtpsrlError):
    """The request was refused, and nothing changed.

    `status` is the HTTP status, `code` is stable for programs to test, and `body` is the whole
    response. `detail` names options as HTTP spells them, and `str(error)` as Python does.
    """

    def __init__(self, status: int, body: Mapping[str, Any]) -> None:
        super().__init__(status, body)
        self.status = status
        self.body = body
        self.code: str = body["code"]
        self.detail: str = body["detail"]

    def __str__(self) -> str:
        return render(self.detail, "python")


class RejectedError(CtpsrlError):
    """Some items of a batch were `rejected`. The rest of `results` took effect."""

    def __init__(self, results: Sequence[Mapping[str, Any]]) -> None:
        super().__init__(results)
        self.results = results
        self.rejected = [result for result in results if result["status"] == "rejected"]

    def __str__(self) -> str:
        first = render(self.rejected[0]["error"]["detail"], "python")
        return f"{len(self.rejected)} of {len(self.results)} items were rejected. {first}"


class UnavailableError(CtpsrlError):
    """No response came, even after retries. The request may or may not have taken effect."""
