"""A problem: its declaration, its logs, and what they tell."""

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import EllipsisType
from typing import Any, Literal, Unpack, cast

from ctpsrl_client import types, values
from ctpsrl_client.agents import Agent
from ctpsrl_client.answers import Answer, Comparison, Report
from ctpsrl_client.cases import cases_of
from ctpsrl_client.drivers import Handle, Mode, call
from ctpsrl_client.errors import RefusedError
from ctpsrl_client.files import FileName, download
from ctpsrl_client.flows import JSON, Flow, Request, Work, encode, given
from ctpsrl_client.names import checked
from ctpsrl_client.options import LogOptions, in_python
from ctpsrl_client.sources import Logs, Table, is_spark, stage
from ctpsrl_client.types import Label
from ctpsrl_client.uploading import require_room, upload_request
from ctpsrl_client.values import declared, number

Names = str | Sequence[str] | None


def selection(
    datasets: Names, confidence: float | None, gamma: float | None = None
) -> dict[str, Any]:
    if datasets is not None and not datasets:
        raise ValueError("`datasets` is empty. Name at least one, or pass None for all.")
    return given(dataset=datasets, confidence=confidence, gamma=values.finite(gamma))


def dataset_fields(confounded: bool | None, gamma: float | EllipsisType | None) -> dict[str, Any]:
    return given(confounded=confounded) | ({} if gamma is ... else {"gamma": values.finite(gamma)})


