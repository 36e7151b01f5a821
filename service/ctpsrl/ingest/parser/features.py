"""Parse feature columns into numbers and categories."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctpsrl.domain import limits
from ctpsrl.domain.problem import Feature
from ctpsrl.ingest.parser.cells import Batch, Cells
from ctpsrl.ingest.parser.identities import categories_of
from ctpsrl.ingest.parser.values import Decimals
from ctpsrl.ingest.stored.chunks import feature_column, with_nulls
from ctpsrl.ingest.validation_errors import Faults, Rule
from ctpsrl_client.fields import MISSING_NAMES
from ctpsrl_client.messages import Message, give

_MISSING = pa.array(["", *MISSING_NAMES])
_EXAMPLES = 20

_LONG_CATEGORY = Rule(
    "category_too_long",
    f"is over the limit of {limits.LABEL_LENGTH} characters",
    "Shorten it. A category is a label, not free text.",
)
_UNPRINTABLE_CATEGORY = Rule(
    "unprintable_category",
    "holds a line break or a control character, which no live decision's category can",
    "Remove it, or leave the column out of the features.",
)
# The halves of surrogate pairs cannot occur in Arrow's text.
_UNPRINTABLE = r"[\p{Cc}\p{Zl}\p{Zp}]"


class FeatureReader:
    """Parse the features of one pass over a log. Call `finish` after the last batch."""

    def __init__(self, features: Sequence[Feature], usual_mark: str) -> None:
        self._numbers = {
            index: NumberReader(_number_rule(name), usual_mark)
            for index, (name, kind) in enumerate(features)
            if kind == "number"
        }

    def read(self, batch: Batch, faults: Faults) -> pa.StructArray:
        columns = [
            _with_nulls(self._numbers[index].read(cells, faults))
            if index in self._numbers
            else _categories(cells, faults)
            for index, cells in batch.features.items()
        ]
        return pa.StructArray.from_arrays(columns, list(map(feature_column, batch.features)))

    def finish(self, faults: Faults) -> None:
        for each in self._numbers.values():
            each.decimals.finish(faults)


def _number_rule(name: str) -> Rule:
    remedy = Message(
        "Write numbers without units, and leave unknown ones empty. If the column holds labels, "
        "{fix} before the feature is declared.",
        fix=give("features", f"{name}:category"),
    )
    return Rule("not_a_number", "is not a finite number", remedy)


def _with_nulls(numbers: NDArray[np.float64]) -> pa.Array:
    return with_nulls(numbers, np.isnan(numbers), pa.float64())


class NumberReader:
    """Parse one numeric feature.

    Measurements rarely repeat, so parsing each distinct text in `Decimals` is slow. If Arrow can
    parse them all, `Decimals` sees only a few examples that reveal the decimal mark.
    """

    def __init__(self, rule: Rule, usual_mark: str) -> None:
        self.decimals = Decimals(usual_mark, unread=rule)
        # The kinds of example that are still needed: an ambiguous number such as 1.234 (True),
        # whose point may separate thousands, and an unambiguous one such as 1.5 (False).
        self._needed = {True, False}

    def read(self, cells: Cells, faults: Faults) -> NDArray[np.float64]:
        numbers = _plain_numbers(cells.texts)
        if numbers is None:
            numbers = cells.spread(self.decimals.read(cells, faults))
        elif self._needed:
            self._pass_examples(cells, numbers, faults)
        return numbers

    def _pass_examples(self, cells: Cells, numbers: NDArray[np.float64], faults: Faults) -> None:
        point = np.asarray(pc.find_substring(cells.texts, ".").fill_null(-1))
        has_point = (point >= 0) & ~np.isnan(numbers)
        if cells.skipped is not None:
            has_point &= ~cells.skipped
        decimals = np.asarray(pc.binary_length(cells.texts).fill_null(0)) - point - 1
        is_ambiguous = (decimals == 3) & (np.abs(numbers) >= 1) & (np.abs(numbers) < 1000)
        for kind in sorted(self._needed):
            if len(shown := np.flatnonzero(has_point & (is_ambiguous == kind))[:_EXAMPLES]):
                self._needed.remove(kind)
                few = Cells(cells.column, cells.texts.take(shown), cells.records[shown])
                self.decimals.read(few, faults)


def _plain_numbers(texts: pa.StringArray) -> NDArray[np.float64] | None:
    """Parse the texts with Arrow, or return None unless each is a finite number or missing."""
    known = pc.if_else(pc.is_in(texts, _MISSING), None, texts)
    try:
        # A failing cast is slow, and the first few values usually show whether it will fail.
        known[:_EXAMPLES].cast(pa.float64())
        numbers = np.asarray(known.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    return None if np.isinf(numbers).any() else numbers


def _categories(cells: Cells, faults: Faults) -> pa.Array:
    labels = categories_of(cells.distinct)
    for rule, bad in bad_categories(labels):
        cells.report(faults, rule, bad)
    return labels.take(cells.spread(np.arange(len(labels))))


def bad_categories(labels: pa.StringArray) -> Iterator[tuple[Rule, NDArray[np.bool_]]]:
    """Yield each rule for categories, with the labels that break it."""
    yield _LONG_CATEGORY, np.asarray(pc.utf8_length(labels).fill_null(0)) > limits.LABEL_LENGTH
    unprintable = pc.match_substring_regex(labels, _UNPRINTABLE).fill_null(False)
    yield _UNPRINTABLE_CATEGORY, np.asarray(unprintable)
