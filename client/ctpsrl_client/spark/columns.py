"""Find the fields of a log among a DataFrame's columns, and parse them as the service would."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql import types as kinds

from ctpsrl_client.errors import RefusedError
from ctpsrl_client.fields import (
    CANDIDATE_PREFIX,
    EPOCH_SECONDS,
    FALSE_WORDS,
    INFERRED,
    MISSING,
    MISSING_NAMES,
    TRUE_WORDS,
    Field,
    exported_propensity,
    folded,
    split_names,
)
from ctpsrl_client.identity import UUID
from ctpsrl_client.options import LogOptions

LABELS = ("dataset", "observation", "action", "next_observation", "episode", "unit", "cluster")
NUMBERS = ("reward", "reward_sum", "count", "step", "episode_position", "propensity")
_TIMES = (kinds.TimestampType, kinds.TimestampNTZType, kinds.DateType)
# This type holds nanoseconds since 1970, which a double would round.
_SORT_KEY = "decimal(38, 9)"
_DAY = 86_400


def refused(code: str, detail: str) -> RefusedError:
    return RefusedError(422, {"code": code, "detail": detail})


@dataclass(frozen=True)
class Source:
    """A column, or a nested field, of the DataFrame."""

    name: str
    value: Column
    kind: kinds.DataType

    @property
    def text(self) -> Column:
        """The trimmed text of the value, which is empty if the value is missing."""
        value, kind = self.value, self.kind
        if isinstance(kind, kinds.FloatType | kinds.DoubleType):
            value = sql.when(~sql.isnan(value), value)
        elif isinstance(kind, kinds.DecimalType):
            digits = sql.regexp_extract(value.cast("string"), r"^(-?[0-9]+)(\.0*)?$", 1)
            value = sql.when(digits != "", digits).otherwise(value.cast("double").cast("string"))
        elif isinstance(kind, kinds.BinaryType):
            # Java shows this character in place of bytes that are not UTF-8.
            is_text = ~value.cast("string").rlike("\ufffd")
            value = sql.when(is_text, value.cast("string")).otherwise(sql.lower(sql.hex(value)))
        elif isinstance(kind, kinds.TimestampType):
            value = sql.date_format(value, "yyyy-MM-dd HH:mm:ss.SSSSSSxxx")
        elif isinstance(kind, kinds.DayTimeIntervalType):
            value = value.cast(kinds.DayTimeIntervalType()).cast("decimal(38, 6)").cast("double")
        return sql.coalesce(sql.btrim(value.cast("string"), sql.lit(" \t\r\n\xa0")), sql.lit(""))

    @property
    def is_missing(self) -> Column:
        return sql.lower(self.text).isin(*sorted(MISSING))

    @property
    def number(self) -> Column:
        """The value as a number, or null. A float goes through text, so that 0.1 stays 0.1."""
        if isinstance(self.kind, kinds.IntegralType | kinds.DoubleType | kinds.BooleanType):
            parsed = self.value.cast("double")
        else:
            word = sql.lower(self.text)
            parsed = (
                sql.when(word.isin(*TRUE_WORDS), 1.0)
                .when(word.isin(*FALSE_WORDS), 0.0)
                .when(word.rlike("^[-+0-9.e]+$"), word.try_cast("double"))
            )
        # Spark takes NaN to be greater than any number.
        return sql.when(sql.abs(parsed) < float("inf"), parsed)

    @property
    def time_key(self) -> Column:
        """A number that sorts in the order of time."""
        if isinstance(self.kind, kinds.TimestampType):
            # As text it would lose its offset, and so its place when the clocks go back.
            return sql.unix_micros(self.value).cast(_SORT_KEY)
        stamp = sql.unix_micros(self.text.try_cast("timestamp"))
        return sql.coalesce(self.text.try_cast(_SORT_KEY), stamp.cast(_SORT_KEY))

    @property
    def seconds(self) -> Column:
        """The time in seconds since 1970. A plain number is kept."""
        is_zoned = isinstance(self.kind, kinds.TimestampType)
        stamp = self.value if is_zoned else self.text.try_cast("timestamp")
        seconds, number = sql.unix_micros(stamp) / 1e6, self.text.try_cast("double")
        # A Unix time may be in seconds, milliseconds, microseconds or nanoseconds.
        for scale in (1, 1e3, 1e6, 1e9):
            is_epoch = number.between(*(end * scale for end in EPOCH_SECONDS))
            seconds = sql.when(is_epoch, number / scale).otherwise(seconds)
        return sql.when(self._is_plain_time, number).otherwise(seconds)

    @property
    def day(self) -> Column:
        """The start of the time's day in UTC, so that rows still group. A plain number is kept."""
        start = (sql.floor(self.seconds / _DAY) * _DAY).cast("double")
        return sql.when(self._is_plain_time, self.seconds).otherwise(start)

    @property
    def _is_plain_time(self) -> Column:
        return self.text.try_cast("double") < EPOCH_SECONDS[0]


