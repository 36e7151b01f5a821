"""The text of a log's fields, a batch of records at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctpsrl.logs.columns import Wanted
from ctpsrl.logs.faults import Faults, Rule
from ctpsrl.logs.formats.source import Source
from ctpsrl.logs.options import Field

T = TypeVar("T", bound=np.generic)

# Stands between joined columns until each part is trimmed. No label may contain it.
JOINT = "\x1f"
# Longer than any valid value. Cutting there keeps a batch small, whatever a column holds.
_CELL_BYTES = 1024


@dataclass(frozen=True)
class Cells:
    """One field of a batch. Logs repeat themselves, so each distinct text is judged once."""

    column: str
    texts: pa.Array
    records: NDArray[np.int64]

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self.texts.dictionary_encode(null_encoding="encode")

    @cached_property
    def distinct(self) -> pa.Array:
        return self._encoded.dictionary.fill_null("")

    @cached_property
    def _codes(self) -> NDArray[np.intp]:
        return np.asarray(self._encoded.indices).astype(np.intp)

    def each(self, judge: Callable[[str], Any], kind: type[T]) -> NDArray[T]:
        """A verdict on each distinct text."""
        return np.array([judge(text) for text in self.distinct.to_pylist()], kind)

    def spread(self, verdicts: NDArray[T]) -> NDArray[T]:
        """From one value for each distinct text to one for each record."""
        return verdicts.take(self._codes)

    def blame(self, faults: Faults, rule: Rule, bad: NDArray[np.bool_]) -> None:
        """Note the records of the distinct texts that are `bad`."""
        if bad.any():
            self.blame_records(faults, rule, self.spread(bad))

    def blame_records(self, faults: Faults, rule: Rule, bad: NDArray[np.bool_]) -> None:
        faults.add(rule, self.column, self.texts, self.records, bad)


@dataclass(frozen=True)
class Batch:
    records: NDArray[np.int64]
    fields: dict[Field, Cells]
    # A hash of each episode id.
    episode_keys: NDArray[np.uint64]


class FieldReader:
    def __init__(self, source: Source, wanted: Wanted) -> None:
        self.source = source
        self._indices = wanted.match(source.columns)
        self.columns = {
            field: ",".join(source.columns[index] for index in indices)
            for field, indices in self._indices.items()
        }

    def __iter__(self) -> Iterator[Batch]:
        expressions = [f'{self._text(field)} AS "{field}_"' for field in self.columns]
        if Field.EPISODE in self.columns:
            expressions.append(f"hash({Field.EPISODE}_) AS key")
        start = 0
        table = self.source.table(sorted({i for each in self._indices.values() for i in each}))
        for texts in self.source.run(f"SELECT {', '.join(expressions)} FROM {table}"):
            batch = self._batch(texts, np.arange(start, start + len(texts)))
            start += len(texts)
            actions = batch.fields[Field.ACTION]
            empty = actions.each(lambda text: not text.strip(), np.bool_)
            if empty.any():
                kept = ~self.source.are_blank(batch.records)
                batch = self._batch(texts.filter(pa.array(kept)), batch.records[kept])
            if len(batch.records):
                yield batch

    def _batch(self, texts: pa.RecordBatch, records: NDArray[np.int64]) -> Batch:
        fields = {
            field: Cells(column, texts[f"{field}_"], records)
            for field, column in self.columns.items()
        }
        keys = texts["key"] if Field.EPISODE in fields else np.zeros(len(records), np.uint64)
        return Batch(records, fields, np.asarray(keys))

    def _text(self, field: Field) -> str:
        parts = [_bounded(f"c{index}") for index in self._indices[field]]
        if field == Field.EPISODE:
            return " || '|' || ".join(map(_episode_id, parts))
        if len(parts) == 1:
            return parts[0]
        return f"concat({f', chr({ord(JOINT)}), '.join(parts)})"


def _bounded(text: str) -> str:
    return f"CASE WHEN strlen({text}) > {_CELL_BYTES} THEN left({text}, 250) || '…' ELSE {text} END"


def _episode_id(text: str) -> str:
    """Ids are too many to tidy in Python. Trimming is slow, and a glance at the ends spares it."""
    padded = f"{text} NOT BETWEEN '!' AND '~' OR suffix({text}, ' ') OR suffix({text}, chr(160))"
    trimmed = f"CASE WHEN {padded} THEN trim({text}) ELSE {text} END"
    # Lines whose id is missing must not become one long episode.
    missing = "'', 'NA', 'NULL', '\\N'"
    return f"nfc_normalize(CASE WHEN ({trimmed}) NOT IN ({missing}) THEN {trimmed} END)"
