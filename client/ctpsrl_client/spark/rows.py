"""Parse a DataFrame's rows, and give each its position in its episode and its next observation.

An invalid row gets a `fault` column, so that a single pass both validates and counts.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as sql

from ctpsrl_client.fields import (
    FLAGS,
    LARGEST_WHOLE,
    MISSING,
    PROPENSITY_TOLERANCE,
    REWARD_TOLERANCE,
)
from ctpsrl_client.identity import NO_UNIT
from ctpsrl_client.options import LogOptions
from ctpsrl_client.spark.columns import (
    LABELS,
    NUMBERS,
    Source,
    id_of,
    label,
    missing_column,
    refused,
)

Fields = Mapping[str, Sequence[Source]]
_IDS = ("episode", "unit", "cluster")


def standalone_rows(
    frame: DataFrame,
    found: Fields,
    options: LogOptions,
    problem: Mapping[str, Any],
    carried: Sequence[Column] = (),
) -> DataFrame:
    """Return rows that can be counted in any order. The `carried` columns are passed through."""
    horizon = problem["horizon"]
    if horizon > 1:
        _require_order(found, options)
    rows = _decoded(frame, found, problem, carried)
    if _goes_by_time(found, horizon):
        rows = _linked(rows, "time", options, horizon)
    elif "episode" in found and "step" in found:
        rows = _linked(rows, "step", options, horizon)
    if "step" in found and horizon > 1:
        first = rows.agg(sql.min("step").alias("first_step"))
        from_first = sql.col("step") - sql.col("first_step")
        rows = rows.crossJoin(sql.broadcast(first)).withColumn(
            "episode_position", sql.coalesce("episode_position", from_first)
        )
    # All positions from the horizon onwards are counted in the same way.
    position = sql.col("episode_position")
    capped = sql.when(position > horizon, horizon).otherwise(position).cast("long")
    # The service would link the steps of an episode that have no position.
    episode = sql.when(position.isNotNull() | sql.lit(horizon == 1), sql.col("episode"))
    step = sql.when(episode.isNotNull(), sql.col("step"))
    return rows.withColumns(
        {"episode_position": capped, "episode": episode, "step": step, "rows": sql.lit(1)}
    )


def _goes_by_time(found: Fields, horizon: int) -> bool:
    return horizon > 1 and "episode" in found and "time" in found and "step" not in found


def _require_order(found: Fields, options: LogOptions) -> None:
    """Refuse episodes that cannot be ordered. Unlike a file, a DataFrame has no row order."""
    if "episode_position" in found:
        return
    if "episode" in found:
        lacks_order = not {"step", "time"} & set(found)
    else:
        is_marked = (
            bool({"terminated", "truncated"} & set(found)) and "episode" not in options.columns
        )
        lacks_order = is_marked and not {"count", "next_observation"} & set(found)
    if lacks_order:
        raise refused(
            "unordered_episodes",
            "A Spark DataFrame's rows have no order, so an episode needs an id and a step or a "
            'time. Name them, as in `columns={"episode": "session", "time": "served_at"}`.',
        )


def _fault(is_bad: Column, complaint: str, value: Column) -> Column:
    return sql.when(is_bad, sql.struct(sql.lit(complaint).alias("kind"), value.alias("value")))


def _decoded(
    frame: DataFrame, found: Fields, problem: Mapping[str, Any], carried: Sequence[Column]
) -> DataFrame:
    read = {field: sql.lit(None).cast("string") for field in LABELS}
    read |= {field: sql.lit(None).cast("double") for field in (*NUMBERS, *FLAGS)}
    read["time"] = sql.lit(None).cast("double")
    faults = []
    for field, sources in found.items():
        if field in LABELS:
            read[field] = id_of(sources) if field in _IDS else label(sources)
        elif field != "time" or _goes_by_time(found, problem["horizon"]):
            [source] = sources
            read[field] = value = source.time_key if field == "time" else source.number
            is_good, what = _rule(field, value)
            is_bad = ~sql.coalesce(is_good, sql.lit(False)) & ~source.is_missing
            faults.append(_fault(is_bad, f"Column {source.name!r} is not {what}", source.text))

    if "time" in found:
        read |= {"day": found["time"][0].day, "seconds": found["time"][0].seconds}
    for field in ("unit", "cluster"):
        read[field] = sql.when(~read[field].isin(*sorted(NO_UNIT)), read[field])
    observations = problem.get("observations", ())
    if len(observations) == 1:
        read["observation"] = sql.coalesce(read["observation"], sql.lit(observations[0]))
    elif "observation" not in found:
        raise missing_column(frame, "observation")
    following = read["next_observation"]
    declared = [each for each in observations if each.lower() in MISSING]
    is_label = ~sql.lower(following).isin(*sorted(MISSING)) | following.isin(declared)
    read["next_observation"] = sql.when(is_label, following)
    read |= {flag: sql.coalesce(read[flag] == 1, sql.lit(False)) for flag in FLAGS}
    read["count"] = count = sql.coalesce(read["count"], sql.lit(1.0)).try_cast("long")

    is_counted = read["episode"].isNotNull() & (count != 1)
    complaint = 'A row of an episode has a count, which `columns={"count": []}` would ignore'
    faults.append(_fault(is_counted, complaint, count.cast("string")))
    if "reward_sum" in found:
        faults.append(_total_fault(read["reward_sum"], count, problem["reward"]))
    columns = (value.alias(field) for field, value in read.items())
    return frame.select(*columns, *carried, sql.coalesce(*faults).alias("fault"))


def _rule(field: str, value: Column) -> tuple[Column, str]:
    is_whole = (value % 1 == 0) & (sql.abs(value) < LARGEST_WHOLE)
    if field in FLAGS:
        return value.isin(0, 1), "a flag"
    if field == "propensity":
        return (value > 0) & (
            value <= 1 + PROPENSITY_TOLERANCE
        ), "a probability above 0 and at most 1"
    if field == "step":
        return is_whole, "a whole number"
    if field in ("count", "episode_position"):
        return is_whole & (value >= 0), "a whole number from 0 up"
    return value.isNotNull(), "a time that Spark reads" if field == "time" else "a plain number"


def _total_fault(total: Column, count: Column, reward: Mapping[str, Any]) -> Column:
    """Check each total here, because the service sees only their sum."""
    ends = reward.get("values") or (reward["min"], reward["max"])
    low, high = min(ends) - REWARD_TOLERANCE, max(ends) + REWARD_TOLERANCE
    complaint = "A reward_sum is more or less than its count of rewards can add up to"
    return _fault(~total.between(count * low, count * high), complaint, total.cast("string"))


def _linked(rows: DataFrame, clock: str, options: LogOptions, horizon: int) -> DataFrame:
    now, position = sql.col(clock), sql.col("episode_position")
    in_episode = sql.col("episode").isNotNull() & position.isNull()
    # Rows without an episode would otherwise all be shuffled to one machine.
    rows = rows.withColumn("apart", sql.when(~in_episode, sql.monotonically_increasing_id()))
    window = Window.partitionBy("dataset", "episode", "apart").orderBy(now)
    goes_on, later = sql.lead(sql.lit(1)).over(window).isNotNull(), sql.lead(now).over(window)
    place, is_next = sql.row_number().over(window) - 1, goes_on
    if clock == "step":
        place = sql.coalesce(now - sql.first(now).over(window), place)
        is_next = later == now + 1

    terminated = sql.col("terminated")
    if options.last_row == "terminated":
        terminated |= in_episode & ~goes_on & ~sql.col("truncated") & (place < horizon - 1)
    inferred = sql.when(is_next & ~terminated, sql.lead("observation").over(window))
    unordered = _fault(
        goes_on & (now.isNull() | (later == now)),
        f"An episode's rows have no {clock} or the same one, so their order is unknown",
        sql.col("episode"),
    )
    linked = {
        "episode_position": sql.when(in_episode, place).otherwise(position),
        "next_observation": sql.coalesce("next_observation", inferred),
        "terminated": terminated,
        "fault": sql.coalesce("fault", unordered),
    }
    kept = (name for name in rows.columns if name not in linked)
    return rows.select(*kept, *(value.alias(name) for name, value in linked.items()))
