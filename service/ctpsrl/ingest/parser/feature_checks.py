"""Summarise the features of a log, and warn about columns that should not be features."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctpsrl.domain.problem import FeatureKind, folded
from ctpsrl.ingest.columns import words_of
from ctpsrl.ingest.parser import times, values
from ctpsrl.ingest.parser.layout import Layout
from ctpsrl.ingest.parser.rows import Rows
from ctpsrl.ingest.validation_errors import counted, listed, shown, shown_file

Numbers = NDArray[np.float64]
Codes = NDArray[np.intp]

_SAMPLE_ROWS = 2**16
_SAMPLE_VALUES = 2**20
# With fewer rows than this, any pattern can arise by chance.
_MIN_ROWS = 50
_BINS = 20
_NAMES_SHOWN = 5
_LABELS_SEARCHED = 1_000
# Fibonacci hashing, so that a sample does not fall in step with a log that repeats itself.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

ID_WORDS = frozenset({"id", "uuid", "guid"})
_PROPENSITIES = frozenset({"propensity", "propensity_score", "pscore", "action_prob"})
_TIME_WORDS = frozenset({"time", "timestamp", "ts", "date", "datetime", "epoch", "at", "created"})


@dataclass(frozen=True)
class FeatureSummary:
    """A feature that the log has a column for, and the share of its rows that have no value."""

    name: str
    kind: FeatureKind
    missing: float


class FeatureChecks:
    """Check the features on a sample of bounded size, drawn evenly from all the rows added."""

    def __init__(self, layout: Layout, removed: Collection[str]) -> None:
        self._layout, self._removed = layout, removed
        self._read = [each for each, columns in layout.features.items() if columns]
        self._rows, self._missing = 0, np.zeros(len(self._read), np.int64)
        self._sample_limit = min(_SAMPLE_ROWS, _SAMPLE_VALUES // max(len(self._read), 1))
        self._sample: list[pa.RecordBatch] = []
        # A row is kept while its hash is at most this.
        self._threshold = 2**64 - 1

    def add(self, rows: Rows) -> None:
        if not self._read:
            return
        if rows.has("row_sampling_rate"):
            rows = rows[np.flatnonzero(rows.row_sampling_rate != 0)]
        self._rows += len(rows)
        self._missing += [column.null_count for column in rows.features.flatten()]
        hashes = rows.record.astype(np.uint64) * _MULTIPLIER
        columns = {name: getattr(rows, name) for name in ("reward", "count", "features")}
        self._sample.append(self._kept(pa.record_batch(columns | {"hash": hashes})))
        while sum(map(len, self._sample)) > self._sample_limit:
            self._threshold //= 2
            self._sample = [self._kept(pa.concat_batches(self._sample))]

    def _kept(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return rows.filter(np.asarray(rows["hash"]) <= self._threshold)

    def summaries(self) -> list[FeatureSummary]:
        shares = (self._missing / self._rows).tolist()
        return [FeatureSummary(*f, share) for f, share in zip(self._read, shares, strict=True)]

    def warnings(self) -> Iterator[str]:
        yield from self._about_absence()
        if not self._read:
            return
        sample = pa.concat_batches(self._sample)
        outcomes = _Outcomes(np.asarray(sample["reward"]), np.asarray(sample["count"]))
        suspects: dict[str, list[str]] = {}
        for (name, _), column in zip(self._read, sample["features"].flatten(), strict=True):
            if name not in self._removed and (complaint := self._suspicion(name, column, outcomes)):
                suspects.setdefault(complaint, []).append(name)
        for complaint, names in suspects.items():
            yield f"{_subject(names)} {complaint}"

    def _about_absence(self) -> Iterator[str]:
        layout = self._layout
        unread = (name for (name, _), columns in layout.features.items() if not columns)
        if absent := [name for name in unread if name not in self._removed]:
            yield (
                f"The log has no column for the feature{'s' * (len(absent) > 1)} "
                f"{listed(absent, _NAMES_SHOWN)}, so its rows count as missing "
                f"{'them' if len(absent) > 1 else 'it'}. A feature is read from the column of its "
                "own name."
            )
        lacking: dict[tuple[str, ...], list[str]] = {}
        for each in self._read:
            if parts := layout.source.parts_without(layout.features[each]):
                lacking.setdefault(tuple(parts), []).append(each.name)
        for (first, *rest), names in list(lacking.items())[:_NAMES_SHOWN]:
            others = f" and {counted(len(rest), 'other part')}" if rest else ""
            yield f"{_subject(names)} has no column in {shown_file(first)}{others}."
        if self._rows >= _MIN_ROWS and (
            empty := [each.name for each in self.summaries() if each.missing == 1]
        ):
            yield f"{_subject(empty)} is empty on every row."

    def _suspicion(self, name: str, column: pa.Array, outcomes: "_Outcomes") -> str | None:
        """Return the end of a warning about a feature, or None if it looks fine."""
        known, is_text = column.drop_null(), column.type == pa.string()
        distinct = known.unique()
        if _look_like_times(name, distinct, is_text):
            return (
                "looks like a timestamp, and live requests will have later ones. Use the hour, the "
                "weekday or an age instead."
            )
        if len(known) >= _MIN_ROWS and self._look_like_ids(name, known, distinct, is_text):
            return (
                "looks like an id: its values hardly repeat, so nothing can be learned from them. "
                "Leave it out."
            )
        if len(column) >= _MIN_ROWS and outcomes.are_determined_by(_binned(column, is_text)):
            return (
                "determines the reward, or nearly, and so may have been recorded after the "
                "action. A feature must be known before the decision, or the bounds are wrong: if "
                "it is not, leave it out."
            )
        if folded(name) in _PROPENSITIES:
            return (
                "may be the probability of the action that was taken, which is known only after "
                "the decision. If so, the bounds are wrong: leave it out."
            )
        labels = distinct[:_LABELS_SEARCHED].to_pylist() if is_text else []
        if "NA" in labels and values.seems_missing(labels)[labels.index("NA")]:
            return "has the category 'NA'. If that stands for a missing value, leave it empty."
        return None

    def _look_like_ids(self, name: str, known: pa.Array, distinct: pa.Array, is_text: bool) -> bool:
        variety = len(distinct) / len(known)
        if is_text:
            return variety > (0.5 if words_of(name) & ID_WORDS else 0.8)
        numbers = np.asarray(distinct)
        if (numbers != np.floor(numbers)).any():
            return False
        is_row_number = variety == 1 and numbers.max() < numbers.min() + 2 * self._rows
        return bool(is_row_number or (variety > 0.5 and words_of(name) & ID_WORDS))


def _subject(names: list[str]) -> str:
    start = "Each of the features" if len(names) > 1 else "The feature"
    return f"{start} {listed(names, _NAMES_SHOWN) if len(names) > 1 else shown(names[0])}"


def _look_like_times(name: str, distinct: pa.Array, is_text: bool) -> bool:
    if not is_text and not words_of(name) & _TIME_WORDS:
        return False
    style = times.style_of(map(str, distinct[:_MIN_ROWS].to_pylist()))
    if style == times.Style.EPOCH:
        return bool(words_of(name) & _TIME_WORDS)
    return style is not None and style.is_timestamp


def _binned(column: pa.Array, is_text: bool) -> Codes:
    """Bin a feature by its commonest categories or by quantiles. Missing values get a bin too."""
    if is_text:
        codes = np.asarray(pc.dictionary_encode(column, null_encoding="encode").indices)
        ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
        return ranks.clip(max=_BINS).take(codes)
    numbers = np.asarray(column)
    known = np.sort(numbers[~np.isnan(numbers)])
    edges = np.unique(known[:: len(known) // _BINS + 1])
    # A value equal to an edge gets its own bin, which matters for an amount that is mostly 0.
    bins = np.searchsorted(edges, numbers, "left") + np.searchsorted(edges, numbers, "right")
    return np.where(np.isnan(numbers), 2 * len(edges) + 1, bins)


class _Outcomes:
    """The known rewards of a sample. An event is any reward other than the commonest."""

    def __init__(self, rewards: Numbers, counts: Numbers) -> None:
        self._known = ~np.isnan(rewards) & (counts > 0)
        self._weights = counts[self._known]
        _, codes = np.unique(rewards[self._known], return_inverse=True)
        shares = np.bincount(codes, self._weights, 1) / (self._weights.sum() or 1)
        self._varies = len(shares) > 1 and len(codes) >= _MIN_ROWS
        self._has_usual = shares.max() >= 0.5
        self._events = self._weights * (codes != shares.argmax())
        # Centred ranks, which are robust to heavy tails.
        self._ranks = (np.cumsum(shares) - shares / 2 - 0.5)[codes]

    def are_determined_by(self, bins: Codes) -> bool:
        """Return whether the bins of a feature determine the reward, or nearly so."""
        if not self._varies:
            return False
        _, bins = np.unique(bins[self._known], return_inverse=True)
        sizes, events = np.bincount(bins, self._weights), np.bincount(bins, self._events)
        # R² = the variance between bins / all of it, adjusted for the number of bins.
        between = (np.bincount(bins, self._weights * self._ranks) ** 2 / sizes).sum()
        left = 1 - between / (self._weights * self._ranks**2).sum()
        if len(bins) > 2 * len(sizes) and left * len(bins) / (len(bins) - len(sizes)) < 0.1:
            return True
        if not self._has_usual or events.sum() < _MIN_ROWS:
            return False
        # Some values may guarantee an event, as a purchase guarantees a visit.
        if ((events >= 0.995 * sizes) & (sizes >= _MIN_ROWS)).any():
            return True
        # Or most rows may rule an event out, as there is no purchase without a visit.
        order = np.argsort(events / sizes)
        spared = np.cumsum(events[order]) <= 0.01 * events.sum()
        return bool(sizes[order][spared].sum() >= 0.5 * sizes.sum())
