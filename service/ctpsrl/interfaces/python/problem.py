"""A problem in this process."""

import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, Unpack

import ctpsrl_client
from ctpsrl.app.context import Context
from ctpsrl.domain.declaration import constrained, with_metrics
from ctpsrl.domain.problem import FeatureKind, Goal
from ctpsrl.domain.queries import UploadQuery
from ctpsrl.domain.requests import ProblemIn
from ctpsrl.ingest.importer.features import about_fine_observations, add_features, features_given
from ctpsrl.ingest.importer.problems import (
    Stated,
    about_absent_metrics,
    refuse_look_alikes,
    remarks,
)
from ctpsrl.ingest.importer.proposal import propose_problem
from ctpsrl.ingest.previews import metrics_in
from ctpsrl.interfaces.python.agent import Agent
from ctpsrl.interfaces.python.transport import InProcessTransport, options_for
from ctpsrl.interfaces.python.validation import validated
from ctpsrl.storage.memory import MemoryStorage
from ctpsrl_client import Sync, types, values
from ctpsrl_client.flows import given
from ctpsrl_client.messages import render
from ctpsrl_client.names import checked
from ctpsrl_client.options import LogOptions
from ctpsrl_client.sources import Logs, is_spark, stage
from ctpsrl_client.transport import Target, Upload
from ctpsrl_client.types import Label
from ctpsrl_client.upload_request import upload_query

_CACHE_BYTES = 2**30


class Problem(ctpsrl_client.Problem[Sync]):
    """A problem in your own process, with no server and no database.

    It has all the calls of `ctpsrl_client.Problem`, with the same results and errors. Threads may
    share it.

    Args:
        name: The problem's name.
        **declaration: As for `put`. It needs at least `actions` and `reward`.

    Raises:
        RefusedError: If the declaration is invalid.

    Examples:
        >>> problem = ctpsrl.Problem(
        ...     observations=["new", "returning"],
        ...     actions=["none", "coupon"],
        ...     reward={"values": [0, 1]},
        ... )
        >>> problem.get()["horizon"]
        1
    """

    _runs_functions = True

    def __init__(self, name: str = "problem", **declaration: Unpack[types.Declaration]) -> None:
        self._open(name)
        self.put(**declaration)

    def _open(self, name: str) -> None:
        self._storage = MemoryStorage()
        context = Context(self._storage, _CACHE_BYTES, is_embedded=True)
        self._local = InProcessTransport(context, self._storage.lock)
        self._handles: weakref.WeakValueDictionary[str, Agent] = weakref.WeakValueDictionary()
        self._numbers = count(1)
        super().__init__(Sync(), self._local, Target(checked(name)))

    @classmethod
    def _undeclared(cls, name: str) -> Self:
        problem = cls.__new__(cls)
        problem._open(name)
        return problem

    @classmethod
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
        costs: Mapping[Any, float] | None = None,
        metrics: Mapping[str, Mapping[str, Any]] | None = None,
        features: str | Iterable[str] | Mapping[str, FeatureKind | None] = (),
        allow_similar_labels: bool = False,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        rewards: Logs | None = None,
        **reading: Any,
    ) -> Self:
        """Create the problem that a log suggests, and upload the log to it.

        The labels, and whatever else you do not state, are taken from the log. The bounds depend
        on the reward's range, so a range that was inferred is issued as a warning.

        Args:
            logs: As for `upload`, except a Spark DataFrame.
            name: The problem's name.
            horizon: The most steps in an episode. By default, the longest logged episode.
            reward: `{"values": [...]}` or `{"min": ..., "max": ...}`. By default, as logged.
            goal: `"min"` if lower rewards are better.
            returns: The range of a whole episode's return.
            available: The actions that exist at some observations.
            costs: What it costs to take each action once, in the reward's units.
            metrics: Other results to measure, by name, each with its `min`, `max`, `goal` and
                optionally `default`. Each is read from the column of its name.
            features: Columns to learn from, with a type if you want one: `["age", "zip:category"]`.
            allow_similar_labels: Accept labels that differ only slightly, such as by case.
            columns: As for `upload`.
            rewards: As for `upload`.
            **reading: The other arguments of `upload`.

        Raises:
            RefusedError: If the log is invalid or ambiguous.
        """
        if is_spark(logs):
            raise ValueError(
                "Counting on Spark needs the horizon and the reward. Declare the problem with "
                "`ctpsrl.Problem(...)`, and then `upload` the DataFrame."
            )
        problem = cls._undeclared(name)
        stated = given(
            horizon=horizon,
            reward=reward,
            goal=goal,
            returns=returns,
            available=available,
            costs=costs,
            metrics=metrics,
        )
        file, key = reading.pop("file", None), reading.pop("idempotency_key", None)
        reading["missing_reward"] = values.number(reading.get("missing_reward"))
        with problem._local.turn(), TemporaryDirectory(prefix="ctpsrl-") as folder:
            offered = features_given(features)
            change = validated(ProblemIn, values.declared(stated)).change()
            validated(UploadQuery, given(**reading))
            options = LogOptions(columns=columns or {}, **reading)
            log = stage(logs, options, Path(folder), rewards=rewards)
            query = upload_query(log, file, dry_run=False)
            tables = [(log.paths, options_for(log, validated(UploadQuery, query)))]
            spec = propose_problem(
                tables, horizon=change.horizon, reward=change.reward, goal=change.goal or "max"
            )
            spec = with_metrics(add_features(spec, offered, tables), change.metrics or ())
            spec = constrained(spec, change)
            if not allow_similar_labels:
                refuse_look_alikes(None, spec)
            read = metrics_in(*tables[0], spec.metrics) if spec.metrics else set()
            problem._storage.problems.create(name, spec)
            upload = problem._local.upload(problem._target, Upload(log, query, key, None, None))
            receipt = problem._driver.run(upload)
        assumption, *notes = remarks(
            None, spec.for_fitting, Stated(change.horizon, change.reward, features=offered)
        )
        notes += about_fine_observations(spec, receipt["rows"])
        notes += about_absent_metrics(spec.metrics, read)
        for text in [*([] if change.reward else [assumption]), *notes, *receipt["warnings"]]:
            warnings.warn(render(text, "python"), stacklevel=2)
        return problem

    def agent(self, name: str | None = None, **settings: Unpack[types.Settings]) -> Agent:
        """Return the agent with this name, and create it if need be.

        Args:
            name: Without one, the agent is new, and lasts only as long as you keep it.
            **settings: The settings to change, as for `Agent.put`.

        Raises:
            RefusedError: If a setting is invalid or needs a service.
        """
        agents, problem = self._storage.agents, self._target.problem
        with self._local.turn():
            free = (f"agent-{n}" for n in self._numbers if not agents.find(problem, f"agent-{n}"))
            own_name = next(free) if name is None else checked(name)
            agent = self._handles.setdefault(own_name, Agent._of(self, own_name))
            if settings or not agents.find(problem, own_name):
                agent.put(**settings)
            if name is None:
                abandoned = agents.require(problem, own_name)
                weakref.finalize(agent, self._local.abandoned.append, abandoned).atexit = False
        return agent

    def __repr__(self) -> str:
        info, datasets = self.get(), [each["name"] for each in self.datasets()]
        sizes = f"{len(info['observations'])} x {len(info['actions'])}, horizon {info['horizon']}"
        return f"<ctpsrl.Problem {info['name']!r}: {sizes}, datasets {datasets}>"
