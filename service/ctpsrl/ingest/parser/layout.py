"""Decide which columns of a log are read, and how its rows form episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Feature, Metric, folded
from ctpsrl.ingest.columns import Wanted, is_decision_log, words_of
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.options import ID_FIELDS, Field, ReadOptions
from ctpsrl.ingest.parser.cells import FieldReader, text_of
from ctpsrl.ingest.parser.decision_exports import has_baseline_arm
from ctpsrl.ingest.parser.sample import Sample
from ctpsrl.ingest.parser.times import Style, dated_style, day_month_order, mapped_style, style_of
from ctpsrl.ingest.validation_errors import shown
from ctpsrl_client.fields import CANDIDATE_PREFIX, FLAGS, INFERRED
from ctpsrl_client.messages import Message, give

# A row with one of these fields does not depend on its neighbours, so row order does not matter.
_SELF_CONTAINED_FIELDS = (Field.COUNT, Field.NEXT_OBSERVATION, Field.EPISODE_POSITION)

_COLUMNS_INSPECTED = 200
# A column with so few values in so many decisions holds wards or measures, and not customers.
_HANDFUL_OF_UNITS, _DECISIONS_TO_JUDGE = 10, 50
_TIME_WORDS = frozenset(
    {"time", "timestamp", "ts", "t", "date", "datetime", "epoch", "at", "created", "clock"}
    | {"seq", "sequence", "timestep", "tick", "turn", "round", "day", "week"}
)
_DURATION_WORDS = frozenset({"spent", "taken", "on", "to", "of", "response", "load", "wait"})
_ID_WORDS = frozenset({"id", "uuid", "episode", "session", "trajectory", "visit", "user"})


@dataclass(frozen=True)
class TimeColumn:
    """A column of times. If it does not order the episodes, it is read only for a warning."""

    column: str
    style: Style
    orders: bool


@dataclass(frozen=True)
class Layout:
    """The columns from which each field and feature of a log is read."""

    source: Source
    sample: Sample
    indices: dict[Field, tuple[int, ...]]
    # Whether episodes are cut at the terminated and truncated flags, because the log has no ids.
    splits_at_flags: bool = False
    time_column: TimeColumn | None = None
    # The style of the times, if they are stored.
    stored_time: Style | None = None
    maps_time: bool = False
    # Whether the stored times are read from a column that only its name and values suggested.
    guesses_time: bool = False
    warnings: list[str] = field(default_factory=list)
    # The columns of each of the problem's features, which may be none.
    features: dict[Feature, tuple[int, ...]] = field(default_factory=dict)
    # The style of the rewards' times, and whether only the first rows have suggested their column.
    reward_time: Style | None = None
    guesses_reward_time: bool = False
    # The columns that are searched for the unit of randomisation.
    probes: Sequence[tuple[int, ...]] = ()
    # The columns of each of the problem's metrics, which may be none.
    metrics: dict[Metric, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, source: Source, wanted: Wanted, options: ReadOptions, horizon: int | None
    ) -> "Layout":
        """Work out the layout of a source. `horizon` is None while a problem is being proposed."""
        indices = wanted.match(source.columns)
        if wanted.finds_propensity and has_baseline_arm(source):
            indices.pop(Field.PROPENSITY, None)
        times = indices.pop(Field.TIME, None)
        features, is_mapped = wanted.match_features(source.columns), options.maps(Field.TIME)
        layout = cls(source, Sample(source), indices, features=features, maps_time=is_mapped)
        layout = replace(layout, metrics=wanted.match_metrics(source.columns))
        layout._refuse_outcomes_as_features()
        if Field.UNIT in indices and not options.maps(Field.UNIT):
            layout = layout._unless_units_are_no_ids()
        layout = layout._with_inferred_fields(options)
        if layout.is_export_of_logs and Field.CANDIDATE not in options.mapping:
            layout = layout._with_exported_candidates()
        style = layout._time_style(times) if times else None
        if horizon != 1:
            if layout.is_marked_by_flags and not options.ignores(Field.EPISODE):
                layout = layout._split_at_flags()
            if (
                layout.has_episodes
                and Field.STEP not in indices
                and not options.ignores(Field.TIME)
            ):
                layout = layout._with_time_column(times, style)
        return layout._storing_time(times, style) if times and style else layout

    @cached_property
    def reader(self) -> FieldReader:
        style = self.time_column.style if self.time_column else self.stored_time
        styles = {Field.TIME: style, Field.REWARD_TIME: self.reward_time}
        time_values = {name: each.sql for name, each in styles.items() if each}
        features, metrics = list(self.features.values()), list(self.metrics.values())
        return FieldReader(self.source, self.indices, time_values, features, self.probes, metrics)

    @property
    def is_export(self) -> bool:
        return Field.EPISODE_POSITION in self.indices or is_decision_log(self.source.columns)

    @cached_property
    def is_export_of_logs(self) -> bool:
        return Field.EPISODE_POSITION in self.indices and "upload" in self.source.columns

    @property
    def has_episodes(self) -> bool:
        return self.splits_at_flags or Field.EPISODE in self.indices

    @property
    def orders_by_time(self) -> bool:
        return self.time_column is not None and self.time_column.orders

    @property
    def columns(self) -> dict[Field, str]:
        """The column name of each field that is read."""
        named, uses_time = self.reader.columns, self.orders_by_time or self.stored_time
        return {f: named[f] for f in Field if f in named and (f != Field.TIME or uses_time)}

    @property
    def flag_columns(self) -> str:
        return " or ".join(shown(self.reader.columns[f]) for f in FLAGS if f in self.indices)

    @property
    def is_marked_by_flags(self) -> bool:
        """Whether episodes are delimited only by the `terminated` and `truncated` columns.

        Such a column does not count if it is also the reward.
        """
        flags = [self.indices[flag] for flag in FLAGS if flag in self.indices]
        return any(each != self.indices.get(Field.REWARD) for each in flags) and (
            self.indices.keys().isdisjoint((Field.EPISODE, *_SELF_CONTAINED_FIELDS))
        )

    @property
    def unread(self) -> dict[int, str]:
        """The names, by index, of the columns from which no field, feature or metric is read."""
        read = {i for f, each in self.indices.items() if f in self.columns for i in each}
        read.update(*self.features.values(), *self.metrics.values())
        names = enumerate(self.source.columns[:_COLUMNS_INSPECTED])
        return {index: name for index, name in names if index not in read and name}

    def without_flag_episodes(self) -> "Layout":
        layout = replace(self, splits_at_flags=False, time_column=None)
        return layout if self.stored_time else layout.without(Field.TIME)

    def without(self, *fields: Field) -> "Layout":
        return replace(self, indices={f: i for f, i in self.indices.items() if f not in fields})

    def without_time_order(self) -> "Layout":
        """Stop ordering by a column that is called `time` but has values that are not times."""
        assert self.time_column is not None
        return replace(self, time_column=replace(self.time_column, orders=False))._with_warning(
            Message(
                "The column {column} does not order the episodes, as some of its values are empty "
                "or are not times. Rows are taken in the log's order. To see which values, {fix}.",
                code="unusable_time",
                column=shown(self.time_column.column),
                fix=give("map", Field.TIME, self.time_column.column),
            )
        )

    def _refuse_outcomes_as_features(self) -> None:
        for outcome in (Field.ACTION, Field.REWARD, Field.REWARD_SUM, Field.PROPENSITY):
            for feature, columns in self.features.items():
                if columns and self.indices.get(outcome) == columns[:1]:
                    raise Invalid(
                        "invalid_mapping",
                        f"The column {shown(feature.name)} is both the {outcome} and a feature. "
                        "A feature must be known before the decision.",
                    )
        for metric, columns in self.metrics.items():
            if set(columns).intersection(self.indices.get(Field.OBSERVATION, ())):
                raise Invalid(
                    "invalid_mapping",
                    f"The column {shown(metric.name)} is both a metric and the observation. An "
                    "observation must be known before the decision.",
                )

    def _with_warning(self, warning: str) -> "Layout":
        return replace(self, warnings=[*self.warnings, warning])

    def _with_inferred_fields(self, options: ReadOptions) -> "Layout":
        """Read what an export has inferred already, and any column that is called `reward_time`."""
        indices = dict(self.indices)
        taken = set[int]().union(*indices.values(), *self.features.values())
        for index, name in enumerate(map(folded, self.source.columns)):
            if name in INFERRED and name not in options.mapping and index not in taken:
                style = self._style((index,)) if name == Field.REWARD_TIME else None
                if self.is_export_of_logs or dated_style(self.source, (index,), style):
                    indices.setdefault(Field(name), (index,))
        if not (columns := indices.get(Field.REWARD_TIME)):
            return replace(self, indices=indices)
        style = mapped_style(self.source, columns, self._style(columns))
        is_number = self.is_export_of_logs and style == Style.EPOCH
        return replace(self, indices=indices, reward_time=Style.NUMBER if is_number else style)

    def _with_exported_candidates(self) -> "Layout":
        taken, names = set[int]().union(*self.features.values()), enumerate(self.source.columns)
        found = tuple(
            i for i, name in names if name.startswith(CANDIDATE_PREFIX) and i not in taken
        )
        return replace(self, indices=self.indices | {Field.CANDIDATE: found}) if found else self

    def _unless_units_are_no_ids(self) -> "Layout":
        """Stop reading a column that is called `unit` if it holds something other than ids."""
        column = self.indices[Field.UNIT]
        others = [each for f, each in self.indices.items() if f not in ID_FIELDS]
        if any(column[0] in each for each in (*others, *self.features.values())):
            return self.without(Field.UNIT)
        sampled, counts = self.sample.texts(column[0]), self.indices.get(Field.COUNT)
        decisions = np.nansum(self.sample.numbers(counts[0])) if counts else len(sampled)
        if self.is_export or decisions < _DECISIONS_TO_JUDGE:
            return self
        if len(set(sampled)) > _HANDFUL_OF_UNITS + 1:
            return self
        # A log that is sorted by customer shows few of them in its first rows.
        query = f"""SELECT DISTINCT {text_of(Field.UNIT, column)} AS id
            FROM {self.source.table(column)} WHERE id IS NOT NULL LIMIT {_HANDFUL_OF_UNITS + 1}"""
        if not 0 < sum(map(len, self.source.run(query))) <= _HANDFUL_OF_UNITS:
            return self
        name = self.source.columns[column[0]]
        return self.without(Field.UNIT)._with_warning(
            Message(
                "The column {column} has only a handful of values, so it is not read as the "
                "customer's id. If it is that, {fix}.",
                code="few_units",
                column=shown(name),
                fix=give("map", Field.UNIT, name),
            )
        )

    def _split_at_flags(self) -> "Layout":
        names = self.without(Field.UNIT).unread
        ids = {index: name for index, name in names.items() if words_of(name) & _ID_WORDS}
        flags = [self.indices[flag][0] for flag in FLAGS if flag in self.indices]
        for index, name in ids.items():
            ended = np.any([self.sample.numbers(flag) == 1 for flag in flags], axis=0)
            if _are_interleaved_episodes(np.array(self.sample.texts(index)), ended):
                return self._with_warning(
                    Message(
                        "The rows are not joined into episodes, because {column} changes where no "
                        "flag marks an end. If that column is the episode id, {fix}.",
                        code="unread_episodes",
                        column=shown(name),
                        fix=give("map", Field.EPISODE, name),
                    )
                )
        return replace(self, splits_at_flags=True)

    def _time_style(self, columns: tuple[int, ...]) -> Style | None:
        """Return the style of the field's column, or None if it is not to be read as times."""
        style = self._style(columns)
        if self.is_export and style in (Style.EPOCH, Style.NUMBER):
            return Style.NUMBER
        if not (self.maps_time or (style and style.is_timestamp)):
            return None
        return self._settled(style or Style.DATE, columns)

    def _settled(self, style: Style, columns: tuple[int, ...]) -> Style:
        return day_month_order(self.source, columns) if style == Style.DAY_OR_MONTH_FIRST else style

    def _storing_time(self, columns: tuple[int, ...], style: Style) -> "Layout":
        if style not in (Style.DAY_OR_MONTH_FIRST, Style.EITHER_FIRST, Style.CLOCK):
            return replace(self, indices=self.indices | {Field.TIME: columns}, stored_time=style)
        if self.time_column and style != Style.EITHER_FIRST:
            return self  # `_with_time_column` has said what is wrong.
        name = ",".join(self.source.columns[index] for index in columns)
        fault = "have no date" if style == Style.CLOCK else "could have the day or the month first"
        complaint = (
            f"The times in {shown(name)} {fault}, so they cannot be stored. Write them as "
            "2024-01-31 09:30."
        )
        if self.maps_time and not self.orders_by_time:
            raise Invalid("ambiguous_time", complaint)
        return self._with_warning(complaint)

    def _with_time_column(self, columns: tuple[int, ...] | None, style: Style | None) -> "Layout":
        orders = style is not None
        if columns is None or style is None:
            if (likeliest := self._likeliest_time()) is None:
                return self
            columns = (likeliest,)
            style = self._settled(self._style(columns) or Style.DATE, columns)
        name = ",".join(self.source.columns[index] for index in columns)
        is_ambiguous = orders and style == Style.DAY_OR_MONTH_FIRST
        column = TimeColumn(name, style, orders and not is_ambiguous)
        timed = replace(self, indices=self.indices | {Field.TIME: columns}, time_column=column)
        if is_ambiguous:
            complaint = (
                f"The dates in {shown(name)} could have the day or the month first, so they cannot "
                "order the episodes. Write them as 2024-01-31."
            )
            if self.maps_time:
                raise Invalid("ambiguous_time", complaint)
            return timed._with_warning(f"{complaint} Rows are taken in the log's order.")
        if orders and style == Style.CLOCK:
            return timed._with_warning(
                Message(
                    "The times in {column} have no date, so episodes are assumed not to cross "
                    "midnight. If the date is in another column, {fix}.",
                    code="times_without_dates",
                    column=shown(name),
                    fix=give("map", Field.TIME, ..., ...),
                )
            )
        return timed

    def _style(self, columns: tuple[int, ...]) -> Style | None:
        return style_of(map(" ".join, zip(*map(self.sample.texts, columns), strict=True)))

    def _likeliest_time(self) -> int | None:
        """Guess the time column. An event's time has more distinct values than a sign-up date."""
        ranked = []
        for index, name in self.unread.items():
            style, words = self._style((index,)), words_of(name)
            is_named = bool(words & _TIME_WORDS) and not words & _DURATION_WORDS
            if style and (is_named or (style.is_timestamp and style != Style.EPOCH)):
                variety = len(set(self.sample.texts(index)))
                ranked.append((style.is_timestamp, variety, folded(name) == Field.TIME, -index))
        return -max(ranked)[-1] if ranked else None


def _are_interleaved_episodes(ids: NDArray[np.str_], ended: NDArray[np.bool_]) -> bool:
    """Return whether the ids look like episodes whose rows are interleaved.

    That is so if most ids end only once, but the id also changes after rows that end no episode.
    """
    if len(set(ids)) == len(ids) or not ended.any():
        return False
    changes = (ids[1:] != ids[:-1]) & ~ended[:-1]
    return bool(changes.any()) and 2 * len(set(ids[ended])) > int(ended.sum())