def label(sources: Sequence[Source]) -> Column:
    """Join the columns into a label, which is null if any of them is empty."""
    texts = [source.text for source in sources]
    return sql.when(reduce(and_, (text != "" for text in texts)), sql.concat_ws("|", *texts))


def id_of(sources: Sequence[Source]) -> Column:
    is_named = reduce(and_, (~source.text.isin("", *MISSING_NAMES) for source in sources))
    # The service gives ids their canonical form, but episodes are linked here before that.
    text = label(sources)
    text = sql.when(text.rlike(f"^{UUID}$"), sql.lower(text)).otherwise(text)
    return sql.when(is_named, sql.regexp_replace(text, r"^(-?[0-9]+)\.0+$", "$1"))


def find_fields(
    frame: DataFrame, options: LogOptions, features: Iterable[str]
) -> dict[str, list[Source]]:
    """Return the columns of each field that the DataFrame has."""
    mapped = {}
    for spec in options.mapping:
        field, _, listed = spec.partition(":")
        names = split_names(listed)
        if field not in tuple(Field) or (
            len(names) > 1 and field not in (*LABELS[1:], "candidate")
        ):
            detail = f"`columns` cannot map {spec!r}. The fields are {', '.join(Field)}"
            raise refused("invalid_mapping", f"{detail}, and only labels join columns.")
        mapped[field] = names
    if options.dataset is not None:
        if mapped.get("dataset"):
            detail = "The dataset is both named and mapped to a column. Give one of the two."
            raise refused("invalid_mapping", detail)
        mapped["dataset"] = []
    others = [names for field, names in mapped.items() if field != "episode"]
    if "unit" in {folded(name) for names in (features, *others) for name in names}:
        mapped.setdefault("unit", [])
    exported = exported_propensity(frame.columns)
    # The baseline arm's `probability` of 1 is no propensity, as its action may be confounded.
    if exported == "probability" and "arm" in frame.columns:
        exported = exported if frame.where(sql.col("arm") == "baseline").isEmpty() else None
    mapped.setdefault("propensity", [exported] if exported else [])
    # That field belongs to a second log of rewards, which Spark uploads do not have.
    mapped["reward_episode"] = []
    # As in a file, these are read by their names only from an export of logs.
    for field in map(str, INFERRED):
        is_exported = is_export_of_logs(frame) and field in {*frame.columns} - {Field.REWARD_TIME}
        mapped.setdefault(field, [field] if is_exported else [])
    if names := mapped[Field.REWARD_TIME] or mapped[Field.TOO_RECENT]:
        raise rewards_arriving(names[0], "reward_time" if mapped["reward_time"] else "too_recent")
    picks = [name for name in frame.columns if name.startswith(CANDIDATE_PREFIX)]
    mapped.setdefault("candidate", picks if is_export_of_logs(frame) else [])
    found = {}
    for field in map(str, Field):
        sources = [find_column(frame, name, field in mapped) for name in mapped.get(field, [field])]
        if own := [source for source in sources if source]:
            found[field] = own
    if Field.ROW_SAMPLING_RATE in found:
        detail = "This table was already reduced to a sample and counts. Upload it as a file."
        raise refused("invalid_log", detail)
    # Unless the caller says so, a number called `time` may be how long something took.
    if "time" in found and "time" not in mapped and not isinstance(found["time"][0].kind, _TIMES):
        del found["time"]
    if mapped.get("time") == ["step"] and "step" not in mapped:
        del found["step"]
    if "reward" in found and "reward_sum" in found:
        is_export = {"count", "episode_position"} <= set(found)
        if ("reward" in mapped) == ("reward_sum" in mapped) and ("reward" in mapped or is_export):
            detail = "Both reward and reward_sum have a column. Map one of the two, or drop one."
            raise refused("invalid_mapping", detail)
        del found["reward" if "reward_sum" in mapped else "reward_sum"]
    for field in ("action", "count" if "reward_sum" in found else "reward"):
        if field not in found:
            raise missing_column(frame, field)
    return found


