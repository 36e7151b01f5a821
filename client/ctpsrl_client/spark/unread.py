"""Search a DataFrame's unread columns for the unit of randomisation and for the times of rewards.

Ignoring either gives false verdicts, and the service never sees those columns. A few thousand
values of each column are judged, with all their rows, by the measures that it applies to a file.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql import types as kinds

from ctpsrl_client.agreement import SAME_UNITS, Groups
from ctpsrl_client.column_names import Candidate, words_of
from ctpsrl_client.fields import EPOCH_SECONDS, Field, exported_propensity, folded
from ctpsrl_client.options import LogOptions
from ctpsrl_client.spark.columns import (
    Source,
    id_of,
    is_export_of_logs,
    label,
    refused,
    rewards_arriving,
    unread_columns,
)
from ctpsrl_client.spark.rows import Fields

_COLUMNS_INSPECTED, _VALUES_JUDGED = 200, 2_000
# The share of rows in which a column may disagree with the rewards and still be their time.
_EXCEPTIONS = 0.05
_TIME_WORDS = frozenset({"time", "timestamp", "ts", "date", "datetime", "at"})
_NUMBERS = (kinds.IntegralType, kinds.DecimalType, kinds.DoubleType)
_TIMES = (kinds.TimestampType, kinds.TimestampNTZType, kinds.DateType)
_TEXTS = (kinds.StringType, kinds.BinaryType)


@dataclass(frozen=True)
class _Probe:
    """A column that may hold clusters, or the ids that are read, and what the name suggests."""

    sources: Sequence[Source]
    candidate: Candidate

    @property
    def ids(self) -> Column:
        [first, *_] = self.sources
        if self.candidate.is_read or not self.candidate.is_number:
            return id_of(self.sources)
        return sql.when(first.number % 1 == 0, id_of(self.sources))


def inferred_fields(
    frame: DataFrame, found: Fields, options: LogOptions, declared: Iterable[str]
) -> dict[str, list[Source]]:
    """Return the `cluster` if an unread column holds it. Refuse what counts cannot allow for."""
    if is_export_of_logs(frame) or exported_propensity(frame.columns):
        return {}
    ignored = {field for field, names in options.columns.items() if not names}
    unread = [s for s in unread_columns(frame, found, declared) if folded(s.name) not in ignored]
    unread = unread[:_COLUMNS_INSPECTED]
    timed = [] if Field.REWARD_TIME in ignored or "reward" not in found else unread
    timed = list(filter(_may_be_time, timed))
    probes = [] if Field.CLUSTER in options.columns else _probes(unread, found)
    if not (timed or probes):
        return {}

    reward = found["reward"][0].number if timed else sql.lit(None)
    is_paid = sql.coalesce(reward != 0, sql.lit(False))
    [(distinct, times, paid, rows)] = frame.agg(
        sql.array(*(sql.approx_count_distinct(probe.ids) for probe in probes)),
        sql.array(*(_time_counts(source, is_paid) for source in timed)),
        sql.count_if(is_paid),
        sql.count("*"),
    ).collect()
    for source, (filled, disagreeing) in zip(timed, times, strict=True):
        follows_rewards = paid < rows and disagreeing <= _EXCEPTIONS * paid
        if filled and (follows_rewards or folded(source.name) == Field.REWARD_TIME):
            raise rewards_arriving(source.name, Field.REWARD_TIME)
    scales = {
        probe.candidate.columns[0]: max(size / _VALUES_JUDGED, 1.0)
        for probe, size in zip(probes, distinct, strict=True)
        if size > 2 or probe.candidate.is_read
    }
    if all(probes[index].candidate.is_read for index in scales):
        return {}
    return _coarsest(probes, _cells(frame, found, probes, scales), scales)


def _may_be_time(source: Source) -> bool:
    is_named = bool(words_of(source.name) & _TIME_WORDS)
    return isinstance(source.kind, (*_TIMES, kinds.StringType, *_NUMBERS * is_named))


def _time_counts(source: Source, is_paid: Column) -> Column:
    """Count the rows that have a timestamp, and those that have only one of that and a reward."""
    is_timed = source.seconds.between(*EPOCH_SECONDS)
    if not words_of(source.name) & _TIME_WORDS:
        # A large number may also be an id.
        is_timed &= source.number.isNull()
    is_timed = sql.coalesce(is_timed, sql.lit(False))
    return sql.array(sql.count_if(is_timed), sql.count_if(is_timed != is_paid))


def _probes(unread: Sequence[Source], found: Fields) -> list[_Probe]:
    """List the columns that may hold ids. Each one's `columns` is its place in the list."""
    probes: list[_Probe] = []
    for source in unread:
        candidate = Candidate(source.name, (len(probes),), False, isinstance(source.kind, _NUMBERS))
        if (
            isinstance(source.kind, (*_NUMBERS, *_TEXTS, kinds.DateType))
            and not candidate.names_measure
        ):
            probes.append(_Probe([source], candidate))
    if probes and (ids := found.get("unit") or found.get("episode")):
        probes.append(_Probe(ids, Candidate(ids[0].name, (len(probes),), is_read=True)))
    return probes


