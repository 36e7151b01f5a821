"""Recognise the usual ways of writing times, and convert times to sortable numbers."""

import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import product

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.domain.errors import Invalid
from ctpsrl.ingest.formats.engine import literal
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.options import Field
from ctpsrl.ingest.parser.cells import Cells, text_of
from ctpsrl.ingest.parser.rows import NO_TIME
from ctpsrl.ingest.parser.values import is_missing
from ctpsrl.ingest.validation_errors import Faults, Rule, shown
from ctpsrl_client.fields import EPOCH_SECONDS as EPOCH_SECONDS

NOT_A_TIME = Rule(
    "not_a_time",
    "is not a time in the same format as the rest of the column",
    "Write it as in 2024-01-31 09:30:00+01:00, or as a Unix time.",
)

_ISO_DATE = r"\d{4}[-/]\d\d?[-/]\d\d?"
_ISO_IN_UTC = rf"{_ISO_DATE}([ T][0-9:.]+( ?Z| UTC| GMT)?)?"
_ISO_WITH_ZONE = rf"({_ISO_DATE}[ T][0-9:.]+) ?([+-][0-9:]+)( [A-Z]+|\[.*\])?"
_ISO_WITH_ZONE_NAME = rf"{_ISO_DATE}[ T][0-9:.]+ ([A-Z]{{3,}}|\w+/.+)"
# With dashes the year must have four digits, since a two-digit year could also come first.
_NUMERIC_DATE = r"(\d\d?)(?:[/.](\d\d?)[/.]\d\d(?:\d\d)?|-(\d\d?)-\d{4})([ ,].*)?"
_MONTH = (
    "(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_NAMED_DATE = rf"(\w+,? )?(\d\d?[ -]?)?{_MONTH}[ -]?\d.*\d.*"

_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%n", "%I:%M:%S %p", "%I:%M %p", "%I:%M:%S.%n %p")
# %y is tried before %Y, which would read a two-digit year as one in the first century.
_NAMED_DATES = (
    *("%b %d %Y", "%d %b %Y", "%d%b%Y", "%d-%b-%y", "%d-%b-%Y", "%B %d %Y", "%d %B %Y"),
    *("%a %d %b %Y", "%Y-%m-%d", "%Y/%m/%d"),
)
_OTHER_FORMS = ("%d%b%Y:%H:%M:%S", "%Y%m%dT%H%M%SZ", "%a %b %d %H:%M:%S %Y")


class Style(Enum):
    """The way in which a column writes its times."""

    DATE = auto()
    EPOCH = auto()
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    # The values fit both of the previous two styles, which order the rows differently.
    DAY_OR_MONTH_FIRST = auto()
    # They fit both styles too, but the order of the rows is the same in either.
    EITHER_FIRST = auto()
    CLOCK = auto()
    NUMBER = auto()

    @property
    def is_timestamp(self) -> bool:
        """Whether the values are points in time. A number or `00:10:30` may be a duration."""
        return self not in (Style.CLOCK, Style.NUMBER)

    def sql(self, text: str) -> str:
        """Return SQL for a number that sorts as the times do, or NULL if `text` is not a time."""
        if self == Style.NUMBER:
            return f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
        if self == Style.EPOCH:
            return _from_epoch(text)
        if self == Style.CLOCK:
            return _parse_formats(text, _CLOCKS)
        if self == Style.DATE:
            return _from_date(text)
        order = "%d/%m" if self == Style.DAY_FIRST else "%m/%d"
        slashed = rf"regexp_replace({text}, '^(\d+)[-.](\d+)[-.]', '\1/\2/')"
        return _parse_formats(slashed, _with_clocks([f"{order}/%y", f"{order}/%Y"]))


_PATTERNS = {
    Style.DATE: rf"{_ISO_DATE}([ T].*)?|\d{{8}}T\d{{6}}Z|{_NAMED_DATE}",
    Style.DAY_OR_MONTH_FIRST: _NUMERIC_DATE,
    Style.CLOCK: r"\d\d?:\d\d[0-9:.]*(\s?[AaPp][Mm])?",
    Style.NUMBER: r"[+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?",
}


def style_of(texts: Iterable[str]) -> Style | None:
    """Return the style that most of the texts have, if there is one."""
    given = [text for text in dict.fromkeys(texts) if not is_missing(text)][:50]
    for style, pattern in _PATTERNS.items():
        matching = [text for text in given if len(text) < 64 and re.fullmatch(pattern, text)]
        if 2 * len(matching) > len(given):
            is_epoch = style == Style.NUMBER and 2 * sum(map(_is_epoch, matching)) > len(matching)
            return Style.EPOCH if is_epoch else style
    return None


def _is_epoch(text: str) -> bool:
    low, high = EPOCH_SECONDS
    return "," not in text and any(low <= float(text) / 1000**n <= high for n in range(4))


def day_month_order(source: Source, columns: Sequence[int]) -> Style:
    """Decide whether the day or the month comes first, by looking for a number above 12."""
    parts = f"regexp_extract({text_of(Field.TIME, columns)}, {literal(f'^{_NUMERIC_DATE}$')}, "
    query = f"""SELECT min(a), max(a), min(b), max(b) FROM (
        SELECT try_cast(p.a AS INT) AS a, try_cast(p.b || p.c AS INT) AS b
        FROM (SELECT {parts}['a', 'b', 'c']) AS p FROM {source.table(sorted(columns))}))"""
    [batch] = source.run(query)
    min_first, first, min_second, second = (column[0].as_py() for column in batch.columns)
    if first is None:
        return Style.DAY_OR_MONTH_FIRST
    if first > 12:
        return Style.DAY_FIRST
    if second > 12:
        return Style.MONTH_FIRST
    if min_first == first or min_second == second:
        return Style.EITHER_FIRST
    return Style.DAY_OR_MONTH_FIRST


def dated_style(source: Source, columns: Sequence[int], style: Style | None) -> Style | None:
    """Return the style in which some columns give dates, or None if they give no certain dates."""
    if style == Style.DAY_OR_MONTH_FIRST:
        style = day_month_order(source, columns)
    is_dated = style in (Style.DATE, Style.EPOCH, Style.DAY_FIRST, Style.MONTH_FIRST)
    return style if is_dated else None


def mapped_style(source: Source, columns: Sequence[int], style: Style | None) -> Style:
    """Return the style of some columns that must hold times, given that of their first values."""
    if style is None:
        query = f"""SELECT * FROM (SELECT {text_of(Field.TIME, columns)} AS text
            FROM {source.table(sorted(columns))}) WHERE regexp_matches(text, '[0-9]') LIMIT 50"""
        style = style_of(text for batch in source.run(query) for text in batch[0].to_pylist())
    if style in (None, Style.NUMBER):
        return style or Style.DATE
    if dated := dated_style(source, columns, style):
        return dated
    name = ",".join(source.columns[index] for index in columns)
    raise Invalid(
        "ambiguous_time",
        f"The times in {shown(name)} have no date, or could have the day or the month first. "
        "Write them as 2024-01-31 09:30.",
    )


def require_times(cells: Cells, seconds: NDArray[np.float64], faults: Faults) -> None:
    """Report the values that are neither times nor missing."""
    if (lacking := np.isnan(seconds) & np.asarray(cells.texts.is_valid())).any():
        texts = Cells(cells.column, cells.texts.filter(pa.array(lacking)), cells.records[lacking])
        lacking[lacking] = ~texts.spread(texts.map_distinct(is_missing, np.bool_))
        cells.report_records(faults, NOT_A_TIME, lacking)


def ranks(times: pa.Array) -> NDArray[np.int64]:
    """Convert the results of `Style.sql` to integers in the same order, for `Rows.time`."""
    if times.type == pa.int64():
        return np.asarray(times.fill_null(NO_TIME))
    numbers = np.asarray(times.fill_null(np.nan))
    # Read as integers, the bits of positive floats have the floats' order.
    bits = np.abs(numbers).view(np.int64)
    return np.where(np.isfinite(numbers), np.where(numbers < 0, -bits, bits), NO_TIME)


def seconds(times: pa.Array) -> NDArray[np.float64]:
    """Convert the results of `Style.sql` for `Rows.seconds`, to the nearest microsecond."""
    if times.type != pa.int64():
        numbers = np.asarray(times.fill_null(np.nan))
        return np.where(np.isfinite(numbers), numbers, np.nan)
    microseconds = (np.asarray(times.fill_null(0)) + 500) // 1000
    return np.where(np.asarray(times.is_valid()), microseconds / 1e6, np.nan)


def _from_epoch(text: str) -> str:
    low, high = EPOCH_SECONDS
    number = f"try_cast({text} AS DOUBLE)"
    units = " ".join(
        f"WHEN {number} BETWEEN {low * 1000**n:e} AND {high * 1000**n:e} THEN "
        + (f"({number} * 1e{9 - 3 * n})::BIGINT" if n < 3 else f"try_cast({text} AS BIGINT)")
        for n in range(4)
    )
    return f"CASE {units} END"


def _from_date(text: str) -> str:
    """Return SQL that parses a date.

    A cast to TIMESTAMP is fast but drops a suffix such as +02 or PM, so only UTC times use it.
    """
    offset = rf"regexp_replace({text}, {literal(f'^{_ISO_WITH_ZONE}$')}, '\1\2')"
    return f"""CASE
        WHEN regexp_full_match({text}, {literal(_ISO_IN_UTC)})
            THEN try(epoch_ns(try_cast({text} AS TIMESTAMP_NS)))
        WHEN regexp_full_match({text}, {literal(f"{_ISO_WITH_ZONE}|{_ISO_WITH_ZONE_NAME}")})
            THEN try(epoch_ns(try_cast({offset} AS TIMESTAMPTZ_NS)))
        ELSE {_parse_formats(text, [*_with_clocks(_NAMED_DATES), *_OTHER_FORMS])} END"""


def _with_clocks(dates: Sequence[str]) -> list[str]:
    return [*(f"{date} {clock}" for clock, date in product(_CLOCKS, dates)), *dates]


def _parse_formats(text: str, formats: Sequence[str]) -> str:
    cleaned = rf"trim(regexp_replace({text}, '(,|\pZ(at|GMT|UTC)\b|\pZ)+', ' ', 'g'))"
    return f"try(epoch_ns(try_strptime({cleaned}, [{', '.join(map(literal, formats))}])))"
