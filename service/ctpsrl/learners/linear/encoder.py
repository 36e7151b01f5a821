"""Encoding contexts as a matrix of standardised numbers and indicator columns."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ctpsrl.jit import Floats, Integers, compiled
from ctpsrl.learners.linear.archive import require, require_indices, require_shape
from ctpsrl.learners.linear.cases import Contexts, TrainingRows
from ctpsrl.learners.linear.relevance import Relevance
from ctpsrl.learners.linear.tuning import TUNING
from ctpsrl_client.identity import likeness

# Beyond this many, the columns that say least about actions and rewards are left out.
MAX_COLUMNS = 256
# Beyond this many for one feature, the rarer categories are treated as unseen.
MAX_LEVELS = 64


@dataclass(frozen=True)
class Encoder:
    """An encoding of contexts, whose columns come in three blocks.

    1. clip((numbers[:, scaled] - means) / deviations), and 0 where the number is missing.
    2. Whether numbers[:, flagged] is missing.
    3. Whether categories[:, leveled[j]] is levels[j].
    """

    numbers: int
    categories: int
    scaled: Integers
    means: Floats
    deviations: Floats
    flagged: Integers
    leveled: Integers
    levels: tuple[str, ...]

    def __post_init__(self) -> None:
        for array in (self.scaled, self.means, self.deviations):
            require_shape(array, self.scaled.size)
        require_shape(self.flagged, self.flagged.size)
        require_shape(self.leveled, len(self.levels))
        require_indices(np.concatenate([self.scaled, self.flagged]), self.numbers)
        require_indices(self.leveled, self.categories)
        require((self.deviations > 0).all(), "a deviation is not positive")

    @cached_property
    def width(self) -> int:
        return len(self.scaled) + len(self.flagged) + len(self.leveled)

    @property
    def sources(self) -> Integers:
        """Return each column's feature, counting the numbers first and then the categories."""
        return np.concatenate([self.scaled, self.flagged, self.numbers + self.leveled])

    @cached_property
    def _vocabularies(self) -> dict[int, "_Vocabulary"]:
        vocabularies: dict[int, dict[str | None, int | None]] = {}
        pairs = zip(self.leveled.tolist(), self.levels, strict=True)
        for column, (feature, level) in enumerate(pairs, self.width - len(self.levels)):
            vocabularies.setdefault(feature, {})[level] = column
        return {feature: _Vocabulary(columns) for feature, columns in vocabularies.items()}

    def unknown_shares(self, contexts: Contexts) -> dict[int, float]:
        """Return, by category feature, the share of the contexts whose value has no column.

        Features that had too many values for each to get a column are left out.
        """
        categories = contexts.resized(self.numbers, self.categories).categories
        return {
            feature: float(np.mean([bool(t) and known[t] is None for t in categories[:, feature]]))
            for feature, known in self._vocabularies.items()
            if len(known) <= MAX_LEVELS and self.width < MAX_COLUMNS
        }

    def encode(self, contexts: Contexts) -> Floats:
        """Return the matrix (n, width)."""
        contexts = contexts.resized(self.numbers, self.categories)
        scaled, numbers = len(self.scaled), np.ascontiguousarray(contexts.numbers)
        matrix = _standardised(numbers, self.scaled, self.means, self.deviations, self.width)
        if len(self.flagged):
            matrix[:, scaled : scaled + len(self.flagged)] = np.isnan(numbers[:, self.flagged])
        if self.levels:
            ones = [
                row * self.width + column
                for feature, vocabulary in self._vocabularies.items()
                for row, text in enumerate(contexts.categories[:, feature])
                if (column := vocabulary[text]) is not None
            ]
            matrix.put(ones, 1)
        return matrix


class _Vocabulary(dict[str | None, int | None]):
    """The column of each level. Another spelling has that of the only level that it resembles."""

    def __init__(self, columns: Mapping[str | None, int | None]) -> None:
        super().__init__({None: None, **columns})
        self._by_likeness: dict[str, int | None] = {}
        for level, column in columns.items():
            key = likeness(level or "")
            self._by_likeness[key] = None if key in self._by_likeness else column

    def __missing__(self, text: str) -> int | None:
        return self._by_likeness.get(likeness(text))


