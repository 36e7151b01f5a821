"""Groups of equal lines, counted on the cluster. Only the groups reach the driver."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as sql

from ctpsrl_client.moments import stand_ins
from ctpsrl_client.options import LogOptions
from ctpsrl_client.spark.fields import FIELDS, find_features, find_fields, refused
from ctpsrl_client.spark.lines import REWARD_TOLERANCE, Fields, standalone_lines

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
}


def count_lines(
    frame: DataFrame, options: LogOptions, problem: Mapping[str, Any]
) -> tuple[pa.Table, LogOptions]:
    """The counts as a log, sorted so that equal counts are equal files, and its options."""
    if frame.isStreaming:
        raise refused("invalid_log", "A stream has no end. Upload its batches in `foreachBatch`.")
    found = find_fields(frame, options)
    texts = find_features(frame, problem.get("features", ()))
    # Spark would take a dot in a feature's name for a path.
    features = {f"feature_{index}": name for index, name in enumerate(texts)}
    carried = [texts[name].alias(key) for key, name in features.items()]
    lines = standalone_lines(frame, found, options, problem, carried)
    keys = ["dataset"] if "dataset" in found else []
    keys += ["observation", "action", *features]
    keys += ["propensity"] if "propensity" in found else []
    if problem["horizon"] > 1:
        keys += ["episode_position", "next_observation", "terminated"]
    field = "reward_sum" if "reward_sum" in found else "reward"
    groups = _groups(lines, keys, field, problem["reward"])

    reward, count = _name(found, field), _name(found, "count")
    taken = {*features, *map(_plain, features.values())}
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
    table = table.rename_columns([features.get(name, name) for name in table.column_names])
    columns: dict[str, list[str]] = {field: [reward], "count": [count]}
    if "propensity" in found:
        columns["propensity"] = ["propensity"]
    if field == "reward" and ("count" not in found or "reward_sum" in options.columns):
        # Says that each decision earned the reward, which then is not suspected of being a total.
        columns["reward_sum"] = []
    return table, replace(options, columns=columns)


def _name(found: Fields, field: str) -> str:
    """The service warns of a column by its name, as that of costs or of totals."""
    name = re.sub(r"\W+", "_", found[field][0].name) if field in found else field
    return field if name.lower() in FIELDS else name


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).casefold()


def _groups(
    lines: DataFrame, keys: list[str], field: str, declared: Mapping[str, Any]
) -> list[Row]:
    reward, count = sql.col(field), sql.col("count")
    values = declared.get("values") if field == "reward" else None
    # A line that counts for nothing must not set the least or the greatest reward.
    counted = sql.when(count > 0, reward)
    most = min(MOST_GROUPS, _MOST_LABELS // len(keys))
    groups = (
        lines.groupBy(
            *keys,
            sql.col("fault.kind").alias("fault"),
            reward.isNull().alias("is_empty"),
            _declared_value(reward, values or ()).alias("value"),
        )
        .agg(
            sql.min("fault.value").alias("example"),
            sql.count("*").alias("lines"),
            sql.sum(count).alias("decisions"),
            sql.min(counted).alias("least"),
            sql.max(counted).alias("greatest"),
            sql.sum(reward * count if field == "reward" else reward).alias("total"),
            sql.sum(reward * reward * count).alias("squares"),
        )
        .limit(most + 1)
        .collect()
    )
    if faulty := sorted((g.fault, g.example, g.lines) for g in groups if g.fault):
        fault, example, _ = faulty[0]
        total = sum(lines for kind, _, lines in faulty if kind == fault)
        detail = f"{fault}: {example[:200]!r} (lines in all: {total:,}). Correct it in Spark."
        raise refused("invalid_log", detail)
    if len(groups) > most:
        raise refused(
            "limit_exceeded",
            f"The lines fall into over {most:,} groups. Is an id mapped to the observation "
            "or the action? If not, upload the episodes in several shares. Lines group only if "
            "their features and propensities are equal: round those, or write Parquet and upload "
            "its folder.",
        )
    return list(groups)


def _declared_value(reward: Column, values: Any) -> Column:
    """Null for a reward in a range, or one that is not declared."""
    listed = sql.array(*(sql.lit(float(value)) for value in values)).cast("array<double>")
    return sql.get(sql.filter(listed, lambda v: sql.abs(v - reward) <= REWARD_TOLERANCE), 0)


def _rewards(group: Row, field: str) -> Iterator[tuple[float | None, int]]:
    """Rewards, each with its count."""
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
