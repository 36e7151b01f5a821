"""The client's transport that calls the use cases directly, with no server and no serialisation."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from email.message import Message
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import pyarrow as pa

from ctpsrl.agent.decision_requests import new_episode_id
from ctpsrl.agent.results import decision_results, transition_results
from ctpsrl.app.agents import decisions, lifecycle, transitions
from ctpsrl.app.catalog import uploads
from ctpsrl.app.context import Context
from ctpsrl.app.targeting import assignments
from ctpsrl.domain.errors import Refusal
from ctpsrl.domain.fields import UploadKey
from ctpsrl.domain.live_requests import DecisionIn, TransitionIn
from ctpsrl.domain.queries import AssignmentQuery, UploadQuery
from ctpsrl.domain.serialization import as_json
from ctpsrl.ingest import Format, ReadOptions
from ctpsrl.interfaces.python.operations import DOWNLOADS, OPERATIONS, Call
from ctpsrl.interfaces.python.validation import live_validator, refused, validated
from ctpsrl.storage.records import AgentRow
from ctpsrl_client import types, values
from ctpsrl_client.assignments import AssignmentSummary
from ctpsrl_client.flows import Flow
from ctpsrl_client.sources import StagedLog
from ctpsrl_client.transport import Fields, Target, Transport, Upload
from ctpsrl_client.upload_request import key_for_events

_FORMAT_OF_KIND = {"table": Format.PARQUET, "lines": Format.JSON}
_validate_decisions = live_validator(DecisionIn)
_validate_transitions = live_validator(TransitionIn)


def options_for(log: StagedLog, query: UploadQuery, media_type: str | None = None) -> ReadOptions:
    """Return how to read a staged log."""
    header = Message()
    header["Content-Type"] = media_type or "application/octet-stream"
    stated = next((each for each in Format if each == header.get_content_type()), None)
    format = _FORMAT_OF_KIND.get(log.kind, stated)
    options = uploads.read_options(query, format, header.get_content_charset())
    return replace(options, rewards=log.rewards)


def _converted(items: Sequence[Any]) -> list[Any]:
    return [values.live_fields(item) if isinstance(item, Mapping) else item for item in items]


@contextmanager
def _refusing() -> Iterator[None]:
    """Raise refusals as the client does."""
    try:
        yield
    except Refusal as refusal:
        raise refused(refusal) from None


class InProcessTransport(Transport):
    """A transport that calls the use cases directly.

    `yield from ()` makes each method a flow, as `Transport` requires, although none ever waits.

    Calls take turns under `lock`, as a service's batcher makes them do, except that a log is read
    without it. Live requests are validated as given, and converted only if that fails, because
    converting NumPy's and pandas' values takes longer than a decision.
    """

    def __init__(
        self, context: Context, lock: AbstractContextManager[object], *, warns: bool = True
    ) -> None:
        self.context, self._lock, self._warns = context, lock, warns
        # The agents to delete before the next call. A finaliser may run during a call, so it only
        # adds to this list.
        self.abandoned: list[AgentRow] = []

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold the lock, and raise refusals as the client does."""
        with _refusing(), self._lock:
            while self.abandoned:
                self._delete_unless_gone(self.abandoned.pop())
            yield

    def _delete_unless_gone(self, agent: AgentRow) -> None:
        with self.context.storage.read() as tx:
            found = tx.agents.find(agent.problem_name, agent.name)
        if found and found.id == agent.id:
            lifecycle.delete_agent(self.context, agent.problem_name, agent.name)

    def call(
        self, operation: str, target: Target, body: object = None, query: Fields | None = None
    ) -> Flow[Any]:
        yield from ()
        with self.turn():
            result = as_json(OPERATIONS[operation](Call(self.context, target, body, query or {})))
        if result:
            result.pop("next", None)
        return result

    def download(
        self, operation: str, target: Target, query: Fields, file: Path, media_type: str
    ) -> Flow[Path]:
        yield from ()
        call = Call(self.context, target, None, query)
        with self.turn(), TemporaryDirectory(prefix=".ctpsrl-", dir=file.parent) as folder:
            DOWNLOADS[operation](call, media_type, Path(folder)).replace(file)
        return file

    def upload(self, target: Target, upload: Upload) -> Flow[types.Receipt]:
        yield from ()
        log, key = upload.log, upload.idempotency_key
        with _refusing():
            query = validated(UploadQuery, upload.query)
            key = validated(UploadKey, key) if key else key_for_events(log, upload.media_type)
            options = options_for(log, query, upload.media_type)
            run = partial(uploads.ingest, file=query.file, dry_run=query.dry_run)
            with TemporaryDirectory(prefix="ctpsrl-") as scratch:
                result = run(self.context, target.problem, log.paths, options, key, Path(scratch))
        return cast(types.Receipt, as_json(result))

    def assign(
        self, target: Target, cases: StagedLog, query: Fields, file: Path, media_type: str
    ) -> Flow[AssignmentSummary]:
        yield from ()
        # A file can be moved into place, all at once, only within one file system.
        with _refusing(), TemporaryDirectory(prefix=".ctpsrl-", dir=file.parent) as folder:
            checked = validated(AssignmentQuery, query)
            options = assignments.read_options(checked, _FORMAT_OF_KIND.get(cases.kind))
            path, summary = assignments.assign_file(
                *(self.context, target.problem, target.item, cases.paths),
                replace(options, max_bytes=sys.maxsize),
                Format(media_type),
                Path(folder),
                keeps_columns=checked.keep_columns,
            )
            path.replace(file)
        return cast(AssignmentSummary, as_json(summary))

    def assign_table(
        self, target: Target, table: pa.Table, query: Fields
    ) -> Flow[tuple[pa.Table, AssignmentSummary]]:
        yield from ()
        with _refusing():
            options = assignments.read_options(validated(AssignmentQuery, query))
            arguments = self.context, target.problem, target.item, table, options
            assigned, summary = assignments.assign_table(*arguments)
        return assigned, cast(AssignmentSummary, as_json(summary))

    def decide(self, target: Target, request: Fields) -> Flow[types.Decision]:
        yield from ()
        try:
            try:
                checked = _validate_decisions([request])
            except ValueError:
                checked = [validated(DecisionIn, values.live_fields(request))]
            with self._lock:
                [result] = decisions.decide(self.context, target.problem, target.agent, checked)
        except Refusal as refusal:
            result = refusal
        if isinstance(result, Refusal):
            raise refused(result)
        return result.__dict__  # type: ignore[return-value]

    def decide_batch(self, target: Target, requests: Sequence[Fields]) -> Flow[list[Any]]:
        yield from ()
        with self.turn():
            try:
                checked = _validate_decisions(requests)
            except ValueError:
                checked = validated(list[DecisionIn], _converted(requests))
            results = decisions.decide(self.context, target.problem, target.agent, checked)
        return decision_results(checked, results)

    def record(self, target: Target, items: Sequence[Fields], /) -> Flow[list[Any]]:
        yield from ()
        for item in items:
            # Convert a float32 first. It would pass validation, but 0.1 would become 0.10000000149.
            if type(item) is dict and (
                not isinstance(item.get("reward"), (float, int)) or "metrics" in item
            ):
                items = _converted(items)
                break
        try:
            try:
                checked = _validate_transitions(items)
            except ValueError:
                checked = validated(list[TransitionIn], _converted(items))
            with self._lock:
                results = transitions.record(self.context, target.problem, target.agent, checked)
        except Refusal as refusal:
            raise refused(refusal) from None
        return transition_results(checked, results)

    def new_episode_id(self) -> str:
        return new_episode_id()

    def shows_warnings(self) -> bool:
        return self._warns
