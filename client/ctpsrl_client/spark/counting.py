"""Count groups of equal rows on the cluster, so that only the groups reach the driver."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as sql

from ctpsrl_client.fields import REWARD_TOLERANCE, Field, folded
from ctpsrl_client.moments import stand_ins
from ctpsrl_client.options import LogOptions
from ctpsrl_client.spark.columns import find_features, find_fields, refused
from ctpsrl_client.spark.rows import Fields, standalone_rows

MOST_GROUPS = 2_000_000
# The driver holds every group's labels and features.
_MOST_LABELS = 12_000_000

_KINDS = {
    "dataset": pa.string(),
    "observation": pa.string(),
    "action": pa.string(),
    "episode_position": pa.int64(),
    "next_observation": pa.string(),
    "terminated": pa.bool_(),
    "propensity": pa.float64(),
    "unit": pa.string(),
    "day": pa.float64(),
}
_OPTIONAL_KEYS = {"propensity": "propensity", "unit": "unit", "time": "day"}


def count_rows(
    frame: DataFrame, options: LogOptions, problem: Mapping[str, Any]
) -> tuple[pa.Table, LogOptions]:
    """Return a table of counts and the options to read it with.

    The table is sorted, so that equal counts give equal files and the service detects a repeat.
    """
    if frame.isStreaming:
        raise refused("invalid_log", "A stream has no end. Upload its batches in `foreachBatch`.")
    found = find_fields(frame, options, problem.get("features", ()))
    texts = find_features(frame, problem.get("features", ()))
    # Spark would take a dot in a feature's name for a path.
    features = {f"feature_{index}": name for index, name in enumerate(texts)}
    carried = [texts[name].alias(key) for key, name in features.items()]
    rows = standalone_rows(frame, found, options, problem, carried)
    keys = ["dataset"] if "dataset" in found else []
    keys += ["observation", "action", *features]
    keys += [key for field, key in _OPTIONAL_KEYS.items() if field in found]
    if problem["horizon"] > 1:
        keys += ["episode_position", "next_observation", "terminated"]
    field = "reward_sum" if "reward_sum" in found else "reward"
    groups = _groups(rows, keys, field, problem["reward"])

    reward, count = _name(found, field), _name(found, "count")
    taken = {"day", *features, *map(_plain, features.values())}
    reward = field if _plain(reward) in taken else reward
    count = "count" if count == reward or _plain(count) in taken else count
    kinds = {key: pa.string() if key in features else _KINDS[key] for key in keys}
    schema = pa.schema(kinds | {reward: pa.float64(), count: pa.int64()})
    counted = [
        {key: group[key] for key in keys} | {reward: value, count: times}
        for group in groups
        for value, times in _rewards(group, field)
    ]
    table = pa.Table.from_pylist(counted, schema).sort_by([(n, "ascending") for n in schema.names])
    names = features | {"day": "time"}
    if "unit" in found:
        names |= {
            key: f"features.{name}" for key, name in features.items() if folded(name) == "unit"
        }
    table = table.rename_columns([names.get(name, name) for name in table.column_names])
    columns: dict[str, list[str]] = {field: [reward], "count": [count]}
    for own in filter(found.__contains__, _OPTIONAL_KEYS):
        # The service judges whether an unmapped `unit` holds ids.
        if own != "unit" or own in options.columns:
            columns[own] = [own]
    if field == "reward" and ("count" not in found or "reward_sum" in options.columns):
        # This tells the service that the reward is for each decision, and is not a total.
        columns["reward_sum"] = []
    return table, replace(options, columns=columns)


def _name(found: Fields, field: str) -> str:
    """Return the user's name for a column, because some of the service's warnings depend on it."""
    name = re.sub(r"\W+", "_", found[field][0].name) if field in found else field
    return field if name.lower() in tuple(Field) else name


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).casefold()


def _groups(rows: DataFrame, keys: list[str], field: str, declared: Mapping[str, Any]) -> list[Row]:
    reward, count = sql.col(field), sql.col("count")
    values = declared.get("values") if field == "reward" else None
    # A row that has a count of 0 must not set the least or the greatest reward.
    counted = sql.when(count > 0, reward)
    most = min(MOST_GROUPS, _MOST_LABELS // len(keys))
    groups = (
        rows.groupBy(
            *keys,
            sql.col("fault.kind").alias("fault"),
            reward.isNull().alias("is_empty"),
            _declared_value(reward, values or ()).alias("value"),
        )
        .agg(
            sql.min("fault.value").alias("example"),
            sql.count("*").alias("rows"),
            sql.sum(count).alias("decisions"),
            sql.min(counted).alias("least"),
            sql.max(counted).alias("greatest"),
            sql.sum(reward * count if field == "reward" else reward).alias("total"),
            sql.sum(reward * reward * count).alias("squares"),
        )
        .limit(most + 1)
        .collect()
    )
    if faulty := sorted((g.fault, g.example, g.rows) for g in groups if g.fault):
        fault, example, _ = faulty[0]
        total = sum(rows for kind, _, rows in faulty if kind == fault)
        detail = f"{fault}: {example[:200]!r} (rows in all: {total:,}). Correct it in Spark."
        raise refused("invalid_log", detail)
    if len(groups) > most:
        raise refused(
            "limit_exceeded",
            f"The rows fall into over {most:,} groups. Is an id mapped to the observation "
            "or the action? If not, upload the episodes in several shares. Rows group only if "
            "their units, days, features and propensities are equal: round or drop those, or write "
            "Parquet and upload its folder.",
        )
    return list(groups)


def _declared_value(reward: Column, values: Any) -> Column:
    """Return the declared value that the reward equals, or null if there is none."""
    listed = sql.array(*(sql.lit(float(value)) for value in values)).cast("array<double>")
    return sql.get(sql.filter(listed, lambda v: sql.abs(v - reward) <= REWARD_TOLERANCE), 0)


def _rewards(group: Row, field: str) -> Iterator[tuple[float | None, int]]:
    """Yield the rewards that represent a group, each with its count."""
    if not group.decisions:
        return
    if group.is_empty or group.value is not None:
        yield group.value, group.decisions
    elif field == "reward_sum":
        yield float(f"{group.total:.15g}"), group.decisions
    else:
        yield from stand_ins(
            group.decisions, group.total, group.squares, group.least, group.greatest
        ).items()