def is_export_of_logs(frame: DataFrame) -> bool:
    return {"upload", "episode_position"} <= set(frame.columns)


def find_texts(frame: DataFrame, names: Iterable[str], holder: str) -> dict[str, Column]:
    """Return the text of each feature or metric that is present, for the service to parse.

    It is in the column of its name, or inside the column `holder`.
    """
    found = {}
    for name in names:
        sources = filter(
            None, (find_column(frame, each, False) for each in (name, f"{holder}.{name}"))
        )
        if texts := [sql.nullif(source.text, sql.lit("")) for source in sources]:
            found[name] = sql.coalesce(*texts)
    return found


def unread_columns(
    frame: DataFrame, found: Mapping[str, Sequence[Source]], declared: Iterable[str]
) -> list[Source]:
    """Return the columns and nested fields that hold no field, and none of the `declared` names."""
    read = {source.name for sources in found.values() for source in sources}
    read |= {prefix + name for name in declared for prefix in ("", "features.", "metrics.")}
    return [each for each in _sources(frame, "") if folded(each.name) not in map(folded, read)]


def find_column(frame: DataFrame, name: str, is_needed: bool) -> Source | None:
    alike = [each for each in _sources(frame, name) if folded(each.name) == folded(name)]
    chosen = [each for each in alike if each.name == name] or alike
    if len(chosen) > 1:
        detail = f"The DataFrame has {len(chosen)} columns that could be {name!r}. Keep one."
        raise refused("ambiguous_columns", detail)
    if is_needed and not chosen:
        raise missing_column(frame, name)
    return chosen[0] if chosen else None


def _sources(frame: DataFrame, sought: str) -> Iterator[Source]:
    """Yield every column and nested field. The schema lacks a map's keys, so `sought` is tried."""
    waiting = [
        Source(each.name, sql.col("`{}`".format(each.name.replace("`", "``"))), each.dataType)
        for each in frame.schema
    ]
    for source in waiting:
        yield source
        prefix = f"{source.name}."
        if isinstance(source.kind, kinds.StructType):
            waiting += [
                Source(prefix + each.name, source.value[each.name], each.dataType)
                for each in source.kind
            ]
        elif isinstance(source.kind, kinds.MapType) and sought.lower().startswith(prefix.lower()):
            key = sought[len(prefix) :]
            value = sql.try_element_at(source.value, sql.lit(key))
            yield Source(sought, value, source.kind.valueType)


def rewards_arriving(column: str, field: str) -> RefusedError:
    return refused(
        "rewards_arriving",
        f"The column {column!r} shows that rewards arrive some time after their decisions, so the "
        "latest decisions may still lack theirs. Counts cannot show which. Keep only the decisions "
        f'that are older than the longest delay, and give `columns={{"{field}": []}}`. Or write '
        "Parquet and upload its folder, which leaves out recent decisions by itself.",
    )


def missing_column(frame: DataFrame, name: str) -> RefusedError:
    return refused(
        "missing_columns",
        f"The DataFrame has no column {name!r}. Its columns are {', '.join(frame.columns[:30])}. "
        'To read a field from a column of another name, give `columns={"reward": "clicked"}`.',
    )