class Problem(Handle[Mode]):
    def agent(self, name: str) -> Agent[Mode]:
        return Agent(self._driver, self._caller, f"{self._path}/agents/{checked(name)}")

    @call
    def put(self, **declaration: Unpack[types.Declaration]) -> Flow[types.ProblemInfo]:
        """Declares the problem, appends the labels that it lacks, or widens its range."""
        return self._caller.ask("PUT", self._path, declared(declaration))

    @call
    def get(self) -> Flow[types.ProblemInfo]:
        return self._caller.ask("GET", self._path)

    @call
    def delete(self) -> Flow[None]:
        return self._caller.delete(self._path)

    @call
    def upload(
        self,
        logs: Logs,
        *,
        dataset: str | None = None,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        last_row: Literal["terminated"] | None = None,
        empty_labels: Literal["refuse", "skip"] | None = None,
        rewards: Logs | None = None,
        missing_reward: float | None = None,
        sheet: str | None = None,
        header_line: int | None = None,
        charset: str | None = None,
        file: str | None = None,
        dry_run: bool = False,
        idempotency_key: str | None = None,
        media_type: str | None = None,
        on_progress: Callable[[int], object] | None = None,
    ) -> Flow[types.Receipt]:
        """Stores one log, whole or not at all: a file, a folder, several of them, lines given as
        mappings, or a table of pandas, Polars, Arrow or Spark.

        `columns` names the column, or the columns to join, for a field. `rewards` is a second log
        that holds the rewards by episode. `file` is the name to list the upload under. A `dry_run`
        stores nothing. A file's format comes from its name or its bytes unless `media_type` says
        it. `on_progress` gets the files' bytes sent so far.
        """
        options = LogOptions(
            dataset,
            columns or {},
            last_row,
            empty_labels,
            number(missing_reward),
            sheet,
            header_line,
            charset,
        )
        problem = (yield from self._caller.ask("GET", self._path)) if is_spark(logs) else None
        with TemporaryDirectory(prefix="ctpsrl-upload-") as scratch:
            log = yield Work(
                partial(stage, logs, options, Path(scratch), rewards=rewards, problem=problem)
            )
            request = yield Work(
                partial(upload_request, self._path, log, media_type, idempotency_key, file, dry_run)
            )
            yield from require_room(self._caller, self._path, request)
            receipt: types.Receipt = yield from self._caller.document(
                replace(request, on_progress=on_progress)
            )
        # A notebook shows only a cell's last value. A program's output stays its own.
        if "ipykernel" in sys.modules and not dry_run:
            for warning in receipt["warnings"]:
                warnings.warn(in_python(warning), stacklevel=4)
        return receipt

    @call
    def export_logs(self, file: FileName, *, datasets: Names = None) -> Flow[Path]:
        """Saves the stored lines, in the format that the file's name ends in."""
        return download(self._caller, f"{self._path}/logs", selection(datasets, None), file)

    @call
    def uploads(self, *, dataset: str | None = None) -> Flow[list[types.Upload]]:
        return self._caller.items(f"{self._path}/uploads", dataset=dataset)

    @call
    def withdraw(self, upload: int) -> Flow[None]:
        return self._caller.delete(f"{self._path}/uploads/{upload:d}")

    @call
    def erase(
        self, *, units: Label | Sequence[Label] = (), episodes: Label | Sequence[Label] = ()
    ) -> Flow[types.Erased]:
        """Removes these customers' or episodes' ids and features from all trails and logs."""
        body = encode(values.erasure(units, episodes))
        return self._caller.document(
            Request("POST", f"{self._path}/erasures", {}, JSON, body, is_slow=True)
        )

    @call
    def datasets(self) -> Flow[list[types.Dataset]]:
        return self._caller.items(f"{self._path}/datasets")

    @call
    def put_dataset(
        self, name: str, *, confounded: bool | None = None, gamma: float | EllipsisType | None = ...
    ) -> Flow[types.Dataset]:
        """`gamma` limits the dataset's hidden bias, and None lifts the limit."""
        path = f"{self._path}/datasets/{checked(name)}"
        return self._caller.ask("PUT", path, dataset_fields(confounded, gamma))

    @call
    def delete_dataset(self, name: str) -> Flow[None]:
        return self._caller.delete(f"{self._path}/datasets/{checked(name)}")

    @call
    def bounds(
        self,
        *,
        datasets: Names = None,
        confidence: float | None = None,
        gamma: float | None = None,
        observations: Label | Sequence[Label] | None = None,
        version: int | None = None,
    ) -> Flow[types.Bounds]:
        params = selection(datasets, confidence, gamma)
        read = partial(self._caller.pages, "GET", f"{self._path}/bounds", observation=observations)
        try:
            return cast(types.Bounds, (yield from read(**params, version=version)))
        except RefusedError as refusal:
            if refusal.code != "pages_overtaken" or not refusal.body["version"]:
                raise
            # A stored version does not change, but it lacks each dataset's own bounds.
            return cast(types.Bounds, (yield from read(version=refusal.body["version"])))

    @call
    def report(
        self,
        *,
        datasets: Names = None,
        confidence: float | None = None,
        gamma: float | None = None,
        observations: Label | Sequence[Label] | None = None,
        step: int = 0,
        by: Names = None,
    ) -> Flow[types.Report]:
        """With features it is by learned segment, or else by the groups of the features in `by`."""
        params = selection(datasets, confidence, gamma)
        params |= given(observation=observations, step=step, by=by)
        found = yield from self._caller.pages("GET", f"{self._path}/report", **params)
        return Report.of(self._path.rpartition("/")[2], found)

    @call
    def compare(
        self,
        policy: types.Side,
        against: types.Side,
        *,
        datasets: Names = None,
        confidence: float | None = None,
        gamma: float | None = None,
        observations: Label | Sequence[Label] | None = None,
        by: Names = None,
        sequential: bool = False,
    ) -> Flow[types.Comparison]:
        """Whether `policy` is better, and how much hidden bias would change that. A side is an
        action, `{"actions": {observation: action}}`, `{"shares": {action: probability}}`, or
        `{"dataset": name}` for what a log's own policy did."""
        params = selection(datasets, confidence, gamma)
        params |= given(observation=observations, by=by, sequential=sequential)
        body = values.sides(policy, against)
        found = yield from self._caller.ask("POST", f"{self._path}/comparisons", body, **params)
        return Comparison.of(self._path.rpartition("/")[2], found)

    @call
    def segments(
        self, cases: Iterable[types.Case] | Table, *, datasets: Names = None, by: Names = None
    ) -> Flow[types.Segments]:
        """The segment that each case falls in, in order, as the report names it."""
        problem = yield from self._caller.ask("GET", self._path)
        body, params = cases_of(cases, problem["features"]), selection(datasets, None)
        found = yield from self._caller.ask("POST", f"{self._path}/segments", body, by=by, **params)
        return cast(types.Segments, Answer(found))

    @call
    def evaluate(
        self,
        policy: Mapping[Any, Label],
        *,
        datasets: Names = None,
        confidence: float | None = None,
        gamma: float | None = None,
    ) -> Flow[types.Evaluation]:
        """The value of taking `policy[observation]` at every step, from each start."""
        body = {"policy": values.policy(policy)}
        params = selection(datasets, confidence, gamma)
        return self._caller.pages("POST", f"{self._path}/evaluations", body, **params)

    @call
    def agents(self) -> Flow[list[types.AgentInfo]]:
        return self._caller.items(f"{self._path}/agents")
