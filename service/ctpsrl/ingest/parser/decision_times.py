"""Find the column that says when each decision was made, in a log that does not map it.

If the split between the actions changed while the base rate drifted, a comparison that ignores time
gives a false verdict. Allowing for a time that followed the action, such as a duration, can do so
too. A column is therefore read only if its name leaves little doubt, and is otherwise pointed out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ctpsrl.inference.audit.strata import shares_differ
from ctpsrl.ingest.columns import words_of
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser.cells import text_of
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.reward_times import may_time_rows
from ctpsrl.ingest.parser.times import Style, dated_style, style_of
from ctpsrl.ingest.validation_errors import shown
from ctpsrl_client.messages import Message, give

UNREAD_TIME = "unread_time"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DECISIONS = _words(
    """decision decided assigned assignment randomised randomized randomisation randomization
    enrolled enrolment enrollment exposed exposure sent send shown served impression"""
)
_PERIODS = _words("date day week month period")
_MOMENTS = _PERIODS | _words("time timestamp ts datetime dt ds created")
_NEUTRAL = _words("at on event log logged request utc local unix epoch number num no index")

_BINS, _LEVEL = 256, 0.001
# Each column that is tested for a change in the shares is read twice more.
_MOST_TESTED = 3
_NANOSECONDS_IN_A_DAY = 86_400e9


class IncompleteTimesError(Exception):
    """Some decisions have no time in the guessed column, which may depend on their outcome."""


@dataclass(frozen=True)
class _Column:
    """An unread column that may hold times, and whether they are dates that have one reading."""

    index: int
    name: str
    style: Style
    is_dated: bool

    @property
    def names_decision(self) -> bool:
        words = words_of(self.name) - _NEUTRAL
        return bool(words) and words <= _DECISIONS | _MOMENTS

    @property
    def numbers_periods(self) -> bool:
        """Whether it has numbers and a name such as `week`. Those of `time` may be durations."""
        words = words_of(self.name)
        is_named = self.names_decision and bool(words & _PERIODS) and "time" not in words
        return self.style == Style.NUMBER and is_named

    @property
    def value(self) -> str:
        """SQL for its value, over the columns of `Source.table`."""
        return f"({self.style.sql(text_of(Field.TIME, [self.index]))})::DOUBLE"


def with_guessed_time(layout: Layout, options: ReadOptions) -> Layout:
    """Read the decisions' dates as the time, or else their periods if the shares differ by them."""
    columns = list(_columns(layout, options))
    found = [each for each in columns if each.is_dated and each.names_decision]
    found = [each for each in found if words_of(each.name) & _DECISIONS] or found
    if len(found) > 1:
        found.sort(key=lambda each: _lateness(layout, each))
    periods = [each for each in columns if each.numbers_periods][:_MOST_TESTED]
    uneven = (each for each in periods if _shares_differ(layout, options, each))
    if (column := found[0] if found else next(uneven, None)) is None:
        return layout
    indices = layout.indices | {Field.TIME: (column.index,)}
    if layout.time_column:
        checked = replace(layout.time_column, column=column.name, style=column.style)
        layout = replace(layout, time_column=checked)
    return replace(layout, indices=indices, stored_time=column.style, guesses_time=True)


def about_unread_time(layout: Layout, options: ReadOptions) -> Iterator[str]:
    """If the log has no time, name a column that may be one, and along which the shares differ."""
    columns = sorted(_columns(layout, options), key=lambda each: not each.names_decision)
    for column in columns[:_MOST_TESTED]:
        if _shares_differ(layout, options, column):
            yield Message(
                "The actions' shares differ along {column}, which is not read. If it says when "
                "each decision was made, a trend over time may be mistaken for an effect, so "
                "comparisons treat the log as confounded. Withdraw the upload, upload the log "
                "again, and {fix}. If the column is something else, {ignore}.",
                code=UNREAD_TIME,
                column=shown(column.name),
                fix=give("map", Field.TIME, column.name),
                ignore=give("map", Field.TIME),
            )
            return


def _columns(layout: Layout, options: ReadOptions) -> Iterator[_Column]:
    has_time = layout.stored_time or layout.orders_by_time
    if has_time or Field.TIME in options.mapping or layout.is_export:
        return
    for index, name in layout.unread.items():
        texts = layout.sample.texts(index)
        style = style_of(texts) if may_time_rows(name, texts) else None
        if style is None or style == Style.CLOCK:
            continue
        dated = dated_style(layout.source, (index,), style)
        column = _Column(index, name, dated or style, dated is not None)
        is_named = column.names_decision and bool(words_of(name) & (_MOMENTS | {"at"}))
        if is_named or style not in (Style.NUMBER, Style.EPOCH):
            yield column


def _lateness(layout: Layout, column: _Column) -> tuple[float, bool, float]:
    """Order columns by their first rows. Within one day, a timestamp says more than a date."""
    query = f"""SELECT coalesce(median(value), 0), max(value % {_NANOSECONDS_IN_A_DAY}) = 0
        FROM (SELECT {column.value} AS value FROM {layout.source.table([column.index])}
            LIMIT {len(layout.sample.rows)})"""
    [batch] = layout.source.run(query)
    middle, has_only_dates = (each[0].as_py() for each in batch.columns)
    return middle // _NANOSECONDS_IN_A_DAY, bool(has_only_dates), middle


def _shares_differ(layout: Layout, options: ReadOptions, column: _Column) -> bool:
    """Return whether, in some dataset, the actions' shares clearly differ along a column."""
    source, indices = layout.source, layout.indices
    query = f"""SELECT min(value), max(value) FROM (SELECT {column.value} AS value
        FROM {source.table([column.index])}) WHERE isfinite(value)"""
    [batch] = source.run(query)
    low, high = (each[0].as_py() for each in batch.columns)
    # Halves cannot overflow.
    if low is None or not (span := high / 2 - low / 2):
        return False
    fields = [Field.ACTION, Field.COUNT, *([] if options.dataset else [Field.DATASET])]
    texts = {field: text_of(field, indices[field]) for field in fields if field in indices}
    read = sorted({column.index}.union(*(indices[field] for field in texts)))
    query = f"""SELECT dataset, floor((value / 2 - {low / 2:.17e}) / {span:.17e} * {_BINS}),
            action, sum(CASE WHEN size BETWEEN 0 AND 1e16 THEN size ELSE 1 END)
        FROM (SELECT hash({texts.get(Field.DATASET, "0")}) AS dataset, {column.value} AS value,
                trim({texts[Field.ACTION]}) AS action,
                try_cast({texts.get(Field.COUNT, "1")} AS DOUBLE) AS size
            FROM {source.table(read)})
        WHERE isfinite(value) AND action <> '' GROUP BY ALL"""
    cells = [[np.asarray(each) for each in batch.columns] for batch in source.run(query)]
    if not cells:
        return False
    datasets, bins, actions, sizes = map(np.concatenate, zip(*cells, strict=True))
    names = np.unique(datasets)
    for name in names:
        own = (datasets == name) & (sizes > 0)
        rows, taken = (np.unique(each[own], return_inverse=True)[1] for each in (bins, actions))
        table = np.zeros((rows.max(initial=0) + 1, taken.max(initial=0) + 1))
        table[rows, taken] = sizes[own]
        if shares_differ(table, _LEVEL / len(names)):
            return True
    return False
