"""A stored policy: who should get what, fitted to a problem's logs."""

import errno
import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Unpack

from ctpsrl_client import types, values
from ctpsrl_client.answers import StoredPolicy
from ctpsrl_client.assignments import Assignments, AssignmentSummary
from ctpsrl_client.cases import case_lines
from ctpsrl_client.drivers import Handle, Mode, call
from ctpsrl_client.fields import split_names
from ctpsrl_client.files import MEDIA_TYPES, FileName
from ctpsrl_client.flows import Flow, Work, given
from ctpsrl_client.options import LogOptions
from ctpsrl_client.sources import Logs, StagedLog, is_spark, is_whole_table, stage
from ctpsrl_client.upload_request import shown_name

Columns = Mapping[str, str | Sequence[str]] | None

OUTPUT_ENDINGS = ".csv", ".parquet", ".ndjson", ".jsonl"
# A few cases exceed a limit, or have no known category, by chance.
_ROWS_WORTH_A_WARNING = 1000


class Policy(Handle[Mode]):
    """A policy for single decisions, which does not explore and does not change by itself.

    Get one from `Problem.policy`.
    """

    @property
    def name(self) -> str:
        """The policy's name."""
        return self._target.item

    @call
    def put(self, **settings: Unpack[types.PolicySettings]) -> Flow[types.PolicyInfo]:
        """Fit the policy to the problem's logs as they are now, and store it.

        Args:
            **settings: `form`, `depth`, `limit`, `gamma` and `datasets`. A setting that is left out
                keeps its value.

        Returns:
            The same as `get`.

        Raises:
            RefusedError: If the limit cannot be met, the logs have too few rows, or the horizon is
                above 1. An earlier policy of this name then stays as it is.
        """
        found = yield from self._call("put_policy", values.with_limit(settings))
        return StoredPolicy.of(self._target.problem, found)

    @call
    def get(self) -> Flow[types.PolicyInfo]:
        """Return the policy's `statement`, `rules`, `shares` and `gain`, and its settings.

        A notebook displays the result. Its `to_frame()` gives the rules as a table, and its
        `to_html(file)` saves it as a page.
        """
        return StoredPolicy.of(self._target.problem, (yield from self._call("get_stored_policy")))

    @call
    def sql(
        self, *, dialect: Literal["standard", "spark"] = "standard", columns: Columns = None
    ) -> Flow[str]:
        """Return a CASE expression over the features' columns that gives the actions of `assign`.

        Args:
            dialect: `"standard"` runs on DuckDB, SQLite and PostgreSQL.
            columns: The columns of the `observation` and the `unit`, if they differ from the logs.

        Returns:
            An expression for the action, which is null where the decision stays as it is today.
        """
        mapping = LogOptions(columns=columns or {}).mapping or None
        written = yield from self._call("get_policy_sql", dialect=dialect, map=mapping)
        return str(written["sql"])

    @call
    def assign(
        self,
        cases: Logs,
        *,
        to: FileName | None = None,
        columns: Columns = None,
        sheet: str | None = None,
        header_line: int | None = None,
        charset: str | None = None,
    ) -> Flow[Any]:
        """Give each case its action. The same case always gets the same one, and nothing is stored.

        Args:
            cases: A table of pandas, Polars, Arrow or Spark, a list of mappings, or any files that
                `Problem.upload` can read. A mapping has the features as its own keys, or under
                `features`. Columns that the policy does not need are ignored.
            to: A `.csv`, `.parquet` or `.ndjson` file to write, whole or not at all. It gets the
                cases' own columns, followed by `action` and each action's `value_ACTION`.
            columns: The columns of the `observation` and the `unit`, if they differ from the logs.
            sheet: The sheet to read from a workbook.
            header_line: The number of the line that names the columns.
            charset: The text encoding. By default it is detected.

        Returns:
            `Assignments`: for each case in order, its `action` and each action's expected net
            reward under `values`. With `to`, only their `summary`. For a Spark DataFrame, that
            DataFrame with the columns added, which the cluster computes.

        Raises:
            RefusedError: If a column that the policy needs is absent, a value is not a number, or
                an observation is unknown.
        """
        options = LogOptions(columns=columns or {})
        query = given(
            map=options.mapping or None, sheet=sheet, header_line=header_line, charset=charset
        )
        if isinstance(cases, Mapping):
            raise TypeError("Give a list of cases, or a table. Put a single case in a list.")
        if is_spark(cases):
            if to is not None:
                raise ValueError("Leave `to` out for a Spark DataFrame, and write the result.")
            return (yield from self._assign_on_cluster(cases, options))
        result: Any
        if to is None and is_whole_table(cases):
            result = yield from self._assign_table(cases, options, query)
        else:
            result = yield from self._assign_staged(cases, query, None if to is None else Path(to))
        summary = result.summary if to is None else result
        if self._transport.shows_warnings() and summary["rows"] >= _ROWS_WORTH_A_WARNING:
            for text in summary["warnings"]:
                warnings.warn(text, stacklevel=4)
        return result

    def _assign_table(self, table: Any, options: LogOptions, query: Any) -> Flow[Assignments]:
        from ctpsrl_client.tables import arrow_columns, hides_fields

        policy = yield from self._call("get_stored_policy")
        wanted = [
            name for own in _choices(policy, options).values() for names in own for name in names
        ]
        wanted += [each for name in policy["columns"] for each in (name, f"features.{name}")]
        needed = yield Work(partial(arrow_columns, table, wanted))
        if hides_fields(needed, wanted):
            found: Assignments = yield from self._assign_staged(needed, query, None)
        else:
            assigned, summary = yield from self._transport.assign_table(self._target, needed, query)
            found = Assignments(assigned.columns, summary)
        return found.with_index(table.index) if hasattr(table, "set_axis") else found

    def _assign_staged(self, cases: Any, query: dict[str, Any], to: Path | None) -> Flow[Any]:
        if to is not None:
            _require_writable(to)
        if isinstance(cases, Iterable) and not (
            isinstance(cases, str | bytes | PathLike)
            or is_whole_table(cases)
            or hasattr(cases, "read")
        ):
            cases = case_lines(cases)
        with TemporaryDirectory(prefix="ctpsrl-") as folder:
            staged: StagedLog = yield Work(partial(stage, cases, LogOptions(), Path(folder)))
            is_columnar = staged.kind != "lines" and find_spec("pyarrow")
            file = to or Path(folder, "assigned.parquet" if is_columnar else "assigned.json")
            query = query | given(file=shown_name(staged), keep_columns=to is not None)
            media_type = MEDIA_TYPES[file.suffix.lower()]
            summary = yield from self._transport.assign(
                self._target, staged, query, file, media_type
            )
            return summary if to else (yield Work(partial(_read, file, summary)))

    def _assign_on_cluster(self, frame: Any, options: LogOptions) -> Flow[Any]:
        from ctpsrl_client.spark.assigning import with_assignments

        choices = _choices((yield from self._call("get_stored_policy")), options)
        written = yield from self._call(
            "get_policy_sql", dialect="spark", values=True, map=[f"{f}:{f}" for f in choices]
        )
        if hasattr(type(frame), "to_spark"):
            return with_assignments(frame.to_spark(), written, choices).pandas_api()
        return with_assignments(frame, written, choices)

    @call
    def delete(self) -> Flow[None]:
        """Delete the policy."""
        return self._call("delete_policy")


def _choices(policy: types.PolicyInfo, options: LogOptions) -> dict[str, list[list[str]]]:
    """Return the lists of columns that may hold each field of a case, in order of preference."""
    logged = {"observation": policy["observation_columns"], "unit": policy["unit_columns"]}
    specs = (each.partition(":") for each in options.mapping)
    mapped = {field: [split_names(names)] for field, _, names in specs}
    return {field: [names, [field]] for field, names in logged.items() if names} | mapped


def _require_writable(file: Path) -> None:
    if file.suffix.lower() not in OUTPUT_ENDINGS:
        raise ValueError(f"End the name {file.name!r} in one of {', '.join(OUTPUT_ENDINGS)}.")
    if file.is_dir():
        raise IsADirectoryError(errno.EISDIR, "It is a folder", str(file))
    if not file.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "There is no such folder", str(file.parent))


def _read(file: Path, summary: AssignmentSummary) -> Assignments:
    if file.suffix == ".json":
        return Assignments.of_items(json.loads(file.read_bytes())["items"], summary)
    from ctpsrl_client.tables import read_parquet

    return Assignments(read_parquet(file).columns, summary)
