"""Decide which columns of a log are read, and how its rows form episodes."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Feature, folded
from ctpsrl.ingest.columns import Wanted, words_of
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser.cells import FieldReader
from ctpsrl.ingest.parser.sample import Sample
from ctpsrl.ingest.parser.times import Style, day_month_order, style_of
from ctpsrl.ingest.validation_errors import shown
from ctpsrl_client.fields import FLAGS
from ctpsrl_client.messages import Message, give

# A row with one of these fields does not depend on its neighbours, so its place does not matter.
_SELF_CONTAINED_FIELDS = (Field.COUNT, Field.NEXT_OBSERVATION, Field.EPISODE_POSITION)

_COLUMNS_INSPECTED = 200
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
    is_mapped: bool = False


@dataclass(frozen=True)
class Layout:
    """The columns from which each field and feature of a log is read."""

    source: Source
    sample: Sample
    indices: dict[Field, tuple[int, ...]]
    # Whether episodes are cut at the terminated and truncated flags, because the log has no ids.
    splits_at_flags: bool = False
    time_column: TimeColumn | None = None
    warnings: list[str] = field(default_factory=list)
    # The columns of each of the problem's features, which may be none.
    features: dict[Feature, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, source: Source, wanted: Wanted, options: ReadOptions, horizon: int | None
    ) -> "Layout":
        """Work out the layout of a source. `horizon` is None while a problem is being proposed."""
        indices = wanted.match(source.columns)
        times = indices.pop(Field.TIME, None)
        layout = cls(
            source, Sample(source), indices, features=wanted.match_features(source.columns)
        )
        layout._refuse_outcomes_as_features()
        if horizon == 1:
            return layout
        if layout.is_marked_by_flags and not options.ignores(Field.EPISODE):
            layout = layout._split_at_flags()
        if options.ignores(Field.TIME):
            return layout
        if layout.has_episodes and Field.STEP not in indices:
            return layout._with_time_column(times, options.maps(Field.TIME))
        if options.maps(Field.TIME) and layout.has_episodes:
            return layout._with_warning(
                Message(
                    "The time is not read, because the steps already order each episode. To order "
                    "by time instead, {fix}.",
                    code="unread_time",
                    fix=give("map", Field.STEP),
                )
            )
        return layout

    @cached_property
    def reader(self) -> FieldReader:
        time_value = self.time_column.style.sql if self.time_column else None
        return FieldReader(self.source, self.indices, time_value, list(self.features.values()))

    @property
    def has_episodes(self) -> bool:
        return self.splits_at_flags or Field.EPISODE in self.indices

    @property
    def orders_by_time(self) -> bool:
        return self.time_column is not None and self.time_column.orders

    @property
    def columns(self) -> dict[Field, str]:
        """The column name of each field that affects the counts."""
        named = self.reader.columns
        return {
            f: named[f] for f in Field if f in named and (f != Field.TIME or self.orders_by_time)
        }

    @property
    def flag_columns(self) -> str:
        return " or ".join(shown(self.reader.columns[f]) for f in FLAGS if f in self.indices)

    @property
    def is_marked_by_flags(self) -> bool:
        """Whether only flags delimit the episodes. A flag that is also the reward does not."""
        flags = [self.indices[flag] for flag in FLAGS if flag in self.indices]
        return any(each != self.indices.get(Field.REWARD) for each in flags) and (
            self.indices.keys().isdisjoint((Field.EPISODE, *_SELF_CONTAINED_FIELDS))
        )

    @property
    def unread(self) -> dict[int, str]:
        """The names, by index, of the columns from which no field or feature is read."""
        read = {i for f, each in self.indices.items() if f in self.columns for i in each}
        read.update(*self.features.values())
        names = enumerate(self.source.columns[:_COLUMNS_INSPECTED])
        return {index: name for index, name in names if index not in read and name}

    def without_flag_episodes(self) -> "Layout":
        indices = dict(self.indices)
        indices.pop(Field.TIME, None)
        return replace(self, indices=indices, splits_at_flags=False, time_column=None)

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

    def _with_warning(self, warning: str) -> "Layout":
        return replace(self, warnings=[*self.warnings, warning])

    def _split_at_flags(self) -> "Layout":
        ids = {index: name for index, name in self.unread.items() if words_of(name) & _ID_WORDS}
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

    def _with_time_column(self, columns: tuple[int, ...] | None, is_mapped: bool) -> "Layout":
        style = self._style(columns) if columns else None
        orders = is_mapped or (style is not None and style.is_timestamp)
        if not orders:
            if (likeliest := self._likeliest_time()) is None:
                return self
            columns, style = (likeliest,), self._style((likeliest,))
        assert columns is not None
        name = ",".join(self.source.columns[index] for index in columns)
        if style == Style.DAY_OR_MONTH_FIRST:
            style = day_month_order(self.source, columns)
        is_ambiguous = orders and style == Style.DAY_OR_MONTH_FIRST
        column = TimeColumn(name, style or Style.DATE, orders and not is_ambiguous, is_mapped)
        timed = replace(self, indices=self.indices | {Field.TIME: columns}, time_column=column)
        if is_ambiguous:
            complaint = (
                f"The dates in {shown(name)} could have the day or the month first, so they cannot "
                "order the episodes. Write them as 2024-01-31."
            )
            if is_mapped:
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
    """Return whether the ids look like episodes (most end once) but change between the flags."""
    if len(set(ids)) == len(ids) or not ended.any():
        return False
    changes = (ids[1:] != ids[:-1]) & ~ended[:-1]
    return bool(changes.any()) and 2 * len(set(ids[ended])) > int(ended.sum())