@compiled
def _standardised(
    numbers: Floats, scaled: Integers, means: Floats, deviations: Floats, width: int
) -> Floats:
    """Return a matrix (n, width) with the first block filled in, and zeros elsewhere."""
    matrix = np.zeros((len(numbers), width))
    for i in range(len(numbers)):
        for j in range(len(scaled)):
            score = (numbers[i, scaled[j]] - means[j]) / deviations[j]
            if not np.isnan(score):
                matrix[i, j] = min(max(score, -TUNING.clip), TUNING.clip)
    return matrix


class _Column(NamedTuple):
    block: int
    feature: int
    mean: float = 0.0
    deviation: float = 1.0
    level: str = ""


def fit_encoder(rows: TrainingRows, relevance: Relevance, logs: Sequence[Contexts] = ()) -> Encoder:
    """Fit an encoder. Similar spellings share a column, unless one of the `logs` has several."""
    candidates = _candidates(rows.contexts, logs)
    scored = [(relevance.of(values[:, None])[0], each) for each, values in candidates]
    kept = sorted(each for _, each in sorted(scored, key=lambda pair: -pair[0])[:MAX_COLUMNS])
    scaled, flagged, leveled = (
        [each for each in kept if each.block == block] for block in (1, 2, 3)
    )
    return Encoder(
        numbers=rows.contexts.numbers.shape[1],
        categories=rows.contexts.categories.shape[1],
        scaled=np.array([each.feature for each in scaled], np.int64),
        means=np.array([each.mean for each in scaled], np.float64),
        deviations=np.array([each.deviation for each in scaled], np.float64),
        flagged=np.array([each.feature for each in flagged], np.int64),
        leveled=np.array([each.feature for each in leveled], np.int64),
        levels=tuple(each.level for each in leveled),
    )


def _candidates(contexts: Contexts, logs: Sequence[Contexts]) -> Iterator[tuple[_Column, Floats]]:
    """Yield every column that varies, with its values, one at a time to save memory."""
    for feature, values in enumerate(contexts.numbers.T):
        is_missing = np.isnan(values)
        mean, deviation = _mean_and_deviation(values[np.isfinite(values)])
        if deviation > 0:
            scale = np.zeros(1, np.int64), np.array([mean]), np.array([deviation])
            standardised = _standardised(values[:, None].copy(), *scale, 1)[:, 0]
            yield _Column(1, feature, mean, deviation), standardised
        if 0 < is_missing.sum() < len(contexts):
            yield _Column(2, feature), is_missing.astype(np.float64)
    for feature, column in enumerate(contexts.categories.T):
        logged = [log.categories[:, feature] for log in logs if feature < log.categories.shape[1]]
        texts = _with_one_spelling(column.tolist(), [set(each.tolist()) for each in logged])
        counts = Counter(text for text in texts if text is not None)
        common = sorted(counts, key=lambda level: (-counts[level], level))[:MAX_LEVELS]
        places = {level: place for place, level in enumerate(common)}
        codes = np.array([places.get(text, -1) for text in texts])
        for level, place in places.items():
            if TUNING.min_level_count <= counts[level] < len(contexts):
                yield _Column(3, feature, level=str(level)), (codes == place).astype(np.float64)


def _with_one_spelling(texts: list[str | None], logs: Sequence[set[str | None]]) -> list[Any]:
    """Replace each text with the first that it resembles, unless a log tells such texts apart."""
    in_logs = (Counter(map(likeness, filter(None, log))) for log in logs)
    distinguished = {key for counts in in_logs for key, count in counts.items() if count > 1}
    first: dict[str, str] = {}
    spellings: dict[str | None, str] = {
        text: first.setdefault(key, text)
        for text in filter(None, dict.fromkeys(texts))
        if (key := likeness(text)) not in distinguished
    }
    return [spellings.get(text, text) for text in texts]


def _mean_and_deviation(values: Floats) -> tuple[float, float]:
    """Measure both with the tails clipped, unless only the tails vary."""
    if len(values) == 0 or values.min() == values.max():
        return 0.0, 0.0
    low, high = np.quantile(values, [TUNING.tail, 1 - TUNING.tail], method="nearest")
    if low < high:
        values = values.clip(low, high)
    unit = np.abs(values).max()  # Squares of the values themselves could overflow.
    return float((values / unit).mean() * unit), float((values / unit).std() * unit)