def _cells(
    frame: DataFrame, found: Fields, probes: Sequence[_Probe], scales: dict[int, float]
) -> pa.Table:
    """Count the rows by dataset, action and value, for one in `scale` of each column's values."""
    count = found["count"][0].number if "count" in found else sql.lit(None)
    entries = []
    for index, scale in scales.items():
        ids = probes[index].ids
        value = sql.xxhash64(ids, sql.lit(index))
        is_kept = ids.isNotNull() & (sql.shiftrightunsigned(value, 11) < 2.0**53 / scale)
        # In a table of totals every row has one action, which means little unless it is a unit.
        weight = (
            sql.greatest(count, sql.lit(1.0))
            if probes[index].candidate.names_units
            else sql.lit(1.0)
        )
        entry = sql.struct(sql.lit(index).alias("probe"), value.alias("value"), weight.alias("n"))
        entries.append(sql.when(is_kept, entry))
    labels = {
        name: label(found[name]) if name in found else sql.lit("") for name in ("dataset", "action")
    }
    rows = frame.select(
        *(sql.xxhash64(text).alias(name) for name, text in labels.items()),
        sql.inline(sql.array_compact(sql.array(*entries))),
    )
    return rows.groupBy("probe", *labels, "value").agg(sql.sum("n").alias("n")).toArrow()


def _coarsest(
    probes: Sequence[_Probe], cells: pa.Table, scales: dict[int, float]
) -> dict[str, list[Source]]:
    """Choose the column with the fewest groups that share an action, unless it is read already."""
    judged = []
    for index, scale in scales.items():
        own, candidate = cells.filter(pc.equal(cells["probe"], index)), probes[index].candidate
        size, is_usable, few = 0.0, candidate.is_read, 0
        for dataset in pc.unique(own["dataset"]):
            part = own.filter(pc.equal(own["dataset"], dataset))
            actions = np.unique(part["action"].to_numpy(), return_inverse=True)[1]
            groups = Groups.of(part["value"].to_numpy(), actions, part["n"].to_numpy())
            size += groups.count * scale
            rows = np.bincount(actions, part["n"].to_numpy())
            if candidate.is_read or not (groups.agree(scale) and groups.are_significant):
                continue
            is_version = candidate.describes_action and not groups.are_many(scale)
            if not (is_version or groups.restate_action(rows, candidate.names_units)):
                is_usable, few = True, max(few, 0 if groups.are_many(scale) else groups.count)
        if is_usable and size:
            judged.append((size, few, probes[index]))
    least = min((size for size, *_ in judged), default=0.0)
    alike = [(few, probe) for size, few, probe in judged if size <= SAME_UNITS * least]
    if not alike or any(probe.candidate.is_read for _, probe in alike):
        return {}
    few, best = max(
        alike, key=lambda each: (each[1].candidate.names_units, each[1].candidate.names_ids)
    )
    if few:
        name = best.candidate.name
        raise refused(
            "few_clusters",
            f"Each of the {few} values of {name!r} has one action, so the log cannot tell whether "
            "actions were assigned to those groups or to single rows. If they were assigned to the "
            f'groups, give `columns={{"cluster": "{name}"}}`. If the column only describes the '
            'action, give `columns={"cluster": []}`, or name the real unit in its place.',
        )
    return {"cluster": list(best.sources)}
