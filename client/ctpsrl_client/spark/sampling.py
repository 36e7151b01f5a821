"""Draw a sample of whole rows on the cluster, and summarise the other rows in the same pass.

Each row gets a draw from 0 to 1, and is in the sample if that is below its dataset's rate. The draw
is a hash of the row's unit, or else of its cluster or its episode, so that those stay whole. The
service thins other uploads by the same rule, which therefore must not change.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as sql

from ctpsrl_client.fields import LARGEST_WHOLE_UNIT, Field
from ctpsrl_client.spark.groups import Grouper

RATE = Field.ROW_SAMPLING_RATE.value
# A rate is a power of 2^(-1 / 64), so the sample falls short of its limit by about 1% at most.
_LEVELS_PER_OCTAVE = 64
_IDS = ("unit", "cluster", "episode")


def sampled_rows(
    rows: DataFrame,
    grouper: Grouper,
    counted: Sequence[str],
    details: Sequence[str],
    horizon: int,
    most: int,
    salt: int,
) -> pa.Table:
    """Return up to `most` rows that have the `details`, and others with only what is `counted`.

    `salt` must differ between tables, so that their equal rows are drawn independently.
    """
    drawn = _with_draws(rows, grouper, [*counted, *details], horizon, salt)
    dataset = sql.coalesce("dataset", sql.lit(""))
    rates = _rates(drawn, dataset, most)
    rate = sql.create_map(*(sql.lit(each) for pair in rates.items() for each in pair))[dataset]
    is_in = sql.col("draw") < rate
    marked = drawn.withColumns(
        {name: sql.when(is_in, sql.col(name)) for name in details}
        | {
            RATE: sql.when(is_in, rate).otherwise(0.0),
            "least_draw": sql.when(is_in, sql.col("least_draw")),
            "binned": sql.when(~is_in, sql.col("propensity")),
        }
    )
    value = sql.when(sql.col(RATE) > 0, grouper.real_value).otherwise(grouper.declared_value)
    groups = grouper.groups(marked, [*counted, *details, RATE, "least_draw"], value, "binned")
    return _split_equal_rows(grouper.rows_of(groups.toArrow()), details)


def _uniform(hashed: Column) -> Column:
    return sql.shiftrightunsigned(hashed, 11) / 2.0**53


def _with_draws(
    rows: DataFrame, grouper: Grouper, keys: Sequence[str], horizon: int, salt: int
) -> DataFrame:
    """Merge equal rows, and give each its `draw`.

    Decisions that no id binds together are drawn one by one. A row of n such decisions gets the
    least of their n draws, 1 - (1 - u)^(1 / n) for a uniform u, which is also its `least_draw`.
    """
    field, count, episode = grouper.field, sql.col("count"), sql.col("episode")
    keys = list(dict.fromkeys([*keys, "dataset", *_IDS, "propensity", "fault"]))
    total = sql.sum(field) if field == "reward_sum" else sql.first(field)
    outcome = grouper.real_value.alias("value"), sql.col(field).isNull().alias("is_empty")
    merged = rows.groupBy(*keys, *outcome).agg(
        total.alias(field), sql.sum(count).alias("count"), sql.sum("rows").alias("rows")
    )
    # Rows with different rewards get different draws, but no reward makes a draw any likelier.
    content = sql.struct(*keys, "value", "is_empty", "count")
    content = sql.xxhash64(sql.to_json(content), sql.lit(salt))

    unit, whole_episode = sql.col("unit"), sql.lit(None).cast("string")
    if horizon > 1:
        # Rows without an episode would otherwise all be shuffled to one machine.
        steps = Window.partitionBy("dataset", episode, sql.when(episode.isNull(), content))
        first_unit = sql.first(unit).over(steps.orderBy("episode_position", unit))
        unit = sql.when(episode.isNull(), unit).otherwise(first_unit)
        whole_episode = sql.when(sql.col("episode_position") < horizon, episode)
    merged = merged.withColumn("id", sql.coalesce(unit, "cluster", episode))
    sizes = merged.groupBy("id").agg(sql.sum(count).alias("size"))
    merged = merged.join(sizes.where(sql.col("size") > LARGEST_WHOLE_UNIT), "id", "left")
    drawn_id = sql.when(sql.col("size").isNull(), sql.col("id")).otherwise(whole_episode)

    # The decisions behind a total cannot be told apart, so they stay or go together.
    singly = sql.greatest(count, sql.lit(1)) if field == "reward" else sql.lit(1)
    least = -sql.expm1(sql.log1p(-_uniform(content)) / singly)
    by_id = _uniform(sql.xxhash64(sql.crc32(drawn_id.cast("binary"))))
    return merged.withColumns(
        {
            "draw": sql.when(drawn_id.isNull(), least).otherwise(by_id),
            "least_draw": sql.when(drawn_id.isNull() & (singly > 1), least),
        }
    )


def _rates(drawn: DataFrame, dataset: Column, most: int) -> dict[str, float]:
    """Return the highest rate for each dataset. Those that fit in an equal share stay whole."""
    level = sql.floor(-_LEVELS_PER_OCTAVE * sql.log2(sql.greatest("draw", sql.lit(2.0**-64))))
    histograms: dict[str, Counter[int]] = defaultdict(Counter)
    for name, own_level, size in drawn.groupBy(dataset, level).count().collect():
        histograms[name][own_level] = size
    rates: dict[str, float] = {}
    for name in sorted(histograms, key=lambda each: (histograms[each].total(), each)):
        rates[name], used = _highest_rate(histograms[name], most // (len(histograms) - len(rates)))
        most -= used
    return rates


def _highest_rate(histogram: Mapping[int, int], most: int) -> tuple[float, int]:
    """Return the highest rate at which at most `most` rows are drawn, and their number."""
    used = 0
    for level in sorted(histogram, reverse=True):
        if used + histogram[level] > most:
            return 2.0 ** (-(level + 1) / _LEVELS_PER_OCTAVE), used
        used += histogram[level]
    return 1.0, used


def _split_equal_rows(rows: pa.Table, details: Sequence[str]) -> pa.Table:
    """Finish drawing the rows that stand for several decisions, and summarise those left out.

    Given the least draw v, each of the other decisions is in with probability (rate - v) / (1 - v).
    """
    is_several = rows["least_draw"].is_valid()
    several = rows.filter(is_several).sort_by("least_draw")
    if not len(several):
        return rows.drop_columns("least_draw")
    draws, rates, counts = (several[name].to_numpy() for name in ("least_draw", RATE, "count"))
    random = np.random.default_rng(draws[:1].view(np.uint64))
    taken = 1 + random.binomial(counts - 1, (rates - draws) / (1 - draws))
    inside = several.drop_columns("count").append_column("count", pa.array(taken))
    hidden = {*details, RATE, "least_draw", "count"} - {"propensity"}
    keys = [name for name in rows.column_names if name not in hidden]
    outside = several.select(keys).append_column("count", pa.array(counts - taken))
    outside = outside.filter(counts > taken).group_by(keys).aggregate([("count", "sum")])
    outside = outside.rename_columns({"count_sum": "count"})
    outside = outside.append_column(RATE, pa.array(np.zeros(len(outside))))
    parts = [rows.filter(rows["least_draw"].is_null()), inside, outside]
    return pa.concat_tables(parts, promote_options="default").drop_columns("least_draw")
