"""Which columns of a log are read, and how its lines make up episodes."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctpsrl.domain.errors import Invalid
from ctpsrl.domain.problem import Feature, folded
from ctpsrl.ingest.columns import Wanted, words_of
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.options import Field, ReadOptions, map_option
from ctpsrl.ingest.parser.cells import FieldReader
from ctpsrl.ingest.parser.sample import Sample
from ctpsrl.ingest.parser.times import Style, day_month_order, style_of
from ctpsrl.ingest.validation_errors import shown

FLAGS = (Field.TERMINATED, Field.TRUNCATED)
# A line with one of these says all that there is to say of it, and may be anywhere in the file.
_STANDING_ALONE = (Field.COUNT, Field.NEXT_OBSERVATION, Field.EPISODE_POSITION)

_COLUMNS_LOOKED_AT = 200
_TIME_WORDS = frozenset(
    {"time", "timestamp", "ts", "t", "date", "datetime", "epoch", "at", "created", "clock"}
    | {"seq", "sequence", "timestep", "tick", "turn", "round", "day", "week"}
)
_DURATION_WORDS = frozenset({"spent", "taken", "on", "to", "of", "response", "load", "wait"})
_ID_WORDS = frozenset({"id", "uuid", "episode", "session", "trajectory", "visit", "user"})


@dataclass(frozen=True)
class Clock:
    """A column of times. One that does not order episodes is only watched, for a warning."""

    column: str
    style: Style
    orders: bool
    is_mapped: bool = False


@dataclass(frozen=True)
class Layout:
    source: Source
    sample: Sample
    indices: dict[Field, tuple[int, ...]]
    # Each episode ends at a flag, as the log has no ids.
    splits_at_flags: bool = False
    clock: Clock | None = None
    warnings: list[str] = field(default_factory=list)
    # The columns of each of the problem's features, which may be none.
    features: dict[Feature, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, source: Source, wanted: Wanted, options: ReadOptions, horizon: int | None
    ) -> "Layout":
        """`horizon` is None while it is being found out."""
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
            return layout._timed(times, options.maps(Field.TIME))
        if options.maps(Field.TIME) and layout.has_episodes:
            return layout._warning(
                f"The steps order each episode, so the time is not read. To go by the time, give "
                f"{map_option(Field.STEP)}."
            )
        return layout

    @cached_property
    def reader(self) -> FieldReader:
        time_value = self.clock.style.sql if self.clock else None
        return FieldReader(self.source, self.indices, time_value, list(self.features.values()))

    @property
    def has_episodes(self) -> bool:
        return self.splits_at_flags or Field.EPISODE in self.indices

    @property
    def goes_by_time(self) -> bool:
        return self.clock is not None and self.clock.orders

    @property
    def columns(self) -> dict[Field, str]:
        """The names of those that decide the counts."""
        named = self.reader.columns
        return {f: named[f] for f in Field if f in named and (f != Field.TIME or self.goes_by_time)}

    @property
    def flag_columns(self) -> str:
        return " or ".join(shown(self.reader.columns[f]) for f in FLAGS if f in self.indices)

    @property
    def is_marked_by_flags(self) -> bool:
        """A column such as `terminated` that is also the reward is only an outcome."""
        flags = [self.indices[flag] for flag in FLAGS if flag in self.indices]
        return any(each != self.indices.get(Field.REWARD) for each in flags) and (
            self.indices.keys().isdisjoint((Field.EPISODE, *_STANDING_ALONE))
        )

    @property
    def unread(self) -> dict[int, str]:
        """By index, the names of the columns that no field or feature is read from."""
        read = {i for f, each in self.indices.items() if f in self.columns for i in each}
        read.update(*self.features.values())
        names = enumerate(self.source.columns[:_COLUMNS_LOOKED_AT])
        return {index: name for index, name in names if index not in read and name}

    def unsplit(self) -> "Layout":
        indices = dict(self.indices)
        indices.pop(Field.TIME, None)
        return replace(self, indices=indices, splits_at_flags=False, clock=None)

    def untimed(self) -> "Layout":
        """For a column that is called `time`, but has some values that are none."""
        assert self.clock is not None
        return replace(self, clock=replace(self.clock, orders=False))._warning(
            f"The column {shown(self.clock.column)} does not order the episodes, as some of its "
            f"values are empty or no times. Lines are taken in the log's order. To see which "
            f"values, give {map_option(Field.TIME, self.clock.column)}."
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

    def _warning(self, warning: str) -> "Layout":
        return replace(self, warnings=[*self.warnings, warning])

    def _split_at_flags(self) -> "Layout":
        ids = {index: name for index, name in self.unread.items() if words_of(name) & _ID_WORDS}
        flags = [self.indices[flag][0] for flag in FLAGS if flag in self.indices]
        for index, name in ids.items():
            ended = np.any([self.sample.numbers(flag) == 1 for flag in flags], axis=0)
            if _parts_episodes(np.array(self.sample.texts(index)), ended):
                return self._warning(
                    f"The lines are not joined into episodes, as {shown(name)} changes between one "
                    f"end and the next. If it is the episode, give "
                    f"{map_option(Field.EPISODE, name)}."
                )
        return replace(self, splits_at_flags=True)

    def _timed(self, columns: tuple[int, ...] | None, is_mapped: bool) -> "Layout":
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
        is_open = orders and style == Style.DAY_OR_MONTH_FIRST
        clock = Clock(name, style or Style.DATE, orders and not is_open, is_mapped)
        timed = replace(self, indices=self.indices | {Field.TIME: columns}, clock=clock)
        if is_open:
            doubt = (
                f"The dates in {shown(name)} could have the day or the month first, so they cannot "
                "order the episodes. Write them as 2024-01-31."
            )
            if is_mapped:
                raise Invalid("ambiguous_time", doubt)
            return timed._warning(f"{doubt} Lines are taken in the log's order.")
        if orders and style == Style.CLOCK:
            return timed._warning(
                f"The times in {shown(name)} have no date, so no episode is taken to pass "
                "midnight. If the date has a column, give `map=time:DATE_COLUMN,TIME_COLUMN`."
            )
        return timed

    def _style(self, columns: tuple[int, ...]) -> Style | None:
        return style_of(map(" ".join, zip(*map(self.sample.texts, columns), strict=True)))

    def _likeliest_time(self) -> int | None:
        """When a line was written varies more than when its user signed up."""
        ranked = []
        for index, name in self.unread.items():
            style, words = self._style((index,)), words_of(name)
            is_named = bool(words & _TIME_WORDS) and not words & _DURATION_WORDS
            if style and (is_named or (style.is_timestamp and style != Style.EPOCH)):
                variety = len(set(self.sample.texts(index)))
                ranked.append((style.is_timestamp, variety, folded(name) == Field.TIME, -index))
        return -max(ranked)[-1] if ranked else None


def _parts_episodes(ids: NDArray[np.str_], ended: NDArray[np.bool_]) -> bool:
    """Whether ids change before a flag though, like an episode's, most end just once."""
    if len(set(ids)) == len(ids) or not ended.any():
        return False
    changes = (ids[1:] != ids[:-1]) & ~ended[:-1]
    return bool(changes.any()) and 2 * len(set(ids[ended])) > int(ended.sum())
