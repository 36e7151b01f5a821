"""What the client raises."""

from collections.abc import Mapping, Sequence
from typing import Any

from ctpsrl_client.options import in_python


class CtpsrlError(Exception):
    """The base of the others."""


class RefusedError(CtpsrlError):
    """The service said no, and changed nothing. `body` is its whole answer."""

    def __init__(self, status: int, body: Mapping[str, Any]) -> None:
        super().__init__(status, body)
        self.status = status
        self.body = body
        self.code: str = body["code"]
        self.detail: str = body["detail"]

    def __str__(self) -> str:
        return in_python(self.detail)


class RejectedError(CtpsrlError):
    """Some items of a batch were `rejected`. The other `results` stand."""

    def __init__(self, results: Sequence[Mapping[str, Any]]) -> None:
        super().__init__(results)
        self.results = results
        self.rejected = [result for result in results if result["status"] == "rejected"]

    def __str__(self) -> str:
        first = in_python(self.rejected[0]["error"]["detail"])
        return f"{len(self.rejected)} of {len(self.results)} items were rejected. {first}"


class UnavailableError(CtpsrlError):
    """No answer came, retries included. The request may or may not have been carried out."""
