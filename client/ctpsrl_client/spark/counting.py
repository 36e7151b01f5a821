"""Reduce a DataFrame on its cluster to a table that the driver can hold, with the same counts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from ctpsrl_client.errors import RefusedError
from ctpsrl_client.fields import (
    CANDIDATE_PREFIX,
    Field,
    candidate_name,
    exported_propensity,
    folded,
)
from ctpsrl_client.options import LogOptions
from ctpsrl_client.spark.columns import find_fields, find_texts, is_export_of_logs, label, refused
from ctpsrl_client.spark.groups import Grouper
from ctpsrl_client.spark.rows import Fields, standalone_rows
from ctpsrl_client.spark.sampling import RATE, sampled_rows
from ctpsrl_client.spark.unread import inferred_fields

MOST_GROUPS = 2_000_000
# The driver holds every group's labels and features.
_MOST_LABELS = 12_000_000
# Each dataset's sampling rate becomes a part of the query. The service allows fewer datasets still.
_MOST_DATASETS = 1_000
_MAPPED_FIELDS = ("propensity", "unit", "time")
_ORDER_IN_EPISODES = ("dataset", "episode", "episode_position", "step", "seconds")


def count_rows(
    frame: DataFrame, options: LogOptions, problem: Mapping[str, Any]
) -> tuple[pa.Table, LogOptions]:
    """Return a table of counts and the options to read it with.

    The table is sorted, so that equal counts give equal files and the service detects a repeat.
    """
    if frame.isStreaming:
        raise refused("invalid_log", "A stream has no end. Upload its batches in `foreachBatch`.")
    found = find_fields(frame, options, problem.get("features", ()))
    if problem["horizon"] == 1:
        declared = [*problem.get("features", ()), *problem.get("metrics", ())]
        found |= inferred_fields(frame, found, options, declared)
    texts = find_texts(frame, problem.get("features", ()), "features")
    texts |= _metrics(frame, found, problem.get("metrics", {}))
    # Spark would take a dot in a feature's name for a path.
    features = {f"feature_{index}": name for index, name in enumerate(texts)}
    carried = [texts[name].alias(key) for key, name in features.items()]
    candidates = {f"candidate_{k}": each for k, each in enumerate(found.pop("candidate", ()))}
    carried += [label([each]).alias(key) for key, each in candidates.items()]
    rows = standalone_rows(frame, found, options, problem, carried)
    field = "reward_sum" if "reward_sum" in found else "reward"
    grouper = Grouper(field, problem["reward"])
    table = _reduced(rows, found, [*features, *candidates], grouper, problem["horizon"])

    reward, count = _name(found, field), _name(found, "count")
    taken = set(map(_plain, features.values()))
    reward = field if _plain(reward) in taken else reward
    count = "count" if count == reward or _plain(count) in taken else count
    cluster = _name(found, "cluster")
    cluster = "cluster" if _plain(cluster) in {*taken, _plain(reward), _plain(count)} else cluster
    names = features | {"day": "time", "seconds": "time"}
    names |= {"reward": reward, "count": count, "cluster": cluster}
    names |= {key: f"features.{name}" for key, name in features.items() if folded(name) in found}
    names |= {key: CANDIDATE_PREFIX + candidate_name(each.name) for key, each in candidates.items()}
    table = _sorted(_with_positions(table))
    table = table.rename_columns([names.get(name, name) for name in table.column_names])
    columns: dict[str, list[str]] = {field: [reward], "count": [count]}
    for own in filter(found.__contains__, _MAPPED_FIELDS):
        # The service judges whether an unmapped `unit` holds ids.
        if own != "unit" or own in options.columns:
            columns[own] = [own]
    if candidates:
        columns["candidate"] = [names[key] for key in candidates]
    if "cluster" in found:
        # The receipt then names the column that was found.
        columns["cluster"] = [names["cluster"]]
    if field == "reward" and ("count" not in found or "reward_sum" in options.columns):
        # This tells the service that the reward is for each decision, and is not a total.
        columns["reward_sum"] = []
    return table, replace(options, columns=columns)


def _metrics(frame: DataFrame, found: Fields, declared: Mapping[str, Any]) -> dict[str, Column]:
    """Return the text of each metric that is present. Rows are grouped by it, as by a feature."""
    texts = find_texts(frame, declared, "metrics")
    is_export = is_export_of_logs(frame) or bool(exported_propensity(frame.columns))
    for name, text in texts.items():
        if "reward_sum" in found:
            what = "holds totals"
        elif is_export and declared[name]["default"] is not None and _has_nulls(frame, text):
            what = "is unknown in some rows of this export"
        else:
            continue
        detail = f"The metric {name!r} {what}, which counts cannot keep. Drop its column, or write"
        raise refused("invalid_log", f"{detail} Parquet and upload its folder.")
    return texts


def _has_nulls(frame: DataFrame, column: Column) -> bool:
    return not frame.where(column.isNull()).isEmpty()


def _reduced(
    rows: DataFrame, found: Fields, features: Sequence[str], grouper: Grouper, horizon: int
) -> pa.Table:
    """Count equal rows. If too many differ, keep a sample of them and count the others."""
    counted = [*(["dataset"] if "dataset" in found else []), "observation", "action"]
    if horizon > 1:
        counted += ["episode_position", "next_observation", "terminated"]
    details = [*features, *(field for field in ("propensity", "unit", "cluster") if field in found)]
    whole = [*details, *(["seconds"] if "time" in found else [])]
    if "episode" in found:
        whole += ["episode", "step"] if horizon > 1 else ["episode"]
    if "episode" in found and (horizon > 1 or _has_clusters_of_episodes(rows)):
        details = whole
    elif "time" in found:
        details.append("day")
    # Counts need only the moments of rewards, but whatever reads rows needs the rewards themselves.
    value = grouper.real_value if set(details) - {"propensity"} else grouper.declared_value
    groups, most = grouper.groups(rows, [*counted, *details], value), _most(counted, details)

    if not details:
        table = groups.limit(most + 1).toArrow()
        if len(table) > most:
            raise _too_many_labels()
        return grouper.rows_of(table)
    sizes = _sizes(groups, counted, grouper)
    if sizes["groups"] <= most:
        return grouper.rows_of(groups.toArrow())
    if sizes["summaries"] > _most(counted) or sizes["datasets"] > _MOST_DATASETS:
        raise _too_many_labels()
    most = _most(counted, whole)
    return sampled_rows(rows, grouper, counted, whole, horizon, most, sizes["decisions"] or 0)


def _most(*keys: Sequence[str]) -> int:
    return min(MOST_GROUPS, _MOST_LABELS // sum(map(len, keys)))


def _has_clusters_of_episodes(rows: DataFrame) -> bool:
    """Return whether, at horizon 1, an episode has several rows, which are then not independent."""
    sizes = rows.where(sql.col("episode").isNotNull()).groupBy("dataset", "episode").count()
    return not sizes.where(sql.col("count") > 1).isEmpty()


def _sizes(groups: DataFrame, counted: Sequence[str], grouper: Grouper) -> dict[str, int]:
    """Count the groups, the decisions, the datasets, and the groups that a summary would have."""
    keys = [*map(sql.col, counted)]
    if grouper.field == "reward":
        keys.append(grouper.declared_value)
    if "propensity" in groups.columns:
        keys.append(grouper.bin_of(sql.col("propensity")))
    summaries = groups.groupBy(*keys).agg(
        sql.count("*").alias("groups"), sql.sum("count").alias("n")
    )
    [sizes] = summaries.agg(
        sql.coalesce(sql.sum("groups"), sql.lit(0)).alias("groups"),
        sql.sum("n").alias("decisions"),
        sql.count("*").alias("summaries"),
        (sql.count_distinct("dataset") if "dataset" in counted else sql.lit(1)).alias("datasets"),
    ).collect()
    return dict(sizes.asDict())


def _too_many_labels() -> RefusedError:
    return refused(
        "limit_exceeded",
        "The rows have too many combinations of dataset, observation, action and outcome to count. "
        "Is an id mapped to one of those? If not, upload the episodes in several shares, or write "
        "Parquet and upload its folder.",
    )


def _with_positions(table: pa.Table) -> pa.Table:
    """Give a position to rows that have an episode and a count, as the service requires."""
    if "episode" not in table.column_names or "episode_position" in table.column_names:
        return table
    if not pc.any(pc.and_(table["episode"].is_valid(), pc.greater(table["count"], 1))).as_py():
        return table
    return table.append_column("episode_position", pa.repeat(0, len(table)))


def _sorted(table: pa.Table) -> pa.Table:
    """Sort the rows, with any sample first and each episode's steps in order."""
    names = table.column_names
    first = [name for name in _ORDER_IN_EPISODES if name in names] if "episode" in names else []
    order = [(name, "ascending") for name in dict.fromkeys([*first, *names]) if name != RATE]
    return table.sort_by([(RATE, "descending")] * (RATE in names) + order).combine_chunks()


def _name(found: Fields, field: str) -> str:
    """Return the user's name for a column, because some of the service's warnings depend on it."""
    name = re.sub(r"\W+", "_", found[field][0].name) if field in found else field
    return field if name.lower() in tuple(Field) else name


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).casefold()
