"""A DataFrame's lines, each made to stand alone: with its position, and what followed it.

A bad line carries its `fault`, so that one pass both checks and counts.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as sql

from ctpsrl_client.options import LogOptions
from ctpsrl_client.spark import fields
from ctpsrl_client.spark.fields import Source, refused

Fields = Mapping[str, Sequence[Source]]
REWARD_TOLERANCE = 1e-9


def standalone_lines(
    frame: DataFrame,
    found: Fields,
    options: LogOptions,
    problem: Mapping[str, Any],
    carried: Sequence[Column] = (),
) -> DataFrame:
    """With the `carried` columns as they are."""
    horizon = problem["horizon"]
    if horizon > 1:
        _require_order(found, options)
    lines = _decoded(frame, found, problem, carried)
    if _goes_by_time(found, horizon):
        lines = _linked(lines, "time", options, horizon)
    elif "episode" in found and "step" in found:
        lines = _linked(lines, "step", options, horizon)
    if "step" in found and horizon > 1:
        first = lines.agg(sql.min("step").alias("first_step"))
        from_first = sql.col("step") - sql.col("first_step")
        lines = lines.crossJoin(sql.broadcast(first)).withColumn(
            "episode_position", sql.coalesce("episode_position", from_first)
        )
    # All positions from the horizon on count alike.
    position = sql.col("episode_position")
    return lines.withColumn(
        "episode_position", sql.when(position > horizon, horizon).otherwise(position).cast("long")
    )


def _goes_by_time(found: Fields, horizon: int) -> bool:
    return horizon > 1 and "episode" in found and "time" in found and "step" not in found


def _require_order(found: Fields, options: LogOptions) -> None:
    """A file's lines have an order to fall back on, and a DataFrame's have none."""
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
            "A Spark DataFrame's lines have no order, so an episode needs an id and a step or a "
            'time. Name them, as in `columns={"episode": "session", "time": "served_at"}`.',
        )


def _fault(is_bad: Column, complaint: str, value: Column) -> Column:
    return sql.when(is_bad, sql.struct(sql.lit(complaint).alias("kind"), value.alias("value")))


def _decoded(
    frame: DataFrame, found: Fields, problem: Mapping[str, Any], carried: Sequence[Column]
) -> DataFrame:
    read = {field: sql.lit(None).cast("string") for field in fields.LABELS}
    read |= {field: sql.lit(None).cast("double") for field in (*fields.NUMBERS, *fields.FLAGS)}
    read["time"] = sql.lit(None).cast("double")
    faults = []
    for field, sources in found.items():
        if field in fields.LABELS:
            read[field] = fields.episode(sources) if field == "episode" else fields.label(sources)
        elif field != "time" or _goes_by_time(found, problem["horizon"]):
            [source] = sources
            read[field] = value = source.moment if field == "time" else source.number
            is_good, what = _rule(field, value)
            is_bad = ~sql.coalesce(is_good, sql.lit(False)) & ~source.is_missing
            faults.append(_fault(is_bad, f"Column {source.name!r} is not {what}", source.text))

    observations = problem.get("observations", ())
    if len(observations) == 1:
        read["observation"] = sql.coalesce(read["observation"], sql.lit(observations[0]))
    elif "observation" not in found:
        raise fields.missing_column(frame, "observation")
    following = read["next_observation"]
    declared = [each for each in observations if each.lower() in fields.MISSING]
    is_label = ~sql.lower(following).isin(*fields.MISSING) | following.isin(declared)
    read["next_observation"] = sql.when(is_label, following)
    read |= {flag: sql.coalesce(read[flag] == 1, sql.lit(False)) for flag in fields.FLAGS}
    read["count"] = count = sql.coalesce(read["count"], sql.lit(1.0)).try_cast("long")

    is_counted = read["episode"].isNotNull() & (count != 1)
    complaint = 'A line of an episode has a count, which `columns={"count": []}` would ignore'
    faults.append(_fault(is_counted, complaint, count.cast("string")))
    if "reward_sum" in found:
        faults.append(_total_fault(read["reward_sum"], count, problem["reward"]))
    columns = (value.alias(field) for field, value in read.items())
    return frame.select(*columns, *carried, sql.coalesce(*faults).alias("fault"))


def _rule(field: str, value: Column) -> tuple[Column, str]:
    is_whole = (value % 1 == 0) & (sql.abs(value) < 1e15)
    if field in fields.FLAGS:
        return value.isin(0, 1), "a flag"
    if field == "propensity":
        return (value > 0) & (value <= 1 + 1e-6), "a probability above 0 and at most 1"
    if field == "step":
        return is_whole, "a whole number"
    if field in ("count", "episode_position"):
        return is_whole & (value >= 0), "a whole number from 0 up"
    return value.isNotNull(), "a time that Spark reads" if field == "time" else "a plain number"


def _total_fault(total: Column, count: Column, reward: Mapping[str, Any]) -> Column:
    """Once totals are added up, the service could no longer tell."""
    ends = reward.get("values") or (reward["min"], reward["max"])
    low, high = min(ends) - REWARD_TOLERANCE, max(ends) + REWARD_TOLERANCE
    complaint = "A reward_sum is more or less than its count of rewards can add up to"
    return _fault(~total.between(count * low, count * high), complaint, total.cast("string"))


def _linked(lines: DataFrame, clock: str, options: LogOptions, horizon: int) -> DataFrame:
    now, position = sql.col(clock), sql.col("episode_position")
    in_episode = sql.col("episode").isNotNull() & position.isNull()
    # Lines of no episode would otherwise all meet on one machine.
    lines = lines.withColumn("apart", sql.when(~in_episode, sql.monotonically_increasing_id()))
    episode = Window.partitionBy("dataset", "episode", "apart").orderBy(now)
    goes_on, later = sql.lead(sql.lit(1)).over(episode).isNotNull(), sql.lead(now).over(episode)
    place, is_next = sql.row_number().over(episode) - 1, goes_on
    if clock == "step":
        place = sql.coalesce(now - sql.first(now).over(episode), place)
        is_next = later == now + 1

    terminated = sql.col("terminated")
    if options.last_row == "terminated":
        terminated |= in_episode & ~goes_on & ~sql.col("truncated") & (place < horizon - 1)
    inferred = sql.when(is_next & ~terminated, sql.lead("observation").over(episode))
    unordered = _fault(
        goes_on & (now.isNull() | (later == now)),
        f"An episode's lines have no {clock} or the same one, which leaves their order open",
        sql.col("episode"),
    )
    linked = {
        "episode_position": sql.when(in_episode, place).otherwise(position),
        "next_observation": sql.coalesce("next_observation", inferred),
        "terminated": terminated,
        "fault": sql.coalesce("fault", unordered),
    }
    kept = (name for name in lines.columns if name not in linked)
    return lines.select(*kept, *(value.alias(name) for name, value in linked.items()))
