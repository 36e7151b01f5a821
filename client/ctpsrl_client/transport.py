"""The interface between `Problem`, `Agent` and `Episode` and whatever carries out their calls.

`HttpTransport` sends calls to a service. The full package adds a transport that runs the service's
use cases in the caller's own process. An operation is named by its `operationId` in the HTTP API.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ctpsrl_client import types
from ctpsrl_client.assignments import AssignmentSummary
from ctpsrl_client.flows import Flow
from ctpsrl_client.sources import StagedLog

Fields = Mapping[str, Any]


class Target(NamedTuple):
    """What an operation applies to. `item` is a dataset, a policy or an upload's number."""

    problem: str = ""
    agent: str = ""
    item: str = ""


@dataclass(frozen=True)
class Upload:
    """A log that is ready in files, with the query parameters that say how to read it."""

    log: StagedLog
    query: Fields
    idempotency_key: str | None
    media_type: str | None
    on_progress: Callable[[int], object] | None


class Transport(Protocol):
    """Carries out operations, and raises `RefusedError` if one is refused."""

    def call(
        self, operation: str, target: Target, body: object = None, query: Fields | None = None
    ) -> Flow[Any]:
        """Return the operation's result as JSON values, with the items of all its pages."""

    def download(
        self, operation: str, target: Target, query: Fields, file: Path, media_type: str
    ) -> Flow[Path]:
        """Replace `file`, whole or not at all, with the file that the operation makes."""

    def upload(self, target: Target, upload: Upload) -> Flow[types.Receipt]:
        """Store a log."""

    def assign(
        self, target: Target, cases: StagedLog, query: Fields, file: Path, media_type: str
    ) -> Flow[AssignmentSummary]:
        """Replace `file`, whole or not at all, with a stored policy's actions for the cases."""

    def assign_table(
        self, target: Target, table: Any, query: Fields
    ) -> Flow[tuple[Any, AssignmentSummary]]:
        """Return an Arrow table of the actions and values, for an Arrow table of cases."""

    def decide(self, target: Target, request: Fields) -> Flow[types.Decision]:
        """Make one decision. This method and the next two take the user's unconverted values."""

    def decide_batch(self, target: Target, requests: Sequence[Fields]) -> Flow[list[Any]]:
        """Return each request's result, with its `status`."""

    def record(self, target: Target, transitions: Sequence[Fields], /) -> Flow[list[Any]]:
        """Return each transition's result, with its `status`."""

    def new_episode_id(self) -> str:
        """Return an id that no other episode has."""

    def shows_warnings(self) -> bool:
        """Return whether a receipt's warnings are also issued as Python warnings."""
