"""Group rows on the cluster, and turn each group into rows that the service counts in its place."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from ctpsrl_client.fields import REWARD_TOLERANCE
from ctpsrl_client.moments import stand_ins
from ctpsrl_client.spark.columns import refused

# The service counts propensities in bins of this width. A total cannot be split between several
# propensities, so its bins are narrower.
_BINS_PER_OCTAVE = {"reward": 8, "reward_sum": 128}


class _Moments(NamedTuple):
    """Sums and extremes over a group's decisions. The odds are (1 - propensity) / propensity."""

    least: float | None
    greatest: float | None
    total: float
    squares: float
    least_propensity: float | None
    greatest_propensity: float
    odds: float
    squared_odds: float
    odds_times_reward: float


@dataclass(frozen=True)
class Grouper:
    """How to group rows. `field` holds their reward or its total, and `declared` describes it."""

    field: str
    declared: Mapping[str, Any]

    @property
    def declared_value(self) -> Column:
        """The declared value that the reward equals, or null if there is none."""
        values = self.declared.get("values") if self.field == "reward" else None
        listed = sql.array(*(sql.lit(float(each)) for each in values or ())).cast("array<double>")
        reward = sql.col(self.field)
        return sql.get(sql.filter(listed, lambda v: sql.abs(v - reward) <= REWARD_TOLERANCE), 0)

    @property
    def real_value(self) -> Column:
        """The reward, or null if it is a total, as totals can be added up."""
        return sql.col("reward") if self.field == "reward" else self.declared_value

    def bin_of(self, propensity: Column) -> Column:
        # The margin keeps a power of 2 in its bin, although its logarithm is rounded.
        return sql.ceil(-_BINS_PER_OCTAVE[self.field] * sql.log2(propensity) - 1e-9)

    def groups(
        self, rows: DataFrame, keys: Sequence[str], value: Column, binned: str | None = None
    ) -> DataFrame:
        """Group by the `keys`, by the reward's `value`, and by the bin of a `binned` propensity.

        A group whose rewards or propensities may differ has their `moments`.
        """
        reward, count = sql.col(self.field), sql.col("count")
        propensity = sql.col(binned) if binned else sql.lit(None).cast("double")
        odds = sql.try_divide(1 - propensity, propensity)
        total = sql.sum(reward * count if self.field == "reward" else reward)
        # A row that has a count of 0 must not set a least or a greatest value.
        rewards, propensities = (sql.when(count > 0, each) for each in (reward, propensity))
        moments = sql.array(
            *(sql.min(rewards), sql.max(rewards), total, sql.sum(reward * reward * count)),
            *(sql.min(propensities), sql.max(propensities)),
            *(sql.sum(odds * count * factor) for factor in (1, odds, reward)),
        )
        grouped = rows.groupBy(
            *keys,
            sql.col("fault.kind").alias("fault"),
            reward.isNull().alias("is_empty"),
            value.alias("value"),
            self.bin_of(propensity).alias("bin"),
        ).agg(
            sql.min("fault.value").alias("example"),
            sql.sum("rows").alias("rows"),
            sql.sum(count).alias("count"),
            moments.alias("moments"),
        )
        is_uniform = sql.col("is_empty") | sql.col("value").isNotNull()
        varied = sql.when(~is_uniform | sql.col("bin").isNotNull(), sql.col("moments"))
        kept = (*keys, "fault", "example", "rows", "count")
        return grouped.select(*kept, sql.col("value").alias("reward"), varied.alias("moments"))

    def rows_of(self, groups: pa.Table) -> pa.Table:
        """Return rows with the groups' keys, a `reward` and a `count`, or refuse a faulty group."""
        _refuse_faults(groups.filter(groups["fault"].is_valid()))
        groups = groups.filter(pc.greater(groups["count"], 0))
        is_varied = groups["moments"].is_valid()
        rows = groups.drop_columns(["fault", "example", "rows", "moments"])
        substitutes = [
            group | substitute
            for group in groups.filter(is_varied).to_pylist()
            for substitute in self._substitutes(group["count"], _Moments(*group["moments"]))
        ]
        schema = pa.schema(field.with_nullable(True) for field in rows.schema)
        uniform = rows.filter(pc.invert(is_varied)).cast(schema)
        return pa.concat_tables([uniform, pa.Table.from_pylist(substitutes, schema)])

    def _substitutes(self, count: int, sums: _Moments) -> Iterator[dict[str, float | None]]:
        """Yield a few rows that have the same sums as a group, as far as the service uses those."""
        rewards: Mapping[Any, int] = {None: count}
        if sums.least is not None and sums.greatest is not None:
            if self.field == "reward_sum":
                rewards = {float(f"{sums.total:.15g}"): count}
            else:
                rewards = stand_ins(count, sums.total, sums.squares, sums.least, sums.greatest)
        if (least := sums.least_propensity) is None:
            yield from ({"reward": reward, "count": times} for reward, times in rewards.items())
            return
        greatest = sums.greatest_propensity
        for reward, odds, times in self._with_odds(rewards, count, sums, 1 / least - 1):
            propensity = min(max(float(f"{1 / (1 + max(odds, 0)):.12g}"), least), greatest)
            yield {"reward": reward, "propensity": propensity, "count": times}

    def _with_odds(
        self, rewards: Mapping[Any, int], count: int, sums: _Moments, highest: float
    ) -> Iterator[tuple[float | None, float, int]]:
        """Give odds to a group's rewards.

        If the rewards are equal, the odds keep their sum and their sum of squares. Otherwise they
        lie on their regression line on the reward, which keeps the weighted mean reward.
        """
        [first, *others], mean = rewards, sums.odds / count
        if others:
            centre = sums.total / count
            spread = sum(times * (reward - centre) ** 2 for reward, times in rewards.items())
            slope = (sums.odds_times_reward - sums.odds * centre) / spread
            yield from ((r, mean + slope * (r - centre), times) for r, times in rewards.items())
        elif self.field == "reward_sum":
            yield first, mean, count
        else:
            lowest = 1 / sums.greatest_propensity - 1
            odds = stand_ins(count, sums.odds, sums.squared_odds, lowest, highest)
            yield from ((first, each, times) for each, times in odds.items())


def _refuse_faults(faulty: pa.Table) -> None:
    if len(faulty):
        fault, example = min(
            zip(*faulty.select(["fault", "example"]).to_pydict().values(), strict=True)
        )
        rows = faulty["rows"].filter(pc.equal(faulty["fault"], fault))
        detail = f"{fault}: {example[:200]!r} (rows in all: {sum(rows.to_pylist()):,})."
        raise refused("invalid_log", f"{detail} Correct it in Spark.")
