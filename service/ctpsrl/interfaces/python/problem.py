"""A problem in this process: its declaration, its logs, and what they tell."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import EllipsisType
from typing import Any, Literal, Self, Unpack
from weakref import WeakValueDictionary

from pydantic import TypeAdapter

from ctpsrl.agent.segmented_problem import SegmentedProblem
from ctpsrl.agent.segments import place_cases
from ctpsrl.agent.snapshot import Snapshot
from ctpsrl.domain.declaration import (
    DatasetView,
    ProblemChange,
    ProblemView,
    constrained,
    dataset_not_found,
    declared,
    extended,
    require_logs_available,
    require_unused,
)
from ctpsrl.domain.pagination import utc_datetime
from ctpsrl.domain.problem import FeatureKind, Goal
from ctpsrl.domain.requests import (
    CaseIn,
    ComparisonIn,
    DatasetIn,
    ErasureIn,
    EvaluationIn,
    ProblemIn,
    QueryIn,
    ReportQueryIn,
    UploadIn,
    require_version_alone,
)
from ctpsrl.inference.bounds import Dataset
from ctpsrl.inference.counts import Table, lines_per_pair, total
from ctpsrl.inference.segments.episodes import EpisodeSegments
from ctpsrl.inference.segments.steps import SegmentedCounts
from ctpsrl.ingest import Format
from ctpsrl.ingest.importer.features import about_fine_observations, add_features, features_given
from ctpsrl.ingest.importer.problems import Stated, refuse_look_alikes, remarks
from ctpsrl.ingest.importer.proposal import propose_problem
from ctpsrl.interfaces.python.agent import Agent
from ctpsrl.interfaces.python.calls import EVERYTHING, as_answer, as_json, call, save_as, validated
from ctpsrl.interfaces.python.catalog import Catalog, HeldDataset
from ctpsrl.interfaces.python.uploads import SAVED, Uploads, read_options
from ctpsrl.reports.build import findings_of
from ctpsrl.reports.comparisons import compare as answering
from ctpsrl.reports.comparisons.requests import ComparisonOptions
from ctpsrl.reports.comparisons.subject import ComparisonData, live_outcomes
from ctpsrl.reports.pages import VersionedBounds
from ctpsrl_client import types, values
from ctpsrl_client.answers import Comparison, Items, Report
from ctpsrl_client.cases import cases_of
from ctpsrl_client.files import FileName, media_type_of
from ctpsrl_client.flows import given
from ctpsrl_client.names import checked
from ctpsrl_client.options import LogOptions, in_python
from ctpsrl_client.problems import Names, dataset_fields, selection
from ctpsrl_client.sources import Logs, is_spark, stage
from ctpsrl_client.sources import Table as AnyTable
from ctpsrl_client.types import Label

_DECLARATION = TypeAdapter(ProblemIn)
_DATASET = TypeAdapter(DatasetIn)
_ERASURE = TypeAdapter(ErasureIn)
_EVALUATION = TypeAdapter(EvaluationIn)
_COMPARISON = TypeAdapter(ComparisonIn)
_QUERY = TypeAdapter(QueryIn)
_REPORT_QUERY = TypeAdapter(ReportQueryIn)
_CASES = TypeAdapter(list[CaseIn])
_UPLOAD = TypeAdapter(UploadIn)


class Problem:
    """Observations, actions, a horizon and a reward, with the logs of past decisions.

    Its calls, answers and errors are those of `ctpsrl_client.Problem`. Threads may share it.
    """

    @call
    def __init__(self, name: str = "problem", **declaration: Unpack[types.Declaration]) -> None:
        change = _change(declaration)
        self._hold(Catalog(checked(name), declared(change)))

    def _hold(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._uploads = Uploads(catalog)
        # An agent that was given no name lasts only as long as its caller keeps it.
        self._agents: WeakValueDictionary[str, Agent] = WeakValueDictionary()
        self._named: dict[str, Agent] = {}
        self._numbers = count(1)

    @classmethod
    def _of_saved(cls, saved: Snapshot) -> Self:
        catalog = Catalog(saved.problem_name, saved.problem.declared, saved.bounds_version - 1)
        catalog.ensure_datasets([dataset.name for dataset in saved.datasets])
        for dataset in saved.datasets:
            rows = lines_per_pair(saved.problem.shape, dataset.counts, Table.REWARDS).sum()
            held = catalog.datasets[dataset.name]
            held.confounded, held.gamma = dataset.confounded, dataset.gamma
            counts = dataset.counts
            if isinstance(saved.problem, SegmentedProblem):
                held.by_segment[SAVED] = (
                    saved.problem.segments,
                    SegmentedCounts(counts, total([]), 0),
                )
                counts = saved.problem.by_label(counts)
            catalog.add_part(dataset.name, SAVED, counts, round(rows))
        if isinstance(saved.problem, SegmentedProblem):
            catalog.frozen = saved.problem.segments
        problem = cls.__new__(cls)
        problem._hold(catalog)
        return problem

    @classmethod
    @call
    def from_logs(
        cls,
        logs: Logs,
        name: str = "problem",
        *,
        horizon: int | None = None,
        reward: Mapping[str, Any] | None = None,
        goal: Goal | None = None,
        returns: Mapping[str, float] | None = None,
        available: Mapping[Any, Sequence[Label]] | None = None,
        features: str | Iterable[str] | Mapping[str, FeatureKind | None] = (),
        allow_similar_labels: bool = False,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        rewards: Logs | None = None,
        **reading: Any,
    ) -> Self:
        """The problem that a log suggests, with that log in it. `reading` is as for `upload`.

        What is not stated comes from the log: its labels, its longest episode and its rewards'
        range. The bounds rest on that range, so it is issued as a warning. `features` names
        columns, whose types come from the log unless stated, as in `["age", "zip:category"]`.
        """
        if is_spark(logs):
            raise ValueError(
                "Counting on Spark needs the horizon and the reward. Declare the problem with "
                "`ctpsrl.Problem(...)`, and then `upload` the DataFrame."
            )
        declaration = given(horizon=horizon, reward=reward, goal=goal)
        declaration |= given(returns=returns, available=available)
        change = _change(declaration)
        options, upload = _upload_options(columns, **reading)
        offered = features_given(features)
        with TemporaryDirectory(prefix="ctpsrl-") as folder:
            log = stage(logs, options, Path(folder), rewards=rewards)
            tables = [(log.paths, read_options(log))]
            proposed = propose_problem(
                tables,
                horizon=change.horizon,
                reward=change.reward,
                goal=change.goal or "max",
            )
            proposed = constrained(add_features(proposed, offered, tables), change)
            if not allow_similar_labels:
                refuse_look_alikes(None, proposed)
            problem = cls.__new__(cls)
            problem._hold(Catalog(checked(name), proposed))
            key = upload.idempotency_key
            receipt = problem._uploads.add(log, key, upload.file, False, Path(folder))
        stated = Stated(change.horizon, change.reward, features=offered)
        assumption, *others = remarks(None, proposed, stated)
        others += about_fine_observations(proposed, receipt.rows)
        _warn([*([] if change.reward else [assumption]), *others, *receipt.warnings])
        return problem

    def __repr__(self) -> str:
        name, problem = self._catalog.name, self._catalog.problem
        sizes = f"{len(problem.observations)} x {len(problem.actions)}, horizon {problem.horizon}"
        return f"<ctpsrl.Problem {name!r}: {sizes}, datasets {list(self._catalog.datasets)}>"

    @call
    def agent(self, name: str | None = None, **settings: Unpack[types.Settings]) -> Agent:
        """The agent of this name, which is made if need be, or without a name a new one."""
        with self._catalog.lock:
            if name is not None and (found := self._agents.get(checked(name))):
                if settings:
                    found.put(**settings)
                return found
            if not self._agents:
                self._catalog.thaw_segments()
            free = (each for n in self._numbers if (each := f"agent-{n}") not in self._agents)
            agent = Agent._new(self, name or next(free), settings)
            self._agents[agent.name] = agent
            if name is not None:
                self._named[name] = agent
            return agent

    def agents(self) -> list[types.AgentInfo]:
        with self._catalog.lock:
            return Items(agent.get() for agent in self._agents.values())

    @call
    def put(self, **declaration: Unpack[types.Declaration]) -> types.ProblemInfo:
        """Appends new labels, widens the range, or replaces `returns` or `available`."""
        change, catalog = _change(declaration), self._catalog
        with catalog.lock:
            longer = extended(catalog.problem, change)
            for agent in self._agents.values():
                agent._settings.require_suited(longer)
            if longer.available != catalog.problem.available:
                held = catalog.datasets.items()
                require_logs_available(longer, ((n, each.dataset().counts) for n, each in held))
            if self._agents and longer.goes_by_segments and not catalog.problem.features:
                # What they have learned is by label.
                catalog.frozen = EpisodeSegments.none(longer)
            catalog.declare(longer)
        return self.get()

    def get(self) -> types.ProblemInfo:
        catalog = self._catalog
        info: types.ProblemInfo = as_json(
            ProblemView.of(catalog.name, catalog.problem, catalog.created_at)
        )
        return info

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
    ) -> types.Receipt:
        """Adds one log, whole or not at all: a table, lines given as mappings, or files.

        The receipt's warnings are also issued as Python's, unless it is a `dry_run`.
        """
        options, stated = _upload_options(
            columns,
            dataset=dataset,
            last_row=last_row,
            empty_labels=empty_labels,
            missing_reward=missing_reward,
            sheet=sheet,
            header_line=header_line,
            charset=charset,
            file=file,
            idempotency_key=idempotency_key,
        )
        with TemporaryDirectory(prefix="ctpsrl-") as folder:
            log = stage(logs, options, Path(folder), rewards=rewards, problem=self.get())
            key = stated.idempotency_key
            answer = self._uploads.add(log, key, stated.file, dry_run, Path(folder))
        _warn([] if dry_run else answer.warnings)
        receipt: types.Receipt = as_json(answer)
        return receipt

    @call
    def export_logs(self, file: FileName, *, datasets: Names = None) -> Path:
        """Saves the lines, in the format that the file's name ends in."""
        names, format = self._query(datasets).dataset, Format(media_type_of(file))
        with self._catalog.lock:
            return save_as(file, partial(self._uploads.export, names or (), format))

    @call
    def uploads(self, *, dataset: str | None = None) -> list[types.Upload]:
        with self._catalog.lock:
            return Items(as_json(self._uploads.listed(dataset)))

    @call
    def withdraw(self, upload: int) -> None:
        with self._catalog.lock:
            self._uploads.withdraw(upload)

    @call
    def erase(
        self, *, units: Label | Sequence[Label] = (), episodes: Label | Sequence[Label] = ()
    ) -> types.Erased:
        """Removes these customers' or episodes' ids and features from all trails and logs."""
        asked = validated(_ERASURE, values.erasure(units, episodes), values.plain)
        with self._catalog.lock:
            states = [agent._alive for agent in self._agents.values()]
            ids = {*asked.units, *asked.episodes}.union(
                *(s.episodes_of(asked.units) for s in states)
            )
            lines = self._uploads.erase(ids)
            return {
                "decisions": sum(s.erase(asked.units, asked.episodes) for s in states),
                "lines": lines,
            }

    def datasets(self) -> list[types.Dataset]:
        with self._catalog.lock:
            return Items(map(_described, self._catalog.datasets.values()))

    @call
    def put_dataset(
        self, name: str, *, confounded: bool | None = None, gamma: float | EllipsisType | None = ...
    ) -> types.Dataset:
        """`gamma` limits the dataset's hidden bias, and None lifts the limit."""
        change = validated(_DATASET, dataset_fields(confounded, gamma), values.plain).change()
        with self._catalog.lock:
            self._catalog.ensure_datasets([checked(name)])
            held = self._catalog.datasets[name]
            held.confounded, held.gamma = change.applied(name, held.confounded, held.gamma)
            return _described(held)

    @call
    def delete_dataset(self, name: str) -> None:
        with self._catalog.lock:
            if name not in self._catalog.datasets:
                raise dataset_not_found(name)
            require_unused(
                name, {n: each._settings.named_datasets for n, each in self._agents.items()}
            )
            self._uploads.delete_dataset(name)

    def _query(
        self,
        datasets: Names,
        confidence: float | None = None,
        gamma: float | None = None,
        **more: object,
    ) -> QueryIn:
        asked = selection(datasets, confidence, gamma) | given(**more)
        return validated(_QUERY, asked, values.query)

    def _bounds(self, query: QueryIn) -> VersionedBounds:
        with self._catalog.lock:
            if query.version is not None:
                require_version_alone(query.model_fields_set)
                return self._catalog.version(query.version)
            if query.gamma is not None:
                return self._catalog.bounds_at(query.dataset, query.confidence, query.gamma)
            return self._catalog.bounds(query.dataset, query.confidence)

    @call
    def bounds(
        self,
        *,
        datasets: Names = None,
        confidence: float | None = None,
        gamma: float | None = None,
        observations: Label | Sequence[Label] | None = None,
        version: int | None = None,
    ) -> types.Bounds:
        query = self._query(datasets, confidence, gamma, observation=observations, version=version)
        found: types.Bounds = as_answer(
            self._bounds(query).bounds_page(query.observation, EVERYTHING)
        )
        return found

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
    ) -> types.Report:
        """What the logs alone decide. A notebook shows it as a table with bars.

        With features it is by learned segment, or else by the groups of the features in `by`.
        """
        asked = selection(datasets, confidence, gamma)
        asked |= given(observation=observations, step=step, by=by)
        query = validated(_REPORT_QUERY, asked, values.query)
        with self._catalog.lock:
            bounds, subject = self._bounds(query), self._subject(query)
        step = bounds.problem.step_of(query.step)
        findings = findings_of(
            subject, bounds, ComparisonOptions(query.confidence, query.gamma), step
        )
        page = bounds.report_page(findings, query.observation, EVERYTHING)
        return Report.of(self._catalog.name, as_answer(page))

    def _subject(self, query: ReportQueryIn, live: Dataset | None = None) -> ComparisonData:
        catalog = self._catalog
        datasets = [held.dataset() for held in catalog.chosen(query.dataset)]
        return ComparisonData(
            catalog.problem, datasets, catalog.division(query.dataset, query.by), live
        )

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
    ) -> types.Comparison:
        """Whether `policy` is better, and how much hidden bias would change that. A side is an
        action, `{"actions": {observation: action}}`, `{"shares": {action: probability}}`, or
        `{"dataset": name}` for what a log's own policy did."""
        body = validated(_COMPARISON, values.sides(policy, against), values.plain)
        asked = selection(datasets, confidence, gamma)
        asked |= given(observation=observations, by=by, sequential=sequential)
        query = validated(_REPORT_QUERY, asked, values.query)
        with self._catalog.lock:
            states = (agent._state for agent in self._agents.values())
            counts = (state.live_counts() for state in states if state)
            subject = self._subject(query, live_outcomes(self._catalog.problem, counts))
        terms = ComparisonOptions(query.confidence, query.gamma, query.sequential)
        found = answering.compare(subject, *body.sides(), terms, query.observation)
        return Comparison.of(self._catalog.name, as_json(found))

    @call
    def segments(
        self, cases: Iterable[types.Case] | AnyTable, *, datasets: Names = None, by: Names = None
    ) -> types.Segments:
        """The segment that each case falls in, in order, as the report names it."""
        query = validated(_REPORT_QUERY, selection(datasets, None) | given(by=by), values.query)
        with self._catalog.lock:
            problem = self._catalog.problem
            division = self._catalog.division(query.dataset, query.by)
        listed = cases_of(cases, [name for name, _ in problem.features])
        found: types.Segments = as_answer(
            place_cases(problem, division, validated(_CASES, listed, values.plain))
        )
        return found

    @call
    def evaluate(
        self,
        policy: Mapping[Any, Label],
        *,
        datasets: Names = None,
        confidence: float | None = None,
        gamma: float | None = None,
    ) -> types.Evaluation:
        """The value of taking `policy[observation]` at every step, from each start."""
        body = validated(_EVALUATION, {"policy": values.policy(policy)}, values.plain)
        bounds = self._bounds(self._query(datasets, confidence, gamma))
        found: types.Evaluation = as_answer(bounds.evaluation_page(body.policy, EVERYTHING))
        return found


def _change(declaration: Mapping[str, Any]) -> ProblemChange:
    """Converted first: a float32 would pass as a number, though not as the one meant."""
    return validated(_DECLARATION, values.declared(declaration), values.plain).change()


def _upload_options(
    columns: Mapping[str, str | Sequence[str]] | None, **named: Any
) -> tuple[LogOptions, UploadIn]:
    named["missing_reward"] = values.number(named.get("missing_reward"))
    stated = validated(_UPLOAD, dict.fromkeys(UploadIn.model_fields) | named, values.plain)
    options = stated.model_dump(exclude={"file", "idempotency_key"})
    return LogOptions(columns=columns or {}, **options), stated


def _warn(messages: Sequence[str]) -> None:
    """A notebook shows only a cell's last value, which is seldom the receipt."""
    for message in messages:
        # Past this function, the method and `call`.
        warnings.warn(in_python(message), stacklevel=4)


def _described(held: HeldDataset) -> types.Dataset:
    rows, uploads = sum(rows for _, rows in held.parts.values()), len(held.parts.keys() - {SAVED})
    created_at = utc_datetime(held.created_at)
    view = DatasetView(held.name, held.confounded, held.gamma, rows, uploads, created_at)
    described: types.Dataset = as_json(view)
    return described
