"""Find the column that says when each reward arrived, in a log that does not map it."""

from dataclasses import replace

import numpy as np

from ctpsrl.domain.problem import folded
from ctpsrl.ingest.columns import words_of
from ctpsrl.ingest.formats.source import Source
from ctpsrl.ingest.options import Field, ReadOptions
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.rows import Rows
from ctpsrl.ingest.parser.sample import Sample
from ctpsrl.ingest.parser.times import Style, dated_style, style_of
from ctpsrl.ingest.parser.values import is_missing

_TIME_WORDS = frozenset({"time", "timestamp", "ts", "date", "datetime", "at", "on", "when"})
_OTHER_EVENTS = frozenset(
    {"signup", "signed", "registered", "registration", "joined", "birth", "born", "dob"}
    | {"updated", "modified", "exported", "loaded", "last", "expires"}
)
# The share of rows in which a column may disagree with the rewards and still be their time.
_EXCEPTIONS = 0.05
# A reward that has only a date can seem to come this many seconds before its decision.
_DAY = 86_400


class NoRewardTimesError(Exception):
    """The column that the first rows suggested is not the time of the rewards."""


def with_reward_time(layout: Layout, options: ReadOptions) -> Layout:
    """Read an unmapped column of timestamps that is filled in just where there is a reward."""
    is_settled = Field.REWARD_TIME in options.mapping or layout.reward_time or layout.is_export
    if is_settled or Field.REWARD not in layout.indices or not layout.unread:
        return layout
    found = []
    for index, name in layout.unread.items():
        if style := _style_if_filled_with_rewards(layout, index, name):
            stems = [{w[:5] for w in words_of(n)} for n in (name, layout.columns[Field.REWARD])]
            found.append((not stems[0] & stems[1], index, style))
    if not found:
        return layout
    _, index, style = min(found)
    indices = layout.indices | {Field.REWARD_TIME: (index,)}
    return replace(layout, indices=indices, reward_time=style, guesses_reward_time=True)


def _style_if_filled_with_rewards(layout: Layout, index: int, name: str) -> Style | None:
    texts, is_named = layout.sample.texts(index), bool(words_of(name) & _TIME_WORDS)
    missing = {text for text in set(texts) if len(text) < 10 and is_missing(text)}
    if not missing and folded(name) != Field.REWARD_TIME and not is_named:
        return None
    is_filled = np.array([text not in missing for text in texts], np.bool_)
    if not (style_of(texts) if is_filled.any() else is_named and texts):
        return None
    is_paid = np.nan_to_num(layout.sample.numbers(layout.indices[Field.REWARD][0])) != 0
    if (is_filled != is_paid).sum() > _EXCEPTIONS * is_paid.sum():
        return None
    if not is_filled.any():
        # Rewards may be rare, or come last in a sorted file.
        query = f"""SELECT c{index} FROM {layout.source.table([index])}
            WHERE strlen(c{index}) BETWEEN 6 AND 64 LIMIT 50"""
        texts = [
            text.strip() for batch in layout.source.run(query) for text in batch[0].to_pylist()
        ]
    return _timestamps(layout.source, index, name, texts)


def _timestamps(source: Source, index: int, name: str, texts: list[str]) -> Style | None:
    """Return a column's style if it holds timestamps. A large number may also be an id."""
    style = style_of(texts)
    if style == Style.EPOCH and not words_of(name) & _TIME_WORDS:
        return None
    return dated_style(source, (index,), style)


def with_decision_time(layout: Layout, options: ReadOptions) -> Layout:
    """Read the only other column of timestamps as the time, without which delays are unknown."""
    if layout.stored_time or Field.TIME in options.mapping or layout.is_export:
        return layout
    if not (found := only_timestamps(layout.source, layout.sample, layout.unread)):
        return layout
    index, style = found
    return replace(layout, indices=layout.indices | {Field.TIME: (index,)}, stored_time=style)


def only_timestamps(
    source: Source, sample: Sample, columns: dict[int, str]
) -> tuple[int, Style] | None:
    """Return the one column among these that can be the time of each row's own event."""
    found = []
    for index, name in columns.items():
        texts = sample.texts(index)
        if may_time_rows(name, texts) and (style := _timestamps(source, index, name, texts)):
            found.append((index, style))
    return found[0] if len(found) == 1 else None


def may_time_rows(name: str, texts: list[str]) -> bool:
    """Return whether a column is nearly complete, and is not named after some other event."""
    return not words_of(name) & _OTHER_EVENTS and texts.count("") <= _EXCEPTIONS * len(texts)


class RewardTimeCheck:
    """Count the rows that contradict a column's being the time of the rewards."""

    def __init__(self) -> None:
        self._paid = self._unpaid = self._disagreeing = self._timed = self._early = 0

    def add(self, rows: Rows) -> None:
        is_paid, is_timed = np.nan_to_num(rows.reward) != 0, ~np.isnan(rows.reward_time)
        self._paid += int(is_paid.sum())
        self._unpaid += int((~is_paid).sum())
        self._disagreeing += int((is_paid != is_timed).sum())
        self._timed += int(is_timed.sum())
        self._early += int((rows.reward_time < rows.seconds - _DAY).sum())

    @property
    def precede_decisions(self) -> bool:
        return self._early > _EXCEPTIONS * self._timed

    def require_fit(self) -> None:
        fits = self._unpaid and self._disagreeing <= _EXCEPTIONS * self._paid
        if not fits or self.precede_decisions:
            raise NoRewardTimesError
