"""Convert anything that `upload` accepts into files, and the options to read them with."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Protocol, cast

from ctpsrl_client.files import FileName
from ctpsrl_client.options import LogOptions
from ctpsrl_client.values import plain

Kind = Literal["files", "lines", "table"]
_COLUMNS = ("Series", "ChunkedArray")


class Table(Protocol):
    """A table of pandas, Polars, Arrow, DuckDB or any other library that has Arrow's stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class LazyTable(Protocol):
    """A Polars `LazyFrame`, or a PySpark `DataFrame`."""

    def collect(self) -> Any: ...


Logs = FileName | Iterable[FileName] | Iterable[Mapping[str, Any]] | Table | LazyTable


@dataclass(frozen=True)
class StagedLog:
    """One log, as the files and folders in `paths`.

    If `kind` is "files", they are the caller's own. Mappings ("lines") are written to one JSON
    file, and a "table" to one Parquet file.
    """

    kind: Kind
    paths: tuple[Path, ...]
    rewards: tuple[Path, ...]
    options: LogOptions


def stage(
    logs: Logs,
    options: LogOptions,
    scratch: Path,
    *,
    rewards: Logs | None = None,
    problem: Mapping[str, Any] | None = None,
) -> StagedLog:
    """Write a log that is not yet in files to `scratch`.

    A Spark DataFrame is counted on its cluster, which needs the declaration of the `problem`.
    """
    if rewards is not None and (is_spark(logs) or is_spark(rewards)):
        raise ValueError(
            "With a Spark DataFrame, join the rewards in Spark and leave `rewards` out: "
            'decisions.join(rewards.groupBy("episode").agg(sum("reward").alias("reward")), '
            '"episode", "left"). Join on the step too if there is one, and give '
            "`missing_reward=0` if no reward means 0."
        )
    if is_spark(logs):
        from ctpsrl_client.spark.counting import count_rows

        assert problem is not None
        frame: Any = logs
        is_pandas_on_spark = hasattr(type(frame), "to_spark")
        logs, options = count_rows(
            frame.to_spark() if is_pandas_on_spark else frame, options, problem
        )
    kind, paths = _as_files(logs, scratch / "log")
    reward_paths = () if rewards is None else _as_files(rewards, scratch / "rewards")[1]
    return StagedLog(kind, paths, reward_paths, options)


def is_spark(logs: object) -> bool:
    return any(
        kind.__name__ == "DataFrame" and kind.__module__.startswith("pyspark.")
        for kind in type(logs).__mro__
    )


def items_of(batch: Iterable[Any] | Table) -> list[Any]:
    """Return the items of a batch as a list. The rows of a table become mappings."""
    if not is_whole_table(batch):
        return list(cast(Iterable[Any], batch))
    from ctpsrl_client.tables import rows_of

    return rows_of(batch)


def is_whole_table(logs: object) -> bool:
    """A column has Arrow's stream too, and may hold paths or mappings."""
    return is_table(logs) and type(logs).__name__ not in _COLUMNS


def is_table(logs: object) -> bool:
    kind = type(logs)
    return hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "collect_schema")


def _as_files(logs: Any, stem: Path) -> tuple[Kind, tuple[Path, ...]]:
    if isinstance(logs, str | PathLike):
        return "files", (Path(logs),)
    if is_whole_table(logs):
        from ctpsrl_client.tables import write_parquet

        write_parquet(logs, path := stem.with_suffix(".parquet"))
        return "table", (path,)
    if isinstance(logs, Mapping | bytes) or hasattr(logs, "read") or not isinstance(logs, Iterable):
        raise _not_a_log(f"a {type(logs).__name__}")
    items = iter(logs)
    first = list(islice(items, 1))
    if first and isinstance(first[0], str | PathLike):
        return "files", tuple(map(Path, chain(first, items)))
    _write_json(chain(first, items), path := stem.with_suffix(".json"))
    return "lines", (path,)


def _write_json(lines: Iterable[Any], path: Path) -> None:
    with path.open("w", encoding="ascii") as file:
        file.write("[")
        for index, line in enumerate(lines):
            try:
                cells = plain(dict(line))
            except (TypeError, ValueError):
                raise _not_a_log(f"a list whose item {index} is a {type(line).__name__}") from None
            # JSON has no infinity. As text it is refused with its line, if its column is read.
            for name, cell in cells.items():
                if isinstance(cell, float) and math.isinf(cell):
                    cells[name] = str(cell)
            file.write((", " if index else "") + json.dumps(cells))
        file.write("]")


def _not_a_log(what: str) -> TypeError:
    return TypeError(
        "A log is a path, a list of paths, a list of mappings, or a table of pandas, Polars, "
        f"Arrow or Spark. This is {what}."
    )
