"""A problem: its declaration, its logs, and the analysis of those logs."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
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
from ctpsrl_client.fields import IfExists
from ctpsrl_client.files import FileName, media_type_of
from ctpsrl_client.flows import Flow, Work, given
from ctpsrl_client.messages import render
from ctpsrl_client.names import checked
from ctpsrl_client.options import LogOptions
from ctpsrl_client.policies import Policy
from ctpsrl_client.sources import Logs, Table, is_spark, stage
from ctpsrl_client.transport import Upload
from ctpsrl_client.types import Label
from ctpsrl_client.upload_request import upload_query

Names = str | Sequence[str] | None


class Problem(Handle[Mode]):
    """A decision problem: its observations, actions, horizon and reward, and its logs.

    Get one from `Client.problem`, or create one in your own process with `ctpsrl.Problem`. Every
    call raises `RefusedError` if an argument is invalid or names something that does not exist.
    """

    _runs_functions = False

    def agent(self, name: str) -> Agent[Mode]:
        """Return a handle to an agent. This sends no request: `Agent.put` creates the agent."""
        return Agent(self._driver, self._transport, self._target._replace(agent=checked(name)))

    def policy(self, name: str) -> Policy[Mode]:
        """Return a handle to a stored policy. This sends no request: `Policy.put` fits it."""
        return Policy(self._driver, self._transport, self._target._replace(item=checked(name)))

    def _call_on(self, operation: str, item: str, body: object = None) -> Flow[Any]:
        return self._transport.call(operation, self._target._replace(item=item), body)

    def _warn(self, texts: Iterable[str]) -> None:
        for text in texts if self._transport.shows_warnings() else ():
            warnings.warn(render(text, "python"), stacklevel=5)

    @call
    def put(self, **declaration: Unpack[types.Declaration]) -> Flow[types.ProblemInfo]:
        """Declare the problem, or extend it.

        Args:
            **declaration: A new problem needs `actions` and `reward`. Later calls can append
                observations, actions, features and `metrics`, widen the range of the reward or of
                a metric, and replace `returns`, `available`, `costs`, `known_beforehand` and
                `removed_features`.

        Returns:
            The same as `get`.

        Raises:
            RefusedError: If the declaration contradicts the stored one or its logs.
        """
        return self._call("put_problem", values.declared(declaration))

    @call
    def get(self) -> Flow[types.ProblemInfo]:
        """Return the problem's declaration."""
        return self._call("get_problem")

    @call
    def delete(self) -> Flow[None]:
        """Delete the problem with all its logs, agents and decisions."""
        return self._call("delete_problem")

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
        if_exists: IfExists | None = None,
        file: str | None = None,
        dry_run: bool = False,
        idempotency_key: str | None = None,
        media_type: str | None = None,
        on_progress: Callable[[int], object] | None = None,
    ) -> Flow[types.Receipt]:
        """Store one log of past decisions, whole or not at all.

        Args:
            logs: A file, a folder, a list of those, a list of mappings, or a table of pandas,
                Polars, Arrow or Spark.
            dataset: The dataset to add the rows to. By default, the log's `dataset` column.
            columns: For each field, its column or a list of columns to join.
            last_row: `"terminated"` treats every episode as having ended at its last row.
            empty_labels: Whether to refuse or to skip rows with no observation or action.
            rewards: A second log that holds the rewards by episode.
            missing_reward: The value of an empty reward. By default it is unknown.
            sheet: The sheet to read from a workbook.
            header_line: The number of the line that names the columns, or 0 if none does.
            charset: The text encoding. By default it is detected.
            if_exists: How the rows relate to those that the dataset has. By default, rows that it
                has already are recognised and count once. `"append"` says that all rows are new,
                `"merge"` that equal rows are the same rows, and `"replace"` that this log takes
                the place of all the dataset's rows.
            file: The name to list the upload under.
            dry_run: Check and summarise the log, but store nothing.
            idempotency_key: Uploads with the same key count once.
            media_type: A file's `Content-Type`. By default its name or its content decides.
            on_progress: Called with the number of bytes sent so far.

        Returns:
            A receipt with the upload's number, its rows, how many of those were already held, a
            summary and any warnings. In the library and in a notebook,
            the warnings are also issued as Python warnings.

        Raises:
            RefusedError: If any value is invalid. The message names the rows. Also if it cannot be
                told whether the rows are new, in which case give `if_exists`.

        Examples:
            >>> problem = ctpsrl.Problem(actions=["none", "coupon"], reward={"values": [0, 1]})
            >>> rows = [{"offer": "coupon", "reward": 1}, {"offer": "none", "reward": 0}]
            >>> problem.upload(rows, dataset="staff", columns={"action": "offer"})["rows"]
            2
        """
        reading = last_row, empty_labels, values.number(missing_reward), sheet, header_line, charset
        options = LogOptions(dataset, columns or {}, *reading, if_exists)
        problem = (yield from self._call("get_problem")) if is_spark(logs) else None
        with TemporaryDirectory(prefix="ctpsrl-upload-") as scratch:
            log = yield Work(
                partial(stage, logs, options, Path(scratch), rewards=rewards, problem=problem)
            )
            query = upload_query(log, file, dry_run)
            upload = Upload(log, query, idempotency_key, media_type, on_progress)
            receipt = yield from self._transport.upload(self._target, upload)
        self._warn(() if dry_run else receipt["warnings"])
        return receipt

    @call
    def export_logs(self, file: FileName, *, datasets: Names = None) -> Flow[Path]:
        """Save the stored rows, and return the file's path.

        Args:
            file: A name that ends in `.csv`, `.json`, `.ndjson` or `.parquet`.
            datasets: Only these datasets. By default, all.
        """
        query, format = values.query(datasets=datasets), media_type_of(file)
        return self._transport.download("export_logs", self._target, query, Path(file), format)

    @call
    def uploads(self, *, dataset: str | None = None) -> Flow[list[types.Upload]]:
        """List the uploads, oldest first, or only those to one `dataset`."""
        return self._list("list_uploads", dataset=dataset)

    @call
    def withdraw(self, upload: int) -> Flow[None]:
        """Remove the upload with this number, and its rows unless another upload has them too."""
        return self._call_on("withdraw_upload", f"{upload:d}")

    @call
    def erase(
        self, *, units: Label | Sequence[Label] = (), episodes: Label | Sequence[Label] = ()
    ) -> Flow[types.Erased]:
        """Remove customers' or episodes' ids and features from all logs and decisions.

        They stay erased: later uploads lose them too, and later decisions are served but not
        recorded.

        Args:
            units: The customers' ids.
            episodes: The episodes' ids.

        Returns:
            The number of live `decisions` and of logged `lines` that were found.
        """
        return self._call("erase", values.erasure(units, episodes))

    @call
    def datasets(self) -> Flow[list[types.Dataset]]:
        """List the datasets. Each holds the logs of one behaviour policy."""
        return self._list("list_datasets")

    @call
    def put_dataset(
        self, name: str, *, confounded: bool | None = None, gamma: float | EllipsisType | None = ...
    ) -> Flow[types.Dataset]:
        """State how much hidden bias a dataset may have, and create it if need be.

        Args:
            name: The dataset's name.
            confounded: False if its actions depended on nothing that went unrecorded, as in a
                randomised test. A new dataset is confounded.
            gamma: The largest factor by which unrecorded causes changed the odds of an action.
                None removes the limit. If it is left out, it keeps its value.

        Returns:
            The dataset. If an unconfounded log does not look like a sound experiment, it has
            `warnings`. In the library and in a notebook, they are also issued as Python warnings.
        """
        limit = {} if gamma is ... else {"gamma": values.finite(gamma)}
        body = given(confounded=values.plain(confounded)) | limit
        dataset = yield from self._call_on("put_dataset", checked(name), body)
        self._warn(dataset.get("warnings", ()))
        return cast(types.Dataset, dataset)

    @call
    def delete_dataset(self, name: str) -> Flow[None]:
        """Delete a dataset with its rows.

        Raises:
            RefusedError: If an agent's settings name the dataset.
        """
        return self._call_on("delete_dataset", checked(name))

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
        """Return causal bounds on the reward and transitions of each observation and action.

        Args:
            datasets: Use only these datasets. By default, all.
            confidence: The probability that all bounds hold together. The default is 0.95, and 0
                ignores sampling error.
            gamma: A limit on hidden bias to apply to every confounded dataset.
            observations: Only these observations or segments. By default, all.
            version: A stored version of the bounds, instead of the first three arguments.

        Returns:
            One item for each observation and action, with the intersection of the datasets' bounds
            and each dataset's own. Only its `net_reward` allows for the costs of actions.
        """
        basis = {"datasets": datasets, "confidence": confidence, "gamma": gamma, "version": version}
        found = yield from self._call("get_bounds", **basis, observations=observations)
        return cast(types.Bounds, Answer(found))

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
        """Report what the logs alone decide.

        Args:
            datasets: Use only these datasets. By default, all.
            confidence: The probability that all intervals hold together. The default is 0.95.
            gamma: A limit on hidden bias to apply to every confounded dataset.
            observations: Only these observations or segments. By default, all.
            step: The step of the episode to report on.
            by: Features to group by, instead of learned segments.

        Returns:
            The main finding in words as `answer`, and `items` with an interval for each action's
            value at each observation. It has `to_frame` and `to_html`, and a notebook draws it.

        Examples:
            >>> problem = ctpsrl.Problem(actions=["none", "coupon"], reward={"values": [0, 1]})
            >>> rows = [{"action": "coupon", "reward": 1, "count": 900}]
            >>> rows += [{"action": "none", "reward": 0, "count": 100}]
            >>> receipt = problem.upload(rows, dataset="staff")
            >>> none, coupon = problem.report(confidence=0)["items"][0]["actions"]
            >>> coupon["lower"], coupon["upper"]
            (0.9, 1.0)
        """
        basis = {"datasets": datasets, "confidence": confidence, "gamma": gamma, "by": by}
        found = yield from self._call("get_report", **basis, observations=observations, step=step)
        return Report.of(self._target.problem, found)

    @call
    def compare(
        self,
        policy: types.Side | Policy[Any] | Agent[Any] | types.Model,
        against: types.Side | Policy[Any] | Agent[Any] | types.Model,
        *,
        metric: str | None = None,
        among: types.Among = "all",
        datasets: Names = None,
        confidence: float | None = None,
        gamma: float | None = None,
        observations: Label | Sequence[Label] | None = None,
        by: Names = None,
        sequential: bool = False,
    ) -> Flow[types.Comparison]:
        """Test whether one policy is better than another, and how much bias would change that.

        Args:
            policy: An action, `{"actions": {observation: action}}`,
                `{"shares": {action: probability}}`, or `{"dataset": name}` for a log's own policy.
                At horizon 1 it may also be `{"policy": name}`, `{"agent": name}`, the handle of
                either, `{"column": name}` for a column that was uploaded as a `candidate`, or
                `{"rules": [{"when": "age >= 40", "action": "coupon"}], "otherwise": "none"}`. In
                the library it may be a function, or an object with `predict`, that takes a table
                of features and returns an action for each row.
            against: The policy to compare it with, in any of the same forms.
            metric: A declared metric to compare by, with its own goal and without costs. By
                default, the reward. Stored policies and agents still choose by the reward.
            among: The cases to average over: `"all"`, `"overlap"` for those in which both
                policies' actions were tried, or `{"action": name}` for those in which the log took
                that action. The last gives the effect on the treated.
            datasets: Use only these datasets. By default, all.
            confidence: The probability that the interval holds. The default is 0.95.
            gamma: A limit on hidden bias to apply to every confounded dataset.
            observations: Compare only at these observations or segments. By default, all.
            by: Features to group by, instead of learned segments.
            sequential: Give an interval that stays valid when you look repeatedly.

        Returns:
            An interval for the difference in mean return, a `verdict`, and a `statement` in words.

        Raises:
            RefusedError: If a policy is invalid, or these logs cannot judge it.
            TypeError: If a function is given to the client, which cannot send it to a service.

        Examples:
            >>> problem = ctpsrl.Problem(actions=["none", "coupon"], reward={"values": [0, 1]})
            >>> rows = [{"action": "coupon", "reward": 1, "count": 500}]
            >>> rows += [{"action": "none", "reward": 0, "count": 500}]
            >>> receipt = problem.upload(rows, dataset="staff")
            >>> problem.compare("coupon", "none", gamma=2)["verdict"]
            'better'
        """
        basis = {"datasets": datasets, "confidence": confidence, "gamma": gamma, "by": by}
        options = {"observations": observations, "sequential": sequential, "metric": metric}
        body = values.sides(self._side(policy), self._side(against), among)
        found = yield from self._call("compare_policies", body, **basis, **options)
        return Comparison.of(self._target.problem, found)

    def _side(self, given: object) -> object:
        """Replace the handle of a policy or of an agent by its name."""
        if not isinstance(given, Policy | Agent):
            if values.is_function(given) and not self._runs_functions:
                raise TypeError(
                    "A service cannot run your function. Upload its picks as a column, with "
                    '`columns={"candidate": "model_pick"}`, and compare `{"column": "model_pick"}`.'
                    " Or compare the function in a `ctpsrl.Problem`, which runs in this process."
                )
            return given
        is_own = given._transport is self._transport
        if not is_own or given._target.problem != self._target.problem:
            raise ValueError(f"{given.name!r} belongs to another problem, or to another client.")
        return {"policy" if isinstance(given, Policy) else "agent": given.name}

    @call
    def segments(
        self, cases: Iterable[types.Case] | Table, *, datasets: Names = None, by: Names = None
    ) -> Flow[types.Segments]:
        """Return the segment that each context falls in, named as in the report.

        Args:
            cases: Mappings with `observation` and `features`, or a table of feature columns.
            datasets: The datasets that the segments are learned from. By default, all.
            by: Features to group by, instead of learned segments.
        """
        body = cases_of(cases, (yield from self._call("get_problem"))["features"])
        found = yield from self._call("find_segments", body, datasets=datasets, by=by)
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
        """Return an interval for a policy's value, starting from each observation.

        Args:
            policy: The action to take at each observation, at every step.
            datasets: Use only these datasets. By default, all.
            confidence: The probability that all intervals hold together. The default is 0.95.
            gamma: A limit on hidden bias to apply to every confounded dataset.
        """
        basis = {"datasets": datasets, "confidence": confidence, "gamma": gamma}
        found = yield from self._call("evaluate_policy", {"policy": values.policy(policy)}, **basis)
        return cast(types.Evaluation, Answer(found))

    @call
    def policies(self) -> Flow[list[types.PolicyInfo]]:
        """List the problem's stored policies, each as `Policy.get` describes it."""
        return self._list("list_policies")

    @call
    def agents(self) -> Flow[list[types.AgentInfo]]:
        """List the problem's agents, each as `Agent.get` describes it."""
        return self._list("list_agents")
